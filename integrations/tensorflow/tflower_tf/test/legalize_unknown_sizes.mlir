// RUN: tflower opt %s --xla-legalize-tf="allow-partial-conversion=true" | filecheck %s

// Either size may be a 1 that is repeated, so neither is known not to expand.
// CHECK-LABEL: @broadcast(
// CHECK: "stablehlo.get_dimension_size"
// CHECK: "stablehlo.dynamic_broadcast_in_dim"{{.*}}known_nonexpanding_dimensions = array<i64>}
// CHECK: "stablehlo.dynamic_broadcast_in_dim"{{.*}}known_nonexpanding_dimensions = array<i64>}
// CHECK: "stablehlo.multiply"({{.*}}) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
func.func @broadcast(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = "tf.Mul"(%x, %y) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  func.return %0 : tensor<?xf32>
}

// The product is valid only if the inner sizes agree, so no check is needed.
// CHECK-LABEL: @product(
// CHECK-NEXT: "stablehlo.dot_general"{{.*}} : (tensor<2x?xf32>, tensor<?x?xf32>) -> tensor<2x?xf32>
func.func @product(%x: tensor<2x?xf32>, %y: tensor<?x?xf32>) -> tensor<2x?xf32> {
  %0 = "tf.MatMul"(%x, %y) : (tensor<2x?xf32>, tensor<?x?xf32>) -> tensor<2x?xf32>
  func.return %0 : tensor<2x?xf32>
}

// CHECK-LABEL: @reshape(
// CHECK: "stablehlo.get_dimension_size"({{.*}}) {dimension = 0 : i64}
// CHECK: "stablehlo.dynamic_reshape"({{.*}}) : (tensor<?x6xf32>, tensor<2xi64>) -> tensor<?x2xf32>
func.func @reshape(%x: tensor<?x6xf32>) -> tensor<?x2xf32> {
  %shape = "tf.Const"() {value = dense<[-1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.Reshape"(%x, %shape) : (tensor<?x6xf32>, tensor<2xi32>) -> tensor<?x2xf32>
  func.return %0 : tensor<?x2xf32>
}

// The rank of the result depends on whether the size is 1.
// CHECK-LABEL: @squeeze(
// CHECK-NEXT: "tf.Squeeze"
func.func @squeeze(%x: tensor<?x1xf32>) -> tensor<*xf32> {
  %0 = "tf.Squeeze"(%x) : (tensor<?x1xf32>) -> tensor<*xf32>
  func.return %0 : tensor<*xf32>
}

// Sizes that do not broadcast give one false here, and no error.
// CHECK-LABEL: @lenient_equal(
// CHECK-NEXT: "tf.Equal"
func.func @lenient_equal(%x: tensor<?xi32>, %y: tensor<?xi32>) -> tensor<*xi1> {
  %0 = "tf.Equal"(%x, %y) {incompatible_shape_error = false} : (tensor<?xi32>, tensor<?xi32>) -> tensor<*xi1>
  func.return %0 : tensor<*xi1>
}
