// RUN: tflower opt %s --tosa-legalize-tfl | filecheck %s
// RUN: tflower opt %s --tosa-legalize-tfl | not grep '"tfl\.'

// CHECK-LABEL: @concatenation(
// CHECK: "tosa.concat"
// CHECK-SAME: axis = 1 : i32
func.func @concatenation(%x: tensor<2x3xf32>, %y: tensor<2x3xf32>) -> tensor<2x6xf32> {
  %0 = "tfl.concatenation"(%x, %y) {axis = -1 : i32} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x6xf32>
  func.return %0 : tensor<2x6xf32>
}

// CHECK-LABEL: @concatenation_of_scales(
// CHECK: "tosa.rescale"
// CHECK: "tosa.concat"
func.func @concatenation_of_scales(%x: tensor<2x!quant.uniform<i8:f32, 0.05:3>>, %y: tensor<2x!quant.uniform<i8:f32, 0.02:-128>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>> {
  %0 = "tfl.concatenation"(%x, %y) {axis = 0 : i32} : (tensor<2x!quant.uniform<i8:f32, 0.05:3>>, tensor<2x!quant.uniform<i8:f32, 0.02:-128>>) -> tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.02:-128>>
}

// CHECK-LABEL: @reshape(
// CHECK: "tosa.reshape"
// CHECK-SAME: -> tensor<6xf32>
func.func @reshape(%x: tensor<2x3xf32>) -> tensor<6xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<-1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reshape"(%x, %c0) : (tensor<2x3xf32>, tensor<1xi32>) -> tensor<6xf32>
  func.return %0 : tensor<6xf32>
}

// CHECK-LABEL: @rank(
// CHECK: dense<2> : tensor<i32>
func.func @rank(%x: tensor<2x3xf32>) -> tensor<i32> {
  %0 = "tfl.rank"(%x) : (tensor<2x3xf32>) -> tensor<i32>
  func.return %0 : tensor<i32>
}

// CHECK-LABEL: @shape(
// CHECK: dense<[2, 3]>
func.func @shape(%x: tensor<2x3xf32>) -> tensor<2xi32> {
  %0 = "tfl.shape"(%x) : (tensor<2x3xf32>) -> tensor<2xi32>
  func.return %0 : tensor<2xi32>
}

// CHECK-LABEL: @expand_dims(
// CHECK: "tosa.reshape"
// CHECK-SAME: -> tensor<2x1x3xf32>
func.func @expand_dims(%x: tensor<2x3xf32>) -> tensor<2x1x3xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %0 = "tfl.expand_dims"(%x, %c0) : (tensor<2x3xf32>, tensor<i32>) -> tensor<2x1x3xf32>
  func.return %0 : tensor<2x1x3xf32>
}

// CHECK-LABEL: @squeeze(
// CHECK: "tosa.reshape"
// CHECK-SAME: -> tensor<3xf32>
func.func @squeeze(%x: tensor<1x3x1xf32>) -> tensor<3xf32> {
  %0 = "tfl.squeeze"(%x) : (tensor<1x3x1xf32>) -> tensor<3xf32>
  func.return %0 : tensor<3xf32>
}

