// RUN: tflower opt %s --tosa-prepare-for-export | filecheck %s

// CHECK-LABEL: @captures(
// CHECK-SAME: %[[X:.*]]: tensor<f32>, %[[LIMIT:.*]]: tensor<f32>, %[[STOP:.*]]: tensor<i1>)
// CHECK: "tosa.while_loop"(%[[X]], %[[STOP]], %[[LIMIT]])
// CHECK: ^bb{{.*}}(%[[TOTAL:.*]]: tensor<f32>, %[[FLAG:.*]]: tensor<i1>, %[[Y:.*]]: tensor<f32>):
// CHECK: "tosa.greater"(%[[Y]], %[[TOTAL]])
// CHECK: ^bb{{.*}}(%[[A:.*]]: tensor<f32>, %[[B:.*]]: tensor<i1>, %[[C:.*]]: tensor<f32>):
// CHECK: %[[NEXT:.*]] = "tosa.cond_if"(%[[B]], %[[A]], %[[C]])
// CHECK: "tosa.const"
// CHECK-NEXT: "tosa.add"
// CHECK: "tosa.yield"(%[[NEXT]], %[[B]], %[[C]])
func.func @captures(%x: tensor<f32>, %y: tensor<f32>, %flag: tensor<i1>) -> tensor<f32> {
  %one = "tosa.const"() {values = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "tosa.while_loop"(%x) ({
  ^bb0(%a: tensor<f32>):
    %1 = "tosa.logical_not"(%flag) : (tensor<i1>) -> tensor<i1>
    %2 = "tosa.greater"(%y, %a) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %3 = "tosa.logical_and"(%1, %2) : (tensor<i1>, tensor<i1>) -> tensor<i1>
    "tosa.yield"(%3) : (tensor<i1>) -> ()
  }, {
  ^bb0(%b: tensor<f32>):
    %4 = "tosa.cond_if"(%flag) ({
      %5 = "tosa.add"(%b, %one) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "tosa.yield"(%5) : (tensor<f32>) -> ()
    }, {
      "tosa.yield"(%y) : (tensor<f32>) -> ()
    }) : (tensor<i1>) -> tensor<f32>
    "tosa.yield"(%4) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  func.return %0 : tensor<f32>
}

// CHECK-LABEL: @own_ops(
// CHECK-NOT: "tflower.
// CHECK: "tosa.reciprocal"
// CHECK: "tosa.mul"
// CHECK: "tosa.rescale"
// CHECK-SAME: SINGLE_ROUND
// CHECK-NOT: "tflower.
func.func @own_ops(%x: tensor<2xf32>, %y: tensor<2xf32>, %n: tensor<2xi32>) -> (tensor<2xf32>, tensor<2xi8>) {
  %0 = "tosa.greater"(%x, %y) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi1>
  "tflower.check"(%0) {message = "too small"} : (tensor<2xi1>) -> ()
  %1 = "tflower.divide"(%x, %y) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  %2 = "tflower.scale"(%n) {scales = dense<0.1> : tensor<1xf64>, zero_point = 3} : (tensor<2xi32>) -> tensor<2xi8>
  func.return %1, %2 : tensor<2xf32>, tensor<2xi8>
}

// CHECK-LABEL: @unsigned(
// CHECK-SAME: tensor<2xi8>) -> (tensor<2xi8>, tensor<2xi8>)
// CHECK: dense<[1, -56]> : tensor<2xi8>
// CHECK: "tosa.identity"
func.func @unsigned(%x: tensor<2xui8>) -> (tensor<2xui8>, tensor<2xui8>) {
  %0 = "tosa.const"() {values = dense<[1, 200]> : tensor<2xui8>} : () -> tensor<2xui8>
  func.return %0, %x : tensor<2xui8>, tensor<2xui8>
}

// CHECK-LABEL: @own_ops_of_unknown_size(
// CHECK-NOT: "tflower.
// CHECK: "tosa.mul"({{.*}}) : (tensor<?x3xf32>, tensor<1x?xf32>, tensor<1xi8>) -> tensor<?x3xf32>
// CHECK-NOT: "tflower.
func.func @own_ops_of_unknown_size(%x: tensor<?x3xf32>, %y: tensor<1x?xf32>) -> tensor<?x3xf32> {
  %0 = "tflower.divide"(%x, %y) : (tensor<?x3xf32>, tensor<1x?xf32>) -> tensor<?x3xf32>
  %1 = "tflower.remainder"(%0, %x) : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
  func.return %1 : tensor<?x3xf32>
}
