// RUN: tflower opt %s --cpu-pack="unit=avx2" | filecheck %s --check-prefix=PAIRS
// RUN: tflower opt %s --cpu-pack="unit=avx512-vnni" | filecheck %s --check-prefix=QUADS

// Without VNNI the activations widen to 16 bits, zero point and all.
// PAIRS: "core.map"{{.*}} s16(add(s32(in0.s8[{{.*}}]), s32(-3)))>} : {{.*}} -> tensor<6x4xi16>
// PAIRS: reduce_contract(dot_s16(

// With it they become unsigned, and the difference goes into a constant for each column.
// QUADS: "core.map"{{.*}} u8(add(s32(in0.s8[{{.*}}]), s32(128)))>} : {{.*}} -> tensor<6x4xui8>
// QUADS: dense<[2096, 2620]>
// QUADS: sub({{.*}}dot_u8s8(
func.func @main(%x: tensor<6x4xi8>) -> tensor<6x2xi32> {
  %w = "core.constant"() {value = dense<[[1, 2], [3, 4], [5, 6], [7, 8]]> : tensor<4x2xi8>} : () -> tensor<4x2xi8>
  %0 = "core.map"(%x, %w) {value = #core.expr<i0 = range(6); i1 = range(2); k = range(4); reduce_contract(mul(sub(s32(in0.s8[4*i0 + k]), s32(3)), s32(in1.s8[2*k + i1])), k)>} : (tensor<6x4xi8>, tensor<4x2xi8>) -> tensor<6x2xi32>
  return %0 : tensor<6x2xi32>
}
