// RUN: tflower opt %s --core-fold-into-weights | filecheck %s

// (sum + c) * c, with c = [10, 100].
// CHECK-DAG: dense<{{\[}}[1.000000e+01, 2.000000e+02], [3.000000e+01, 4.000000e+02]]>
// CHECK-DAG: dense<[1.000000e+02, 1.000000e+04]>
// CHECK: "core.map"{{.*}}; max(add(reduce_contract(mul(in0.f32[2*i0 + r0_0], in1.f32[2*r0_0 + i1]), r0_0), in2.f32[i1]), f32(0.0))>
func.func @main(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %w = "core.constant"() {value = dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %c = "core.constant"() {value = dense<[10.0, 100.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %0 = "core.map"(%x, %w, %c) {value = #core.expr<i0 = range(3); i1 = range(2); k = range(2); max(mul(add(reduce_contract(mul(in0.f32[2*i0 + k], in1.f32[2*k + i1]), k), in2.f32[i1]), in2.f32[i1]), f32(0.0))>} : (tensor<3x2xf32>, tensor<2x2xf32>, tensor<2xf32>) -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}
