// RUN: tflower opt %s --core-thread-state | filecheck %s

"ml_program.global"() {sym_name = "total", is_mutable, type = tensor<f32>, value = dense<0.0> : tensor<f32>} : () -> ()

// The branch that does not store yields the old value.
// CHECK: @main(%x: tensor<f32>, %go: tensor<i1>, [[OLD:%.*]]: tensor<f32>) -> (tensor<f32>, tensor<f32>)
// CHECK-SAME: state_inputs = ["total"], state_outputs = ["total"]
// CHECK-NEXT: [[NEW:%.*]] = "core.if"(%go)
// CHECK-NEXT: "core.yield"(%x)
// CHECK: "core.yield"([[OLD]])
// CHECK: "func.return"([[NEW]], [[NEW]])
func.func @main(%x: tensor<f32>, %go: tensor<i1>) -> tensor<f32> {
  "core.if"(%go) ({
    "ml_program.global_store"(%x) {global = @total} : (tensor<f32>) -> ()
    "core.yield"() : () -> ()
  }, {
    "core.yield"() : () -> ()
  }) : (tensor<i1>) -> ()
  %0 = "ml_program.global_load"() {global = @total} : () -> tensor<f32>
  return %0 : tensor<f32>
}
