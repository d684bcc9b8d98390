"""The scalar operations that WGSL lacks or leaves loose, defined by those that it gets right.

Inside a definition, division, square root and the cast of a float to an integer are WGSL's own:
the first two may be a few units off in the last place, and the last has no rule for NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tflower_compiler import expr
from tflower_compiler.expr import BF16, F16, F32, F64, I32, U16, U32, U64, Expr, Scalar
from tflower_compiler.loops.elementary import expander
from tflower_compiler.loops.taylor import (
    bits_of,
    is_nan,
    magnitude_bits,
    quotient,
    with_sign_of,
)
from tflower_compiler.vulkan.elementary import FUNCTIONS

Definition = Callable[..., Expr]

_WIDTH = 23
"""The stored bits of a float32's mantissa."""
_BIAS = 127


def _fields(x: Expr) -> tuple[Expr, Expr]:
    """The biased exponent of an f32, and its mantissa with the leading 1."""
    bits = magnitude_bits(x)
    return bits >> _WIDTH, (bits & (2**_WIDTH - 1)) | 2**_WIDTH


def _is_normal(exponent: Expr) -> Expr:
    return (exponent > 0) & (exponent <= 2 * _BIAS)


def _nearest(estimate: Expr, excess: Callable[[Expr], Expr], slope: Expr) -> Expr:
    """The integer nearest to where `excess` is 0. That falls by about `slope` with each step."""
    steps = expr.cast(excess(estimate), F32) / expr.cast(slope, F32)
    below = estimate + expr.cast(expr.apply("floor", steps), I32)
    return below + expr.cast(excess(below) + excess(below + 1) > 0, I32)


def _divide(a: Expr, b: Expr) -> Expr:
    """Correctly rounded. A remainder is small, so arithmetic that wraps at 32 bits finds it."""
    (a_exponent, top), (b_exponent, bottom) = _fields(a), _fields(b)
    borrow = expr.cast(top < bottom, I32)
    top, exponent = top << borrow, a_exponent - b_exponent + _BIAS - borrow
    estimate = expr.cast(expr.cast(top, F32) / expr.cast(bottom, F32) * 2.0**_WIDTH, I32)
    mantissa = _nearest(estimate, lambda guess: (top << _WIDTH) - guess * bottom, bottom)
    sign = (bits_of(a) ^ bits_of(b)) & I32.low
    exact = expr.bitcast((((exponent - 1) << _WIDTH) + mantissa) | sign, F32)
    is_ordinary = expr.all_of(map(_is_normal, (a_exponent, b_exponent, exponent)))
    return expr.select(is_ordinary, exact, quotient(a, b))


def _square_root(x: Expr) -> Expr:
    exponent, square = _fields(x)
    square <<= ~exponent & 1
    estimate = expr.cast(expr.apply("sqrt", expr.cast(square, F32) * 2.0**_WIDTH), I32)
    mantissa = _nearest(estimate, lambda root: (square << _WIDTH) - root * root, estimate * 2)
    exact = expr.bitcast(((((exponent + _BIAS) >> 1) - 1) << _WIDTH) + mantissa, F32)
    special = expr.select(x < 0, math.nan, expr.apply("sqrt", x))
    return expr.select(_is_normal(exponent) & (bits_of(x) > 0), exact, special)


def _round_double(x: Expr) -> Expr:
    """From 2**52 on, the last place is worth 1."""
    return expr.select(abs(x) < 2.0**52, with_sign_of(x, (abs(x) + 2.0**52) - 2.0**52), x)


def _floor_double(x: Expr) -> Expr:
    nearest = _round_double(x)
    return expr.select(nearest > x, nearest - 1, nearest)


def _multiply_high(a: Expr, b: Expr, nudge: Expr) -> Expr:
    """In limbs of 16 bits."""
    a_low, a_high, b_low, b_high = a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16
    middle = a_high * b_low + ((a_low * b_low >> 16) & 0xFFFF)
    upper = a_high * b_high + (middle >> 16) + (((middle & 0xFFFF) + a_low * b_high) >> 16)
    lower = expr.cast(a * b + nudge, U32)
    carry = expr.cast(lower < expr.cast(nudge, U32), I32)
    return ((upper + carry) << 1) | expr.cast(lower >> 31, I32)


