// RUN: tflower opt %s --split-input-file --xla-legalize-tf="allow-partial-conversion=true" | filecheck %s

// The loop carries its counter and one buffer. The limit and the item are used from above, and
// the list gets its shape from the write inside the loop.
// CHECK-LABEL: func.func @fills_a_list
// CHECK-SAME: (%[[LIMIT:.*]]: tensor<i32>, %[[ITEM:.*]]: tensor<3xf32>)
// CHECK: "stablehlo.while"
// CHECK-NEXT: ^bb{{.*}}(%[[I:.*]]: tensor<i32>, %{{.*}}: tensor<5x3xf32>):
// CHECK-NEXT: "stablehlo.compare"(%[[I]], %[[LIMIT]])
// CHECK: "tflower.check"
// CHECK-NEXT: "stablehlo.reshape"(%[[ITEM]])
// CHECK-NEXT: "stablehlo.dynamic_update_slice"
// CHECK: "func.return"({{.*}}) : (tensor<5x3xf32>)
// CHECK-NOT: func.func private
func.func @fills_a_list(%limit: tensor<i32>, %item: tensor<3xf32>) -> tensor<*xf32> {
  %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %five = "tf.Const"() {value = dense<5> : tensor<i32>} : () -> tensor<i32>
  %any = "tf.Const"() {value = dense<-1> : tensor<i32>} : () -> tensor<i32>
  %list = "tf.TensorListReserve"(%any, %five) {element_dtype = f32} : (tensor<i32>, tensor<i32>) -> tensor<!tf_type.variant>
  %0:4 = "tf.While"(%zero, %list, %limit, %item) {cond = @below, body = @write} : (tensor<i32>, tensor<!tf_type.variant>, tensor<i32>, tensor<3xf32>) -> (tensor<i32>, tensor<!tf_type.variant>, tensor<i32>, tensor<*xf32>)
  %1 = "tf.TensorListStack"(%0#1, %any) : (tensor<!tf_type.variant>, tensor<i32>) -> tensor<*xf32>
  return %1 : tensor<*xf32>
}
func.func private @below(%i: tensor<i32>, %list: tensor<!tf_type.variant>, %limit: tensor<i32>, %item: tensor<*xf32>) -> tensor<i1> {
  %0 = "tf.Less"(%i, %limit) : (tensor<i32>, tensor<i32>) -> tensor<i1>
  return %0 : tensor<i1>
}
func.func private @write(%i: tensor<i32>, %list: tensor<!tf_type.variant>, %limit: tensor<i32>, %item: tensor<*xf32>) -> (tensor<i32>, tensor<!tf_type.variant>, tensor<i32>, tensor<*xf32>) {
  %0 = "tf.TensorListSetItem"(%list, %i, %item) : (tensor<!tf_type.variant>, tensor<i32>, tensor<*xf32>) -> tensor<!tf_type.variant>
  %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %next = "tf.AddV2"(%i, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %next, %0, %limit, %item : tensor<i32>, tensor<!tf_type.variant>, tensor<i32>, tensor<*xf32>
}

// -----

// CHECK-LABEL: func.func @constant_predicate
// CHECK-NEXT: "stablehlo.negate"
// CHECK-NEXT: "func.return"
func.func @constant_predicate(%x: tensor<2xf32>) -> tensor<?xf32> {
  %no = "tf.Const"() {value = dense<false> : tensor<i1>} : () -> tensor<i1>
  %0 = "tf.StatelessIf"(%no, %x) {then_branch = @double, else_branch = @negate} : (tensor<i1>, tensor<2xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: func.func @run_time_predicate
// CHECK-NEXT: "stablehlo.if"
func.func @run_time_predicate(%p: tensor<i1>, %x: tensor<2xf32>) -> tensor<?xf32> {
  %0 = "tf.StatelessIf"(%p, %x) {then_branch = @negate, else_branch = @negate} : (tensor<i1>, tensor<2xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// A conditional that stays keeps its functions.
// CHECK-LABEL: func.func @branches_of_different_shapes
// CHECK-NEXT: "tf.StatelessIf"
// CHECK: func.func private @double
// CHECK: func.func private @negate
func.func @branches_of_different_shapes(%p: tensor<i1>, %x: tensor<2xf32>) -> tensor<?xf32> {
  %0 = "tf.StatelessIf"(%p, %x) {then_branch = @double, else_branch = @negate} : (tensor<i1>, tensor<2xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
func.func private @double(%x: tensor<?xf32>) -> tensor<?xf32> {
  %axis = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.ConcatV2"(%x, %x, %axis) : (tensor<?xf32>, tensor<?xf32>, tensor<i32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
func.func private @negate(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = "tf.Neg"(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// CHECK-LABEL: func.func @variables
// CHECK-NEXT: %[[STEP:.*]] = "stablehlo.constant"() {value = dense<2.500000e+00>
// CHECK-NEXT: %[[OLD:.*]] = "ml_program.global_load"() {global = @total}
// CHECK-NEXT: %[[NEW:.*]] = "stablehlo.add"(%[[OLD]], %[[STEP]])
// CHECK-NEXT: "ml_program.global_store"(%[[NEW]]) {global = @total}
"ml_program.global"() {sym_name = "total", is_mutable, type = tensor<f32>, value = dense<0.0> : tensor<f32>} : () -> ()
func.func @variables() {
  %total = "tf.VarHandleOp"() {shared_name = "total"} : () -> tensor<!tf_type.resource>
  %step = "tf.VarHandleOp"() {shared_name = "step", frozen = dense<2.5> : tensor<f32>} : () -> tensor<!tf_type.resource>
  %0 = "tf.ReadVariableOp"(%step) : (tensor<!tf_type.resource>) -> tensor<f32>
  "tf.AssignAddVariableOp"(%total, %0) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
  return
}
