// RUN: tflower opt %s --xla-legalize-tf | filecheck %s
// RUN: tflower opt %s --iree-xla-legalize-tf | filecheck %s

// What tracing tf.linspace(start, stop, 3) gives. Its axes and shapes are computed, so most of its
// ops can be lowered only after those before them have been lowered and folded.

// CHECK-LABEL: func.func @main
// CHECK-SAME: (%[[START:.*]]: tensor<f32>, %[[STOP:.*]]: tensor<f32>)
// CHECK-NEXT: %[[FIRST:.*]] = "stablehlo.reshape"(%[[START]])
// CHECK-NEXT: %[[LAST:.*]] = "stablehlo.reshape"(%[[STOP]])
// CHECK-NEXT: %[[SPAN:.*]] = "stablehlo.subtract"(%[[LAST]], %[[FIRST]])
// CHECK-NEXT: %[[TWO:.*]] = "stablehlo.constant"() {value = dense<2.000000e+00>
// CHECK-NEXT: %[[STEP:.*]] = "stablehlo.divide"(%[[SPAN]], %[[TWO]])
// CHECK-NEXT: %[[MIDDLE:.*]] = "stablehlo.add"(%[[FIRST]], %[[STEP]])
// CHECK-NEXT: %[[ALL:.*]] = "stablehlo.concatenate"(%[[FIRST]], %[[MIDDLE]], %[[LAST]])
// CHECK-NEXT: "func.return"(%[[ALL]]) : (tensor<3xf32>)
func.func @main(%0: tensor<f32>, %1: tensor<f32>) -> tensor<3xf32> {
  %2 = "tf.Const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %3 = "tf.Cast"(%2) : (tensor<i32>) -> tensor<i32>
  %4 = "tf.Const"() {value = dense<> : tensor<0xi32>} : () -> tensor<0xi32>
  %5 = "tf.Const"() {value = dense<> : tensor<0xi32>} : () -> tensor<0xi32>
  %6 = "tf.BroadcastArgs"(%4, %5) : (tensor<0xi32>, tensor<0xi32>) -> tensor<0xi32>
  %7 = "tf.BroadcastTo"(%0, %6) : (tensor<f32>, tensor<0xi32>) -> tensor<f32>
  %8 = "tf.BroadcastTo"(%1, %6) : (tensor<f32>, tensor<0xi32>) -> tensor<f32>
  %9 = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %10 = "tf.ExpandDims"(%7, %9) : (tensor<f32>, tensor<i32>) -> tensor<1xf32>
  %11 = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %12 = "tf.ExpandDims"(%8, %11) : (tensor<f32>, tensor<i32>) -> tensor<1xf32>
  %13 = "tf.Const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %14 = "tf.Const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %15 = "tf.Const"() {value = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %16 = "tf.Const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %17 = "tf.Const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %18 = "tf.StridedSlice"(%14, %15, %16, %17) {shrink_axis_mask = 1 : i64} : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<i32>
  %19 = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %20 = "tf.AddV2"(%18, %19) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %21 = "tf.Const"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %22 = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %23 = "tf.SelectV2"(%21, %22, %20) : (tensor<i1>, tensor<i32>, tensor<i32>) -> tensor<i32>
  %24 = "tf.Const"() {value = dense<2> : tensor<i32>} : () -> tensor<i32>
  %25 = "tf.Sub"(%3, %24) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %26 = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %27 = "tf.Maximum"(%25, %26) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %28 = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %29 = "tf.Sub"(%3, %28) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %30 = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %31 = "tf.Maximum"(%29, %30) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %32 = "tf.Sub"(%12, %10) : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xf32>
  %33 = "tf.Cast"(%31) : (tensor<i32>) -> tensor<f32>
  %34 = "tf.RealDiv"(%32, %33) : (tensor<1xf32>, tensor<f32>) -> tensor<1xf32>
  %35 = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %36 = "tf.GreaterEqual"(%3, %35) : (tensor<i32>, tensor<i32>) -> tensor<i1>
  %37 = "tf.Const"() {value = dense<-1> : tensor<i32>} : () -> tensor<i32>
  %38 = "tf.SelectV2"(%36, %31, %37) : (tensor<i1>, tensor<i32>, tensor<i32>) -> tensor<i32>
  %39 = "tf.Const"() {value = dense<1> : tensor<i64>} : () -> tensor<i64>
  %40 = "tf.Const"() {value = dense<1> : tensor<i64>} : () -> tensor<i64>
  %41 = "tf.Cast"(%38) : (tensor<i32>) -> tensor<i64>
  %42 = "tf.Range"(%39, %41, %40) : (tensor<i64>, tensor<i64>, tensor<i64>) -> tensor<1xi64>
  %43 = "tf.Cast"(%42) : (tensor<1xi64>) -> tensor<1xf32>
  %44 = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %45 = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %46 = "tf.Range"(%44, %18, %45) : (tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1xi32>
  %47 = "tf.Equal"(%23, %46) : (tensor<i32>, tensor<1xi32>) -> tensor<1xi1>
  %48 = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %49 = "tf.SelectV2"(%47, %27, %48) : (tensor<1xi1>, tensor<i32>, tensor<i32>) -> tensor<1xi32>
  %50 = "tf.Reshape"(%43, %49) : (tensor<1xf32>, tensor<1xi32>) -> tensor<1xf32>
  %51 = "tf.Mul"(%34, %50) : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xf32>
  %52 = "tf.AddV2"(%10, %51) : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xf32>
  %53 = "tf.ConcatV2"(%10, %52, %12, %23) : (tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<i32>) -> tensor<3xf32>
  %54 = "tf.Const"() {value = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %55 = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %56 = "tf.Const"() {value = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %57 = "tf.Pack"(%23) : (tensor<i32>) -> tensor<1xi32>
  %58 = "tf.Pack"(%55) : (tensor<i32>) -> tensor<1xi32>
  %59 = "tf.StridedSlice"(%13, %56, %57, %58) : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<0xi32>
  %60 = "tf.Const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %61 = "tf.Reshape"(%3, %60) : (tensor<i32>, tensor<1xi32>) -> tensor<1xi32>
  %62 = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %63 = "tf.AddV2"(%23, %62) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %64 = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %65 = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %66 = "tf.Pack"(%63) : (tensor<i32>) -> tensor<1xi32>
  %67 = "tf.Pack"(%64) : (tensor<i32>) -> tensor<1xi32>
  %68 = "tf.Pack"(%65) : (tensor<i32>) -> tensor<1xi32>
  %69 = "tf.StridedSlice"(%13, %66, %67, %68) {end_mask = 1 : i64} : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<0xi32>
  %70 = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %71 = "tf.ConcatV2"(%59, %61, %69, %70) : (tensor<0xi32>, tensor<1xi32>, tensor<0xi32>, tensor<i32>) -> tensor<1xi32>
  %72 = "tf.Slice"(%53, %54, %71) : (tensor<3xf32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xf32>
  %73 = "tf.Identity"(%72) : (tensor<3xf32>) -> tensor<3xf32>
  "func.return"(%73) : (tensor<3xf32>) -> ()
}
