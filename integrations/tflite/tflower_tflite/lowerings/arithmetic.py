"""Arithmetic, comparisons and logic on two tensors."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core.size_values import follows_from_sizes
from tflower_compiler.expr.sizes import whole
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Multiplier, Value
from tflower_tflite.lowerings import finite, fixed_point
from tflower_tflite.lowerings.operands import Encoding, Operand, all_quantized
from tflower_tflite.lowerings.quantized import activate, on_reals, rescale, saturate, shift_rounding
from tflower_tflite.lowerings.registry import lowers

_Binary = Callable[[Value, Value], Value]

_SUMS: dict[str, _Binary] = {"tfl.add": operator.add, "tfl.sub": operator.sub}
_EXTREMES: dict[str, _Binary] = {"tfl.maximum": tosa.maximum, "tfl.minimum": tosa.minimum}
_LOGIC: dict[str, _Binary] = {"tfl.logical_and": operator.and_, "tfl.logical_or": operator.or_}
_COMPARISONS: dict[str, _Binary] = {
    "tfl.equal": tosa.equal,
    "tfl.not_equal": lambda x, y: ~tosa.equal(x, y),
    "tfl.greater": operator.gt,
    "tfl.greater_equal": operator.ge,
    "tfl.less": operator.lt,
    "tfl.less_equal": operator.le,
}

_SUM_HEADROOM = {1: 20, 2: 15}
"""The bits that operands of each size in bytes are shifted left by, to keep their precision."""
_SQUARE_HEADROOM = {1: 7, 2: 0}
_COMPARISON_HEADROOM = 8
"""The bits by which LiteRT shifts both sides up, before it rescales and compares them."""


def _widened(x: Value) -> Value:
    return tosa.cast(x, np.int32) if x.dtype in (bool, np.int8, np.int16) else x


def _scaled_up(x: Operand, bits: int, ratio: float) -> Value:
    if ratio == 0.5 and bits:
        return x.centered() << (bits - 1)
    return rescale(x.centered() << bits, ratio)


def _on_one_scale(x: Operand, y: Operand, bits: int) -> tuple[Value, Value, float]:
    """Both as i32 multiples of one scale, and that scale."""
    common = 2 * max(x.scale, y.scale)
    first, second = (_scaled_up(each, bits, each.scale / common) for each in (x, y))
    return first, second, common / 2**bits


def _power_of_two(scale: float) -> int | None:
    """The exponent, if LiteRT takes `scale` for a power of two."""
    exponent = float(np.log2(scale))
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


@lowers(*_SUMS)
def add(
    x: Operand, y: Operand, *, pot_scale_int16: bool = False, op: ir.Op, out: Encoding
) -> Value:
    combine = _SUMS[op.name]
    if not all_quantized(x, y, out):
        return activate(combine(x, y), op, out)
    if pot_scale_int16 and x.dtype == np.int16:
        match [_power_of_two(scale) for scale in (x.scale, y.scale, out.scale)]:
            case [int(first), int(second), int(result)] if max(first, second) == result:
                a = shift_rounding(x.centered(), result - first)
                b = shift_rounding(y.centered(), result - second)
                return activate(saturate(combine(a, b), out), op, out)
    a, b, scale = _on_one_scale(x, y, _SUM_HEADROOM[x.dtype.itemsize])
    return activate(rescale(combine(a, b), scale / out.scale, out), op, out)


@lowers("tfl.add_n")
def add_n(*terms: Operand, out: Encoding) -> Value:
    """LiteRT keeps each partial sum of floats finite."""

    def add_finite(x: Value, y: Value) -> Value:
        return finite.clamp(x + y) if ir.is_float(x.dtype) else x + y

    return on_reals(lambda *reals: functools.reduce(add_finite, reals), out, *terms)


@lowers("tfl.mul")
def mul(x: Operand, y: Operand, *, op: ir.Op, out: Encoding) -> Value:
    if not all_quantized(x, y, out):
        return activate(x * y, op, out)
    product = x.centered() * y.centered()
    return activate(rescale(product, x.scale * y.scale / out.scale, out), op, out)


@lowers("tfl.square")
def square(x: Operand, *, out: Encoding) -> Value:
    if not all_quantized(x, out):
        return x * x
    centered = x.centered()
    return rescale(centered * centered, x.scale * x.scale / out.scale, out)


@lowers("tfl.squared_difference")
def squared_difference(x: Operand, y: Operand, *, out: Encoding) -> Value:
    if not all_quantized(x, y, out):
        difference = x - y
        return difference * difference
    a, b, scale = _on_one_scale(x, y, _SQUARE_HEADROOM[x.dtype.itemsize])
    difference = a - b
    return rescale(difference * difference, scale * scale / out.scale, out)


def _checked_divisor(y: Value) -> Value:
    tosa.check(~tosa.equal(y, 0), "division by zero")
    return y


def _quantized_quotient(a: Value, b: Value, ratio: float) -> Value:
    """`a / b * ratio`, by a fixed-point reciprocal of `b`."""
    a = tosa.select(b < 0, -a, a)
    inverse, zeros = fixed_point.reciprocal(abs(b))
    headroom = tosa.leading_zeros(tosa.select(a < 0, ~a, a)) - 1
    [fraction], [exponent] = Multiplier.of(ratio).with_plain_zeros()
    scaled = fixed_point.times(fixed_point.times(a << headroom, inverse), fraction)
    return fixed_point.shift_rounding_by(scaled, headroom - zeros + (30 - exponent))


@lowers("tfl.div")
def div(x: Operand, y: Operand, *, op: ir.Op, out: Encoding) -> Value:
    if not all_quantized(x, y, out):
        return activate(x / (y if ir.is_float(x.dtype) else _checked_divisor(y)), op, out)
    ratio = x.scale / (y.scale * out.scale)
    quotient = _quantized_quotient(x.centered(), _checked_divisor(y.centered()), ratio)
    return activate(saturate(quotient + out.zero_point, out), op, out)


def _divided_sizes(x: np.ndarray, y: np.ndarray, dtype: np.dtype) -> tuple[Value, Value]:
    """Sizes round down as they are. The ops that correct a remainder would need its sign."""
    pairs = np.broadcast(x, y)
    parts = zip(*(divmod(whole(a), whole(b)) for a, b in pairs))
    quotients, remainders = (tosa.reshape(tosa.constant(p, dtype), pairs.shape) for p in parts)
    return quotients, remainders


def _floor_divide(x: Operand, y: Operand) -> tuple[Value, Value]:
    """The quotient and remainder of the stored integers."""
    if x.encoding.is_unsigned:
        raise ir.Declined("TOSA has no unsigned arithmetic")
    if follows_from_sizes(x) or follows_from_sizes(y):
        dividends, divisors = ir.known_sizes(x), ir.known_sizes(y)
        if dividends is not None and divisors is not None and all(divisors.flat):
            return _divided_sizes(dividends, divisors, x.dtype)
    a, b = _widened(x), _checked_divisor(_widened(y))
    quotient = a / b
    remainder = a - quotient * b
    overshoots = ~tosa.equal(remainder, 0) & ((remainder ^ b) < 0)
    return (
        saturate(tosa.select(overshoots, quotient - 1, quotient), x.encoding),
        tosa.cast(tosa.select(overshoots, remainder + b, remainder), x.dtype),
    )


def _overshoots(floor: Value, x: Value, y: Value) -> Value:
    """Whether `floor` is above the exact `x / y`, by the sign of Dekker's exact remainder."""
    rest = x
    for left, right in itertools.product(tosa.halves(floor), tosa.halves(y)):
        rest = rest - left * right
    return tosa.select(y < 0, -rest, rest) < 0


