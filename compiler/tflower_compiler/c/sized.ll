; The functions that an export with ranges has in the place of `run`. They follow interface.ll.

declare i64 @llvm.smax.i64(i64, i64)

; As the step of a layout: it rounds down, and a divisor below 1 counts as 1.
define internal i64 @floor_divide(i64 %dividend, i64 %given) #0 {
  %divisor = call i64 @llvm.smax.i64(i64 %given, i64 1)
  %sign = ashr i64 %dividend, 63
  %flipped = xor i64 %dividend, %sign
  %quotient = udiv i64 %flipped, %divisor
  %result = xor i64 %quotient, %sign
  ret i64 %result
}

; Returns the number of the version that takes the shapes, and fills its table and the outputs'
; shapes. If there is none, it writes nothing, and returns the status with a minus sign.
define internal i32 @fit(ptr %input_shapes, ptr %output_shapes, ptr %table) #0 {
entry:
  %wants_shapes = icmp ne ptr %output_shapes, null
$fit
}

define i32 @public.shapes(ptr %input_shapes, ptr %output_shapes) #0 {
  %table = alloca [$table_size x i64]
  %version = call i32 @fit(ptr %input_shapes, ptr %output_shapes, ptr %table)
  %negated = sub i32 0, %version
  %status = call i32 @llvm.smax.i32(i32 %negated, i32 0)
  ret i32 %status
}

define i32 @public.run_sized(
    ptr %model, ptr %inputs, ptr %input_shapes, ptr %outputs, ptr %output_shapes) #0 {
entry:
  %table = alloca [$table_size x i64]
  %version = call i32 @fit(ptr %input_shapes, ptr %output_shapes, ptr %table)
  %is_refused = icmp slt i32 %version, 0
  br i1 %is_refused, label %refuse, label %go
refuse:
  %refusal = sub i32 0, %version
  ret i32 %refusal
go:
  %status = call i32 @run_version(ptr %model, ptr %inputs, ptr %outputs, i32 %version, ptr %table)
  ret i32 %status
}
