// RUN: tflower opt %s --core-compute-demand | filecheck %s

// The demand of two strided readers reaches back through both maps.
// CHECK-LABEL: @every_other_row
// CHECK-NEXT: exp(in0.f32[32*i0 + i1 + 16]){{.*}} -> tensor<20x16xf32>
// CHECK-NEXT: tanh(in0.f32[16*i0 + i1]){{.*}} -> tensor<20x16xf32>
// CHECK-NEXT: add(in0.f32[16*i0 + i1], in0.f32[16*i0 + i1 + 16]){{.*}} -> tensor<19x16xf32>
func.func @every_other_row(%x: tensor<40x16xf32>) -> tensor<19x16xf32> {
  %0 = "core.map"(%x) {value = #core.expr<i0 = range(40); i1 = range(16); exp(in0.f32[16*i0 + i1])>} : (tensor<40x16xf32>) -> tensor<40x16xf32>
  %1 = "core.map"(%0) {value = #core.expr<i0 = range(40); i1 = range(16); tanh(in0.f32[16*i0 + i1])>} : (tensor<40x16xf32>) -> tensor<40x16xf32>
  %2 = "core.map"(%1) {value = #core.expr<i0 = range(19); i1 = range(16); add(in0.f32[32*i0 + i1 + 16], in0.f32[32*i0 + i1 + 48])>} : (tensor<40x16xf32>) -> tensor<19x16xf32>
  return %2 : tensor<19x16xf32>
}

// CHECK-LABEL: @also_returned
// CHECK-NEXT: -> tensor<40x16xf32>
func.func @also_returned(%x: tensor<40x16xf32>) -> (tensor<16xf32>, tensor<40x16xf32>) {
  %0 = "core.map"(%x) {value = #core.expr<i0 = range(40); i1 = range(16); exp(in0.f32[16*i0 + i1])>} : (tensor<40x16xf32>) -> tensor<40x16xf32>
  %1 = "core.map"(%0) {value = #core.expr<i0 = range(16); neg(in0.f32[i0])>} : (tensor<40x16xf32>) -> tensor<16xf32>
  return %1, %0 : tensor<16xf32>, tensor<40x16xf32>
}
