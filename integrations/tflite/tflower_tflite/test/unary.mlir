// RUN: tflower opt %s --tosa-legalize-tfl | filecheck %s
// RUN: tflower opt %s --tosa-legalize-tfl | not grep '"tfl\.'

// CHECK-LABEL: @abs(
// CHECK: "tosa.abs"
func.func @abs(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.abs"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @ceil(
// CHECK: "tosa.ceil"
func.func @ceil(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.ceil"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @cos(
// CHECK: "tosa.cos"
func.func @cos(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.cos"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @floor(
// CHECK: "tosa.floor"
func.func @floor(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.floor"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @sin(
// CHECK: "tosa.sin"
func.func @sin(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.sin"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @exp(
// CHECK: "tosa.exp"
func.func @exp(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @log(
// CHECK: "tosa.log"
func.func @log(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.log"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @rsqrt(
// CHECK: "tosa.rsqrt"
func.func @rsqrt(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.rsqrt"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @neg(
// CHECK: "tosa.negate"
func.func @neg(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.neg"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @square(
// CHECK: "tosa.mul"
func.func @square(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.square"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @round(
// CHECK: "tosa.floor"
// CHECK: "tosa.equal"
// CHECK: "tosa.select"
func.func @round(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.round"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @logistic(
// CHECK: "tosa.sigmoid"
func.func @logistic(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.logistic"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @tanh(
// CHECK: "tosa.tanh"
func.func @tanh(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @elu(
// CHECK: "tosa.exp"
// CHECK: "tosa.sub"
// CHECK: "tosa.select"
func.func @elu(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.elu"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @hard_swish(
// CHECK: "tosa.add"
// CHECK: "tosa.clamp"
// CHECK: "tosa.mul"
// CHECK: "tflower.divide"
func.func @hard_swish(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.hard_swish"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @logical_not(
// CHECK: "tosa.logical_not"
func.func @logical_not(%x: tensor<4xi1>) -> tensor<4xi1> {
  %0 = "tfl.logical_not"(%x) : (tensor<4xi1>) -> tensor<4xi1>
  func.return %0 : tensor<4xi1>
}

// CHECK-LABEL: @relu(
// CHECK: "tosa.clamp"
// CHECK-SAME: min_val = 0.000000e+00 : f32, max_val = 0x7F800000
func.func @relu(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.relu"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @relu6(
// CHECK: "tosa.clamp"
// CHECK-SAME: max_val = 6.000000e+00
func.func @relu6(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.relu6"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @relu_n1_to_1(
// CHECK: "tosa.clamp"
// CHECK-SAME: min_val = -1.000000e+00
func.func @relu_n1_to_1(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.relu_n1_to_1"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @relu_0_to_1(
// CHECK: "tosa.clamp"
// CHECK-SAME: max_val = 1.000000e+00
func.func @relu_0_to_1(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.relu_0_to_1"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @leaky_relu(
// CHECK: "tosa.greater"
// CHECK: "tosa.mul"
// CHECK: "tosa.select"
func.func @leaky_relu(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.leaky_relu"(%x) {alpha = 0.2 : f32} : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @gelu(
// CHECK: "tosa.tanh"
func.func @gelu(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.gelu"(%x) {approximate = true} : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @relu_int8(
// CHECK-NOT: rescale
// CHECK: "tosa.clamp"
// CHECK-SAME: min_val = 3 : i8
func.func @relu_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>> {
  %0 = "tfl.relu"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.05:3>>
}

// CHECK-LABEL: @relu6_uint8(
// CHECK: "tosa.rescale"
// CHECK: "tosa.clamp"
// CHECK-SAME: max_val = 123 : i8
func.func @relu6_uint8(%x: tensor<4x!quant.uniform<u8:f32, 0.05:128>>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>> {
  %0 = "tfl.relu6"(%x) : (tensor<4x!quant.uniform<u8:f32, 0.05:128>>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.05:3>>
}

// CHECK-LABEL: @leaky_relu_int8(
// CHECK: "tosa.rescale"
// CHECK: "tosa.rescale"
// CHECK: "tosa.select"
func.func @leaky_relu_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.leaky_relu"(%x) {alpha = 0.2 : f32} : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @abs_int8(
// CHECK: "tosa.abs"
// CHECK: "tosa.rescale"
func.func @abs_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.abs"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @square_int8(
// CHECK: "tosa.mul"
// CHECK: "tosa.rescale"
func.func @square_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.square"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @elu_int8(
// CHECK: "tosa.table"
func.func @elu_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.elu"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @exp_int8(
// CHECK: "tosa.table"
func.func @exp_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.exp"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @gelu_int8(
// CHECK: "tosa.table"
func.func @gelu_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.gelu"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @hard_swish_int8(
// CHECK: "tosa.table"
func.func @hard_swish_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.hard_swish"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @log_int8(
// CHECK: "tosa.table"
func.func @log_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.log"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @logistic_int8(
// CHECK: "tosa.table"
func.func @logistic_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.logistic"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @tanh_int8(
// CHECK: "tosa.table"
func.func @tanh_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.tanh"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @rsqrt_int8(
// CHECK: "tflower.check"
// CHECK: "tosa.table"
func.func @rsqrt_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.rsqrt"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @sqrt_int8(
// CHECK: "tflower.check"
// CHECK: "tosa.table"
func.func @sqrt_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.sqrt"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @exp_int16(
// CHECK: "tosa.table"
// CHECK-SAME: tensor<513xi16>
func.func @exp_int16(%x: tensor<4x!quant.uniform<i16:f32, 0.0002>>) -> tensor<4x!quant.uniform<i16:f32, 0.0002>> {
  %0 = "tfl.exp"(%x) : (tensor<4x!quant.uniform<i16:f32, 0.0002>>) -> tensor<4x!quant.uniform<i16:f32, 0.0002>>
  func.return %0 : tensor<4x!quant.uniform<i16:f32, 0.0002>>
}

// CHECK-LABEL: @logistic_int16(
// CHECK: "tosa.gather"
// CHECK: "tosa.gather"
// CHECK: "tosa.select"
func.func @logistic_int16(%x: tensor<4x!quant.uniform<i16:f32, 0.0002>>) -> tensor<4x!quant.uniform<i16:f32, 0.000030517578125>> {
  %0 = "tfl.logistic"(%x) : (tensor<4x!quant.uniform<i16:f32, 0.0002>>) -> tensor<4x!quant.uniform<i16:f32, 0.000030517578125>>
  func.return %0 : tensor<4x!quant.uniform<i16:f32, 0.000030517578125>>
}

// CHECK-LABEL: @tanh_int16(
// CHECK: "tosa.gather"
// CHECK: "tosa.gather"
// CHECK: "tosa.select"
func.func @tanh_int16(%x: tensor<4x!quant.uniform<i16:f32, 0.0002>>) -> tensor<4x!quant.uniform<i16:f32, 0.000030517578125>> {
  %0 = "tfl.tanh"(%x) : (tensor<4x!quant.uniform<i16:f32, 0.0002>>) -> tensor<4x!quant.uniform<i16:f32, 0.000030517578125>>
  func.return %0 : tensor<4x!quant.uniform<i16:f32, 0.000030517578125>>
}

// CHECK-LABEL: @floor_int8(
// CHECK: "tosa.cast"
// CHECK: "tosa.mul"
// CHECK: "tosa.floor"
// CHECK: "tflower.divide"
// CHECK: "tosa.cast"
func.func @floor_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.floor"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @softmax(
// CHECK: "tosa.reduce_max"
// CHECK: "tosa.sub"
// CHECK: "tosa.exp"
// CHECK: "tosa.reduce_sum"
// CHECK: "tflower.divide"
func.func @softmax(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.softmax"(%x) {beta = 1.0 : f32} : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @softmax_int8(
// CHECK: "tosa.reduce_max"
// CHECK: "tosa.gather"
// CHECK: "tosa.reduce_sum"
// CHECK: "tosa.clz"
func.func @softmax_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.00390625:-128>> {
  %0 = "tfl.softmax"(%x) {beta = 1.0 : f32} : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.00390625:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.00390625:-128>>
}

// CHECK-LABEL: @softmax_int16(
// CHECK: "tosa.reduce_max"
// CHECK: "tosa.table"
// CHECK: "tosa.reduce_sum"
// CHECK: "tosa.table"
func.func @softmax_int16(%x: tensor<4x!quant.uniform<i16:f32, 0.0002>>) -> tensor<4x!quant.uniform<i16:f32, 0.000030517578125>> {
  %0 = "tfl.softmax"(%x) {beta = 1.0 : f32} : (tensor<4x!quant.uniform<i16:f32, 0.0002>>) -> tensor<4x!quant.uniform<i16:f32, 0.000030517578125>>
  func.return %0 : tensor<4x!quant.uniform<i16:f32, 0.000030517578125>>
}

// CHECK-LABEL: @log_softmax(
// CHECK: "tosa.reduce_max"
// CHECK: "tosa.exp"
// CHECK: "tosa.reduce_sum"
// CHECK: "tosa.log"
// CHECK: "tosa.sub"
func.func @log_softmax(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.log_softmax"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @log_softmax_int8(
// CHECK: "tosa.reduce_max"
// CHECK: "tosa.gather"
// CHECK: "tosa.reduce_sum"
// CHECK: "tosa.clz"
func.func @log_softmax_int8(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.log_softmax"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @cast(
// CHECK: "tosa.ceil"
// CHECK: "tosa.floor"
// CHECK: "tosa.select"
// CHECK: "tosa.cast"
func.func @cast(%x: tensor<4xf32>) -> tensor<4xi32> {
  %0 = "tfl.cast"(%x) : (tensor<4xf32>) -> tensor<4xi32>
  func.return %0 : tensor<4xi32>
}

// CHECK-LABEL: @quantize(
// CHECK: "tflower.divide"
// CHECK: "tosa.select"
// CHECK: "tosa.cast"
func.func @quantize(%x: tensor<4xf32>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>> {
  %0 = "tfl.quantize"(%x) : (tensor<4xf32>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.05:3>>
}

// CHECK-LABEL: @quantize_uint8(
// CHECK: "tosa.rescale"
// CHECK-SAME: input_unsigned = true
// CHECK: "tosa.rescale"
func.func @quantize_uint8(%x: tensor<4x!quant.uniform<u8:f32, 0.05:128>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.quantize"(%x) : (tensor<4x!quant.uniform<u8:f32, 0.05:128>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @dequantize(
// CHECK: "tosa.cast"
// CHECK: "tosa.sub"
// CHECK: "tosa.mul"
func.func @dequantize(%x: tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4xf32> {
  %0 = "tfl.dequantize"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @float16_weights(
// CHECK: dense<[1.000000e+00, 2.000000e+00]> : tensor<2xf32>
// CHECK-NOT: tosa.cast
func.func @float16_weights() -> tensor<2xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<[1.0, 2.0]> : tensor<2xf16>} : () -> tensor<2xf16>
  %0 = "tfl.dequantize"(%c0) : (tensor<2xf16>) -> tensor<2xf32>
  func.return %0 : tensor<2xf32>
}

// CHECK-LABEL: @pseudo_qconst(
// CHECK: "tosa.const"
// CHECK-SAME: dense<[5, -7]> : tensor<2xi8>
func.func @pseudo_qconst() -> tensor<2x!quant.uniform<i8:f32, 0.05:3>> {
  %0 = "tfl.pseudo_qconst"() {qtype = tensor<2x!quant.uniform<i8:f32, 0.05:3>>, value = dense<[5, -7]> : tensor<2xi8>} : () -> tensor<2x!quant.uniform<i8:f32, 0.05:3>>
  func.return %0 : tensor<2x!quant.uniform<i8:f32, 0.05:3>>
}

// CHECK-LABEL: @custom(
// CHECK: "tosa.custom"
// CHECK-SAME: domain_name = "TFL", operator_name = "Halve", implementation_attrs = "ab"
func.func @custom(%x: tensor<4xf32>) -> tensor<2xf32> {
  %0 = "tfl.custom"(%x) {custom_code = "Halve", custom_option = "ab"} : (tensor<4xf32>) -> tensor<2xf32>
  func.return %0 : tensor<2xf32>
}
