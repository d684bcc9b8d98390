// RUN: tflower opt %s --tosa-legalize-tfl | filecheck %s
// RUN: tflower opt %s --tosa-legalize-tfl | not grep '"tfl\.'

// CHECK-LABEL: @conv_2d(
// CHECK: "tosa.conv2d"
// CHECK-SAME: pad = array<i64: 0, 1, 0, 1>, stride = array<i64: 2, 2>
// CHECK: "tosa.clamp"
func.func @conv_2d(%x: tensor<1x8x8x3xf32>, %y: tensor<2x3x3x3xf32>, %z: tensor<2xf32>) -> tensor<1x4x4x2xf32> {
  %0 = "tfl.conv_2d"(%x, %y, %z) {padding = "SAME", stride_h = 2 : i32, stride_w = 2 : i32, fused_activation_function = "RELU"} : (tensor<1x8x8x3xf32>, tensor<2x3x3x3xf32>, tensor<2xf32>) -> tensor<1x4x4x2xf32>
  func.return %0 : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: @conv_2d_int8(
// CHECK: "tosa.slice"
// CHECK-SAME: -> tensor<1x7x7x3xi8>
// CHECK: "tosa.conv2d"
// CHECK-SAME: acc_type = i32
// CHECK: "tosa.rescale"
// CHECK-SAME: per_channel = true
func.func @conv_2d_int8(%x: tensor<1x8x8x3x!quant.uniform<i8:f32, 0.05:3>>, %y: tensor<2x1x1x3x!quant.uniform<i8:f32:0, {0.01,0.02}>>, %z: tensor<2xi32>) -> tensor<1x4x4x2x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.conv_2d"(%x, %y, %z) {padding = "SAME", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x8x8x3x!quant.uniform<i8:f32, 0.05:3>>, tensor<2x1x1x3x!quant.uniform<i8:f32:0, {0.01,0.02}>>, tensor<2xi32>) -> tensor<1x4x4x2x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<1x4x4x2x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @conv_2d_int16(
// CHECK: dense<[1, -2]> : tensor<2xi48>
// CHECK: "tosa.conv2d"
// CHECK-SAME: acc_type = i48
// CHECK: "tosa.rescale"
// CHECK-SAME: scale32 = false
func.func @conv_2d_int16(%x: tensor<1x8x8x3x!quant.uniform<i16:f32, 0.0002>>, %y: tensor<2x3x3x3x!quant.uniform<i8:f32:0, {0.01,0.02}>>) -> tensor<1x4x4x2x!quant.uniform<i16:f32, 0.0002>> {
  %c0 = "tfl.pseudo_const"() {value = dense<[1, -2]> : tensor<2xi64>} : () -> tensor<2xi64>
  %0 = "tfl.conv_2d"(%x, %y, %c0) {padding = "SAME", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x8x8x3x!quant.uniform<i16:f32, 0.0002>>, tensor<2x3x3x3x!quant.uniform<i8:f32:0, {0.01,0.02}>>, tensor<2xi64>) -> tensor<1x4x4x2x!quant.uniform<i16:f32, 0.0002>>
  func.return %0 : tensor<1x4x4x2x!quant.uniform<i16:f32, 0.0002>>
}

// CHECK-LABEL: @conv_2d_in_groups(
// CHECK: "tosa.conv2d"
// CHECK: "tosa.conv2d"
// CHECK: "tosa.concat"
func.func @conv_2d_in_groups(%x: tensor<1x8x8x4xf32>, %y: tensor<2x3x3x2xf32>) -> tensor<1x4x4x2xf32> {
  %none = "tfl.no_value"() : () -> none
  %0 = "tfl.conv_2d"(%x, %y, %none) {padding = "SAME", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x8x8x4xf32>, tensor<2x3x3x2xf32>, none) -> tensor<1x4x4x2xf32>
  func.return %0 : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: @depthwise_conv_2d(
// CHECK: "tosa.reshape"
// CHECK-SAME: -> tensor<3x3x3x2xf32>
// CHECK: "tosa.depthwise_conv2d"
func.func @depthwise_conv_2d(%x: tensor<1x8x8x3xf32>, %y: tensor<1x3x3x6xf32>, %z: tensor<6xf32>) -> tensor<1x4x4x6xf32> {
  %0 = "tfl.depthwise_conv_2d"(%x, %y, %z) {padding = "SAME", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x8x8x3xf32>, tensor<1x3x3x6xf32>, tensor<6xf32>) -> tensor<1x4x4x6xf32>
  func.return %0 : tensor<1x4x4x6xf32>
}

// CHECK-LABEL: @depthwise_conv_2d_int8(
// CHECK: "tosa.depthwise_conv2d"
// CHECK: "tosa.rescale"
// CHECK-SAME: per_channel = false
func.func @depthwise_conv_2d_int8(%x: tensor<1x8x8x3x!quant.uniform<i8:f32, 0.05:3>>, %y: tensor<1x3x3x3x!quant.uniform<i8:f32, 0.01>>, %z: tensor<3xi32>) -> tensor<1x4x4x3x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.depthwise_conv_2d"(%x, %y, %z) {padding = "SAME", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x8x8x3x!quant.uniform<i8:f32, 0.05:3>>, tensor<1x3x3x3x!quant.uniform<i8:f32, 0.01>>, tensor<3xi32>) -> tensor<1x4x4x3x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<1x4x4x3x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @transpose_conv(
// CHECK: "tosa.transpose_conv2d"
// CHECK-SAME: out_pad = array<i64: 0, -1, 0, -1>
func.func @transpose_conv(%x: tensor<2x3x3x3xf32>, %y: tensor<1x4x4x3xf32>) -> tensor<1x8x8x2xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<[1, 8, 8, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %none = "tfl.no_value"() : () -> none
  %0 = "tfl.transpose_conv"(%c0, %x, %y, %none) {padding = "SAME", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<4xi32>, tensor<2x3x3x3xf32>, tensor<1x4x4x3xf32>, none) -> tensor<1x8x8x2xf32>
  func.return %0 : tensor<1x8x8x2xf32>
}

// CHECK-LABEL: @fully_connected(
// CHECK: "tosa.conv2d"
// CHECK: "tosa.reshape"
// CHECK-SAME: -> tensor<5x2xf32>
func.func @fully_connected(%x: tensor<5x3xf32>, %y: tensor<2x3xf32>, %z: tensor<2xf32>) -> tensor<5x2xf32> {
  %0 = "tfl.fully_connected"(%x, %y, %z) : (tensor<5x3xf32>, tensor<2x3xf32>, tensor<2xf32>) -> tensor<5x2xf32>
  func.return %0 : tensor<5x2xf32>
}

// CHECK-LABEL: @fully_connected_int8(
// CHECK: "tosa.conv2d"
// CHECK: "tflower.scale"
// CHECK-SAME: zero_point = -128
func.func @fully_connected_int8(%x: tensor<5x3x!quant.uniform<i8:f32, 0.05:3>>, %y: tensor<2x3x!quant.uniform<i8:f32:0, {0.01,0.02}>>) -> tensor<5x2x!quant.uniform<i8:f32, 0.02:-128>> {
  %none = "tfl.no_value"() : () -> none
  %0 = "tfl.fully_connected"(%x, %y, %none) : (tensor<5x3x!quant.uniform<i8:f32, 0.05:3>>, tensor<2x3x!quant.uniform<i8:f32:0, {0.01,0.02}>>, none) -> tensor<5x2x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<5x2x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @batch_matmul(
// CHECK: "tosa.transpose"
// CHECK: "tosa.matmul"
func.func @batch_matmul(%x: tensor<2x3x4xf32>, %y: tensor<2x5x4xf32>) -> tensor<2x3x5xf32> {
  %0 = "tfl.batch_matmul"(%x, %y) {adj_y = true} : (tensor<2x3x4xf32>, tensor<2x5x4xf32>) -> tensor<2x3x5xf32>
  func.return %0 : tensor<2x3x5xf32>
}

// CHECK-LABEL: @batch_matmul_int16(
// CHECK: "tosa.matmul"
// CHECK-SAME: -> tensor<1x6x5xi48>
// CHECK: "tosa.rescale"
func.func @batch_matmul_int16(%x: tensor<2x3x4x!quant.uniform<i16:f32, 0.0002>>, %y: tensor<4x5x!quant.uniform<i16:f32, 0.0002>>) -> tensor<2x3x5x!quant.uniform<i16:f32, 0.0002>> {
  %0 = "tfl.batch_matmul"(%x, %y) : (tensor<2x3x4x!quant.uniform<i16:f32, 0.0002>>, tensor<4x5x!quant.uniform<i16:f32, 0.0002>>) -> tensor<2x3x5x!quant.uniform<i16:f32, 0.0002>>
  func.return %0 : tensor<2x3x5x!quant.uniform<i16:f32, 0.0002>>
}

// CHECK-LABEL: @average_pool_2d(
// CHECK: "tosa.avg_pool2d"
// CHECK-SAME: kernel = array<i64: 3, 3>
func.func @average_pool_2d(%x: tensor<1x8x8x3x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<1x4x4x3x!quant.uniform<i8:f32, 0.05:3>> {
  %0 = "tfl.average_pool_2d"(%x) {padding = "SAME", stride_h = 2 : i32, stride_w = 2 : i32, filter_height = 3 : i32, filter_width = 3 : i32} : (tensor<1x8x8x3x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<1x4x4x3x!quant.uniform<i8:f32, 0.05:3>>
  func.return %0 : tensor<1x4x4x3x!quant.uniform<i8:f32, 0.05:3>>
}

// CHECK-LABEL: @max_pool_2d(
// CHECK: "tosa.max_pool2d"
// CHECK-SAME: pad = array<i64: 0, 1, 0, 1>
func.func @max_pool_2d(%x: tensor<1x8x8x3xf32>) -> tensor<1x4x4x3xf32> {
  %0 = "tfl.max_pool_2d"(%x) {padding = "SAME", stride_h = 2 : i32, stride_w = 2 : i32, filter_height = 3 : i32, filter_width = 3 : i32} : (tensor<1x8x8x3xf32>) -> tensor<1x4x4x3xf32>
  func.return %0 : tensor<1x4x4x3xf32>
}

// CHECK-LABEL: @reduce_any(
// CHECK: "tosa.reduce_any"
func.func @reduce_any(%x: tensor<2x3xi1>) -> tensor<2xi1> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reduce_any"(%x, %c0) {keep_dims = false} : (tensor<2x3xi1>, tensor<1xi32>) -> tensor<2xi1>
  func.return %0 : tensor<2xi1>
}

// CHECK-LABEL: @reduce_all(
// CHECK: "tosa.reduce_all"
func.func @reduce_all(%x: tensor<2x3xi1>) -> tensor<2xi1> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reduce_all"(%x, %c0) {keep_dims = false} : (tensor<2x3xi1>, tensor<1xi32>) -> tensor<2xi1>
  func.return %0 : tensor<2xi1>
}

// CHECK-LABEL: @reduce_max(
// CHECK: "tosa.reduce_max"
func.func @reduce_max(%x: tensor<2x3xf32>) -> tensor<2xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reduce_max"(%x, %c0) {keep_dims = false} : (tensor<2x3xf32>, tensor<1xi32>) -> tensor<2xf32>
  func.return %0 : tensor<2xf32>
}

// CHECK-LABEL: @reduce_min(
// CHECK: "tosa.reduce_min"
func.func @reduce_min(%x: tensor<2x3x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<2x!quant.uniform<i8:f32, 0.05:3>> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reduce_min"(%x, %c0) {keep_dims = false} : (tensor<2x3x!quant.uniform<i8:f32, 0.05:3>>, tensor<1xi32>) -> tensor<2x!quant.uniform<i8:f32, 0.05:3>>
  func.return %0 : tensor<2x!quant.uniform<i8:f32, 0.05:3>>
}

// CHECK-LABEL: @reduce_prod(
// CHECK: "tosa.reduce_product"
func.func @reduce_prod(%x: tensor<2x3xf32>) -> tensor<2xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reduce_prod"(%x, %c0) {keep_dims = false} : (tensor<2x3xf32>, tensor<1xi32>) -> tensor<2xf32>
  func.return %0 : tensor<2xf32>
}

// CHECK-LABEL: @sum(
// CHECK: "tosa.reduce_sum"
func.func @sum(%x: tensor<2x3xf32>) -> tensor<2xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.sum"(%x, %c0) {keep_dims = false} : (tensor<2x3xf32>, tensor<1xi32>) -> tensor<2xf32>
  func.return %0 : tensor<2xf32>
}

// CHECK-LABEL: @mean(
// CHECK: "tosa.reduce_sum"
// CHECK: "tflower.divide"
func.func @mean(%x: tensor<2x3xf32>) -> tensor<2xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.mean"(%x, %c0) {keep_dims = false} : (tensor<2x3xf32>, tensor<1xi32>) -> tensor<2xf32>
  func.return %0 : tensor<2xf32>
}

// CHECK-LABEL: @sum_int8(
// CHECK: "tosa.reduce_sum"
// CHECK: "tosa.rescale"
func.func @sum_int8(%x: tensor<2x3x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<2x!quant.uniform<i8:f32, 0.02:-128>> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.sum"(%x, %c0) : (tensor<2x3x!quant.uniform<i8:f32, 0.05:3>>, tensor<1xi32>) -> tensor<2x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<2x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @mean_int8(
// CHECK: "tosa.reduce_sum"
// CHECK: "tosa.rescale"
func.func @mean_int8(%x: tensor<2x3x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<2x!quant.uniform<i8:f32, 0.02:-128>> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.mean"(%x, %c0) : (tensor<2x3x!quant.uniform<i8:f32, 0.05:3>>, tensor<1xi32>) -> tensor<2x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<2x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @reduce_prod_int8(
// CHECK: "tosa.while_loop"
// CHECK: "tosa.mul"
func.func @reduce_prod_int8(%x: tensor<2x3x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<2x!quant.uniform<i8:f32, 0.02:-128>> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reduce_prod"(%x, %c0) : (tensor<2x3x!quant.uniform<i8:f32, 0.05:3>>, tensor<1xi32>) -> tensor<2x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<2x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @arg_max(
// CHECK: "tosa.argmax"
// CHECK-SAME: axis = 1 : i32
func.func @arg_max(%x: tensor<2x3xf32>) -> tensor<2xi32> {
  %c0 = "tfl.pseudo_const"() {value = dense<-1> : tensor<i32>} : () -> tensor<i32>
  %0 = "tfl.arg_max"(%x, %c0) : (tensor<2x3xf32>, tensor<i32>) -> tensor<2xi32>
  func.return %0 : tensor<2xi32>
}

// CHECK-LABEL: @resize_bilinear(
// CHECK: dense<[4, 2, 4, 2]>
// CHECK: dense<-1>
// CHECK: "tosa.resize"
// CHECK-SAME: BILINEAR
func.func @resize_bilinear(%x: tensor<1x4x4x1xf32>) -> tensor<1x8x8x1xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<8> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.resize_bilinear"(%x, %c0) {half_pixel_centers = true} : (tensor<1x4x4x1xf32>, tensor<2xi32>) -> tensor<1x8x8x1xf32>
  func.return %0 : tensor<1x8x8x1xf32>
}

// CHECK-LABEL: @resize_bilinear_int8(
// CHECK: dense<[1024, 512, 1024, 512]>
// CHECK: "tosa.resize"
// CHECK-SAME: -> tensor<1x7x7x1xi32>
func.func @resize_bilinear_int8(%x: tensor<1x4x4x1x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<1x7x7x1x!quant.uniform<i8:f32, 0.05:3>> {
  %c0 = "tfl.pseudo_const"() {value = dense<7> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.resize_bilinear"(%x, %c0) {align_corners = true} : (tensor<1x4x4x1x!quant.uniform<i8:f32, 0.05:3>>, tensor<2xi32>) -> tensor<1x7x7x1x!quant.uniform<i8:f32, 0.05:3>>
  func.return %0 : tensor<1x7x7x1x!quant.uniform<i8:f32, 0.05:3>>
}

// CHECK-LABEL: @resize_nearest_neighbor(
// CHECK: dense<[2, 1, 2, 1]>
// CHECK: "tosa.resize"
// CHECK-SAME: NEAREST_NEIGHBOR
func.func @resize_nearest_neighbor(%x: tensor<1x4x4x1x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<1x7x7x1x!quant.uniform<i8:f32, 0.05:3>> {
  %c0 = "tfl.pseudo_const"() {value = dense<7> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.resize_nearest_neighbor"(%x, %c0) {align_corners = true} : (tensor<1x4x4x1x!quant.uniform<i8:f32, 0.05:3>>, tensor<2xi32>) -> tensor<1x7x7x1x!quant.uniform<i8:f32, 0.05:3>>
  func.return %0 : tensor<1x7x7x1x!quant.uniform<i8:f32, 0.05:3>>
}

// CHECK-LABEL: @resize_beyond_the_scales_of_tosa(
// CHECK: "tosa.gather"
// CHECK: "tosa.gather"
func.func @resize_beyond_the_scales_of_tosa(%x: tensor<1x40x40x1xf32>) -> tensor<1x2x2x1xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<2> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.resize_nearest_neighbor"(%x, %c0) : (tensor<1x40x40x1xf32>, tensor<2xi32>) -> tensor<1x2x2x1xf32>
  func.return %0 : tensor<1x2x2x1xf32>
}
