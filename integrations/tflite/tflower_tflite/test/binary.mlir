// RUN: tflower opt %s --tosa-legalize-tfl | filecheck %s
// RUN: tflower opt %s --tosa-legalize-tfl | not grep '"tfl\.'

// CHECK-LABEL: @add(
// CHECK: "tosa.reshape"
// CHECK-SAME: tensor<1x3xf32>
// CHECK: "tosa.add"
// CHECK: "tosa.clamp"
// CHECK-SAME: max_val = 6.000000e+00
func.func @add(%x: tensor<2x3xf32>, %y: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = "tfl.add"(%x, %y) {fused_activation_function = "RELU6"} : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: @sub(
// CHECK: "tosa.sub"
func.func @sub(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.sub"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @mul(
// CHECK: "tosa.mul"
func.func @mul(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.mul"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @div(
// CHECK: "tflower.divide"
func.func @div(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.div"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @squared_difference(
// CHECK: "tosa.sub"
// CHECK: "tosa.mul"
func.func @squared_difference(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.squared_difference"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @maximum(
// CHECK: "tosa.maximum"
func.func @maximum(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.maximum"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @minimum(
// CHECK: "tosa.minimum"
func.func @minimum(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.minimum"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @pow(
// CHECK: "tosa.pow"
func.func @pow(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.pow"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @floor_div(
// CHECK: "tflower.check"
// CHECK: "tflower.divide"
// CHECK: "tosa.floor"
func.func @floor_div(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.floor_div"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @floor_mod(
// CHECK: "tflower.remainder"
// CHECK: "tosa.select"
func.func @floor_mod(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.floor_mod"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @prelu(
// CHECK: "tosa.greater_equal"
// CHECK: "tosa.mul"
// CHECK: "tosa.select"
func.func @prelu(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.prelu"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @add_n(
// CHECK: "tosa.add"
// CHECK: "tosa.add"
func.func @add_n(%x: tensor<4xf32>, %y: tensor<4xf32>, %z: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.add_n"(%x, %y, %z) : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @div_int32(
// CHECK: "tflower.check"
// CHECK: "tosa.intdiv"
func.func @div_int32(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.div"(%x, %y) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  func.return %0 : tensor<4xi32>
}

// CHECK-LABEL: @floor_div_int32(
// CHECK: "tflower.check"
// CHECK: "tosa.intdiv"
func.func @floor_div_int32(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.floor_div"(%x, %y) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  func.return %0 : tensor<4xi32>
}

// CHECK-LABEL: @floor_mod_int32(
// CHECK: "tflower.check"
// CHECK: "tosa.intdiv"
func.func @floor_mod_int32(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.floor_mod"(%x, %y) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  func.return %0 : tensor<4xi32>
}

// CHECK-LABEL: @equal(
// CHECK: "tosa.equal"
func.func @equal(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xi1> {
  %0 = "tfl.equal"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  func.return %0 : tensor<4xi1>
}

// CHECK-LABEL: @not_equal(
// CHECK: "tosa.equal"
// CHECK: "tosa.logical_not"
func.func @not_equal(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xi1> {
  %0 = "tfl.not_equal"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  func.return %0 : tensor<4xi1>
}

// CHECK-LABEL: @greater(
// CHECK-SAME: %[[X:.*]]: tensor<4xf32>, %[[Y:.*]]: tensor<4xf32>)
// CHECK: "tosa.greater"(%[[X]], %[[Y]])
func.func @greater(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xi1> {
  %0 = "tfl.greater"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  func.return %0 : tensor<4xi1>
}

// CHECK-LABEL: @greater_equal(
// CHECK-SAME: %[[X:.*]]: tensor<4xf32>, %[[Y:.*]]: tensor<4xf32>)
// CHECK: "tosa.greater_equal"(%[[X]], %[[Y]])
func.func @greater_equal(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xi1> {
  %0 = "tfl.greater_equal"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  func.return %0 : tensor<4xi1>
}

// CHECK-LABEL: @less(
// CHECK-SAME: %[[X:.*]]: tensor<4xf32>, %[[Y:.*]]: tensor<4xf32>)
// CHECK: "tosa.greater"(%[[Y]], %[[X]])
func.func @less(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xi1> {
  %0 = "tfl.less"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  func.return %0 : tensor<4xi1>
}

// CHECK-LABEL: @less_equal(
// CHECK-SAME: %[[X:.*]]: tensor<4xf32>, %[[Y:.*]]: tensor<4xf32>)
// CHECK: "tosa.greater_equal"(%[[Y]], %[[X]])
func.func @less_equal(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xi1> {
  %0 = "tfl.less_equal"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  func.return %0 : tensor<4xi1>
}

// CHECK-LABEL: @logical_and(
// CHECK: "tosa.logical_and"
func.func @logical_and(%x: tensor<4xi1>, %y: tensor<4xi1>) -> tensor<4xi1> {
  %0 = "tfl.logical_and"(%x, %y) : (tensor<4xi1>, tensor<4xi1>) -> tensor<4xi1>
  func.return %0 : tensor<4xi1>
}

// CHECK-LABEL: @logical_or(
// CHECK: "tosa.logical_or"
func.func @logical_or(%x: tensor<4xi1>, %y: tensor<4xi1>) -> tensor<4xi1> {
  %0 = "tfl.logical_or"(%x, %y) : (tensor<4xi1>, tensor<4xi1>) -> tensor<4xi1>
  func.return %0 : tensor<4xi1>
}

// CHECK-LABEL: @add_int8(
// CHECK: dense<20> : tensor<1xi32>
// CHECK: "tosa.logical_left_shift"
// CHECK: "tosa.rescale"
// CHECK-SAME: DOUBLE_ROUND
// CHECK: "tosa.add"
// CHECK: "tosa.rescale"
// CHECK-SAME: -> tensor<4xi8>
func.func @add_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.02:-128>>, %y: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>> {
  %0 = "tfl.add"(%x, %y) : (tensor<4x!quant.uniform<i8:f32, 0.02:-128>>, tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.05:3>>
}

// CHECK-LABEL: @sub_int16(
// CHECK: dense<15> : tensor<1xi32>
// CHECK: "tosa.logical_left_shift"
// CHECK: "tosa.rescale"
// CHECK: "tosa.sub"
// CHECK: "tosa.rescale"
// CHECK-SAME: -> tensor<4xi16>
func.func @sub_int16(%x: tensor<4x!quant.uniform<i16:f32, 0.000030517578125>>, %y: tensor<4x!quant.uniform<i16:f32, 0.0002>>) -> tensor<4x!quant.uniform<i16:f32, 0.0002>> {
  %0 = "tfl.sub"(%x, %y) : (tensor<4x!quant.uniform<i16:f32, 0.000030517578125>>, tensor<4x!quant.uniform<i16:f32, 0.0002>>) -> tensor<4x!quant.uniform<i16:f32, 0.0002>>
  func.return %0 : tensor<4x!quant.uniform<i16:f32, 0.0002>>
}

// CHECK-LABEL: @mul_uint8(
// CHECK: "tosa.mul"
// CHECK: "tosa.rescale"
// CHECK: "tosa.rescale"
// CHECK-SAME: output_unsigned = true
func.func @mul_uint8(%x: tensor<4x!quant.uniform<u8:f32, 0.05:128>>, %y: tensor<4x!quant.uniform<u8:f32, 0.05:128>>) -> tensor<4x!quant.uniform<u8:f32, 0.05:128>> {
  %0 = "tfl.mul"(%x, %y) : (tensor<4x!quant.uniform<u8:f32, 0.05:128>>, tensor<4x!quant.uniform<u8:f32, 0.05:128>>) -> tensor<4x!quant.uniform<u8:f32, 0.05:128>>
  func.return %0 : tensor<4x!quant.uniform<u8:f32, 0.05:128>>
}

// CHECK-LABEL: @div_int8(
// CHECK: "tflower.check"
// CHECK: "tosa.clz"
func.func @div_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>, %y: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.div"(%x, %y) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>, tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @squared_difference_int8(
// CHECK: "tosa.sub"
// CHECK: "tosa.mul"
// CHECK: "tosa.rescale"
func.func @squared_difference_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>, %y: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.squared_difference"(%x, %y) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>, tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @maximum_int8(
// CHECK: "tosa.cast"
// CHECK: "tosa.maximum"
// CHECK: "tosa.cast"
func.func @maximum_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>, %y: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>> {
  %0 = "tfl.maximum"(%x, %y) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>, tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.05:3>>
}

// CHECK-LABEL: @prelu_int8(
// CHECK: "tosa.rescale"
// CHECK: "tosa.mul"
// CHECK: "tosa.rescale"
// CHECK: "tosa.select"
func.func @prelu_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>, %y: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.prelu"(%x, %y) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>, tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @less_int8(
// CHECK: "tosa.rescale"
// CHECK: "tosa.rescale"
// CHECK: "tosa.greater"
func.func @less_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>, %y: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4xi1> {
  %0 = "tfl.less"(%x, %y) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>, tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4xi1>
  func.return %0 : tensor<4xi1>
}
