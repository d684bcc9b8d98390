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

RealFunction = Callable[[np.ndarray], np.ndarray]

LARGEST = 2**31 - 1

_TABLE_STEPS = 512
"""The intervals of a table for int16, in LiteRT and in TOSA alike."""


def fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def times(a: Value, b: Number) -> Value:
    """The product, whose integer bits are those of both factors."""
    return tosa.multiply(a, b, shift=31)


def shift_rounding_by(x: Value, bits: Value) -> Value:
    """`shift_rounding` for 0 to 31 `bits`. C leaves the rest undefined, but LiteRT gets there.

    It shifts the value in 32 bits and its mask in 64, and x86 takes each amount modulo that width.
    """
    amount, ones = bits & 31, tosa.full([1] * bits.rank, -1, np.int32)
    mask = tosa.select(tosa.equal(bits & 32, 0), ~(ones << amount), -1)
    return (x >> amount) + tosa.cast((x & mask) > (mask >> 1) - (x >> 31), np.int32)


def shift_saturating(x: Value, bits: int) -> Value:
    limit = LARGEST >> bits
    return tosa.select(x > limit, LARGEST, tosa.maximum(x, -limit - 1) << bits)


def exp_of_negative(x: Value, integer_bits: int) -> Value:
    """Gives Q0.31, by a Taylor series about -1/8, times a factor for each bit from 1/4 up."""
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


def _one_over_twice(half: Value) -> Value:
    """`1 / (2 * half)` for `half` in [0.5, 1), both Q0.31, by Newton's method."""
    estimate = times(half, fixed(-32 / 17, 2)) + fixed(48 / 17, 2)
    for _ in range(3):
        error = fixed(1, 2) - times(half, estimate)
        estimate += times(estimate, error) << 2
    return shift_saturating(estimate, 1)


def reciprocal(x: Value) -> tuple[Value, Value]:
    """`2**(30 - zeros) / x` as Q0.31, and the spare leading `zeros` of the positive `x`."""
    zeros = tosa.leading_zeros(x) - 1
    return _one_over_twice(x << zeros), zeros


def reciprocal_sqrt(x: Value) -> tuple[Value, Value]:
    """`2**bits / sqrt(x)` as Q0.31, and `bits`, for `x` below 2**29. 0 counts as 1."""
    pairs = ((tosa.leading_zeros(tosa.maximum(x, 1)) - 1) >> 1) - 1
    half = shift_rounding((x << (pairs << 1)) >> 1, 1)
    estimate = tosa.full(x.shape, fixed(1, 3), np.int32)
    for _ in range(5):
        cube = shift_saturating(times(times(estimate, estimate), estimate), 6)
        estimate = shift_saturating(times(estimate, fixed(1.5, 3)) - times(half, cube), 3)
    fraction = times(estimate, fixed(math.sqrt(0.5))) << tosa.maximum(pairs - 11, 0)
    return tosa.select(x > 1, fraction, LARGEST), tosa.maximum(11 - pairs, 0)


def log(x: Value, integer_bits: int, result_bits: int) -> Value:
    """The logarithm of `x` >= 1, as multiples of log 2 and a rational function of the rest."""
    bits, root = result_bits + 1, 2**0.25
    zeros = tosa.leading_zeros(x) - 1
    tilted_zeros = tosa.leading_zeros(times(x, fixed(math.sqrt(0.5)))) - 1
    rest = tosa.minimum(
        shift_saturating(times(x << zeros, fixed(math.sqrt(0.5))), 1),
        tosa.select(tilted_zeros > zeros, LARGEST, x << zeros),
    )
    quarters = tosa.maximum(zeros * -4 - 3, tilted_zeros * -4 - 1) + 4 * integer_bits
    center = fixed(1 / root)
    middle, offset = ((rest - center + 1) >> 1) + center, (rest - center) << 1
    square = times(offset, offset)
    numerator = times(offset, rest) + times(times(offset, square), fixed(11 / 240 * root))
    slope = times(square, fixed(root / 20)) + offset + fixed(2 / root - root)
    above_one = times(middle, slope) + times(offset, fixed(root / 4))
    quotient = times(shift_rounding(numerator, bits), _one_over_twice((above_one >> 1) + 2**30))
    return shift_saturating(times(quarters << (29 - bits), fixed(math.log(2))) + quotient, 1)


def as_in_c(function: RealFunction) -> RealFunction:
    """`function`, correctly rounded as C's library is, where NumPy's float32 forms are not."""
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


def interpolate(
    x: Value,
    function: RealFunction,
    source: tuple[float | np.floating, int],
    target: tuple[float | np.floating, int],
) -> Value:
    """`function` of i16 values by LiteRT's 513-entry table, given scales and zero points.

    Each entry is moved by half the error in the middle of its step. The table is computed in
    the precision of the scales. The result is i32.
    """
    precision = np.result_type(source[0])
    (first, last), (low, high) = (
        np.array([-32768 - zero_point, 32767 - zero_point], precision) * scale
        for scale, zero_point in (source, target)
    )
    step, gain = (last - first) / _TABLE_STEPS, 65536 / (high - low)
    points = first + np.arange(_TABLE_STEPS + 1, dtype=precision) * step
    with np.errstate(all="ignore"):
        exact, middles = function(points) * gain, function(points[:-1] + step / 2) * gain
        samples = round_half_away(exact[:-1])
        errors = round_half_away((exact[1:] + samples) / 2) - round_half_away(middles)
        final = round_half_away(function(np.array([last])) * gain)
        entries = np.append(samples - round_half_away(errors / 2), final)
    return (tosa.table(x, np.clip(np.nan_to_num(entries), -32768, 32767)) + 64) >> 7
