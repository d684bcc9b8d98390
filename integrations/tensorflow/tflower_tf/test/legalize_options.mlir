// RUN: not tflower opt %s --xla-legalize-tf 2>&1 | filecheck %s --check-prefix=ERROR
// RUN: tflower opt %s --xla-legalize-tf="allow-partial-conversion=true" | filecheck %s --check-prefixes=CHECK,HLO
// RUN: tflower opt %s --xla-legalize-tf="allow-partial-conversion=true legalize-chlo=false" | filecheck %s --check-prefixes=CHECK,CHLO
// RUN: not tflower opt %s --xla-legalize-tf="use-tf2xla-fallback=true" 2>&1 | filecheck %s --check-prefix=DEVICE

// One error lists what is left in every function, but not the ops that only wait for those.
// ERROR: 2 operators are not supported
// ERROR-NEXT: tf.Imaginary 2 nodes first, second no lowering
// ERROR-NEXT: tf.Sum 1 node total its operand {{.*}} must be constant
// ERROR-NOT: tf.

// DEVICE: use-tf2xla-fallback needs a device-type

// CHECK-LABEL: func.func @broadcasts
// HLO-NEXT: "stablehlo.broadcast_in_dim"(%{{.*}}) {broadcast_dimensions = array<i64: 1>}
// HLO-NEXT: "stablehlo.add"
// CHLO-NEXT: "chlo.broadcast_add"({{.*}}) : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
// CHECK-NEXT: "func.return"
func.func @broadcasts(%x: tensor<2x3xf32>, %y: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = "tf.AddV2"(%x, %y) : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

// CHLO folds too, or the axis would not become constant.
// CHECK-LABEL: func.func @computed_axis
// CHECK-NEXT: "stablehlo.concatenate"({{.*}}) {dimension = 1 : i64}
// CHECK-NEXT: "func.return"({{.*}}) : (tensor<2x6xf32>)
func.func @computed_axis(%x: tensor<2x3xf32>) -> tensor<*xf32> {
  %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %rank = "tf.Rank"(%x) : (tensor<2x3xf32>) -> tensor<i32>
  %axis = "tf.Sub"(%rank, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %0 = "tf.ConcatV2"(%x, %x, %axis) : (tensor<2x3xf32>, tensor<2x3xf32>, tensor<i32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// CHECK-LABEL: func.func @unknown_ops
// CHECK-NEXT: "tf.Imaginary"
// CHECK-NEXT: "stablehlo.negate"
// CHECK-NEXT: "tf.Imaginary"
// CHECK-NEXT: "tf.Neg"
func.func @unknown_ops(%x: tensor<3xf32>) -> tensor<?xf32> {
  %0 = "tf.Imaginary"(%x) : (tensor<3xf32>) -> tensor<3xf32> loc("first")
  %1 = "tf.Neg"(%0) : (tensor<3xf32>) -> tensor<3xf32>
  %2 = "tf.Imaginary"(%1) : (tensor<3xf32>) -> tensor<?xf32> loc("second")
  %3 = "tf.Neg"(%2) : (tensor<?xf32>) -> tensor<?xf32>
  return %3 : tensor<?xf32>
}

// CHECK-LABEL: func.func @run_time_axis
// CHECK-NEXT: "tf.Sum"
func.func @run_time_axis(%x: tensor<2x3xf32>, %axis: tensor<i32>) -> tensor<?xf32> {
  %0 = "tf.Sum"(%x, %axis) : (tensor<2x3xf32>, tensor<i32>) -> tensor<?xf32> loc("total")
  return %0 : tensor<?xf32>
}
