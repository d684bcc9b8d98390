; Conversions of float16. Where a processor has no instruction for one, LLVM calls a function of
; these names, which a C compiler's own library would otherwise have to bring.

declare float @llvm.fabs.f32(float)
declare i32 @llvm.umax.i32(i32, i32)

define float @__extendhfsf2(half %x) nounwind {
  %narrow = bitcast half %x to i16
  %bits = zext i16 %narrow to i32
  %magnitude = and i32 %bits, u0x7fff
  ; A subnormal number counts steps of 2^-24.
  %steps = uitofp i32 %magnitude to float
  %small = fmul float %steps, 0x3E70000000000000
  %subnormal = bitcast float %small to i32
  ; Any other has its fields moved, and the exponent's bias raised from 15 to 127.
  %moved = shl i32 %magnitude, 13
  %normal = add i32 %moved, u0x38000000
  %special = or i32 %moved, u0x7f800000
  %is_subnormal = icmp ult i32 %magnitude, u0x0400
  %is_finite = icmp ult i32 %magnitude, u0x7c00
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %unsigned = select i1 %is_finite, i32 %finite, i32 %special
  %low_sign = and i32 %bits, u0x8000
  %sign = shl i32 %low_sign, 16
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define half @__truncsfhf2(float %x) nounwind {
  ; 2^16 comes out as the bits of infinity.
  %size = call float @llvm.fabs.f32(float %x)
  %is_inside = fcmp olt float %size, 65536.0
  %limited = select i1 %is_inside, float %size, float 65536.0
  %limited_bits = bitcast float %limited to i32
  %own_exponent = lshr i32 %limited_bits, 23
  ; Subnormal results have the steps of the exponent -14, which is 113 with its bias.
  %exponent = call i32 @llvm.umax.i32(i32 %own_exponent, i32 113)
  ; The last bit of a number 2^13 times as large is worth one step, so the addition rounds.
  %magic_exponent = add i32 %exponent, 13
  %magic_bits = shl i32 %magic_exponent, 23
  %magic = bitcast i32 %magic_bits to float
  %sum = fadd float %limited, %magic
  %sum_bits = bitcast float %sum to i32
  %steps = sub i32 %sum_bits, %magic_bits
  ; The steps include the leading one, which carries into the exponent.
  %above_least = sub i32 %exponent, 113
  %field = shl i32 %above_least, 10
  %number = add i32 %field, %steps
  %is_number = fcmp ord float %x, %x
  %unsigned = select i1 %is_number, i32 %number, i32 u0x7e00
  %bits = bitcast float %x to i32
  %top = lshr i32 %bits, 16
  %sign = and i32 %top, u0x8000
  %signed = or i32 %unsigned, %sign
  %narrow = trunc i32 %signed to i16
  %result = bitcast i16 %narrow to half
  ret half %result
}
