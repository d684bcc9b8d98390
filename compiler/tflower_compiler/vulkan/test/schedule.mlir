// RUN: tflower opt %s --split-input-file --vulkan-schedule="processor=gpu" | filecheck %s

// An invocation computes four bytes, and so owns their word.
// CHECK-LABEL: "vulkan.invocations"
// CHECK-NEXT: "vulkan.store"() {buffer = "out", position = #core.expr<thread = range(8); thread>
// CHECK-NOT: "vulkan.update"
func.func @main(%x: tensor<32xi8>) -> tensor<32xi8> {
  %0 = "core.map"(%x) {value = #core.expr<i0 = range(32); neg(in0.s8[i0])>} : (tensor<32xi8>) -> tensor<32xi8>
  return %0 : tensor<32xi8>
}

// -----

// Seven bytes fill no whole number of words.
// CHECK-LABEL: "vulkan.invocations"
// CHECK-NEXT: "vulkan.update"
func.func @main(%x: tensor<7xi8>) -> tensor<7xi8> {
  %0 = "core.map"(%x) {value = #core.expr<i0 = range(7); neg(in0.s8[i0])>} : (tensor<7xi8>) -> tensor<7xi8>
  return %0 : tensor<7xi8>
}

// -----

// A team shares a long sum.
// CHECK-LABEL: "vulkan.invocations"
// CHECK: "vulkan.buffer"() {name = "partials"
// CHECK: "vulkan.barrier"
// CHECK: "vulkan.store"() {buffer = "out"
func.func @main(%x: tensor<512xf32>) -> tensor<f32> {
  %0 = "core.map"(%x) {value = #core.expr<r0_0 = range(512); reduce_add(in0.f32[r0_0], r0_0)>} : (tensor<512xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}
