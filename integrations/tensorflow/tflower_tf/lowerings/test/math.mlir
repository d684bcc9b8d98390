// RUN: tflower opt %s --split-input-file --xla-legalize-tf | filecheck %s

// CHECK-LABEL: @integer_division_checks_its_divisor
// CHECK:       "tflower.check"{{.*}}integer division by zero
// CHECK:       stablehlo.divide
func.func @integer_division_checks_its_divisor(%x: tensor<2xi32>, %y: tensor<2xi32>) -> tensor<2xi32> {
  %0 = "tf.Div"(%x, %y) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  return %0 : tensor<2xi32>
}

// -----

// CHECK-LABEL: @a_constant_divisor_needs_no_check
// CHECK-NOT:   tflower.check
// CHECK:       stablehlo.divide
func.func @a_constant_divisor_needs_no_check(%x: tensor<2xi32>) -> tensor<2xi32> {
  %y = "tf.Const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.Div"(%x, %y) : (tensor<2xi32>, tensor<i32>) -> tensor<2xi32>
  return %0 : tensor<2xi32>
}

// -----

// CHECK-LABEL: @einsum_is_one_product
// CHECK-NEXT:  "stablehlo.dot_general"{{.*}}lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [2]
// CHECK-NEXT:  func.return
func.func @einsum_is_one_product(%q: tensor<2x3x4xf32>, %k: tensor<2x5x4xf32>) -> tensor<2x3x5xf32> {
  %0 = "tf.Einsum"(%q, %k) {equation = "...qd,...kd->...qk"} : (tensor<2x3x4xf32>, tensor<2x5x4xf32>) -> tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}

// -----

// CHECK-LABEL: @a_short_signal_is_padded
// CHECK:       "stablehlo.pad"{{.*}} -> tensor<8xf32>
// CHECK-NEXT:  "stablehlo.fft"{{.*}}RFFT{{.*}} -> tensor<5xcomplex<f32>>
func.func @a_short_signal_is_padded(%x: tensor<6xf32>) -> tensor<5xcomplex<f32>> {
  %length = "tf.Const"() {value = dense<8> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tf.RFFT"(%x, %length) : (tensor<6xf32>, tensor<1xi32>) -> tensor<5xcomplex<f32>>
  return %0 : tensor<5xcomplex<f32>>
}
