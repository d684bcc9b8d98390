// RUN: not tflower opt %s --xla-legalize-tf 2>&1 | filecheck %s

// CHECK: tf.Conv2D{{.*}}cannot convolve the shape (1, 8, 8, 4) with a filter of (3, 3, 3, 2)
func.func @channels_differ(%x: tensor<1x8x8x4xf32>, %kernel: tensor<3x3x3x2xf32>) -> tensor<*xf32> {
  %0 = "tf.Conv2D"(%x, %kernel) {padding = "SAME", strides = [1, 1, 1, 1]} : (tensor<1x8x8x4xf32>, tensor<3x3x3x2xf32>) -> tensor<*xf32>
  func.return %0 : tensor<*xf32>
}
