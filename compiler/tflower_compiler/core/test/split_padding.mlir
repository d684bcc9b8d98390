// RUN: tflower opt %s --convert-to-core --core-split-padding | filecheck %s

// CHECK: [[EMPTY:%.*]] = "core.empty"
// CHECK-NEXT: [[BORDER:%.*]] = "core.scatter"([[EMPTY]]) {extents = array<i64: 22, 20>, value = #core.expr<f32(7.0)>
// CHECK-NEXT: "core.scatter"([[BORDER]], {{.*}}) {extents = array<i64: 20, 20>, {{.*}} 20*i0 + i1 + 40>, valid = #core.expr<b1(1)>
func.func @main(%x: tensor<20x20xf32>) -> tensor<22x20xf32> {
  %seven = "stablehlo.constant"() {value = dense<7.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "stablehlo.pad"(%x, %seven) {edge_padding_low = array<i64: 2, 0>, edge_padding_high = array<i64: 0, 0>, interior_padding = array<i64: 0, 0>} : (tensor<20x20xf32>, tensor<f32>) -> tensor<22x20xf32>
  return %0 : tensor<22x20xf32>
}
