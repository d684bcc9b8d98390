// RUN: tflower opt %s --tfl-legalize-tf-while | filecheck %s
// RUN: tflower opt %s --tfl-legalize-tf-while --tosa-legalize-tf -o %t.mlir
// RUN: filecheck %s --check-prefix=TOSA < %t.mlir
// RUN: tflower run %t.mlir --backend interpreter | filecheck %s --check-prefix=RESULT
// RUN: tflower run %t.mlir --backend cpu | filecheck %s --check-prefix=RESULT

// CHECK: "tfl.while"
// CHECK-NEXT: ^bb
// CHECK-NEXT: call{{.*}}@below_ten
// CHECK-NEXT: "tfl.yield"
// CHECK: ^bb
// CHECK-NEXT: call{{.*}}@double
// CHECK-NEXT: "tfl.yield"
// CHECK-NEXT: is_stateless = true
// CHECK: func.func private @below_ten
// CHECK: func.func private @double

// TOSA: "tosa.while_loop"
// TOSA: "tosa.greater"
// TOSA: "tosa.add"
// TOSA-NOT: func.func

// RESULT: 1024
func.func @main() -> tensor<i32> {
  %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %0:2 = "tf.While"(%zero, %one) {cond = @below_ten, body = @double, is_stateless = true} : (tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>)
  func.return %0#1 : tensor<i32>
}

func.func @below_ten(%count: tensor<i32>, %power: tensor<i32>) -> tensor<i1> {
  %ten = "tf.Const"() {value = dense<10> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.Less"(%count, %ten) : (tensor<i32>, tensor<i32>) -> tensor<i1>
  func.return %0 : tensor<i1>
}

func.func @double(%count: tensor<i32>, %power: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.AddV2"(%count, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %1 = "tf.AddV2"(%power, %power) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %2 = "tf.Identity"(%1) : (tensor<i32>) -> tensor<i32>
  func.return %0, %2 : tensor<i32>, tensor<i32>
}
