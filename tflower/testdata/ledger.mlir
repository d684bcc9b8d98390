// A module with a variable and a table, for the tests of calls that fail, race or are interrupted.
!f32 = tensor<f32>
!i32 = tensor<i32>
!handle = tensor<!tf_type.resource>
!list = tensor<!tf_type.variant>

"ml_program.global"() {sym_name = "total", is_mutable, type = !f32, value = dense<0.0> : !f32} : () -> ()

// Adds x to the total, and returns that.
func.func @add(%x: !f32) -> !f32 {
  %total = "tf.VarHandleOp"() {shared_name = "total"} : () -> !handle
  "tf.AssignAddVariableOp"(%total, %x) : (!handle, !f32) -> ()
  %new = "tf.ReadVariableOp"(%total) : (!handle) -> !f32
  return %new : !f32
}

func.func @entries() -> tensor<i64> {
  %table = "tf.MutableHashTableV2"() {shared_name = "seen", key_dtype = i32, value_dtype = f32} : () -> !handle
  %size = "tf.LookupTableSizeV2"(%table) : (!handle) -> tensor<i64>
  return %size : tensor<i64>
}

// Doubles x up to 100, and adds 1 to the total each time. It never ends for 0.
func.func @double(%x: !f32) -> !f32 {
  %y = "tf.While"(%x) {cond = @is_small, body = @step} : (!f32) -> !f32
  return %y : !f32
}

// The same, in a loop that the host drives.
func.func @double_in_stages(%x: !f32) -> !f32 {
  %y = "tf.While"(%x) {cond = @is_small, body = @noted_step} : (!f32) -> !f32
  return %y : !f32
}

// Changes the total, the table and a list. Then it runs a custom op, reads the list at the first
// index, and reads the positive values at the second.
func.func @enter(%values: tensor<3xf32>, %first: !i32, %second: !i32) -> (!f32, !f32) {
  %zero = "tf.Const"() {value = dense<0.0> : !f32} : () -> !f32
  %one = "tf.Const"() {value = dense<1.0> : !f32} : () -> !f32
  %scalar = "tf.Const"() {value = dense<> : tensor<0xi32>} : () -> tensor<0xi32>
  %total = func.call @add(%one) : (!f32) -> !f32
  func.call @note(%total) : (!f32) -> ()
  %list = "tf.TensorListFromTensor"(%values, %scalar) : (tensor<3xf32>, tensor<0xi32>) -> !list
  %checked = "tf.Audit"(%total) : (!f32) -> !f32
  %changed = "tf.TensorListSetItem"(%list, %first, %checked) : (!list, !i32, !f32) -> !list
  %item = "tf.TensorListGetItem"(%changed, %first, %scalar) {element_dtype = f32} : (!list, !i32, tensor<0xi32>) -> !f32
  %mask = "tf.Greater"(%values, %zero) : (tensor<3xf32>, !f32) -> tensor<3xi1>
  %places = "tf.Where"(%mask) : (tensor<3xi1>) -> tensor<?x1xi64>
  %kept = "tf.GatherNd"(%values, %places) : (tensor<3xf32>, tensor<?x1xi64>) -> tensor<?xf32>
  %picked = "tf.Gather"(%kept, %second) : (tensor<?xf32>, !i32) -> !f32
  return %item, %picked : !f32, !f32
}

// Changes the total and then checks an index, all in one stage.
func.func @pick(%values: tensor<?xf32>, %index: !i32) -> !f32 {
  %one = "tf.Const"() {value = dense<1.0> : !f32} : () -> !f32
  %total = func.call @add(%one) : (!f32) -> !f32
  %picked = "tf.Gather"(%values, %index) : (tensor<?xf32>, !i32) -> !f32
  return %picked : !f32
}

func.func private @note(%x: !f32) {
  %table = "tf.MutableHashTableV2"() {shared_name = "seen", key_dtype = i32, value_dtype = f32} : () -> !handle
  %key = "tf.Cast"(%x) : (!f32) -> !i32
  "tf.LookupTableInsertV2"(%table, %key, %x) : (!handle, !i32, !f32) -> ()
  return
}

func.func private @is_small(%x: !f32) -> tensor<i1> {
  %limit = "tf.Const"() {value = dense<100.0> : !f32} : () -> !f32
  %is_small = "tf.Less"(%x, %limit) : (!f32, !f32) -> tensor<i1>
  return %is_small : tensor<i1>
}

func.func private @step(%x: !f32) -> !f32 {
  %one = "tf.Const"() {value = dense<1.0> : !f32} : () -> !f32
  %total = "tf.VarHandleOp"() {shared_name = "total"} : () -> !handle
  "tf.AssignAddVariableOp"(%total, %one) : (!handle, !f32) -> ()
  %twice = "tf.AddV2"(%x, %x) : (!f32, !f32) -> !f32
  return %twice : !f32
}

func.func private @noted_step(%x: !f32) -> !f32 {
  func.call @note(%x) : (!f32) -> ()
  %twice = func.call @step(%x) : (!f32) -> !f32
  return %twice : !f32
}
