// RUN: tflower opt %s --cpu-fit-rescales | filecheck %s

// CHECK-LABEL: @sum
// CHECK-NOT: mul_high
// CHECK: dot_s16
// CHECK-NOT: mul_high
func.func @sum(%x: tensor<4096xi8>, %y: tensor<4096xi8>) -> tensor<4096xi32> {
  %0 = "core.map"(%x, %y) {value = #core.expr<i0 = range(4096); min(max(shr(add(mul_high(shl(s32(in0.s8[i0]), s32(20)), s32(2030683005), s32(0)), mul_high(shl(s32(in1.s8[i0]), s32(20)), s32(1042672206), s32(0))), s32(20)), s32(-128)), s32(127))>} : (tensor<4096xi8>, tensor<4096xi8>) -> tensor<4096xi32>
  return %0 : tensor<4096xi32>
}

// Each side is rounded to a whole step before the sum, which no line can follow.
// CHECK-LABEL: @coarse
// CHECK: mul_high
func.func @coarse(%x: tensor<4096xi8>, %y: tensor<4096xi8>) -> tensor<4096xi32> {
  %0 = "core.map"(%x, %y) {value = #core.expr<i0 = range(4096); min(max(add(mul_high(s32(in0.s8[i0]), s32(2030683005), s32(0)), mul_high(s32(in1.s8[i0]), s32(1042672206), s32(0))), s32(-128)), s32(127))>} : (tensor<4096xi8>, tensor<4096xi8>) -> tensor<4096xi32>
  return %0 : tensor<4096xi32>
}
