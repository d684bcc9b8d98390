// RUN: tflower opt %s --tosa-legalize-tf | filecheck %s

// CHECK-LABEL: @floats(
// CHECK: "tosa.reshape"
// CHECK-SAME: -> tensor<1x3xf32>
// CHECK: dense<-0.000000e+00> : tensor<2x3xf32>
// CHECK: "tosa.add"
func.func @floats(%x: tensor<3xf32>) -> tensor<2x3xf32> {
  %c0 = "tf.Const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.BroadcastTo"(%x, %c0) : (tensor<3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: @booleans(
// CHECK: dense<false> : tensor<2x3xi1>
// CHECK: "tosa.logical_or"
func.func @booleans(%x: tensor<3xi1>) -> tensor<2x3xi1> {
  %c0 = "tf.Const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.BroadcastTo"(%x, %c0) : (tensor<3xi1>, tensor<2xi32>) -> tensor<2x3xi1>
  func.return %0 : tensor<2x3xi1>
}

// CHECK-LABEL: @int32(
// CHECK-NOT: tosa.cast
// CHECK: dense<0> : tensor<2x3xi32>
// CHECK: "tosa.add"
func.func @int32(%x: tensor<3xi32>) -> tensor<2x3xi32> {
  %c0 = "tf.Const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.BroadcastTo"(%x, %c0) : (tensor<3xi32>, tensor<2xi32>) -> tensor<2x3xi32>
  func.return %0 : tensor<2x3xi32>
}

// CHECK-LABEL: @int16(
// CHECK: "tosa.cast"
// CHECK: "tosa.add"
// CHECK-SAME: -> tensor<2x3xi32>
// CHECK: "tosa.cast"
// CHECK-SAME: -> tensor<2x3xi16>
func.func @int16(%x: tensor<3xi16>) -> tensor<2x3xi16> {
  %c0 = "tf.Const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.BroadcastTo"(%x, %c0) : (tensor<3xi16>, tensor<2xi32>) -> tensor<2x3xi16>
  func.return %0 : tensor<2x3xi16>
}

// CHECK-LABEL: @run_time_shape(
// CHECK: "tf.BroadcastTo"
// CHECK-SAME: tflower.declined = "its operand 'shape' must be constant"
func.func @run_time_shape(%x: tensor<3xf32>, %y: tensor<2xi32>) -> tensor<2x3xf32> {
  %0 = "tf.BroadcastTo"(%x, %y) : (tensor<3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: @lower_rank(
// CHECK: "tf.BroadcastTo"
// CHECK-SAME: tflower.declined = "the shape has a lower rank than the input"
func.func @lower_rank(%x: tensor<1x1x3xf32>) -> tensor<2x3xf32> {
  %c0 = "tf.Const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.BroadcastTo"(%x, %c0) : (tensor<1x1x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: @shape_is_no_vector(
// CHECK: "tf.BroadcastTo"
// CHECK-SAME: tflower.declined = "the shape does not agree with its own type"
func.func @shape_is_no_vector(%x: tensor<3xf32>) -> tensor<2x3xf32> {
  %c0 = "tf.Const"() {value = dense<[[2, 3]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %0 = "tf.BroadcastTo"(%x, %c0) : (tensor<3xf32>, tensor<1x2xi32>) -> tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: @int64(
// CHECK: "tf.BroadcastTo"
// CHECK-SAME: tflower.declined = "TOSA has no integers of more than 32 bits"
func.func @int64(%x: tensor<3xi64>) -> tensor<2x3xi64> {
  %c0 = "tf.Const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.BroadcastTo"(%x, %c0) : (tensor<3xi64>, tensor<2xi32>) -> tensor<2x3xi64>
  func.return %0 : tensor<2x3xi64>
}

// CHECK-LABEL: @complex(
// CHECK: "tf.BroadcastTo"
// CHECK-SAME: tflower.declined = "TOSA has no complex numbers"
func.func @complex(%x: tensor<3xcomplex<f32>>) -> tensor<2x3xcomplex<f32>> {
  %c0 = "tf.Const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.BroadcastTo"(%x, %c0) : (tensor<3xcomplex<f32>>, tensor<2xi32>) -> tensor<2x3xcomplex<f32>>
  func.return %0 : tensor<2x3xcomplex<f32>>
}
