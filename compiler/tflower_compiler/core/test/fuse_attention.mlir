// RUN: tflower opt %s --core-fuse-attention | filecheck %s

// The repeated keys go too, and the four heads become two groups of two.
// CHECK-LABEL: @grouped_heads
// CHECK-NEXT: "core.map"{{.*}}reduce_max{{.*}} -> tensor<2x2x8xf32>
// CHECK-NOT: "core.map"
func.func @grouped_heads(%q: tensor<4x8xf32>, %k: tensor<2x20x8xf32>) -> tensor<4x8xf32> {
  %0 = "core.map"(%k) {value = #core.expr<i0 = range(4); i1 = range(160); in0.f32[160*floordiv(i0, 2) + i1]>} : (tensor<2x20x8xf32>) -> tensor<4x160xf32>
  %1 = "core.map"(%q, %0) {value = #core.expr<i0 = range(4); i1 = range(20); d = range(8); reduce_contract(mul(in0.f32[8*i0 + d], in1.f32[160*i0 + 8*i1 + d]), d)>} : (tensor<4x8xf32>, tensor<4x160xf32>) -> tensor<4x20xf32>
  %2 = "core.map"(%1) {value = #core.expr<i0 = range(4); i1 = range(20); k = range(20); exp(sub(in0.f32[20*i0 + i1], reduce_max(in0.f32[20*i0 + k], k)))>} : (tensor<4x20xf32>) -> tensor<4x20xf32>
  %3 = "core.map"(%2) {value = #core.expr<i0 = range(4); i1 = range(20); k = range(20); div(in0.f32[20*i0 + i1], reduce_add(in0.f32[20*i0 + k], k))>} : (tensor<4x20xf32>) -> tensor<4x20xf32>
  %4 = "core.map"(%3, %0) {value = #core.expr<i0 = range(4); i1 = range(8); k = range(20); reduce_contract(mul(in0.f32[20*i0 + k], in1.f32[160*i0 + 8*k + i1]), k)>} : (tensor<4x20xf32>, tensor<4x160xf32>) -> tensor<4x8xf32>
  return %4 : tensor<4x8xf32>
}

// CHECK-LABEL: @probabilities_are_a_result
// CHECK-COUNT-5: "core.map"
func.func @probabilities_are_a_result(%q: tensor<4x8xf32>, %k: tensor<2x20x8xf32>) -> (tensor<4x8xf32>, tensor<4x20xf32>) {
  %0 = "core.map"(%k) {value = #core.expr<i0 = range(4); i1 = range(160); in0.f32[160*floordiv(i0, 2) + i1]>} : (tensor<2x20x8xf32>) -> tensor<4x160xf32>
  %1 = "core.map"(%q, %0) {value = #core.expr<i0 = range(4); i1 = range(20); d = range(8); reduce_contract(mul(in0.f32[8*i0 + d], in1.f32[160*i0 + 8*i1 + d]), d)>} : (tensor<4x8xf32>, tensor<4x160xf32>) -> tensor<4x20xf32>
  %2 = "core.map"(%1) {value = #core.expr<i0 = range(4); i1 = range(20); k = range(20); exp(sub(in0.f32[20*i0 + i1], reduce_max(in0.f32[20*i0 + k], k)))>} : (tensor<4x20xf32>) -> tensor<4x20xf32>
  %3 = "core.map"(%2) {value = #core.expr<i0 = range(4); i1 = range(20); k = range(20); div(in0.f32[20*i0 + i1], reduce_add(in0.f32[20*i0 + k], k))>} : (tensor<4x20xf32>) -> tensor<4x20xf32>
  %4 = "core.map"(%3, %0) {value = #core.expr<i0 = range(4); i1 = range(8); k = range(20); reduce_contract(mul(in0.f32[20*i0 + k], in1.f32[160*i0 + 8*k + i1]), k)>} : (tensor<4x20xf32>, tensor<4x160xf32>) -> tensor<4x8xf32>
  return %4, %3 : tensor<4x8xf32>, tensor<4x20xf32>
}
