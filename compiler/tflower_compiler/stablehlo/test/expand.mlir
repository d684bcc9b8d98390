// RUN: tflower opt %s --split-input-file --stablehlo-expand | filecheck %s

// CHECK-LABEL:   @complex_numbers_exist_only_at_the_ends
// CHECK-NEXT:    stablehlo.real
// CHECK-NEXT:    stablehlo.imag{{.*}}
// CHECK-NOT:     (tensor<2xcomplex
// CHECK:         stablehlo.complex
// CHECK-NEXT:    return
func.func @complex_numbers_exist_only_at_the_ends(%z: tensor<2xcomplex<f32>>) -> tensor<2xcomplex<f32>> {
  %0 = "stablehlo.multiply"(%z, %z) : (tensor<2xcomplex<f32>>, tensor<2xcomplex<f32>>) -> tensor<2xcomplex<f32>>
  %1 = "stablehlo.reverse"(%0) {dimensions = array<i64: 0>} : (tensor<2xcomplex<f32>>) -> tensor<2xcomplex<f32>>
  return %1 : tensor<2xcomplex<f32>>
}

// -----

// CHECK-LABEL: @a_long_scan_goes_by_blocks
// CHECK:       window_dimensions = array<i64: 1, 16>
// CHECK:       window_dimensions = array<i64: 1, 16, 1>
// CHECK:       window_dimensions = array<i64: 16, 1, 1>
// CHECK-NOT:   stablehlo.reduce_window
func.func @a_long_scan_goes_by_blocks(%x: tensor<4096xf32>, %zero: tensor<f32>) -> tensor<4096xf32> {
  %0 = "stablehlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = "stablehlo.add"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "stablehlo.return"(%sum) : (tensor<f32>) -> ()
  }) {window_dimensions = array<i64: 4096>, padding = dense<[[4095, 0]]> : tensor<1x2xi64>} : (tensor<4096xf32>, tensor<f32>) -> tensor<4096xf32>
  return %0 : tensor<4096xf32>
}

// -----

// CHECK-LABEL:   @a_long_fft_is_small_products
// CHECK:         "stablehlo.dot_general"{{.*}} tensor<2x32x64xf32>)
// CHECK:         "stablehlo.dot_general"{{.*}} (tensor<1x1x2x32x32x2xf32>,
// CHECK-NOT:     stablehlo.dot_general
func.func @a_long_fft_is_small_products(%z: tensor<1024xcomplex<f32>>) -> tensor<1024xcomplex<f32>> {
  %0 = "stablehlo.fft"(%z) {fft_type = #stablehlo<fft_type FFT>, fft_length = array<i64: 1024>} : (tensor<1024xcomplex<f32>>) -> tensor<1024xcomplex<f32>>
  return %0 : tensor<1024xcomplex<f32>>
}

// -----

// CHECK-LABEL:   @a_sort_is_one_loop
// CHECK:         stablehlo.while
// CHECK-COUNT-2: "stablehlo.gather"
// CHECK-NOT:     "stablehlo.gather"
func.func @a_sort_is_one_loop(%x: tensor<100000xi32>) -> tensor<100000xi32> {
  %0 = "stablehlo.sort"(%x) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %less = "stablehlo.compare"(%a, %b) {comparison_direction = #stablehlo<comparison_direction LT>} : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "stablehlo.return"(%less) : (tensor<i1>) -> ()
  }) {dimension = 0} : (tensor<100000xi32>) -> tensor<100000xi32>
  return %0 : tensor<100000xi32>
}
