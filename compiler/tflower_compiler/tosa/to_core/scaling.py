"""Rescaling. It takes 32-bit arithmetic alone, unless the input has 48 bits."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import core, expr, ir
from tflower_compiler.core import TO_CORE, Tensor
from tflower_compiler.expr import Expr
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.to_core.elementwise import saturate
from tflower_runtime.errors import InvalidModelError

Scaler = Callable[[Expr, Expr], Expr]
"""Takes a value and its channel, and gives the result before it saturates."""


def _channelwise(values: np.ndarray, dtype: DTypeLike = np.int32) -> Callable[[Expr], Expr]:
    """Reads the parameter of a channel. One that all channels share is a plain number."""
    array = values.astype(dtype)
    if ir.is_splat(array):
        return lambda channel: expr.const(array[0], expr.scalar_of(dtype))
    return core.constant(array).__getitem__


def _map_channels(x: Tensor, count: int, function: Scaler) -> Tensor:
    if count != 1 and x.shape[-1:] != (count,):
        raise InvalidModelError(f"{count} scales do not fit {x.type}")
    return core.compute(x.shape, lambda *index: function(x[index], (expr.ZERO, *index)[-1]))


def _narrow_scaler(
    multiplier: np.ndarray, shift: np.ndarray, zero_point: int, doubles: bool, keeps_negatives: bool
) -> Scaler:
    """`mul_high` drops 31 bits. Two shifts, with the half added between them, drop the rest."""
    if np.all(multiplier == 1 << shift):
        return lambda value, channel: value + zero_point
    is_long = shift > 31
    factor, left = _channelwise(multiplier), _channelwise(np.maximum(31 - shift, 0))
    nudge = _channelwise(np.where(is_long & (not doubles), 0, 2**30))
    # The second rounding takes halves away from zero, so negative values lose 1 before it.
    tie_mask = _channelwise(np.where(is_long & doubles & keeps_negatives, -1, 0))
    first, second = _channelwise(np.maximum(shift - 32, 0)), _channelwise(is_long)
    offset = _channelwise(is_long + (zero_point << is_long.astype(int)))

    def scaled(value: Expr, channel: Expr) -> Expr:
        high = expr.apply("mul_high", value << left(channel), factor(channel), nudge(channel))
        high += (value >> 31) & tie_mask(channel)
        return ((high >> first(channel)) + offset(channel)) >> second(channel)

    return scaled


def _wide_scaler(multiplier: np.ndarray, shift: np.ndarray, zero_point: int) -> Scaler:
    factor, first = _channelwise(multiplier, np.int64), _channelwise(shift - 1, np.int64)

    def scaled(value: Expr, channel: Expr) -> Expr:
        return ((((value * factor(channel)) >> first(channel)) + 1) >> 1) + zero_point

    return scaled


def _with_sign(scalar: expr.Scalar, is_unsigned: bool) -> expr.Scalar:
    return expr.scalar_of(f"u{scalar.size}") if is_unsigned else scalar


@TO_CORE.lowers("tosa.rescale")
def rescale(
    x: Tensor,
    multiplier: ir.Constant[np.ndarray],
    shift: ir.Constant[np.ndarray],
    input_zero_point: ir.Constant[int],
    output_zero_point: ir.Constant[int],
    *,
    rounding_mode: ir.Case,
    input_unsigned: bool = False,
    output_unsigned: bool = False,
    op: ir.Op,
) -> Tensor:
    stored = Tensor(op.results[0]).scalar
    source, result = _with_sign(x.scalar, input_unsigned), _with_sign(stored, output_unsigned)
    zero_point = expr.const(output_zero_point, result).data
    multiplier, shift = multiplier.astype(np.int64).ravel(), shift.astype(np.int64).ravel()
    if (
        multiplier.shape != shift.shape
        or multiplier.min() < 0
        or not np.isin(shift, range(2, 63)).all()
    ):
        raise InvalidModelError("each multiplier must be positive, with a shift from 2 to 62")
    if source is expr.I64:
        wide, scaled = expr.I64, _wide_scaler(multiplier, shift, zero_point)
    else:
        doubles = rounding_mode.value == "DOUBLE_ROUND"
        keeps_negatives = zero_point > result.low
        wide = expr.I32
        scaled = _narrow_scaler(multiplier, shift, zero_point, doubles, keeps_negatives)

    def element(value: Expr, channel: Expr) -> Expr:
        centered = (
            expr.cast(expr.cast(value, source), wide) - expr.const(input_zero_point, source).data
        )
        return expr.cast(saturate(scaled(centered, channel), result), stored)

    return _map_channels(x, multiplier.size, element)


def _two_words(scales: np.ndarray, largest: int) -> tuple[np.ndarray, ...] | None:
    """A 62-bit multiplier, as two words and a shift, that rounds as float64 does up to `largest`.

    The two can differ only next to a half, so trying those inputs settles it.
    """
    if not (scales.min() >= 2.0**-32 and scales.max() < 0.5):
        return None
    mantissa, exponent = np.frexp(scales)
    # Half a unit more, because a float64 product rounds up to a half from just below it.
    words = (mantissa * 2.0**62).astype(np.int64) + 2**8
    high, low, shift = words >> 31, words & (2**31 - 1), -exponent - 1
    halves = np.arange(largest)[:, None] + 0.5
    inputs = np.minimum(np.rint(halves / scales), 2**31 - 1).astype(np.int64)
    doubled = (inputs * high + (inputs * low >> 31)) >> (31 + shift)
    agrees = np.array_equal((doubled + 1) >> 1, (np.floor(2 * inputs * scales) + 1) // 2)
    return (high, low, shift) if agrees else None


@TO_CORE.lowers(tosa.SCALE)
def scale(x: Tensor, *, scales: np.ndarray, zero_point: int, op: ir.Op) -> Tensor:
    result = Tensor(op.results[0]).scalar
    words = _two_words(scales, 256) if x.scalar is expr.I32 and result.size == 1 else None
    if words is None:
        factor = _channelwise(scales, np.float64)

        def in_float64(value: Expr, channel: Expr) -> Expr:
            product = expr.cast(value, expr.F64) * factor(channel)
            return expr.cast(core.arithmetic.round_half_away(product) + zero_point, result)

        return _map_channels(x, scales.size, in_float64)
    high, low, shift = map(_channelwise, words)

    def in_words(value: Expr, channel: Expr) -> Expr:
        size = abs(expr.maximum(value, -expr.I32.high))
        carry = expr.apply("mul_high", size, low(channel), 0)
        rounded = ((expr.apply("mul_high", size, high(channel), carry) >> shift(channel)) + 1) >> 1
        return saturate(expr.select(value < 0, -rounded, rounded) + zero_point, result)

    return _map_channels(x, scales.size, in_words)
