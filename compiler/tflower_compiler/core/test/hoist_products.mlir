// RUN: tflower opt %s --core-hoist-products | filecheck %s

// CHECK: [[ALL:%.*]] = "core.map"(%x, %w) {{.*}} reduce_contract({{.*}} -> tensor<6x8xf32>
// CHECK-NEXT: "core.while"
// CHECK-NOT: reduce_contract
// CHECK: "core.map"({{.*}}[[ALL]]
func.func @main(%x: tensor<6x5xf32>, %w: tensor<5x8xf32>, %row: tensor<i32>, %y: tensor<8xf32>, %go: tensor<i1>) -> tensor<8xf32> {
  %0:2 = "core.while"(%row, %y) ({
  ^condition(%a: tensor<i32>, %b: tensor<8xf32>):
    "core.yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^step(%n: tensor<i32>, %c: tensor<8xf32>):
    %1 = "core.map"(%n, %x, %w) {value = #core.expr<i0 = range(8); k = range(5); reduce_contract(mul(in1.f32[5*index(min(max(in0.s32[0], s32(0)), s32(5))) + k], in2.f32[8*k + i0]), k)>} : (tensor<i32>, tensor<6x5xf32>, tensor<5x8xf32>) -> tensor<8xf32>
    "core.yield"(%n, %1) : (tensor<i32>, tensor<8xf32>) -> ()
  }) : (tensor<i32>, tensor<8xf32>) -> (tensor<i32>, tensor<8xf32>)
  return %0#1 : tensor<8xf32>
}
