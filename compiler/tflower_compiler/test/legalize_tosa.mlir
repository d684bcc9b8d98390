// RUN: tflower opt %s --split-input-file --tosa-legalize-to-stablehlo | filecheck %s

// The input's zero point pads the image and joins the bias, so both factors keep their 8 bits.
// CHECK-LABEL: func.func @convolution
// CHECK: "stablehlo.pad"
// CHECK: "stablehlo.convolution"{{.*}}(tensor<1x3x2x1xi8>, tensor<1x2x1x1xi8>) -> tensor<1x2x2x1xi32>
// CHECK: dense<75>
func.func @convolution(%x: tensor<1x2x2x1xi8>) -> tensor<1x2x2x1xi32> {
  %w = "tosa.const"() {values = dense<[[[[2]], [[3]]]]> : tensor<1x2x1x1xi8>} : () -> tensor<1x2x1x1xi8>
  %bias = "tosa.const"() {values = dense<100> : tensor<1xi32>} : () -> tensor<1xi32>
  %five = "tosa.const"() {values = dense<5> : tensor<1xi8>} : () -> tensor<1xi8>
  %zero = "tosa.const"() {values = dense<0> : tensor<1xi8>} : () -> tensor<1xi8>
  %y = tosa.conv2d %x, %w, %bias, %five, %zero {acc_type = i32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 0, 0, 0>, stride = array<i64: 1, 1>} : (tensor<1x2x2x1xi8>, tensor<1x2x1x1xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x2x2x1xi32>
  return %y : tensor<1x2x2x1xi32>
}

// -----

// StableHLO leaves open what `convert` makes of a float that is out of range.
// CHECK-LABEL: func.func @cast
// CHECK: "stablehlo.round_nearest_even"
// CHECK: "stablehlo.clamp"
// CHECK: "stablehlo.convert"{{.*}} -> tensor<?xi8>
func.func @cast(%x: tensor<?xf32>) -> tensor<?xi8> {
  %y = tosa.cast %x : (tensor<?xf32>) -> tensor<?xi8>
  return %y : tensor<?xi8>
}

// -----

// CHECK-LABEL: func.func @others_stay
// CHECK-SAME: tensor<2xi64>
// CHECK: "tosa.custom"
// CHECK: "stablehlo.abs"
func.func @others_stay(%x: tensor<2xi48>) -> tensor<2xf32> {
  %y = "tosa.custom"(%x) {domain_name = "mine", operator_name = "odd", implementation_attrs = ""} : (tensor<2xi48>) -> tensor<2xf32>
  %z = tosa.abs %y : (tensor<2xf32>) -> tensor<2xf32>
  return %z : tensor<2xf32>
}
