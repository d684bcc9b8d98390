// RUN: tflower opt %s --xla-legalize-tf="legalize-chlo=false allow-partial-conversion" | filecheck %s

// CHECK-LABEL: @relay(
// CHECK: %[[TOKEN:.*]] = "stablehlo.after_all"() : () -> !stablehlo.token
// CHECK: %[[FED:.*]], %{{.*}} = "stablehlo.infeed"(%[[TOKEN]]) {{.*}} -> (tensor<5xi8>, !stablehlo.token)
// CHECK: "stablehlo.outfeed"(%[[FED]], %{{.*}})
func.func @relay() {
  %0 = "tf.InfeedDequeue"() : () -> tensor<5xi8>
  "tf.OutfeedEnqueue"(%0) : (tensor<5xi8>) -> ()
  return
}

// CHECK-LABEL: @pad_by_an_argument(
// CHECK: %[[FIRST:.*]] = "stablehlo.slice"{{.*}}start_indices = array<i64: 0, 0>
// CHECK: %[[LOW:.*]] = "stablehlo.reshape"(%[[FIRST]])
// CHECK: %[[SECOND:.*]] = "stablehlo.slice"{{.*}}start_indices = array<i64: 0, 1>
// CHECK: %[[HIGH:.*]] = "stablehlo.reshape"(%[[SECOND]])
// CHECK: "stablehlo.dynamic_pad"(%{{.*}}, %{{.*}}, %[[LOW]], %[[HIGH]], %{{.*}}) {{.*}} -> tensor<?x?xf32>
func.func @pad_by_an_argument(%x: tensor<2x?xf32>, %amounts: tensor<2x2xi32>) -> tensor<*xf32> {
  %0 = "tf.Pad"(%x, %amounts) : (tensor<2x?xf32>, tensor<2x2xi32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// CHECK-LABEL: @any_rank(
// CHECK: "chlo.erf"({{.*}}) : (tensor<*xf32>) -> tensor<*xf32>
// CHECK: "shape.shape_of"({{.*}}) : (tensor<*xf32>) -> tensor<?xindex>
// CHECK: "arith.index_cast"({{.*}}) : (tensor<?xindex>) -> tensor<?xi64>
func.func @any_rank(%x: tensor<*xf32>) -> tensor<?xi64> {
  %0 = "tf.Erf"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  %1 = "tf.Shape"(%0) : (tensor<*xf32>) -> tensor<?xi64>
  return %1 : tensor<?xi64>
}

// CHECK-LABEL: @unknown_channels(
// CHECK-NOT: "tf.
// CHECK: "stablehlo.rsqrt"
func.func @unknown_channels(%x: tensor<1x2x2x?xf32>, %a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<1x2x2x?xf32> {
  %0:5 = "tf.FusedBatchNorm"(%x, %a, %a, %b, %b) {is_training = false} : (tensor<1x2x2x?xf32>, tensor<?xf32>, tensor<?xf32>, tensor<?xf32>, tensor<?xf32>) -> (tensor<1x2x2x?xf32>, tensor<?xf32>, tensor<?xf32>, tensor<?xf32>, tensor<?xf32>)
  return %0#0 : tensor<1x2x2x?xf32>
}

// CHECK-LABEL: @old_call(
// CHECK-NEXT: "stablehlo.negate"
func.func @old_call(%x: tensor<f32>) -> tensor<f32> {
  %0 = "tf.LegacyCall"(%x) {f = @negated} : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

func.func private @negated(%x: tensor<f32>) -> tensor<f32> {
  %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
