"""The logistic function and tanh of integer LSTMs, for every int16, as LiteRT computes them.

A number with `n` integer bits has `15 - n` bits after the point. Results have no integer bit.
"""

from __future__ import annotations

import functools
import math
from typing import Any, TypeVar, cast

import numpy as np

from tflower_compiler.stablehlo import hlo
from tflower_tflite.lowerings.fixed_point import as_in_c

_Array = TypeVar("_Array", np.ndarray, hlo.Value)
"""The series fill tables, or become code where a table would take too much memory."""

ONE = 2**15 - 1
_INPUTS = np.arange(-(2**15), 2**15, dtype=np.int32)
_NEWTON_STEPS = 3
"""As many as gemmlowp takes, whose bits these tables must have."""


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (15 - integer_bits))


def _where(condition: _Array, if_true: _Array | int, if_false: _Array | int) -> _Array:
    choose: Any = np.where if isinstance(condition, np.ndarray) else hlo.select
    return cast(_Array, choose(condition, if_true, if_false))


def _saturated(a: _Array) -> _Array:
    clamp: Any = np.clip if isinstance(a, np.ndarray) else hlo.clamp
    return cast(_Array, clamp(a, -ONE - 1, ONE))


def _times(a: _Array, b: _Array | int) -> _Array:
    return _saturated((a * b + 2**14) >> 15)


def _scaled(a: _Array, exponent: int) -> _Array:
    """`a * 2**exponent`, saturated or rounded away from zero."""
    if exponent >= 0:
        return _saturated(a << exponent)
    return (a + (a >> 31) + (1 << (-exponent - 1))) >> -exponent


def _exp_of_negative(a: _Array, integer_bits: int) -> _Array:
    """A Taylor series around -1/8 covers the last quarter, and each higher bit is a factor."""
    quarter = _fixed(1 / 4, integer_bits)
    rest = (a & (quarter - 1)) - quarter
    x = _scaled(rest, integer_bits) + _fixed(1 / 8)
    square = _times(x, x)
    higher = _scaled(_times(square, square), -2) + _times(square, x)
    series = x + _scaled(_times(higher, _fixed(1 / 3)) + square, -1)
    center = _fixed(math.exp(-1 / 8))
    result = _saturated(center + _times(series, center))
    for exponent in range(-2, min(integer_bits, 5)):
        is_set = ((rest - a) & _fixed(2.0**exponent, integer_bits)) > 0
        result = _where(is_set, _times(result, _fixed(math.exp(-(2.0**exponent)))), result)
    result = _where(a < _fixed(-32, integer_bits), 0, result)
    return _where(a < 0, result, ONE)


def _two_over_one_plus(a: _Array) -> _Array:
    """By Newton's method, with two integer bits."""
    half = (a + ONE + 1) >> 1
    x = _fixed(48 / 17, 2) + _times(half, _fixed(-32 / 17, 2))
    for _ in range(_NEWTON_STEPS):
        x = x + _scaled(_times(x, _fixed(1, 2) - _times(half, x)), 2)
    return x


def logistic_of(x: _Array) -> _Array:
    """gemmlowp's logistic of numbers with three integer bits, which are held as int32."""
    positive = _scaled(_two_over_one_plus(_exp_of_negative(-abs(x), 3)), 1)
    return _where(x > 0, positive, _where(x < 0, ONE - positive, _fixed(1 / 2)))


def tanh_of(x: _Array, integer_bits: int) -> _Array:
    exponential = _exp_of_negative(-abs(x), integer_bits + 1)
    size = _scaled(_two_over_one_plus(exponential) - _fixed(1, 2), 2)
    return _where(x > 0, size, _where(x < 0, -size, 0))


@functools.cache
def logistic_table() -> np.ndarray:
    """`logistic_of` every int16, from the lowest up."""
    return logistic_of(_INPUTS).astype(np.int16)


@functools.cache
def tanh_table(integer_bits: int) -> np.ndarray:
    return tanh_of(_INPUTS, integer_bits).astype(np.int16)


def _truncated(reals: np.ndarray) -> np.ndarray:
    return np.minimum(reals * 2**15, ONE).astype(np.int16)


@functools.cache
def float_logistic_table() -> np.ndarray:
    """As `logistic_table`, by way of float32 instead of gemmlowp's series."""
    return _truncated(1 / (1 + as_in_c(np.exp)(_INPUTS.astype(np.float32) / -(2**12))))


@functools.cache
def float_tanh_table(integer_bits: int) -> np.ndarray:
    return _truncated(as_in_c(np.tanh)(_INPUTS.astype(np.float32) / 2 ** (15 - integer_bits)))
