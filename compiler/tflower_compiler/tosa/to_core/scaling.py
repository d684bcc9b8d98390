"""Rescaling, in integers alone. Those have 32 bits for all but the rarest 8-bit layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import core, expr, ir
from tflower_compiler.core import TO_CORE, Tensor
from tflower_compiler.expr import Expr
from tflower_compiler.stablehlo import hlo
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.to_core.elementwise import saturate, with_sign
from tflower_runtime.errors import InvalidModelError

_Wide = TypeVar("_Wide", Expr, hlo.Value)

Scaler = Callable[[Expr, Expr], Expr]
"""Takes a value and its channel, and gives the result before it saturates."""
_LONGEST_SHIFT = 21
"""A byte shifted so far stays well within 32 bits."""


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
    # The first shift is 1 wherever it can be, which leaves the product's high word as it is.
    rest = np.maximum(shift - 31, 0)
    last = np.minimum(rest - (rest > 1), 29 - abs(zero_point).bit_length())
    first, second = _channelwise(rest - last), _channelwise(last)
    offset = _channelwise(((1 << last) >> 1) + (zero_point << last))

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


@TO_CORE.lowers("tosa.rescale")
def rescale(
    x: Tensor,
    multiplier: ir.Constant[np.ndarray],
    shift: ir.Constant[np.ndarray],
    input_zero_point: ir.Constant[int],
    output_zero_point: ir.Constant[int],
    *,
    scale32: bool,
    rounding_mode: ir.Case,
    input_unsigned: bool = False,
    output_unsigned: bool = False,
    op: ir.Op,
) -> Tensor:
    stored = Tensor(op.results[0]).scalar
    source, result = with_sign(x.scalar, input_unsigned), with_sign(stored, output_unsigned)
    zero_point = expr.const(output_zero_point, result).data
    multiplier, shift = multiplier.astype(np.int64).ravel(), shift.astype(np.int64).ravel()
    if (
        multiplier.shape != shift.shape
        or multiplier.min() < 0
        or not np.isin(shift, range(2, 63)).all()
    ):
        raise InvalidModelError("each multiplier must be positive, with a shift from 2 to 62")
    # Only with a 32-bit multiplier does TOSA promise that the shifted value fits in 32 bits.
    if source is expr.I64 or not scale32:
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


def _one_product(scales: np.ndarray, zero_point: int, result: expr.Scalar) -> Scaler | None:
    """Multiplies an i32 by one word, if some addend then puts every step where float64 has it."""
    mantissa, exponent = np.frexp(scales)
    if exponent.max() > -2 or exponent.min() < -_LONGEST_SHIFT or mantissa.min() <= 0:
        return None
    steps = np.arange(result.low + 1, result.high + 1)[:, None]
    halves = steps - zero_point - 0.5
    firsts = np.rint(halves / scales).astype(np.int64)
    firsts += np.where(halves > 0, firsts * scales < halves, firsts * scales <= halves)
    # Where the word below the scale has no such addend, the one above mostly does.
    factors = np.minimum(mantissa * 2.0**31, expr.I32.high - 2).astype(np.int64)
    for _ in range(2):
        gaps = (steps << (31 - exponent)) - firsts * factors
        addends = gaps.max(axis=0)
        misses = addends >= gaps.min(axis=0) + factors
        if not misses.any():
            break
        factors += misses
    else:
        return None
    # One bit goes before the offset is added, so that no sum overflows. It moves no step.
    offsets, rest = np.divmod(addends, 2**31)
    parts = factors, rest, offsets & 1, offsets >> 1, -exponent - 1
    factor, nudge, odd, offset, shift = map(_channelwise, parts)

    def scaled(value: Expr, channel: Expr) -> Expr:
        high = expr.apply("mul_high", value, factor(channel), nudge(channel))
        return ((high + odd(channel) >> 1) + offset(channel)) >> shift(channel)

    return scaled


def _short_product(scales: np.ndarray, largest: int) -> Scaler | None:
    """Multiplies an i32 by two words, if that rounds as float64 does up to `largest`.

    The two can differ only next to a half, so trying those inputs settles it.
    """
    mantissa, exponent = np.frexp(scales)
    if exponent.max() > 20:
        return None
    # Half a unit more, because a float64 product rounds up to a half from just below it.
    words = (mantissa * 2.0**62).astype(np.int64) + 2**8
    highs, lows = words >> 31, words & expr.I32.high
    lefts, rights = np.maximum(exponent + 1, 0), np.clip(-exponent - 1, 0, 31)
    limits = expr.I32.high >> lefts
    halves = np.arange(largest)[:, None] + 0.5
    with np.errstate(divide="ignore"):
        inputs = np.minimum(np.rint(halves / scales), limits).astype(np.int64)
    raised = inputs << lefts
    doubled = (raised * highs + (raised * lows >> 31)) >> (31 + rights)
    if not np.array_equal((doubled + 1) >> 1, (np.floor(2 * inputs * scales) + 1) // 2):
        return None
    high, low, left, right, limit = map(_channelwise, (highs, lows, lefts, rights, limits))

    def twice(size: Expr, channel: Expr) -> Expr:
        size = (expr.minimum(size, limit(channel)) if lefts.any() else size) << left(channel)
        carry = expr.apply("mul_high", size, low(channel), 0)
        return expr.apply("mul_high", size, high(channel), carry) >> right(channel)

    return twice


def float64_parts(scales: np.ndarray) -> list[np.ndarray]:
    """The upper 27 and the lower 26 bits of each mantissa, and the exponents."""
    mantissas, exponents = np.frexp(scales)
    return [*np.divmod((mantissas * 2.0**53).astype(np.int64), 2**26), exponents]


def leading_product(mantissa: _Wide, high: _Wide, low: _Wide) -> _Wide:
    """The leading bits of a product of two mantissas of 53 bits. The second is in its parts."""
    upper, lower = mantissa >> 26, mantissa & (2**26 - 1)
    middle = upper * low + lower * high + (lower * low >> 26)
    leading = (upper * high << 1) + (middle >> 25)
    # Of these 54 or 55 bits, float64 keeps 53. Only a carry out of the others can matter.
    return leading + 1 + (leading >> 54)


def _long_product(scales: np.ndarray) -> Scaler:
    """Multiplies as float64 does, for any scale."""
    high, low, exponent = (_channelwise(each, np.int64) for each in float64_parts(scales))

    def twice(size: Expr, channel: Expr) -> Expr:
        size = expr.minimum(expr.cast(size, expr.I64), 2**53 - 1)
        spare = expr.apply("leading_zeros", size) - 11
        rounded = leading_product(size << spare, high(channel), low(channel))
        return rounded >> expr.clamp(spare + 1 - exponent(channel), 1, 63)

    return twice


@TO_CORE.lowers(tosa.SCALE)
def scale(x: Tensor, *, scales: np.ndarray, zero_point: int, op: ir.Op) -> Tensor:
    """The longer products take a magnitude, and give the whole part of twice its scaled value."""
    result = Tensor(op.results[0]).scalar
    is_narrow = x.scalar is expr.I32 and result.size == 1
    if is_narrow and (one := _one_product(scales, zero_point, result)):
        return _map_channels(x, scales.size, lambda *at: saturate(one(*at), result))
    short = _short_product(scales, 256) if is_narrow else None
    twice = short or _long_product(scales)

    def element(value: Expr, channel: Expr) -> Expr:
        rounded = (twice(abs(expr.maximum(value, -value.type.high)), channel) + 1) >> 1
        return saturate(expr.select(value < 0, -rounded, rounded) + zero_point, result)

    return _map_channels(x, scales.size, element)
