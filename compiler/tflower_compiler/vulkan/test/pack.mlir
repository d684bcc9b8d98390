// RUN: tflower opt %s --vulkan-pack | filecheck %s

// Each column's weights become one word, and the zero point 5 becomes 5 times their sum.
// CHECK-DAG: "core.view"({{.*}}) : (tensor<3x4xi8>) -> tensor<3xi32>
// CHECK-DAG: dense<{{\[}}[67305985, 1]]>
// CHECK-DAG: dense<[50, 5]>
// CHECK: add(dot_s8(in0.s32[i0], in1.s32[i1]), in2.s32[i1])>
func.func @main(%x: tensor<3x4xi8>) -> tensor<3x2xi32> {
  %w = "core.constant"() {value = dense<[[1, 2, 3, 4], [1, 0, 0, 0]]> : tensor<2x4xi8>} : () -> tensor<2x4xi8>
  %0 = "core.map"(%x, %w) {value = #core.expr<i0 = range(3); i1 = range(2); r0_0 = range(4); reduce_contract(mul(add(s32(in0.s8[4*i0 + r0_0]), s32(5)), s32(in1.s8[4*i1 + r0_0])), r0_0)>} : (tensor<3x4xi8>, tensor<2x4xi8>) -> tensor<3x2xi32>
  return %0 : tensor<3x2xi32>
}
