// RUN: tflower opt %s --cpu-tabulate-bytes | filecheck %s

// CHECK-LABEL: @long
// CHECK: tensor<256x
// CHECK-NOT: mul_high
// CHECK-NOT: div
func.func @long(%x: tensor<4096xi8>) -> tensor<4096xi8> {
  %0 = "core.map"(%x) {value = #core.expr<i0 = range(4096); s8(min(max(mul_high(mul_high(mul_high(mul(s32(in0.s8[i0]), s32(in0.s8[i0])), s32(2030683005), s32(0)), s32(1042672206), s32(0)), s32(1142672206), s32(0)), s32(-128)), s32(127)))>} : (tensor<4096xi8>) -> tensor<4096xi8>
  return %0 : tensor<4096xi8>
}

// One step costs less than a lookup.
// CHECK-LABEL: @short
// CHECK-NOT: tensor<256x
// CHECK: max
func.func @short(%x: tensor<4096xi8>) -> tensor<4096xi8> {
  %0 = "core.map"(%x) {value = #core.expr<i0 = range(4096); max(in0.s8[i0], s8(3))>} : (tensor<4096xi8>) -> tensor<4096xi8>
  return %0 : tensor<4096xi8>
}
