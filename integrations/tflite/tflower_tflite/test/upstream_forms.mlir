// RUN: tflower opt %s --split-input-file --tosa-legalize-tfl --tosa-prepare-for-export | filecheck %s

// A part without ops is an empty module.

// -----

// CHECK: "func.func"() ({
// CHECK-NEXT: }) {sym_name = "elsewhere"
func.func private @elsewhere(tensor<2xf32>) -> tensor<2xf32>

// CHECK-LABEL: @without_a_body_or_elements(
// CHECK: "tfl.pseudo_const"() {value = dense_resource<__elided__> : tensor<2xf32>
// CHECK: "func.call"{{.*}}the function 'elsewhere' has no body
// CHECK: "tosa.exp"
func.func @without_a_body_or_elements() -> tensor<2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense_resource<__elided__> : tensor<2xf32>} : () -> tensor<2xf32>
  %1 = call @elsewhere(%0) : (tensor<2xf32>) -> tensor<2xf32>
  %2 = "tfl.exp"(%1) : (tensor<2xf32>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}

// -----

// CHECK-LABEL: @pack_of_unknown_rank(
// CHECK: "tosa.reshape"({{.*}}) : (tensor<*xf32>, !tosa.shape<1>) -> tensor<3xf32>
// CHECK: "tosa.concat"({{.*}}) {axis = 1 : i32} : {{.*}} -> tensor<3x2xf32>
func.func @pack_of_unknown_rank(%x: tensor<*xf32>, %y: tensor<3xf32>) -> tensor<*xf32> {
  %0 = "tfl.pack"(%x, %y) <{axis = -1 : i32, values_count = 2 : i32}> : (tensor<*xf32>, tensor<3xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// CHECK-LABEL: @shape_from_the_result(
// CHECK: "tosa.tanh"({{.*}}) : (tensor<5x2xf32>) -> tensor<5x2xf32>
func.func @shape_from_the_result(%x: tensor<*xf32>) -> tensor<5x2xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<*xf32>) -> tensor<5x2xf32>
  return %0 : tensor<5x2xf32>
}

// CHECK-LABEL: @bad_axis(
// CHECK: "tfl.reduce_prod"{{.*}}tflower.declined = "axis 4 is out of range for rank 1"
func.func @bad_axis(%x: tensor<6xf32>) -> tensor<f32> {
  %axis = arith.constant dense<4> : tensor<1xi32>
  %0 = "tfl.reduce_prod"(%x, %axis) : (tensor<6xf32>, tensor<1xi32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: @left_with_an_unranked_unsigned_result(
// CHECK: "tfl.unknown"({{.*}}) : (tensor<2xf32>) -> tensor<*xi8>
func.func @left_with_an_unranked_unsigned_result(%x: tensor<2xf32>) -> tensor<*xui8> {
  %0 = "tfl.unknown"(%x) : (tensor<2xf32>) -> tensor<*xui8>
  return %0 : tensor<*xui8>
}

// CHECK-LABEL: @custom_with_a_gap(
// CHECK: "tfl.no_value"() {value = unit}
// CHECK: tflower.declined = "tosa.custom cannot leave out an operand"
func.func @custom_with_a_gap(%x: tensor<2xf32>) -> tensor<2xf32> {
  %none = "tfl.no_value"() {value} : () -> none
  %0 = "tfl.custom"(%none, %x) {custom_code = "Blend", custom_option = #tfl<const_bytes : "0x">} : (none, tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// An export has no checks, even of a tensor of unknown size.
// CHECK-LABEL: @gather_of_unknown_size(
// CHECK-NOT: tflower.check
// CHECK: "tosa.gather"
func.func @gather_of_unknown_size(%x: tensor<9xf32>, %at: tensor<?xi32>) -> tensor<?xf32> {
  %0 = "tfl.gather"(%x, %at) {axis = 0 : i32} : (tensor<9xf32>, tensor<?xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// CHECK: "tosa.variable"() {sym_name = "total", {{.*}}initial_value = dense<[3.000000e+00, 4.000000e+00]> : tensor<2xf32>}
// CHECK-NOT: tfl.
// CHECK: "tosa.variable_read"() {name = "total"}
// CHECK: "tosa.variable_write"({{.*}}) {name = "total"}
// CHECK-NOT: @start
func.func @accumulate(%x: tensor<2xf32>) -> tensor<2xf32> {
  "tfl.call_once"() <{session_init_function = "start"}> : () -> ()
  %total = "tfl.var_handle"() <{container = "", shared_name = "total"}> : () -> tensor<!tf_type.resource<tensor<2xf32>>>
  %old = "tfl.read_variable"(%total) : (tensor<!tf_type.resource<tensor<2xf32>>>) -> tensor<2xf32>
  %new = tfl.add %old, %x {fused_activation_function = "NONE"} : tensor<2xf32>
  "tfl.assign_variable"(%total, %new) : (tensor<!tf_type.resource<tensor<2xf32>>>, tensor<2xf32>) -> ()
  return %new : tensor<2xf32>
}

func.func private @start() {
  %first = arith.constant dense<[3.0, 4.0]> : tensor<2xf32>
  %total = "tfl.var_handle"() <{container = "", shared_name = "total"}> : () -> tensor<*x!tf_type.resource>
  "tfl.assign_variable"(%total, %first) : (tensor<*x!tf_type.resource>, tensor<2xf32>) -> ()
  return
}
