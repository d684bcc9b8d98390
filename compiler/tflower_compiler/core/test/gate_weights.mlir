// RUN: tflower opt %s --core-gate-weights | filecheck %s

// CHECK-LABEL: @many_rows
// CHECK-NOT: -> tensor<2x100x8xf32>
// CHECK: "core.map"{{.*}} -> tensor<2x8x4xf32>
// CHECK-NEXT: reduce_contract
func.func @many_rows(%x: tensor<2x100x8xf32>, %gate: tensor<2x8xf32>, %w: tensor<8x4xf32>) -> tensor<2x100x4xf32> {
  %0 = "core.map"(%x, %gate) {value = #core.expr<i0 = range(2); i1 = range(100); i2 = range(8); mul(in0.f32[800*i0 + 8*i1 + i2], in1.f32[8*i0 + i2])>} : (tensor<2x100x8xf32>, tensor<2x8xf32>) -> tensor<2x100x8xf32>
  %1 = "core.map"(%0, %w) {value = #core.expr<i0 = range(2); i1 = range(100); i2 = range(4); k = range(8); reduce_contract(mul(in0.f32[800*i0 + 8*i1 + k], in1.f32[4*k + i2]), k)>} : (tensor<2x100x8xf32>, tensor<8x4xf32>) -> tensor<2x100x4xf32>
  return %1 : tensor<2x100x4xf32>
}

// CHECK-LABEL: @few_rows
// CHECK: "core.map"{{.*}} -> tensor<5x8xf32>
// CHECK-NEXT: reduce_contract
func.func @few_rows(%x: tensor<5x8xf32>, %gate: tensor<8xf32>, %w: tensor<8x4xf32>) -> tensor<5x4xf32> {
  %0 = "core.map"(%x, %gate) {value = #core.expr<i0 = range(5); i1 = range(8); mul(in0.f32[8*i0 + i1], in1.f32[i1])>} : (tensor<5x8xf32>, tensor<8xf32>) -> tensor<5x8xf32>
  %1 = "core.map"(%0, %w) {value = #core.expr<i0 = range(5); i1 = range(4); k = range(8); reduce_contract(mul(in0.f32[8*i0 + k], in1.f32[4*k + i1]), k)>} : (tensor<5x8xf32>, tensor<8x4xf32>) -> tensor<5x4xf32>
  return %1 : tensor<5x4xf32>
}
