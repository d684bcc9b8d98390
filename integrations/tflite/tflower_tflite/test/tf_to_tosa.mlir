// RUN: tflower opt %s --tosa-legalize-tf | filecheck %s
// RUN: tflower opt %s --tosa-legalize-tf | filecheck %s --check-prefix=PURE

// PURE-NOT: stablehlo.

// CHECK-LABEL: @layer(
// CHECK-SAME: %[[BIAS:[0-9]+]]: tensor<5xf32>)
// CHECK: %[[Y:.*]] = "tosa.conv2d"({{.*}}, %[[BIAS]], {{.*}}) {pad = array<i64: 0, 1, 0, 1>, stride = array<i64: 2, 2>
// CHECK-NEXT: "tosa.clamp"(%[[Y]]) {min_val = 0.000000e+00 : f32, max_val = 6.000000e+00 : f32}
// CHECK-NEXT: return
func.func @layer(%x: tensor<1x8x8x3xf32>, %w: tensor<3x3x3x5xf32>, %b: tensor<5xf32>) -> tensor<*xf32> {
  %0 = "tf.Conv2D"(%x, %w) {padding = "SAME", strides = [1, 2, 2, 1]} : (tensor<1x8x8x3xf32>, tensor<3x3x3x5xf32>) -> tensor<*xf32>
  %1 = "tf.BiasAdd"(%0, %b) : (tensor<*xf32>, tensor<5xf32>) -> tensor<*xf32>
  %2 = "tf.Relu6"(%1) : (tensor<*xf32>) -> tensor<*xf32>
  func.return %2 : tensor<*xf32>
}

// CHECK-LABEL: @depthwise_and_transposed(
// CHECK: "tosa.depthwise_conv2d"
// CHECK: "tosa.transpose_conv2d"
// CHECK-SAME: -> tensor<1x12x12x3xf32>
func.func @depthwise_and_transposed(%x: tensor<1x6x6x3xf32>, %w: tensor<3x3x3x2xf32>, %v: tensor<4x4x3x6xf32>) -> tensor<*xf32> {
  %0 = "tf.DepthwiseConv2dNative"(%x, %w) {padding = "SAME", strides = [1, 1, 1, 1]} : (tensor<1x6x6x3xf32>, tensor<3x3x3x2xf32>) -> tensor<*xf32>
  %shape = "tf.Const"() {value = dense<[1, 12, 12, 3]> : tensor<4xi32>} : () -> tensor<4xi32>
  %1 = "tf.Conv2DBackpropInput"(%shape, %v, %0) {padding = "SAME", strides = [1, 2, 2, 1]} : (tensor<4xi32>, tensor<4x4x3x6xf32>, tensor<*xf32>) -> tensor<*xf32>
  func.return %1 : tensor<*xf32>
}

// CHECK-LABEL: @pools(
// CHECK: "tosa.max_pool2d"
// CHECK-NOT: "tosa.clamp"
// CHECK: %[[MEAN:.*]] = "tosa.avg_pool2d"({{.*}}) {kernel = array<i64: 3, 3>, pad = array<i64: 1, 1, 1, 1>
// CHECK-NEXT: "func.return"(%[[MEAN]])
func.func @pools(%x: tensor<1x8x8x3xf32>) -> tensor<*xf32> {
  %0 = "tf.MaxPool"(%x) {ksize = [1, 2, 2, 1], padding = "VALID", strides = [1, 2, 2, 1]} : (tensor<1x8x8x3xf32>) -> tensor<*xf32>
  %1 = "tf.AvgPool"(%0) {ksize = [1, 3, 3, 1], padding = "SAME", strides = [1, 1, 1, 1]} : (tensor<*xf32>) -> tensor<*xf32>
  func.return %1 : tensor<*xf32>
}

