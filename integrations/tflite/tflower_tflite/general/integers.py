"""LiteRT's fixed-point arithmetic on StableHLO values, which are int32 unless noted."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Operand, Value
from tflower_compiler.tosa import ops as tosa

_NEWTON_STEPS = 5
_HALF_SQRT_2 = round(2**30.5)


def widen(x: Value) -> Value:
    return hlo.convert(x, np.int32)


def clamp_to(x: Value, dtype: DTypeLike) -> Value:
    """Clamps to the range of `dtype`, and keeps the type of `x`."""
    limits = np.iinfo(np.dtype(dtype).name)
    return hlo.clamp(x, limits.min, limits.max)


def saturate(x: Value, dtype: DTypeLike) -> Value:
    return hlo.convert(clamp_to(x, dtype), dtype)


def rescale(x: Value, real: ArrayLike) -> Value:
    """Multiplies by a constant, or by one for each index of the last axis, rounding twice."""
    return Value(tosa.rescale(x, tosa.Multiplier.of(real), np.int32).ssa)


def rescale_upward(x: Value, real: float) -> Value:
    """As `rescale`, but both roundings take halves up, as the matrix library ruy does."""
    shift = max(-math.frexp(real)[1], 0)
    return hlo.shift_right_arithmetic(rescale(x, real * 2**shift) + (1 << shift >> 1), shift)


def integer_product(x: Value, zero_point: int, weights: Value) -> Value:
    """`(x - zero_point) @ weights.T`, with the zero point folded into a constant."""
    dimensions = hlo.DotDimensions((), (), [x.rank - 1], [1])
    products = hlo.dot_general(x, weights, dimensions, np.int32)
    return products - zero_point * hlo.reduce_sum(widen(weights), [1])


def high_product(x: Value, y: Operand) -> Value:
    """`x * y / 2**31`, with halves rounded up."""
    product = hlo.convert(x, np.int64) * hlo.convert(hlo.as_value(y, np.int32), np.int64)
    return widen(hlo.shift_right_arithmetic(product + 2**30, 31))


def shift_rounding(x: Value, amount: Operand) -> Value:
    """`x / 2**amount`, with halves rounded away from zero."""
    amount = hlo.as_value(amount, np.int32)
    mask = hlo.shift_left(1, amount) - 1
    threshold = hlo.shift_right_arithmetic(mask, 1) + widen(x < 0)
    return hlo.shift_right_arithmetic(x, amount) + widen((x & mask) > threshold)


def _shift_saturating(x: Value, amount: int) -> Value:
    return saturate(hlo.shift_left(hlo.convert(x, np.int64), amount), np.int32)


def divide_by_root(x: Value, square: Value, exponent: int = 0) -> Value:
    """`x * 2**exponent / sqrt(square)`, by Newton's method with three integer bits."""
    # An even shift brings the square to 2**27 or more, and below 2**29.
    pairs = (hlo.count_leading_zeros(square) - 1) / 2 - 1
    normal = hlo.select(pairs < 0, square / 4, hlo.shift_left(square, 2 * hlo.maximum(pairs, 0)))
    half = shift_rounding(hlo.shift_right_arithmetic(normal, 1), 1)
    root = hlo.full_like(square, 1 << 28)
    for _ in range(_NEWTON_STEPS):
        cube = _shift_saturating(high_product(high_product(root, root), root), 6)
        root = _shift_saturating(high_product(root, 3 << 27) - high_product(half, cube), 3)
    shift = 11 - pairs
    multiplier = hlo.shift_left(high_product(root, _HALF_SQRT_2), hlo.maximum(-shift, 0))
    multiplier = hlo.select(square > 1, multiplier, np.iinfo(np.int32).max)
    shift = hlo.select(square > 1, hlo.maximum(shift, 0), 0) - exponent
    raised = hlo.shift_left(x, hlo.maximum(-shift, 0))
    return shift_rounding(high_product(raised, multiplier), hlo.maximum(shift, 0))
