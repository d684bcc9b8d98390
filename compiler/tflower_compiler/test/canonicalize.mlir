// RUN: tflower opt %s --split-input-file --canonicalize | filecheck %s

// CHECK-LABEL: @stablehlo
// CHECK-NEXT: %[[SUM:.*]] = "stablehlo.constant"() {value = dense<[4, 6]>
// CHECK-NEXT: "stablehlo.multiply"(%0, %[[SUM]])
// CHECK-NEXT: "func.return"
func.func @stablehlo(%x: tensor<2xi32>) -> tensor<2xi32> {
  %a = "stablehlo.constant"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %b = "stablehlo.constant"() {value = dense<[3, 4]> : tensor<2xi32>} : () -> tensor<2xi32>
  %sum = "stablehlo.add"(%a, %b) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  %same = "stablehlo.reshape"(%x) : (tensor<2xi32>) -> tensor<2xi32>
  %0 = "stablehlo.multiply"(%same, %sum) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  return %0 : tensor<2xi32>
}

// -----

// CHECK-LABEL: @tosa
// CHECK-NEXT: "tosa.const"() {values = dense<[1, 2]>
// CHECK-NEXT: "func.return"
func.func @tosa() -> tensor<2xi32> {
  %a = "tosa.const"() {values = dense<[-1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tosa.abs"(%a) : (tensor<2xi32>) -> tensor<2xi32>
  return %0 : tensor<2xi32>
}

// -----

// Constants do not fold at the source's level, and quantized types stay.
// CHECK-LABEL: @others(%0: tensor<?x!quant.uniform<i8:f32, 5.0e-01>>)
// CHECK-NEXT: "tf.Const"
// CHECK-NEXT: "tf.Neg"
// CHECK-NEXT: "tfl.dequantize"(%0)
// CHECK-NEXT: "func.return"
func.func @others(%x: tensor<?x!quant.uniform<i8:f32, 0.5>>) -> (tensor<f32>, tensor<?xf32>) {
  %a = "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "tf.Neg"(%a) : (tensor<f32>) -> tensor<f32>
  %1 = "tfl.dequantize"(%x) : (tensor<?x!quant.uniform<i8:f32, 0.5>>) -> tensor<?xf32>
  return %0, %1 : tensor<f32>, tensor<?xf32>
}
