// RUN: tflower opt %s --split-input-file --xla-legalize-tf | filecheck %s

// CHECK-LABEL: @depthwise_is_one_grouped_convolution
// CHECK-NEXT: stablehlo.reshape
// CHECK-SAME: -> tensor<3x3x1x8xf32>
// CHECK-NEXT: stablehlo.convolution
// CHECK-SAME: feature_group_count = 4
// CHECK-SAME: -> tensor<1x4x4x8xf32>
// CHECK-NEXT: return
func.func @depthwise_is_one_grouped_convolution(%x: tensor<1x8x8x4xf32>, %kernel: tensor<3x3x4x2xf32>) -> tensor<*xf32> {
  %0 = "tf.DepthwiseConv2dNative"(%x, %kernel) {padding = "SAME", strides = [1, 2, 2, 1]} : (tensor<1x8x8x4xf32>, tensor<3x3x4x2xf32>) -> tensor<*xf32>
  func.return %0 : tensor<*xf32>
}

// -----

// CHECK-LABEL: @transposed_spreads_its_input
// CHECK-NOT: stablehlo.pad
// CHECK: stablehlo.convolution
// CHECK-SAME: lhs_dilation = array<i64: 2, 2>
// CHECK-SAME: -> tensor<1x8x8x2xf32>
// CHECK-NEXT: return
func.func @transposed_spreads_its_input(%x: tensor<1x4x4x3xf32>, %kernel: tensor<3x3x2x3xf32>) -> tensor<*xf32> {
  %shape = "tf.Const"() {value = dense<[1, 8, 8, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %0 = "tf.Conv2DBackpropInput"(%shape, %kernel, %x) {padding = "SAME", strides = [1, 2, 2, 1]} : (tensor<4xi32>, tensor<3x3x2x3xf32>, tensor<1x4x4x3xf32>) -> tensor<*xf32>
  func.return %0 : tensor<*xf32>
}

// -----

// CHECK-LABEL: @doubling_an_image_needs_no_indices
// CHECK-NOT: stablehlo.gather
// CHECK: return{{.*}}tensor<1x8x6x2xf32>
func.func @doubling_an_image_needs_no_indices(%x: tensor<1x4x3x2xf32>) -> tensor<*xf32> {
  %size = "tf.Const"() {value = dense<[8, 6]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.ResizeNearestNeighbor"(%x, %size) {half_pixel_centers = true} : (tensor<1x4x3x2xf32>, tensor<2xi32>) -> tensor<*xf32>
  func.return %0 : tensor<*xf32>
}
