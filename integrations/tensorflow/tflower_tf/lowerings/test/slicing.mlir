// RUN: tflower opt %s --split-input-file --xla-legalize-tf=allow-partial-conversion=true | filecheck %s

// x[1:, ::-2]
// CHECK-LABEL: @constant_bounds
// CHECK: stablehlo.slice
// CHECK: stablehlo.reverse
// CHECK-SAME: -> tensor<3x3xf32>
// CHECK-NEXT: return
func.func @constant_bounds(%x: tensor<4x6xf32>) -> tensor<?x?xf32> {
  %begin = "tf.Const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %steps = "tf.Const"() {value = dense<[1, -2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.StridedSlice"(%x, %begin, %begin, %steps) {begin_mask = 2 : i64, end_mask = 3 : i64} : (tensor<4x6xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<?x?xf32>
  func.return %0 : tensor<?x?xf32>
}

// -----

// x[i : i + 2]
// CHECK-LABEL: @bounds_that_move_together
// CHECK: tflower.check
// CHECK: stablehlo.dynamic_slice
// CHECK-SAME: -> tensor<2x6xf32>
// CHECK-NEXT: return
func.func @bounds_that_move_together(%x: tensor<4x6xf32>, %i: tensor<i32>) -> tensor<?x6xf32> {
  %two = "tf.Const"() {value = dense<2> : tensor<i32>} : () -> tensor<i32>
  %steps = "tf.Const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %after = "tf.AddV2"(%i, %two) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %begin = "tf.Pack"(%i) : (tensor<i32>) -> tensor<1xi32>
  %end = "tf.Pack"(%after) : (tensor<i32>) -> tensor<1xi32>
  %0 = "tf.StridedSlice"(%x, %begin, %end, %steps) : (tensor<4x6xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?x6xf32>
  func.return %0 : tensor<?x6xf32>
}

// -----

// x[i:j]
// CHECK-LABEL: @bounds_that_move_apart
// CHECK: tf.StridedSlice
func.func @bounds_that_move_apart(%x: tensor<4xf32>, %i: tensor<1xi32>, %j: tensor<1xi32>) -> tensor<?xf32> {
  %steps = "tf.Const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tf.StridedSlice"(%x, %i, %j, %steps) : (tensor<4xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
  func.return %0 : tensor<?xf32>
}

// -----

// CHECK-LABEL: @constant_indices_need_no_check
// CHECK-NOT: tflower.check
// CHECK: stablehlo.gather
func.func @constant_indices_need_no_check(%x: tensor<4x6xf32>) -> tensor<2x6xf32> {
  %indices = "tf.Const"() {value = dense<[3, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.Gather"(%x, %indices) : (tensor<4x6xf32>, tensor<2xi32>) -> tensor<2x6xf32>
  func.return %0 : tensor<2x6xf32>
}
