// RUN: tflower opt %s --vulkan-inline-padding | filecheck %s

// CHECK: func.func @main([[X:%.*]]: tensor<8xf32>)
// CHECK-NEXT: "core.map"([[X]]) {{.*}} t0 = i0 + r0_0; t1 = lt(t0, 8); reduce_add(select(t1, in0.f32[t0, t1], f32(7.0)), r0_0)>
// CHECK-NEXT: return
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "core.map"(%x) {value = #core.expr<i0 = range(10); t = lt(i0, 8); select(t, in0.f32[i0, t], f32(7.0))>} : (tensor<8xf32>) -> tensor<10xf32>
  %1 = "core.map"(%0) {value = #core.expr<i0 = range(8); r0_0 = range(3); reduce_add(in0.f32[i0 + r0_0], r0_0)>} : (tensor<10xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}
