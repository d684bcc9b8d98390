// RUN: tflower opt %s --split-input-file --chlo-legalize-to-stablehlo | filecheck %s

// CHECK-LABEL: @makes_broadcasts_explicit
// CHECK-NEXT:  %[[WIDE:.*]] = "stablehlo.broadcast_in_dim"(%{{.*}}) {broadcast_dimensions = array<i64: 1>}
// CHECK-NEXT:  "stablehlo.compare"(%{{.*}}, %[[WIDE]]) {comparison_direction = #stablehlo<comparison_direction LT>}
func.func @makes_broadcasts_explicit(%x: tensor<2x3xf32>, %y: tensor<3xf32>) -> tensor<2x3xi1> {
  %0 = "chlo.broadcast_compare"(%x, %y) {comparison_direction = #chlo<comparison_direction LT>} : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xi1>
  return %0 : tensor<2x3xi1>
}

// -----

// CHECK-LABEL: @computes_halves_in_f32
// CHECK-NEXT:  "stablehlo.convert"{{.*}} -> tensor<4xf32>
// CHECK:       "stablehlo.exponential_minus_one"{{.*}} -> tensor<4xf32>
// CHECK:       "stablehlo.convert"{{.*}} -> tensor<4xf16>
// CHECK-NEXT:  return
func.func @computes_halves_in_f32(%x: tensor<4xf16>) -> tensor<4xf16> {
  %0 = "chlo.erf"(%x) : (tensor<4xf16>) -> tensor<4xf16>
  return %0 : tensor<4xf16>
}

// -----

// CHECK-LABEL: @searches_for_a_few
// CHECK-NOT:   stablehlo.sort
// CHECK:       stablehlo.while
// CHECK-NOT:   stablehlo.sort
func.func @searches_for_a_few(%x: tensor<1000xf32>) -> tensor<5xi32> {
  %0, %1 = "chlo.top_k"(%x) {k = 5} : (tensor<1000xf32>) -> (tensor<5xf32>, tensor<5xi32>)
  return %1 : tensor<5xi32>
}

// CHECK-LABEL: @sorts_for_many
// CHECK:       stablehlo.sort
func.func @sorts_for_many(%x: tensor<1000xf32>) -> tensor<500xi32> {
  %0, %1 = "chlo.top_k"(%x) {k = 500} : (tensor<1000xf32>) -> (tensor<500xf32>, tensor<500xi32>)
  return %1 : tensor<500xi32>
}
