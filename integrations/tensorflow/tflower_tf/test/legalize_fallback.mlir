// RUN: tflower opt %s --xla-legalize-tf="allow-partial-conversion=true" | filecheck %s --check-prefix=OFF
// RUN: tflower opt %s --xla-legalize-tf="allow-partial-conversion=true use-tf2xla-fallback=true device-type=XLA_CPU_JIT" | filecheck %s

// OFF: "tf.IgammaGradA"

// CHECK-LABEL: func.func @known_to_xla
// CHECK-NOT: "tf.
// CHECK: "stablehlo.while"
// CHECK-NOT: "tf.
func.func @known_to_xla(%a: tensor<3xf32>, %x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = "tf.IgammaGradA"(%a, %x) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// CHECK-LABEL: func.func @unknown_to_xla
// CHECK-NEXT: "tf.MatrixLogarithm"
// CHECK-NEXT: "tf.Imaginary"
func.func @unknown_to_xla(%x: tensor<2x2xcomplex<f32>>) -> tensor<f32> {
  %0 = "tf.MatrixLogarithm"(%x) : (tensor<2x2xcomplex<f32>>) -> tensor<2x2xcomplex<f32>>
  %1 = "tf.Imaginary"(%0) : (tensor<2x2xcomplex<f32>>) -> tensor<f32>
  return %1 : tensor<f32>
}
