// RUN: tflower opt %s --cpu-winograd="unit=avx2" | filecheck %s

// 36 points for each of 64 x 64 patches. The filter is the same for every input channel.
// CHECK-LABEL: @dense
// CHECK: "core.map"{{.*}} -> tensor<6x6x64x64x32xf32>
// CHECK: "core.map"{{.*}} reduce_contract({{.*}} -> tensor<36x4096x16xf32>
// CHECK: "core.scatter"{{.*}}extents = array<i64: 4, 4, 64, 64, 16>
#filter = dense<[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18]> : tensor<18xf32>
func.func @dense(%x: tensor<258x258x32xf32>) -> tensor<256x256x16xf32> {
  %w = "core.constant"() {value = #filter} : () -> tensor<18xf32>
  %0 = "core.map"(%x, %w) {value = #core.expr<i0 = range(256); i1 = range(256); i2 = range(16); y = range(3); x = range(3); c = range(32); reduce_contract(mul(in0.f32[8256*(i0 + y) + 32*(i1 + x) + c], in1.f32[i2 + x]), y, x, c)>} : (tensor<258x258x32xf32>, tensor<18xf32>) -> tensor<256x256x16xf32>
  return %0 : tensor<256x256x16xf32>
}

// CHECK-LABEL: @strided
// CHECK-NOT: "core.scatter"
func.func @strided(%x: tensor<513x513x32xf32>) -> tensor<256x256x16xf32> {
  %w = "core.constant"() {value = #filter} : () -> tensor<18xf32>
  %0 = "core.map"(%x, %w) {value = #core.expr<i0 = range(256); i1 = range(256); i2 = range(16); y = range(3); x = range(3); c = range(32); reduce_contract(mul(in0.f32[16416*(2*i0 + y) + 32*(2*i1 + x) + c], in1.f32[i2 + x]), y, x, c)>} : (tensor<513x513x32xf32>, tensor<18xf32>) -> tensor<256x256x16xf32>
  return %0 : tensor<256x256x16xf32>
}
