// RUN: tflower opt %s --vulkan-split-reductions | filecheck %s

// CHECK: [[PARTS:%.*]] = "core.map"{{.*}}i0 = range(32); r0_0 = range(2048); reduce_max(in0.f32[2048*i0 + r0_0], r0_0)>
// CHECK-NEXT: "core.map"([[PARTS]]) {{.*}}r0_0 = range(32); reduce_max(in0.f32[r0_0], r0_0)>
// CHECK-NEXT: return
func.func @main(%x: tensor<65536xf32>) -> tensor<f32> {
  %0 = "core.map"(%x) {value = #core.expr<r0_0 = range(65536); reduce_max(in0.f32[r0_0], r0_0)>} : (tensor<65536xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}