@lowers("tfl.floor_div")
def floor_div(x: Operand, y: Operand) -> Value:
    """LiteRT divides floats in float64, where 1 / 0.1f is below 10. In float32 it rounds up."""
    if not ir.is_float(x.dtype):
        return _floor_divide(x, y)[0]
    floor = tosa.floor(x / _checked_divisor(y))
    # A whole divisor rounds no quotient of a size up, and this form lets that stay symbolic.
    is_whole = (divisor := ir.known(y)) is not None and np.all(divisor == np.floor(divisor))
    if x.dtype != np.float32 or (is_whole and follows_from_sizes(x, with_floats=True)):
        return floor
    return tosa.select(_overshoots(floor, x, y), floor - 1, floor)


@lowers("tfl.floor_mod")
def floor_mod(x: Operand, y: Operand) -> Value:
    if not ir.is_float(x.dtype):
        return _floor_divide(x, y)[1]
    remainder = tosa.remainder(x, y)
    overshoots = ~tosa.equal(remainder, 0) & ((remainder < 0) ^ (y < 0))
    return tosa.select(overshoots, remainder + y, remainder)


@lowers("tfl.pow")
def power(x: Operand, y: Operand, *, out: Encoding) -> Value:
    return on_reals(tosa.power, out, x, y)


@lowers(*_EXTREMES)
def extreme(x: Operand, y: Operand, *, op: ir.Op) -> Value:
    """LiteRT compares the stored values. Where either is NaN, it takes the second."""
    if x.dtype != y.dtype:
        all_quantized(x, y)
    if ir.is_float(x.dtype):
        return _EXTREMES[op.name](tosa.select(tosa.equal(x, x), x, y), y)
    return tosa.cast(_EXTREMES[op.name](_widened(x), _widened(y)), x.dtype)


@lowers(*_COMPARISONS)
def compare(x: Operand, y: Operand, *, op: ir.Op) -> Value:
    relation = _COMPARISONS[op.name]
    # LiteRT orders int16 tensors by their stored values, whatever their scales.
    if all_quantized(x, y) and (x.dtype == np.int8 or op.name in ("tfl.equal", "tfl.not_equal")):
        return relation(*(_scaled_up(each, _COMPARISON_HEADROOM, each.scale) for each in (x, y)))
    return relation(_widened(x), _widened(y))


@lowers(*_LOGIC)
def logic(x: Value, y: Value, *, op: ir.Op) -> Value:
    return _LOGIC[op.name](x, y)
