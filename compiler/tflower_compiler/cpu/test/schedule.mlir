// RUN: tflower opt %s --cpu-schedule="unit=neon" | filecheck %s --check-prefixes=CHECK,NEON
// RUN: tflower opt %s --cpu-schedule="unit=avx512" | filecheck %s --check-prefixes=CHECK,AVX512
// RUN: not tflower opt %s --cpu-schedule="unit=mmx" 2>&1 | filecheck %s --check-prefix=ERROR

// ERROR: there is no vector unit 'mmx'

// Equal kernels are one kernel, whose two axes have become one.
// CHECK: "loops.kernel"
// NEON: "loops.store"{{.*}} lanes(4)
// AVX512: "loops.store"{{.*}} lanes(16)
// CHECK-NOT: "loops.kernel"

// Three tensors take turns in the room of two, and the last goes straight to the caller.
// CHECK: func.func @main{{.*}}arena_bytes = 1024
// CHECK-COUNT-3: "loops.scratch"
// CHECK-NEXT: [[RESULT:%.*]] = "loops.output"
// CHECK-COUNT-3: "loops.dispatch"
// CHECK-NEXT: "loops.dispatch"([[RESULT]],
// CHECK-NEXT: "func.return"([[RESULT]])
#root = #core.expr<i0 = range(2); i1 = range(64); sqrt(in0.f32[64*i0 + i1])>
func.func @main(%x: tensor<2x64xf32>) -> tensor<2x64xf32> {
  %0 = "core.map"(%x) {value = #root} : (tensor<2x64xf32>) -> tensor<2x64xf32>
  %1 = "core.map"(%0) {value = #root} : (tensor<2x64xf32>) -> tensor<2x64xf32>
  %2 = "core.map"(%1) {value = #root} : (tensor<2x64xf32>) -> tensor<2x64xf32>
  %3 = "core.map"(%2) {value = #root} : (tensor<2x64xf32>) -> tensor<2x64xf32>
  return %3 : tensor<2x64xf32>
}
