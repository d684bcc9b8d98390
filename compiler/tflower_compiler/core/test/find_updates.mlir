// RUN: tflower opt %s --convert-to-core --core-find-updates --core-fuse | filecheck %s

// The row that is read comes straight from the cache, before that is written.
// CHECK-LABEL: @transposed
// CHECK-NEXT: [[ROW:%.*]] = "core.map"(%0) {{.*}} -> tensor<1x128xf32>
// CHECK-NEXT: "core.scatter"(%0, [[ROW]]) {extents = array<i64: 1, 128>, {{.*}} 256*i1 + 3>
// CHECK-NEXT: "func.return"
func.func @transposed(%cache: tensor<128x256xf32>) -> tensor<128x256xf32> {
  %0 = stablehlo.transpose %cache, dims = [1, 0] : (tensor<128x256xf32>) -> tensor<256x128xf32>
  %row = stablehlo.slice %0 [7:8, 0:128] : (tensor<256x128xf32>) -> tensor<1x128xf32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %0, %row, %three, %zero : (tensor<256x128xf32>, tensor<1x128xf32>, tensor<i32>, tensor<i32>) -> tensor<256x128xf32>
  %2 = stablehlo.transpose %1, dims = [1, 0] : (tensor<256x128xf32>) -> tensor<128x256xf32>
  return %2 : tensor<128x256xf32>
}

// Every row of a sliding window moves.
// CHECK-LABEL: @shifted
// CHECK: "core.empty"
func.func @shifted(%cache: tensor<256x128xf32>, %row: tensor<1x128xf32>) -> tensor<256x128xf32> {
  %0 = stablehlo.slice %cache [1:256, 0:128] : (tensor<256x128xf32>) -> tensor<255x128xf32>
  %1 = stablehlo.concatenate %0, %row, dim = 0 : (tensor<255x128xf32>, tensor<1x128xf32>) -> tensor<256x128xf32>
  return %1 : tensor<256x128xf32>
}
