// RUN: tflower opt %s --cpu-gather-rescales | filecheck %s

// CHECK-LABEL: @layer
// CHECK: mul_add_high(in0.s32[i0],
// CHECK-NOT: mul_high
func.func @layer(%x: tensor<4096xi32>) -> tensor<4096xi8> {
  %0 = "core.map"(%x) {value = #core.expr<i0 = range(4096); s8(min(max(add(shr(add(mul_high(add(in0.s32[i0], s32(700)), s32(1342672206), s32(1073741824)), s32(64)), s32(7)), s32(-5)), s32(-128)), s32(127)))>} : (tensor<4096xi32>) -> tensor<4096xi8>
  return %0 : tensor<4096xi8>
}

// Adding so large a bias may overflow, and then the order matters.
// CHECK-LABEL: @huge_bias
// CHECK-NOT: mul_add_high
// CHECK: mul_high
func.func @huge_bias(%x: tensor<4096xi32>) -> tensor<4096xi8> {
  %0 = "core.map"(%x) {value = #core.expr<i0 = range(4096); s8(min(max(add(shr(add(mul_high(add(in0.s32[i0], s32(2000000000)), s32(1342672206), s32(1073741824)), s32(64)), s32(7)), s32(-5)), s32(-128)), s32(127)))>} : (tensor<4096xi32>) -> tensor<4096xi8>
  return %0 : tensor<4096xi8>
}
