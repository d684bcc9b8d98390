// RUN: not tflower opt %s -split-input-file -canonicalize -print-ir-after-all >%t 2>%t.err
// RUN: filecheck %s <%t
// RUN: filecheck %s --check-prefix=STDERR <%t.err
// RUN: tflower opt --split-input-file <%t | diff %t -

// CHECK-LABEL: @before
// CHECK: // -----
// STDERR: IR Dump After canonicalize
// STDERR: @before
func.func @before() {
  return
}

// -----

// An error gives its place in the whole file, and the other parts still run.
// STDERR: opt.mlir:19:{{[0-9]+}}:
func.func @broken() {
  %0 = "stablehlo.abs"( : tensor<f32>
}

// -----

// CHECK-NOT: @broken
// CHECK-LABEL: @after
// STDERR: @after
func.func @after() {
  return
}
