// RUN: tflower opt %s --xla-legalize-tf | filecheck %s

// With three points, the one inner point is a single step from the start.
// CHECK-LABEL: @three_points
// CHECK-NEXT: stablehlo.reshape
// CHECK-NEXT: stablehlo.reshape
// CHECK-NEXT: stablehlo.subtract
// CHECK-NEXT: stablehlo.constant
// CHECK-NEXT: stablehlo.divide
// CHECK-NEXT: stablehlo.add
// CHECK-NEXT: stablehlo.concatenate
// CHECK-NEXT: return
func.func @three_points(%start: tensor<f32>, %stop: tensor<f32>) -> tensor<?xf32> {
  %count = "tf.Const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %points = "tf.LinSpace"(%start, %stop, %count) : (tensor<f32>, tensor<f32>, tensor<i32>) -> tensor<?xf32>
  func.return %points : tensor<?xf32>
}