def _from_half(x: Expr) -> Expr:
    bits = expr.cast(expr.bitcast(x, U16), I32)
    size = bits & 0x7FFF
    normal = (size << 13) + expr.select(size >= 0x7C00, expr.const(224 << 23, I32), 112 << 23)
    subnormal = bits_of(expr.cast(size, F32) * 2.0**-24)
    return expr.bitcast(expr.select(size < 0x400, subnormal, normal) | (bits >> 15 << 31), F32)


def _to_half(x: Expr) -> Expr:
    size = magnitude_bits(x)
    normal = expr.minimum((size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13, 0x7C00)
    # The last place of a float between 0.5 and 1 is worth the smallest f16.
    subnormal = bits_of(abs(x) + 0.5) - (126 << 23)
    bits = expr.select(is_nan(x), 0x7E00, expr.select(size < 113 << 23, subnormal, normal))
    return expr.bitcast(expr.cast(bits | ((bits_of(x) >> 16) & 0x8000), U16), F16)


def _saturate(target: Scalar, x: Expr) -> Expr:
    limit = x.type.dtype.type(target.high + 1)
    inside = expr.select(x < target.low, target.low, x)
    inside = expr.select(x < float(limit), inside, float(np.nextafter(limit, 0)))
    whole = expr.select(x >= float(limit), target.high, expr.cast(inside, target))
    return expr.select(is_nan(x), 0, whole)


def _halves(x: Expr) -> tuple[Expr, Expr]:
    bits = expr.cast(x, U64)
    return expr.cast(bits, U32), expr.cast(bits >> 32, U32)


def _popcount(x: Expr) -> Expr:
    parts = _halves(x) if x.type.bits > 32 else [expr.cast(expr.cast(x, f"u{x.type.size}"), U32)]
    return expr.cast(
        sum((expr.apply("popcount", part) for part in parts), expr.const(0, U32)), x.type
    )


def _leading_zeros(x: Expr) -> Expr:
    if x.type.bits < 32:
        widened = expr.cast(expr.cast(x, f"u{x.type.size}"), U32)
        return expr.cast(expr.apply("leading_zeros", widened) - (32 - x.type.bits), x.type)
    low, high = (expr.apply("leading_zeros", half) for half in _halves(x))
    return expr.cast(expr.select(high.eq(32), low + 32, high), x.type)


_ON_FLOATS: dict[str, Definition] = {
    "min": lambda a, b: expr.select(is_nan(a) | (~is_nan(b) & (a <= b)), a, b),
    "max": lambda a, b: expr.select(is_nan(a) | (~is_nan(b) & (a >= b)), a, b),
    "ne": lambda a, b: ~a.eq(b),
    "eq": lambda a, b: ~is_nan(a) & ~is_nan(b) & (a <= b) & (b <= a),
}
_ON_DOUBLES: dict[str, Definition] = {
    "round_even": _round_double,
    "floor": _floor_double,
    "ceil": lambda x: -_floor_double(-x),
}
"""On a processor without AVX-512, lavapipe's own leave the fractions of values over 2**24."""
ROUNDED: dict[str, Definition] = {"div": _divide, "sqrt": _square_root}
"""What f32 needs on a device that does not round these correctly by itself."""
_COUNTS: dict[str, Definition] = {"popcount": _popcount, "leading_zeros": _leading_zeros}


def definition_of(op: str, source: Scalar, result: Scalar, is_nested: bool) -> Definition | None:
    """What computes `op` on operands of type `source`, or None if WGSL has an operator for it."""
    if op == "cast":
        if BF16 in (source, result):
            return lambda x: expander()(expr.cast(x, result))
        if F16 in (source, result):
            return _to_half if result is F16 else _from_half
        is_truncation = source.is_float and not result.is_float
        return functools.partial(_saturate, result) if is_truncation and not is_nested else None
    if source is F64 and op in _ON_DOUBLES:
        return _ON_DOUBLES[op]
    if source in FUNCTIONS:
        return FUNCTIONS[source].get(op) or _ON_FLOATS.get(op)
    if op in _COUNTS and source.bits != 32:
        return _COUNTS[op]
    return _multiply_high if op == "mul_high" else None