// CHECK-LABEL: @resizes(
// CHECK-NOT: "tosa.gather"
// CHECK: "tosa.resize"({{.*}}<BILINEAR>{{.*}} -> tensor<1x9x20x3xf32>
// CHECK: "tosa.resize"({{.*}}<NEAREST_NEIGHBOR>{{.*}} -> tensor<1x18x60x3xf32>
// CHECK: "tosa.resize"({{.*}}<NEAREST_NEIGHBOR>{{.*}} -> tensor<1x12x16x3xf32>
// CHECK-NEXT: return
func.func @resizes(%x: tensor<1x6x8x3xf32>) -> tensor<*xf32> {
  %first = "tf.Const"() {value = dense<[9, 20]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.ResizeBilinear"(%x, %first) {half_pixel_centers = true} : (tensor<1x6x8x3xf32>, tensor<2xi32>) -> tensor<*xf32>
  %second = "tf.Const"() {value = dense<[18, 60]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tf.ResizeNearestNeighbor"(%0, %second) : (tensor<*xf32>, tensor<2xi32>) -> tensor<*xf32>
  %third = "tf.Const"() {value = dense<[12, 16]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tf.ResizeNearestNeighbor"(%1, %third) {half_pixel_centers = true} : (tensor<*xf32>, tensor<2xi32>) -> tensor<*xf32>
  func.return %2 : tensor<*xf32>
}

// CHECK-LABEL: @product_of_any_rows(
// CHECK: "tosa.matmul"({{.*}}) : (tensor<1x?x4xf32>, tensor<1x4x7xf32>,
// CHECK: %[[Y:.*]] = "tosa.sigmoid"
// CHECK-NEXT: "tosa.erf"(%[[Y]]) : (tensor<?x7xf32>) -> tensor<?x7xf32>
func.func @product_of_any_rows(%x: tensor<?x4xf32>, %w: tensor<4x7xf32>) -> tensor<?x7xf32> {
  %0 = "tf.MatMul"(%x, %w) : (tensor<?x4xf32>, tensor<4x7xf32>) -> tensor<?x7xf32>
  %1 = "tf.Sigmoid"(%0) : (tensor<?x7xf32>) -> tensor<?x7xf32>
  %2 = "tf.Erf"(%1) : (tensor<?x7xf32>) -> tensor<?x7xf32>
  func.return %2 : tensor<?x7xf32>
}

// The positions fit in 32 bits, so nothing in between needs int64.
// CHECK-LABEL: @narrowed(
// CHECK-NOT: xi64>
// CHECK: "tosa.argmax"
// CHECK-NOT: xi64>
// CHECK: "tosa.gather"
func.func @narrowed(%x: tensor<2x9xf32>, %table: tensor<9x4xf32>) -> tensor<2x4xf32> {
  %zero = "tf.Const"() {value = dense<0> : tensor<i64>} : () -> tensor<i64>
  %one = "tf.Const"() {value = dense<1> : tensor<i64>} : () -> tensor<i64>
  %0 = "tf.ArgMax"(%x, %one) : (tensor<2x9xf32>, tensor<i64>) -> tensor<2xi64>
  %1 = "tf.GatherV2"(%table, %0, %zero) : (tensor<9x4xf32>, tensor<2xi64>, tensor<i64>) -> tensor<2x4xf32>
  func.return %1 : tensor<2x4xf32>
}

// An op stays whole, and its neighbours are lowered all the same.
// CHECK-LABEL: @beyond_tosa(
// CHECK: "tosa.exp"
// CHECK-NEXT: "tf.Cast"
// CHECK-SAME: tflower.declined = "TOSA has no float64"
// CHECK-NEXT: "tf.Softmax"
// CHECK-NEXT: "tf.Cast"
// CHECK-NEXT: "tosa.tanh"
func.func @beyond_tosa(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tf.Exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "tf.Cast"(%0) : (tensor<4xf32>) -> tensor<4xf64>
  %2 = "tf.Softmax"(%1) : (tensor<4xf64>) -> tensor<4xf64>
  %3 = "tf.Cast"(%2) : (tensor<4xf64>) -> tensor<4xf32>
  %4 = "tf.Tanh"(%3) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %4 : tensor<4xf32>
}

// CHECK-LABEL: @spectrum(
// CHECK: "tosa.rfft2d"({{.*}}) : (tensor<3x1x16xf32>) -> (tensor<3x1x9xf32>, tensor<3x1x9xf32>)
func.func @spectrum(%x: tensor<3x16xf32>) -> tensor<3x9xf32> {
  %length = "tf.Const"() {value = dense<16> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tf.RFFT"(%x, %length) : (tensor<3x16xf32>, tensor<1xi32>) -> tensor<3x9xcomplex<f32>>
  %1 = "tf.ComplexAbs"(%0) : (tensor<3x9xcomplex<f32>>) -> tensor<3x9xf32>
  func.return %1 : tensor<3x9xf32>
}
