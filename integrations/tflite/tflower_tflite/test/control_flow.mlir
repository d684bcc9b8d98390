// RUN: tflower opt %s --tosa-legalize-tfl | filecheck %s

// The loop only hands %limit on, so it is captured and not carried.
// CHECK-LABEL: @nested(
// CHECK-SAME: %[[X:.*]]: tensor<f32>, %[[LIMIT:.*]]: tensor<f32>, %[[FLAG:.*]]: tensor<i1>)
// CHECK: "tosa.while_loop"(%[[X]])
// CHECK: "tosa.greater"(%[[LIMIT]],
// CHECK: "tosa.yield"
// CHECK: "tosa.cond_if"(%[[FLAG]]) (
// CHECK: "tosa.add"
// CHECK: "tosa.yield"
// CHECK: "tosa.mul"
// CHECK: "tosa.yield"
// CHECK: "tosa.yield"
// CHECK-NOT: "tfl.
func.func @nested(%x: tensor<f32>, %limit: tensor<f32>, %flag: tensor<i1>) -> tensor<f32> {
  %0:2 = "tfl.while"(%x, %limit) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %1 = "tfl.less"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    "tfl.yield"(%1) : (tensor<i1>) -> ()
  }, {
  ^bb0(%c: tensor<f32>, %d: tensor<f32>):
    %2 = "tfl.if"(%flag) ({
      %3 = "tfl.add"(%c, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "tfl.yield"(%3) : (tensor<f32>) -> ()
    }, {
      %4 = "tfl.mul"(%c, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "tfl.yield"(%4) : (tensor<f32>) -> ()
    }) : (tensor<i1>) -> tensor<f32>
    "tfl.yield"(%2, %d) : (tensor<f32>, tensor<f32>) -> ()
  }) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  func.return %0#0 : tensor<f32>
}

// CHECK-LABEL: @growing(
// CHECK: "tfl.while"
// CHECK: tflower.declined = "the shape of a loop value changes"
func.func @growing(%x: tensor<1xf32>, %flag: tensor<i1>) -> tensor<?xf32> {
  %0 = "tfl.while"(%x) ({
  ^bb0(%a: tensor<?xf32>):
    "tfl.yield"(%flag) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<?xf32>):
    %1 = "tfl.concatenation"(%b, %b) {axis = 0 : i32} : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    "tfl.yield"(%1) : (tensor<?xf32>) -> ()
  }) : (tensor<1xf32>) -> tensor<?xf32>
  func.return %0 : tensor<?xf32>
}
