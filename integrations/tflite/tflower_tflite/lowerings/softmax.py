"""Softmax and its logarithm, over the last axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Multiplier, Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.lowerings import fixed_point
from tflower_tflite.lowerings.operands import Encoding, Operand, all_quantized
from tflower_tflite.lowerings.quantized import on_reals, rescale, saturate, shift_rounding
from tflower_tflite.lowerings.registry import lowers

_DIFFERENCE_BITS = 5
"""The integer bits of the exponent, in the 8-bit kernels."""
_SUM_BITS = 12
"""The integer bits of the sum of exponentials."""
_LARGEST_TERM = fixed_point.fixed(1, _SUM_BITS)
_LOG_FRACTION_BITS = 4
"""The fraction bits of an 8-bit LOG_SOFTMAX, whose scale LiteRT fixes at 1/16."""


def _reduce_last(kind: str, x: Value) -> Value:
    if x.rank == 0:
        raise InvalidModelError("its input needs at least one axis")
    return tosa.reduce(kind, x, [x.rank - 1])


def _total(powers: Value, largest: int) -> tuple[Value, Value | int]:
    """Each row's sum, and how many low bits it has lost to fit an i32. LiteRT overflows there."""
    excess = next(bits for bits in itertools.count() if powers.shape[-1] * largest < 2**31 << bits)
    if not excess:
        return _reduce_last("sum", powers), 0
    mask, limit = 2**excess - 1, fixed_point.LARGEST >> excess
    low = _reduce_last("sum", powers & mask)
    high = _reduce_last("sum", powers >> excess) + (low >> excess)
    whole = (tosa.minimum(high, limit) << excess) + (low & mask)
    return tosa.select(high > limit, high, whole), tosa.cast(high > limit, np.int32) * excess


def _distances(x: Operand) -> Value:
    """How many steps each quantized value is below the largest of its row."""
    return tosa.cast(_reduce_last("max", x), np.int32) - tosa.cast(x, np.int32)


class _Exponents:
    """Turns 8-bit distances into Q5.26 exponents, as far as `radius`, where they stop counting."""

    def __init__(self, step: float) -> None:
        [self.fraction], [self.shift] = Multiplier.of(min(step * 2**26, fixed_point.LARGEST))
        if self.shift < 0:
            raise ir.Declined("its input's scale is too small")
        self.radius = int(fixed_point.fixed(31, _DIFFERENCE_BITS) >> self.shift)

    def of(self, distances: Value) -> Value:
        return fixed_point.times(-tosa.minimum(distances, self.radius) << self.shift, self.fraction)

    def exponentials(self, distances: Value) -> Value:
        """In Q0.31."""
        powers = fixed_point.exp_of_negative(self.of(distances), _DIFFERENCE_BITS)
        return tosa.select(distances > self.radius, 0, powers)


def _looked_up(function: Callable[[Value], Value], distances: Value) -> Value:
    return tosa.take(function(tosa.constant(np.arange(256), np.int32)), distances)


def _softmax_8_bit(x: Operand, beta: float, out: Encoding) -> Value:
    powers = _looked_up(_Exponents(beta * x.scale).exponentials, _distances(x))
    total, lost = _total(shift_rounding(powers, _SUM_BITS), _LARGEST_TERM)
    inverse, zeros = fixed_point.reciprocal(total)
    bits = (_SUM_BITS + 30 - 8 * out.dtype.itemsize + lost) - zeros
    halves = fixed_point.times(powers, inverse) >> tosa.minimum(bits - 1, 31)
    return saturate(((halves + 1) >> 1) + out.low, out)


def _softmax_16_bit(x: Operand, beta: float, out: Encoding) -> Value:
    """Both tables give Q0.15: exp on [-10, 0], and 1 / (1 + x) on [0, 1]."""
    exp_step, q15 = 10 / 65535, (2 / 65535, 0)
    exponents = saturate(rescale(-_distances(x), x.scale * beta / exp_step) + out.high, out)
    powers = fixed_point.interpolate(exponents, np.exp, (exp_step, out.high), q15)
    total, lost = _total(powers, out.high)
    zeros = tosa.leading_zeros(total)
    fraction = saturate(((((total << (zeros - 1)) >> 13) + 1) >> 1) - 3 * 2**15, out)
    inverse = fixed_point.interpolate(fraction, lambda v: 1 / (1 + v), (1 / 65535, out.low), q15)
    return saturate((((powers * inverse) >> tosa.minimum(30 + lost - zeros, 31)) + 1) >> 1, out)


@lowers("tfl.softmax")
def softmax(x: Operand, *, beta: float = 1.0, out: Encoding) -> Value:
    if all_quantized(x, out):
        integer_form = _softmax_8_bit if x.dtype == np.int8 else _softmax_16_bit
        return integer_form(x, float(np.float32(beta)), out)
    powers = tosa.exp((x - _reduce_last("max", x)) * beta)
    return powers / _reduce_last("sum", powers)


def _log_softmax_8_bit(x: Operand, out: Encoding) -> Value:
    exponents, distances = _Exponents(x.scale), _distances(x)
    powers = shift_rounding(_looked_up(exponents.exponentials, distances), _SUM_BITS)
    total, lost = _total(powers, _LARGEST_TERM)
    log_total = fixed_point.log(total, _SUM_BITS, _DIFFERENCE_BITS)
    if isinstance(lost, Value):
        log_total += lost * fixed_point.fixed(math.log(2), _DIFFERENCE_BITS)
    # The result saturates at -16, so stopping a little lower only keeps the sum from overflowing.
    floor = fixed_point.fixed(-17, _DIFFERENCE_BITS)
    logs = tosa.maximum(exponents.of(distances), floor) - log_total
    steps = shift_rounding(logs, 31 - _DIFFERENCE_BITS - _LOG_FRACTION_BITS) + out.high
    return saturate(tosa.select(distances > exponents.radius, out.low, steps), out)


def _log_softmax(x: Value) -> Value:
    shifted = x - _reduce_last("max", x)
    return shifted - tosa.log(_reduce_last("sum", tosa.exp(shifted)))


@lowers("tfl.log_softmax")
def log_softmax(x: Operand, *, out: Encoding) -> Value:
    if all_quantized(x, out) and x.dtype == np.int8:
        return _log_softmax_8_bit(x, out)
    return on_reals(_log_softmax, out, x)
