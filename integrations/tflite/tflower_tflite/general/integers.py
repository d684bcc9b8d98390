"""LiteRT's fixed-point arithmetic on StableHLO values, which are int32 unless noted."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Operand, Value
from tflower_compiler.tosa import ops as tosa
from tflower_tflite.lowerings import fixed_point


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


def rescale_wide(x: Value, real: ArrayLike) -> Value:
    """As `rescale` for int64, where LiteRT keeps 15 bits of the multiplier and rounds once."""
    fraction, shift = tosa.Multiplier.of(real).in_16_bits()
    return hlo.shift_right_arithmetic(x * fraction + (np.int64(1) << shift >> 1), shift)


def integer_product(x: Value, zero_point: int, weights: Value) -> Value:
    """`(x - zero_point) @ weights.T`, with the zero point folded into a constant."""
    dimensions = hlo.DotDimensions((), (), [x.rank - 1], [1])
    products = hlo.dot_general(x, weights, dimensions, np.int32)
    return products - zero_point * hlo.reduce_sum(widen(weights), [1])


def shift_rounding(x: Value, amount: Operand) -> Value:
    """`x / 2**amount`, with halves rounded away from zero."""
    amount = hlo.as_value(amount, np.int32)
    mask = hlo.shift_left(1, amount) - 1
    threshold = hlo.shift_right_arithmetic(mask, 1) + widen(x < 0)
    return hlo.shift_right_arithmetic(x, amount) + widen((x & mask) > threshold)


@tosa.any_shapes()
def divide_by_root(x: Value, square: Value, exponent: int = 0) -> Value:
    """`x * 2**exponent / sqrt(square)`."""
    is_large = square >= 2**29
    reduced = tosa.Value(hlo.select(is_large, square / 4, square).ssa)
    fraction, bits = fixed_point.reciprocal_sqrt(reduced)
    shift = widen(is_large) + bits - exponent
    raised = tosa.Value(hlo.shift_left(x, hlo.maximum(-shift, 0)).ssa)
    return shift_rounding(Value(fixed_point.times(raised, fraction).ssa), hlo.maximum(shift, 0))
