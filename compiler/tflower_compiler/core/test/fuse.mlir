// RUN: tflower opt %s --split-input-file --core-fuse | filecheck %s

// A contraction takes its reader as a tail, even through a transpose.
// CHECK-LABEL: @tail
// CHECK-NEXT: "core.empty"
// CHECK-NEXT: "core.scatter"{{.*}} tanh(reduce_contract({{.*}} position = #core.expr<{{.*}} 32*i1 + 8*i0 + i2>
// CHECK-NEXT: "func.return"
func.func @tail(%a: tensor<4x2x5xf32>, %b: tensor<5x8xf32>) -> tensor<2x4x8xf32> {
  %0 = "core.map"(%a, %b) {value = #core.expr<i0 = range(4); i1 = range(2); i2 = range(8); k = range(5); reduce_contract(mul(in0.f32[10*i0 + 5*i1 + k], in1.f32[8*k + i2]), k)>} : (tensor<4x2x5xf32>, tensor<5x8xf32>) -> tensor<4x2x8xf32>
  %1 = "core.map"(%0) {value = #core.expr<i0 = range(2); i1 = range(4); i2 = range(8); tanh(in0.f32[16*i1 + 8*i0 + i2])>} : (tensor<4x2x8xf32>) -> tensor<2x4x8xf32>
  return %1 : tensor<2x4x8xf32>
}

// -----

// Arithmetic stays out of a contraction, which would repeat it.
// CHECK-LABEL: @operand
// CHECK-NEXT: "core.map"{{.*}} abs(
// CHECK-NEXT: "core.map"{{.*}} reduce_contract(mul(in0.f32[r0_0],
func.func @operand(%a: tensor<5xf32>, %b: tensor<5x8xf32>) -> tensor<8xf32> {
  %0 = "core.map"(%a) {value = #core.expr<i0 = range(5); abs(in0.f32[i0])>} : (tensor<5xf32>) -> tensor<5xf32>
  %1 = "core.map"(%0, %b) {value = #core.expr<i0 = range(8); r0_0 = range(5); reduce_contract(mul(in0.f32[r0_0], in1.f32[8*r0_0 + i0]), r0_0)>} : (tensor<5xf32>, tensor<5x8xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// -----

// A row's reduction joins the kernel that uses it, but a costly map with two readers stays.
// CHECK-LABEL: @normalize
// CHECK-NEXT: "core.map"{{.*}} exp(
// CHECK-NEXT: "core.map"{{.*}} div(in0.f32[9*i0 + i1], reduce_add(
// CHECK-NEXT: "func.return"
func.func @normalize(%x: tensor<3x9xf32>) -> tensor<3x9xf32> {
  %0 = "core.map"(%x) {value = #core.expr<i0 = range(3); i1 = range(9); exp(in0.f32[9*i0 + i1])>} : (tensor<3x9xf32>) -> tensor<3x9xf32>
  %1 = "core.map"(%0) {value = #core.expr<i0 = range(3); k = range(9); reduce_add(in0.f32[9*i0 + k], k)>} : (tensor<3x9xf32>) -> tensor<3xf32>
  %2 = "core.map"(%0, %1) {value = #core.expr<i0 = range(3); i1 = range(9); div(in0.f32[9*i0 + i1], in1.f32[i0])>} : (tensor<3x9xf32>, tensor<3xf32>) -> tensor<3x9xf32>
  return %2 : tensor<3x9xf32>
}

// -----

// CHECK-LABEL: @folded
// CHECK-NEXT: "core.constant"() {value = dense<[-1, -2]> : tensor<2xi32>}
// CHECK-NEXT: "func.return"
func.func @folded() -> tensor<2xi32> {
  %0 = "core.constant"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "core.map"(%0) {value = #core.expr<i0 = range(2); neg(in0.s32[i0])>} : (tensor<2xi32>) -> tensor<2xi32>
  return %1 : tensor<2xi32>
}

// -----

// As in an argmax: the maximum stays apart, so that nothing as large as the input is stored.
// CHECK-LABEL: @between_reductions
// CHECK-NEXT: reduce_max{{.*}} -> tensor<4xf32>
// CHECK-NEXT: reduce_min(select(eq({{.*}} -> tensor<4xi32>
// CHECK-NEXT: return
func.func @between_reductions(%x: tensor<4x512xf32>) -> tensor<4xi32> {
  %0 = "core.map"(%x) {value = #core.expr<i0 = range(4); r0_0 = range(512); reduce_max(in0.f32[512*i0 + r0_0], r0_0)>} : (tensor<4x512xf32>) -> tensor<4xf32>
  %1 = "core.map"(%x, %0) {value = #core.expr<i0 = range(4); i1 = range(512); eq(in0.f32[512*i0 + i1], in1.f32[i0])>} : (tensor<4x512xf32>, tensor<4xf32>) -> tensor<4x512xi1>
  %2 = "core.map"(%1) {value = #core.expr<i0 = range(4); i1 = range(512); select(in0.b1[512*i0 + i1], s32(i1), s32(512))>} : (tensor<4x512xi1>) -> tensor<4x512xi32>
  %3 = "core.map"(%2) {value = #core.expr<i0 = range(4); r0_0 = range(512); reduce_min(in0.s32[512*i0 + r0_0], r0_0)>} : (tensor<4x512xi32>) -> tensor<4xi32>
  return %3 : tensor<4xi32>
}
