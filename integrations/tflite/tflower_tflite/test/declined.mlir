// RUN: tflower opt %s --tosa-legalize-tfl | filecheck %s

// CHECK-LABEL: @int64(
// CHECK: "tfl.add"
// CHECK-SAME: tflower.declined = "tosa.add does not take i64"
func.func @int64(%x: tensor<4xi64>, %y: tensor<4xi64>) -> tensor<4xi64> {
  %0 = "tfl.add"(%x, %y) : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  func.return %0 : tensor<4xi64>
}

// CHECK-LABEL: @high_rank(
// CHECK: "tfl.abs"
// CHECK-SAME: tflower.declined = "TOSA has no tensors of rank 7"
func.func @high_rank(%x: tensor<1x1x1x1x1x1x2xf32>) -> tensor<1x1x1x1x1x1x2xf32> {
  %0 = "tfl.abs"(%x) : (tensor<1x1x1x1x1x1x2xf32>) -> tensor<1x1x1x1x1x1x2xf32>
  func.return %0 : tensor<1x1x1x1x1x1x2xf32>
}

// CHECK-LABEL: @empty(
// CHECK: "tfl.exp"
// CHECK-SAME: tflower.declined = "TOSA has no empty tensors"
func.func @empty(%x: tensor<0xf32>) -> tensor<0xf32> {
  %0 = "tfl.exp"(%x) : (tensor<0xf32>) -> tensor<0xf32>
  func.return %0 : tensor<0xf32>
}

// CHECK-LABEL: @unknown_rank(
// CHECK: "tfl.exp"
// CHECK-SAME: tflower.declined = "the shape of its operand 'x' is not known"
func.func @unknown_rank(%x: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tfl.exp"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  func.return %0 : tensor<*xf32>
}

// CHECK-LABEL: @run_time_shape(
// CHECK: "tfl.reshape"
// CHECK-SAME: tflower.declined = "its operand 'shape' must be constant"
func.func @run_time_shape(%x: tensor<2x3xf32>, %y: tensor<1xi32>) -> tensor<6xf32> {
  %0 = "tfl.reshape"(%x, %y) : (tensor<2x3xf32>, tensor<1xi32>) -> tensor<6xf32>
  func.return %0 : tensor<6xf32>
}

// CHECK-LABEL: @int64_indices(
// CHECK: "tfl.gather"
// CHECK-SAME: tflower.declined = "tosa.cast does not take i64"
func.func @int64_indices(%x: tensor<2x3xf32>, %y: tensor<5xi64>) -> tensor<5x3xf32> {
  %0 = "tfl.gather"(%x, %y) {axis = 0 : i32} : (tensor<2x3xf32>, tensor<5xi64>) -> tensor<5x3xf32>
  func.return %0 : tensor<5x3xf32>
}

// CHECK-LABEL: @int64_result(
// CHECK: "tfl.arg_max"
// CHECK-SAME: tflower.declined = "TOSA gives int32 here, not int64"
func.func @int64_result(%x: tensor<2x3xf32>) -> tensor<2xi64> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %0 = "tfl.arg_max"(%x, %c0) : (tensor<2x3xf32>, tensor<i32>) -> tensor<2xi64>
  func.return %0 : tensor<2xi64>
}

// CHECK-LABEL: @integer_mean(
// CHECK: "tfl.mean"
// CHECK-SAME: tflower.declined = "TOSA has no mean of nothing, nor the 64-bit sums that integers need"
func.func @integer_mean(%x: tensor<2x3xi32>) -> tensor<2xi32> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.mean"(%x, %c0) : (tensor<2x3xi32>, tensor<1xi32>) -> tensor<2xi32>
  func.return %0 : tensor<2xi32>
}

// CHECK-LABEL: @run_time_int64_bias(
// CHECK: "tfl.conv_2d"
// CHECK-SAME: tflower.declined = "the bias of a 16-bit op must be constant"
func.func @run_time_int64_bias(%x: tensor<1x8x8x3x!quant.uniform<i16:f32, 0.0002>>, %y: tensor<2x3x3x3x!quant.uniform<i8:f32:0, {0.01,0.02}>>, %z: tensor<2xi64>) -> tensor<1x4x4x2x!quant.uniform<i16:f32, 0.0002>> {
  %0 = "tfl.conv_2d"(%x, %y, %z) {padding = "SAME", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x8x8x3x!quant.uniform<i16:f32, 0.0002>>, tensor<2x3x3x3x!quant.uniform<i8:f32:0, {0.01,0.02}>>, tensor<2xi64>) -> tensor<1x4x4x2x!quant.uniform<i16:f32, 0.0002>>
  func.return %0 : tensor<1x4x4x2x!quant.uniform<i16:f32, 0.0002>>
}
