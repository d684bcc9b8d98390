// RUN: tflower opt %s --split-input-file --canonicalize | filecheck %s

// CHECK-LABEL: @folds_complex_arithmetic
// CHECK-NEXT:  "stablehlo.constant"() {value = dense<5.000000e+00> : tensor<f32>}
// CHECK-NEXT:  return
func.func @folds_complex_arithmetic() -> tensor<f32> {
  %0 = "stablehlo.constant"() {value = dense<(1.0, 2.0)> : tensor<complex<f32>>} : () -> tensor<complex<f32>>
  %1 = "stablehlo.multiply"(%0, %0) : (tensor<complex<f32>>, tensor<complex<f32>>) -> tensor<complex<f32>>
  %2 = "stablehlo.abs"(%1) : (tensor<complex<f32>>) -> tensor<f32>
  return %2 : tensor<f32>
}

// -----

// CHECK-LABEL: @undoes_layout_changes
// CHECK-SAME:  (%[[X:[a-z0-9]+]]:
// CHECK-NEXT:  "func.return"(%[[X]])
func.func @undoes_layout_changes(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = "stablehlo.transpose"(%x) {permutation = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "stablehlo.transpose"(%0) {permutation = array<i64: 1, 0>} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %2 = "stablehlo.reshape"(%1) : (tensor<2x3xf32>) -> tensor<6xf32>
  %3 = "stablehlo.reshape"(%2) : (tensor<6xf32>) -> tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}

// -----

// Adding 0 turns -0 into 0, so it stays.
// CHECK-LABEL: @drops_only_exact_identities
// CHECK-NOT:   stablehlo.multiply
// CHECK:       stablehlo.add
func.func @drops_only_exact_identities(%x: tensor<2xf32>) -> tensor<2xf32> {
  %one = "stablehlo.constant"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %zero = "stablehlo.constant"() {value = dense<0.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %0 = "stablehlo.multiply"(%one, %x) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  %1 = "stablehlo.add"(%0, %zero) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// -----

// CHECK-LABEL: @keeps_a_large_range_as_an_op
// CHECK-NEXT:  stablehlo.iota
func.func @keeps_a_large_range_as_an_op() -> tensor<100000xi32> {
  %0 = "stablehlo.iota"() {iota_dimension = 0} : () -> tensor<100000xi32>
  return %0 : tensor<100000xi32>
}
