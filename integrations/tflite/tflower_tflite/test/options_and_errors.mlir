// RUN: not tflower opt %s --split-input-file --tosa-legalize-tfl="denylist=tfl.abs,tfl.neg" 2>%t | filecheck %s
// RUN: filecheck %s --check-prefix=ERROR < %t

// CHECK-LABEL: @denied(
// CHECK: "tfl.abs"
// CHECK-NEXT: "tosa.exp"
// CHECK-NEXT: "tfl.neg"
func.func @denied(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.abs"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "tfl.exp"(%0) : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "tfl.neg"(%1) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %2 : tensor<4xf32>
}

// -----

// ERROR: tfl.add: it mixes quantized and float tensors (int8, float32, float32)
func.func @mixed(%x: tensor<4x!quant.uniform<i8:f32, 0.5>>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.add"(%x, %y) : (tensor<4x!quant.uniform<i8:f32, 0.5>>, tensor<4xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// -----

// ERROR: tfl.mul: the shapes (4,) and (3,) do not broadcast
func.func @shapes(%x: tensor<4xf32>, %y: tensor<3xf32>) -> tensor<4xf32> {
  %0 = "tfl.mul"(%x, %y) : (tensor<4xf32>, tensor<3xf32>) -> tensor<4xf32>
  func.return %0 : tensor<4xf32>
}

// -----

// ERROR: a value of arith.constant has the type index, which is no tensor's
func.func @number() {
  %0 = arith.constant 3 : index
  func.return
}
