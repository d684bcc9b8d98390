"""Functions of one tensor. Most quantized forms are tables, which NumPy fills while compiling."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Multiplier, Value
from tflower_tflite.lowerings import fixed_point
from tflower_tflite.lowerings.fixed_point import RealFunction, as_in_c
from tflower_tflite.lowerings.operands import Encoding, Operand, all_quantized
from tflower_tflite.lowerings.quantized import (
    dequantize,
    on_reals,
    rescale,
    round_half_away,
    saturate,
    tabulate,
)
from tflower_tflite.lowerings.registry import lowers

_RSQRT_BITS = 20
"""The fraction bits that the int8 kernel keeps of `1 / sqrt(steps)`."""

_exp, _tanh = as_in_c(np.exp), as_in_c(np.tanh)


def _round_half_even(x: Value) -> Value:
    below = tosa.floor(x)
    excess, is_even = x - below, tosa.equal(tosa.floor(below * 0.5) * 2, below)
    return tosa.select((excess < 0.5) | (tosa.equal(excess, 0.5) & is_even), below, below + 1)


_PLAIN: dict[str, Callable[[Value], Value]] = {
    "tfl.ceil": tosa.ceil,
    "tfl.cos": tosa.cos,
    "tfl.floor": tosa.floor,
    "tfl.logical_not": operator.invert,
    "tfl.round": _round_half_even,
    "tfl.sin": tosa.sin,
}


@lowers(*_PLAIN)
def plain(x: Operand, *, op: ir.Op, out: Encoding) -> Value:
    return on_reals(_PLAIN[op.name], out, x)


@lowers("tfl.neg")
def negative(x: Operand, *, out: Encoding) -> Value:
    """LiteRT negates the stored values, and they wrap."""
    all_quantized(x, out)
    if x.encoding.is_unsigned:
        raise ir.Declined("TOSA has no unsigned arithmetic")
    return -x if ir.is_float(x.dtype) else tosa.cast(-tosa.cast(x, np.int32), x.dtype)


@lowers("tfl.sqrt")
def sqrt(x: Operand, *, out: Encoding) -> Value:
    """TOSA has no square root, but an 8-bit one is a table. LiteRT rounds it down."""

    def root(values: Operand) -> Value:
        real = Value(hlo.sqrt(tosa.maximum(dequantize(values), 0)).ssa)
        return tosa.cast(tosa.floor(real / out.scale) + out.zero_point, out.dtype)

    if not all_quantized(x, out):
        raise ir.Declined("TOSA has no square root")
    tosa.check(x.centered() >= 0, "a quantized SQRT is not defined below zero")
    return tabulate(root, x) if x.dtype == np.int8 else root(x)


@lowers("tfl.abs")
def absolute(x: Operand, *, out: Encoding) -> Value:
    if all_quantized(x, out):
        return rescale(abs(x.centered()), x.scale / out.scale, out)
    return abs(x)


def _looked_up(function: RealFunction, x: Operand, out: Encoding) -> Value:
    if x.dtype == np.int16:
        encodings = [(np.float32(each.scale), each.zero_point) for each in (x.encoding, out)]
        return tosa.cast(fixed_point.interpolate(x, function, *encodings), np.int16)
    with np.errstate(all="ignore"):
        reals = function(np.arange(-128 - x.zero_point, 128 - x.zero_point, dtype="f") * x.scale)
        steps = round_half_away(reals * (1 / out.scale)) + out.zero_point
    return tosa.table(x, np.clip(np.nan_to_num(steps), out.low, out.high))


@lowers("tfl.exp")
def exp(x: Operand, *, out: Encoding) -> Value:
    return _looked_up(_exp, x, out) if all_quantized(x, out) else tosa.exp(x)


@lowers("tfl.log")
def log(x: Operand, *, out: Encoding) -> Value:
    if not all_quantized(x, out):
        return tosa.log(x)
    lowest = out.scale * (out.low - out.zero_point)
    return _looked_up(lambda v: np.where(v > 0, as_in_c(np.log)(v), lowest), x, out)


@lowers("tfl.elu")
def elu(x: Operand, *, out: Encoding) -> Value:
    if all_quantized(x, out):
        return _looked_up(lambda v: np.where(v < 0, as_in_c(np.expm1)(v), v), x, out)
    return tosa.select(x < 0, tosa.exp(x) - 1, x)


@lowers("tfl.gelu")
def gelu(x: Operand, *, approximate: bool = False, out: Encoding) -> Value:
    def function(v: np.ndarray) -> np.ndarray:
        if approximate:
            return 0.5 * v * (1 + _tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v * v * v)))
        return 0.5 * v * as_in_c(np.vectorize(math.erfc))(v * -math.sqrt(0.5))

    if all_quantized(x, out):
        return _looked_up(function, x, out)
    if approximate:
        return x * 0.5 * (tosa.tanh((x + x * 0.044715 * x * x) * math.sqrt(2 / math.pi)) + 1)
    raise ir.Declined("TOSA has no erfc")


def _rsqrt_8_bit(x: Operand, out: Encoding) -> Value:
    steps = tosa.maximum(x.centered(), 0)
    inverse, bits = fixed_point.reciprocal_sqrt(steps)
    root = fixed_point.times(inverse, tosa.full(x.shape, 2**_RSQRT_BITS, np.int32) >> bits)
    fraction, exponent = Multiplier.of(1 / (math.sqrt(x.scale) * out.scale))
    result = rescale(root, Multiplier(fraction, exponent - _RSQRT_BITS), out)
    return tosa.select(steps > 0, result, out.high)


@lowers("tfl.rsqrt")
def rsqrt(x: Operand, *, out: Encoding) -> Value:
    if not all_quantized(x, out):
        return tosa.rsqrt(x)
    tosa.check(x.centered() >= 0, "a quantized RSQRT is not defined below zero")
    if x.dtype == np.int8:
        return tabulate(lambda values: _rsqrt_8_bit(values, out), x)
    return _looked_up(lambda v: np.where(v > 0, 1 / np.sqrt(v), out.scale * out.high), x, out)


def _sigmoid_table() -> np.ndarray:
    """sigmoid(n / 24) in Q0.16, each moved by half the error in the middle of its step, then 1."""
    exact = 2**16 / (1 + np.exp(-np.arange(513) / 48))
    points, middles = exact[::2], exact[1::2]
    errors = (points[:-1] + points[1:]) / 2 - middles
    return np.append(np.rint(points[:-1] - errors / 2)[:-1], 2**16 - 1)


def _sigmoid_16_bit(x: Operand, bits: int, shifts: range, limit: int) -> tuple[Value, Value]:
    """Whether `x` is negative, and the sigmoid table at its size, `bits` finer than its entries.

    A scale of `2**(shift - 12)` for one of `shifts` is taken exactly. Past the table lies `limit`.
    """
    shift = round(power := float(np.log2(x.scale)) + 12)
    if abs(power - shift) < 1e-3 and shift in shifts:
        position = x.centered() * (3 << shift)
    else:
        factor = x.scale * 3 * 2**12
        shift = next((n for n in range(31) if factor * 2**n > 32767 / 2), 31)
        position = tosa.multiply(x.centered(), int(factor * 2**shift), shift)
    size, table = abs(position), _sigmoid_table()
    row = tosa.minimum(size >> bits, 254)
    below, slope = (tosa.take(tosa.constant(t, np.int32), row) for t in (table, np.diff(table)))
    inside = (below << bits) + slope * (size & (2**bits - 1))
    return position < 0, tosa.select(size >= 255 << bits, limit, inside)


@lowers("tfl.logistic")
def logistic(x: Operand, *, out: Encoding) -> Value:
    if not all_quantized(x, out):
        return tosa.sigmoid(x)
    if x.dtype == np.int8:
        return _looked_up(lambda v: 1 / (1 + _exp(-v)), x, out)
    is_negative, upper = _sigmoid_16_bit(x, 9, range(1), 0x7FFF << 10)
    return saturate((tosa.select(is_negative, 2**25 - 1 - upper, upper) + 2**9) >> 10, out)


@lowers("tfl.tanh")
def tanh(x: Operand, *, out: Encoding) -> Value:
    if not all_quantized(x, out):
        return tosa.tanh(x)
    if x.dtype == np.int8:
        return _looked_up(_tanh, x, out)
    # tanh(x) = 2 * sigmoid(2 * x) - 1
    is_negative, upper = _sigmoid_16_bit(x, 8, range(2), 0xFFFF << 8)
    return saturate((tosa.select(is_negative, 2**23 - 1 - upper, upper - 2**23) + 2**7) >> 8, out)
