// RUN: tflower opt %s --split-input-file --convert-to-core | filecheck %s

// A reshape is a view, and a transpose is an index expression.
// CHECK-LABEL: @layout
// CHECK-NEXT: "core.view"
// CHECK-NEXT: "core.map"{{.*}} in0.f32[3*i1 + i0]>}
func.func @layout(%x: tensor<6xf32>) -> tensor<3x2xf32> {
  %0 = "stablehlo.reshape"(%x) : (tensor<6xf32>) -> tensor<2x3xf32>
  %1 = "stablehlo.transpose"(%0) {permutation = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// -----

// A start from a tensor is clamped, so the load cannot leave its operand.
// CHECK-LABEL: @clamped
// CHECK-NEXT: "core.map"{{.*}}index(min(max(in0.s32[0], s32(0)), s32(6)))
func.func @clamped(%x: tensor<10xf32>, %start: tensor<i32>) -> tensor<4xf32> {
  %0 = "stablehlo.dynamic_slice"(%x, %start) {slice_sizes = array<i64: 4>} : (tensor<10xf32>, tensor<i32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// Each part of a concatenation is written into its place.
// CHECK-LABEL: @joined
// CHECK-NEXT: "core.empty"
// CHECK-NEXT: "core.scatter"{{.*}} position = #core.expr<i0 = range(50); i0>
// CHECK-NEXT: "core.scatter"{{.*}} position = #core.expr<i0 = range(50); i0 + 50>
func.func @joined(%x: tensor<50xf32>) -> tensor<100xf32> {
  %0 = "stablehlo.concatenate"(%x, %x) {dimension = 0} : (tensor<50xf32>, tensor<50xf32>) -> tensor<100xf32>
  return %0 : tensor<100xf32>
}
