"""The fixed-point functions behind LiteRT's integer kernels, on i32 values.

Qm.n is a number with m integer bits, held as a multiple of 2**-n, where m + n = 31.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value
from tflower_compiler.tosa.ops.values import Operand as Number
from tflower_tflite.lowerings.quantized import round_half_away, shift_rounding

LARGEST = 2**31 - 1

_TABLE_STEPS = 512


def fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def times(a: Value, b: Number) -> Value:
    """The product, whose integer bits are those of both factors."""
    return tosa.multiply(a, b, shift=31)


def shift_saturating(x: Value, bits: int) -> Value:
    limit = LARGEST >> bits
    return tosa.select(x > limit, LARGEST, tosa.maximum(x, -limit - 1) << bits)


def exp_of_negative(x: Value, integer_bits: int) -> Value:
    """Gives Q0.31. A Taylor series about -1/8 covers the last quarter, and each bit above a factor."""
    quarter = fixed(0.25, integer_bits)
    rest = (x & (quarter - 1)) - quarter
    t = (rest << integer_bits) + fixed(1 / 8)
    square = times(t, t)
    high_terms = shift_rounding(times(square, square), 2) + times(square, t)
    series = t + shift_rounding(times(high_terms, fixed(1 / 3)) + square, 1)
    center = fixed(math.exp(-1 / 8))
    result = times(series, center) + center
    for power in range(-2, min(integer_bits, 5)):
        has_bit = ((rest - x) & fixed(2.0**power, integer_bits)) > 0
        result = tosa.select(has_bit, times(result, fixed(math.exp(-(2.0**power)))), result)
    return tosa.select(tosa.equal(x, 0), LARGEST, result)


def reciprocal(x: Value) -> tuple[Value, Value]:
    """For a positive `x`, the Q0.31 fraction `2**(30 - zeros) / x` and those spare leading zeros."""
    zeros = tosa.leading_zeros(x) - 1
    half = x << zeros
    estimate = times(half, fixed(-32 / 17, 2)) + fixed(48 / 17, 2)
    for _ in range(3):
        error = fixed(1, 2) - times(half, estimate)
        estimate += times(estimate, error) << 2
    return shift_saturating(estimate, 1), zeros


def in_float32(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """`function`, correctly rounded as C's library is, where NumPy's float32 forms are not."""
    with np.errstate(all="ignore"):
        return function(x.astype(np.float64)).astype(np.float32)


def interpolate(
    x: Value,
    function: Callable[[np.ndarray], np.ndarray],
    source: tuple[float, int],
    target: tuple[float, int],
) -> Value:
    """`function` of i16 values by LiteRT's 513-entry table, given scales and zero points.

    Each entry is moved by half the error in the middle of its step. The result is i32.
    """
    (first, last), (low, high) = (
        np.float32(scale) * np.array([-32768 - zero_point, 32767 - zero_point], np.float32)
        for scale, zero_point in (source, target)
    )
    step, gain = (last - first) / _TABLE_STEPS, np.float32(65536) / (high - low)
    points = first + np.arange(_TABLE_STEPS + 1, dtype=np.float32) * step
    with np.errstate(all="ignore"):
        exact, middles = function(points) * gain, function(points[:-1] + step / 2) * gain
        samples = round_half_away(exact[:-1])
        errors = round_half_away((exact[1:] + samples) / 2) - round_half_away(middles)
        final = round_half_away(function(np.array([last])) * gain)
        entries = np.append(samples - round_half_away(errors / 2), final)
    return (tosa.table(x, np.clip(np.nan_to_num(entries), -32768, 32767)) + 64) >> 7
