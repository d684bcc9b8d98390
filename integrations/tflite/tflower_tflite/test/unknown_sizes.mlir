// RUN: tflower opt %s --tosa-legalize-tfl | filecheck %s

// Either size may be a 1 that is repeated, which TOSA finds out by itself.
// CHECK-LABEL: @broadcast(
// CHECK-NEXT: "tosa.add"({{.*}}) : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
func.func @broadcast(%x: tensor<?x3xf32>, %y: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %0 = "tfl.add"(%x, %y) {fused_activation_function = "NONE"} : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
  func.return %0 : tensor<?x3xf32>
}

// CHECK-LABEL: @reshape(
// CHECK: %[[ROWS:.*]] = "tosa.dim"({{.*}}) {axis = 0 : i32}
// CHECK: %[[THREE:.*]] = "tosa.const_shape"() {values = dense<3>
// CHECK: %[[MORE:.*]] = "tosa.mul_shape"(%[[ROWS]], %[[THREE]])
// CHECK: %[[SHAPE:.*]] = "tosa.concat_shape"(%[[MORE]],
// CHECK: "tosa.reshape"({{.*}}, %[[SHAPE]]) : (tensor<?x6xf32>, !tosa.shape<2>) -> tensor<?x2xf32>
func.func @reshape(%x: tensor<?x6xf32>) -> tensor<?x2xf32> {
  %shape = "tfl.pseudo_const"() {value = dense<[-1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.reshape"(%x, %shape) : (tensor<?x6xf32>, tensor<2xi32>) -> tensor<?x2xf32>
  func.return %0 : tensor<?x2xf32>
}

// The op after one that stays is lowered all the same.
// CHECK-LABEL: @average(
// CHECK: "tfl.average_pool_2d"
// CHECK-SAME: tflower.declined = "TOSA needs numbers for the pad of tosa.avg_pool2d"
// CHECK: "tosa.cast"({{.*}}) : (tensor<1x?x4x2xi8>) -> tensor<1x?x4x2xf32>
func.func @average(%x: tensor<1x?x4x2x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x?x4x2xf32> {
  %0 = "tfl.average_pool_2d"(%x) {filter_height = 3 : i32, filter_width = 1 : i32, fused_activation_function = "NONE", padding = "SAME", stride_h = 2 : i32, stride_w = 1 : i32} : (tensor<1x?x4x2x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x?x4x2x!quant.uniform<i8:f32, 0.5>>
  %1 = "tfl.dequantize"(%0) : (tensor<1x?x4x2x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x?x4x2xf32>
  func.return %1 : tensor<1x?x4x2xf32>
}
