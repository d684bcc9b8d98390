// RUN: tflower opt %s --tosa-legalize-tfl | filecheck %s
// RUN: tflower opt %s --tosa-legalize-tfl | filecheck %s --check-prefix=PURE

// Forms without a lowering to TOSA of their own.
// PURE-NOT: {{"(stablehlo|tfl)[.]}}

// CHECK-LABEL: @run_time_start(
// CHECK: "tosa.gather"
func.func @run_time_start(%x: tensor<2x3xf32>, %y: tensor<2xi32>) -> tensor<1x1xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.slice"(%x, %y, %c0) : (tensor<2x3xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x1xf32>
  func.return %0 : tensor<1x1xf32>
}

// CHECK-LABEL: @unsigned(
// CHECK: "tosa.add"
func.func @unsigned(%x: tensor<4xui8>, %y: tensor<4xui8>) -> tensor<4xui8> {
  %0 = "tfl.add"(%x, %y) : (tensor<4xui8>, tensor<4xui8>) -> tensor<4xui8>
  func.return %0 : tensor<4xui8>
}

// CHECK-LABEL: @integer_power(
// CHECK: "tosa.mul"
func.func @integer_power(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.pow"(%x, %y) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  func.return %0 : tensor<4xi32>
}

// CHECK-LABEL: @square_root(
// CHECK: "tosa.rsqrt"
func.func @square_root(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.sqrt"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @exact_gelu(
// CHECK: "tosa.exp"
func.func @exact_gelu(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.gelu"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @dynamic_range(
// CHECK: "tosa.conv2d"
func.func @dynamic_range(%x: tensor<5x3xf32>, %y: tensor<2x3x!quant.uniform<i8:f32:0, {0.01,0.02}>>) -> tensor<5x2xf32> {
  %none = "tfl.no_value"() : () -> none
  %0 = "tfl.fully_connected"(%x, %y, %none) : (tensor<5x3xf32>, tensor<2x3x!quant.uniform<i8:f32:0, {0.01,0.02}>>, none) -> tensor<5x2xf32>
  func.return %0 : tensor<5x2xf32>
}

// CHECK-LABEL: @shuffled_weights(
// CHECK: "tosa.rescale"
func.func @shuffled_weights(%x: tensor<4x16x!quant.uniform<u8:f32, 0.05:128>>, %y: tensor<4x16x!quant.uniform<u8:f32, 0.05:128>>) -> tensor<4x4x!quant.uniform<i16:f32, 0.0002>> {
  %none = "tfl.no_value"() : () -> none
  %0 = "tfl.fully_connected"(%x, %y, %none) {weights_format = "SHUFFLED4x16INT8"} : (tensor<4x16x!quant.uniform<u8:f32, 0.05:128>>, tensor<4x16x!quant.uniform<u8:f32, 0.05:128>>, none) -> tensor<4x4x!quant.uniform<i16:f32, 0.0002>>
  func.return %0 : tensor<4x4x!quant.uniform<i16:f32, 0.0002>>
}