// CHECK-LABEL: @fill(
// CHECK: "tosa.tile"
func.func @fill(%x: tensor<f32>) -> tensor<2x3xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.fill"(%c0, %x) : (tensor<2xi32>, tensor<f32>) -> tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: @zeros_like(
// CHECK: dense<0.000000e+00> : tensor<2x3xf32>
func.func @zeros_like(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = "tfl.zeros_like"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: @split(
// CHECK: "tosa.slice"
// CHECK: "tosa.slice"
func.func @split(%x: tensor<2x3xf32>) -> (tensor<1x3xf32>, tensor<1x3xf32>) {
  %c0 = "tfl.pseudo_const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %0, %1 = "tfl.split"(%c0, %x) {num_splits = 2 : i32} : (tensor<i32>, tensor<2x3xf32>) -> (tensor<1x3xf32>, tensor<1x3xf32>)
  func.return %0, %1 : tensor<1x3xf32>, tensor<1x3xf32>
}

// CHECK-LABEL: @split_v(
// CHECK: "tosa.slice"
// CHECK: "tosa.slice"
// CHECK-SAME: -> tensor<2x2xf32>
func.func @split_v(%x: tensor<2x3xf32>) -> (tensor<2x1xf32>, tensor<2x2xf32>) {
  %c0 = "tfl.pseudo_const"() {value = dense<[1, -1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %c1 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %0, %1 = "tfl.split_v"(%x, %c0, %c1) {num_splits = 2 : i32} : (tensor<2x3xf32>, tensor<2xi32>, tensor<i32>) -> (tensor<2x1xf32>, tensor<2x2xf32>)
  func.return %0, %1 : tensor<2x1xf32>, tensor<2x2xf32>
}

// CHECK-LABEL: @pack(
// CHECK: "tosa.reshape"
// CHECK: "tosa.reshape"
// CHECK: "tosa.concat"
func.func @pack(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pack"(%x, %y) {axis = 0 : i32} : (tensor<4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  func.return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @unpack(
// CHECK: "tosa.slice"
// CHECK: "tosa.slice"
// CHECK: "tosa.reshape"
// CHECK: "tosa.reshape"
func.func @unpack(%x: tensor<2x3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %0, %1 = "tfl.unpack"(%x) {axis = 0 : i32} : (tensor<2x3xf32>) -> (tensor<3xf32>, tensor<3xf32>)
  func.return %0, %1 : tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @transpose(
// CHECK: "tosa.transpose"
// CHECK-SAME: perms = array<i32: 1, 0>
func.func @transpose(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.transpose"(%x, %c0) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<3x2xf32>
  func.return %0 : tensor<3x2xf32>
}

// CHECK-LABEL: @tile(
// CHECK: "tosa.tile"
func.func @tile(%x: tensor<2x3xf32>) -> tensor<4x3xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<[2, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.tile"(%x, %c0) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<4x3xf32>
  func.return %0 : tensor<4x3xf32>
}

// CHECK-LABEL: @slice(
// CHECK: "tosa.slice"
// CHECK-SAME: -> tensor<1x2xf32>
func.func @slice(%x: tensor<2x3xf32>) -> tensor<1x2xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<2xi32>} : () -> tensor<2xi32>
  %c1 = "tfl.pseudo_const"() {value = dense<-1> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.slice"(%x, %c0, %c1) : (tensor<2x3xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xf32>
  func.return %0 : tensor<1x2xf32>
}

// CHECK-LABEL: @strided_slice(
// CHECK: "tosa.slice"
// CHECK: "tosa.reshape"
// CHECK: "tosa.slice"
// CHECK: "tosa.reverse"
func.func @strided_slice(%x: tensor<8xf32>) -> tensor<3xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<6> : tensor<1xi32>} : () -> tensor<1xi32>
  %c1 = "tfl.pseudo_const"() {value = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %c2 = "tfl.pseudo_const"() {value = dense<-2> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.strided_slice"(%x, %c0, %c1, %c2) : (tensor<8xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xf32>
  func.return %0 : tensor<3xf32>
}

// CHECK-LABEL: @pad(
// CHECK: dense<3> : tensor<1xi8>
// CHECK: "tosa.pad"
func.func @pad(%x: tensor<2x!quant.uniform<i8:f32, 0.05:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %0 = "tfl.pad"(%x, %c0) : (tensor<2x!quant.uniform<i8:f32, 0.05:3>>, tensor<1x2xi32>) -> tensor<4x!quant.uniform<i8:f32, 0.05:3>>
  func.return %0 : tensor<4x!quant.uniform<i8:f32, 0.05:3>>
}

// CHECK-LABEL: @padv2(
// CHECK: dense<7.000000e+00> : tensor<1xf32>
// CHECK: "tosa.pad"
func.func @padv2(%x: tensor<2xf32>) -> tensor<4xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %c1 = "tfl.pseudo_const"() {value = dense<7.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "tfl.padv2"(%x, %c0, %c1) : (tensor<2xf32>, tensor<1x2xi32>, tensor<f32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @reverse_v2(
// CHECK: "tosa.reverse"
// CHECK-SAME: axis = 1 : i32
func.func @reverse_v2(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<-1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reverse_v2"(%x, %c0) : (tensor<2x3xf32>, tensor<1xi32>) -> tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: @space_to_batch_nd(
// CHECK: "tosa.pad"
// CHECK: "tosa.reshape"
// CHECK: "tosa.transpose"
// CHECK: "tosa.reshape"
func.func @space_to_batch_nd(%x: tensor<1x3x3x1xf32>) -> tensor<4x2x2x1xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<2> : tensor<2xi32>} : () -> tensor<2xi32>
  %c1 = "tfl.pseudo_const"() {value = dense<[[0, 1], [0, 1]]> : tensor<2x2xi32>} : () -> tensor<2x2xi32>
  %0 = "tfl.space_to_batch_nd"(%x, %c0, %c1) : (tensor<1x3x3x1xf32>, tensor<2xi32>, tensor<2x2xi32>) -> tensor<4x2x2x1xf32>
  func.return %0 : tensor<4x2x2x1xf32>
}

// CHECK-LABEL: @batch_to_space_nd(
// CHECK: "tosa.reshape"
// CHECK: "tosa.transpose"
// CHECK: "tosa.reshape"
// CHECK: "tosa.slice"
func.func @batch_to_space_nd(%x: tensor<4x2x2x1xf32>) -> tensor<1x3x3x1xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<2> : tensor<2xi32>} : () -> tensor<2xi32>
  %c1 = "tfl.pseudo_const"() {value = dense<[[0, 1], [0, 1]]> : tensor<2x2xi32>} : () -> tensor<2x2xi32>
  %0 = "tfl.batch_to_space_nd"(%x, %c0, %c1) : (tensor<4x2x2x1xf32>, tensor<2xi32>, tensor<2x2xi32>) -> tensor<1x3x3x1xf32>
  func.return %0 : tensor<1x3x3x1xf32>
}

// CHECK-LABEL: @space_to_depth(
// CHECK: "tosa.reshape"
// CHECK: "tosa.transpose"
// CHECK: "tosa.reshape"
func.func @space_to_depth(%x: tensor<1x4x4x1xf32>) -> tensor<1x2x2x4xf32> {
  %0 = "tfl.space_to_depth"(%x) {block_size = 2 : i32} : (tensor<1x4x4x1xf32>) -> tensor<1x2x2x4xf32>
  func.return %0 : tensor<1x2x2x4xf32>
}

// CHECK-LABEL: @depth_to_space(
// CHECK: "tosa.reshape"
// CHECK: "tosa.transpose"
// CHECK: "tosa.reshape"
func.func @depth_to_space(%x: tensor<1x2x2x4xf32>) -> tensor<1x4x4x1xf32> {
  %0 = "tfl.depth_to_space"(%x) {block_size = 2 : i32} : (tensor<1x2x2x4xf32>) -> tensor<1x4x4x1xf32>
  func.return %0 : tensor<1x4x4x1xf32>
}

// CHECK-LABEL: @select(
// CHECK: "tosa.reshape"
// CHECK-SAME: -> tensor<2x1xi1>
// CHECK: "tosa.select"
func.func @select(%x: tensor<2xi1>, %y: tensor<2x3xf32>, %z: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = "tfl.select"(%x, %y, %z) : (tensor<2xi1>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: @select_v2(
// CHECK: "tosa.reshape"
// CHECK-SAME: -> tensor<1x3xi1>
// CHECK: "tosa.select"
func.func @select_v2(%x: tensor<3xi1>, %y: tensor<2x3xf32>, %z: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = "tfl.select_v2"(%x, %y, %z) : (tensor<3xi1>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: @gather(
// CHECK: "tflower.check"
// CHECK: "tosa.gather"
func.func @gather(%x: tensor<2x3xf32>, %y: tensor<5xi32>) -> tensor<5x3xf32> {
  %0 = "tfl.gather"(%x, %y) {axis = 0 : i32} : (tensor<2x3xf32>, tensor<5xi32>) -> tensor<5x3xf32>
  func.return %0 : tensor<5x3xf32>
}

// CHECK-LABEL: @gather_nd(
// CHECK: "tflower.check"
// CHECK: "tosa.reduce_sum"
// CHECK: "tosa.gather"
func.func @gather_nd(%x: tensor<2x3xf32>, %y: tensor<4x2xi32>) -> tensor<4xf32> {
  %0 = "tfl.gather_nd"(%x, %y) : (tensor<2x3xf32>, tensor<4x2xi32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// CHECK-LABEL: @one_hot(
// CHECK: "tosa.equal"
// CHECK: "tosa.select"
func.func @one_hot(%x: tensor<2xi32>) -> tensor<2x3xf32> {
  %c0 = "tfl.pseudo_const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %c1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %c2 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "tfl.one_hot"(%x, %c0, %c1, %c2) {axis = -1 : i32} : (tensor<2xi32>, tensor<i32>, tensor<f32>, tensor<f32>) -> tensor<2x3xf32>
  func.return %0 : tensor<2x3xf32>
}
