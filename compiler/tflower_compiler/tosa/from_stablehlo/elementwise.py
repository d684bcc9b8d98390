"""Arithmetic, logic, comparisons and changes of type."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo import bits
from tflower_compiler.tosa.from_stablehlo.operands import (
    Moved,
    Number,
    Wide,
    compact,
    lowers,
    number_in,
)
from tflower_compiler.tosa.ops import Value

_LOWEST = np.iinfo(np.int32).min
_IGNORING_NAN = ir.Case("tosa.nan_mode", "IGNORE")

_ON_BOOLEANS = {"add": "or", "max": "or", "min": "and", "mul": "and"}
_KINDS = {
    "add": "add",
    "and": "and",
    "divide": "div",
    "maximum": "max",
    "minimum": "min",
    "multiply": "mul",
    "or": "or",
    "subtract": "sub",
    "xor": "xor",
}
_RELATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "EQ": tosa.equal,
    "NE": lambda x, y: ~tosa.equal(x, y),
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


def _limit(x: Value) -> float | None:
    """A float that `tosa.clamp` can take as a bound."""
    number = number_in(x) if ir.is_float(x.dtype) else None
    return None if number is None or np.isnan(number) else float(number)


def _extreme(x: Value, y: Value, is_largest: bool) -> Value:
    """A constant bound gives `tosa.clamp`, which is how TOSA writes a ReLU."""
    for value, bound in (x, _limit(y)), (y, _limit(x)):
        if bound is not None and value.rank == max(x.rank, y.rank):
            return tosa.clamp(value, *((bound, np.inf) if is_largest else (-np.inf, bound)))
    return tosa.maximum(x, y) if is_largest else tosa.minimum(x, y)


def _is_safe_divisor(y: Value) -> bool:
    return y.constant is not None and not np.isin(y.constant, (0, -1)).any()


def _safe_divisor(x: Value, y: Value) -> Value:
    """TOSA leaves the whole result undefined if one quotient has no value."""
    overflows = tosa.equal(x, _LOWEST) & tosa.equal(y, -1)
    return tosa.select(tosa.equal(y, 0) | overflows, 1, y)


def _divide(x: Value, y: Value) -> Value:
    if ir.is_float(x.dtype):
        return tosa.reciprocal(y) if number_in(x) == 1 else x / y
    if _is_safe_divisor(y):
        return x / y
    return tosa.select(tosa.equal(y, 0), -1, x / _safe_divisor(x, y))


_OPERATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "add": operator.add,
    "and": operator.and_,
    "div": _divide,
    "max": functools.partial(_extreme, is_largest=True),
    "min": functools.partial(_extreme, is_largest=False),
    "mul": operator.mul,
    "or": operator.or_,
    "sub": operator.sub,
    "xor": operator.xor,
}


def kind_for(kind: str, dtype: np.dtype) -> str:
    return _ON_BOOLEANS.get(kind, kind) if dtype.kind == "b" else kind


def combine(kind: str, x: Value, y: Value) -> Value:
    """The operation that `core` calls `kind`. Narrow integers wrap."""
    if x.dtype.kind == "i" and x.dtype != np.int32:
        return tosa.cast(combine(kind, tosa.cast(x, np.int32), tosa.cast(y, np.int32)), x.dtype)
    return _OPERATIONS[kind_for(kind, x.dtype)](x, y)


@lowers(*_KINDS)
def binary(x: Number, y: Number, *, op: ir.Op) -> Value:
    return combine(_KINDS[op.name.removeprefix("stablehlo.")], x, y)


@lowers("remainder")
def remainder(x: Number, y: Number) -> Value:
    if ir.is_float(x.dtype):
        return tosa.remainder(x, y)
    return x - _divide(x, y) * y


@lowers("clamp")
def clamp(low: Number, x: Number, high: Number) -> Value:
    least, most = _limit(low), _limit(high)
    if least is not None and most is not None and least <= most:
        return tosa.clamp(x, least, most)
    return combine("min", combine("max", x, low), high)


@lowers("negate")
def negate(x: Number) -> Value:
    return -x


@lowers("abs")
def absolute(x: Number) -> Value:
    return abs(x)


@lowers("not")
def not_(x: Number) -> Value:
    return ~x


@lowers("sign")
def sign(x: Number) -> Value:
    """Zeros and NaN stay as they are."""
    return tosa.select(x > 0, 1, tosa.select(x < 0, -1, x))


def _from_bits(x: Value, dtype: np.dtype) -> Value:
    """The low bits of an i32 as a signed number of the width of `dtype`."""
    return tosa.cast(tosa.cast(x, f"i{dtype.itemsize}"), np.int32)


@lowers("shift_left", "shift_right_logical", "shift_right_arithmetic")
def shift(x: Number, amount: Number, *, op: ir.Op) -> Value:
    """An amount outside the width shifts every bit out. In TOSA it has no result."""
    dtype = op.types[0].dtype
    last = 8 * dtype.itemsize - 1
    is_inside = (amount >= 0) & (amount <= last)
    inside = tosa.select(is_inside, amount, last)
    if op.name.endswith("arithmetic"):
        return (_from_bits(x, dtype) if dtype.kind == "u" else x) >> inside
    if op.name.endswith("left"):
        shifted = x << inside
    else:
        shifted = tosa.shift_right_logical(bits.low_bits(x, dtype), inside)
    is_plain = is_inside.constant is not None and is_inside.constant.all()
    return shifted if is_plain else tosa.select(is_inside, shifted, 0)


@lowers("popcnt")
def count_ones(x: Number, *, op: ir.Op) -> Value:
    return bits.count_ones(bits.low_bits(x, op.types[0].dtype))


@lowers("count_leading_zeros")
def count_leading_zeros(x: Number, *, op: ir.Op) -> Value:
    dtype = op.types[0].dtype
    return tosa.leading_zeros(bits.low_bits(x, dtype)) - (32 - 8 * dtype.itemsize)


@lowers("compare")
def compare(
    x: Number, y: Number, *, comparison_direction: ir.Case, compare_type: ir.Case | None = None
) -> Value:
    pair: list[Value] = [x, y]
    if x.dtype == bool:
        pair = [tosa.cast(side, np.int32) for side in pair]
    elif ir.is_float(x.dtype) and compare_type and compare_type.value == "TOTALORDER":
        pair = list(map(bits.order_key, pair))
    return _RELATIONS[comparison_direction.value](*pair)


@lowers("select")
def select(condition: Number, if_true: Moved, if_false: Moved) -> Value:
    first, second = compact(if_true), compact(if_false)
    test, bound = condition.producer, _limit(second)
    if test is not None and test.name == "tosa.greater" and bound is not None:
        # This is how TensorFlow's pools and arg-max leave NaN out.
        larger, smaller = map(Value, test.operands)
        if larger.ssa is first.ssa and _limit(smaller) == bound:
            low, high = map(first.dtype.type, (bound, np.inf))
            options = {"min_val": low, "max_val": high, "nan_mode": _IGNORING_NAN}
            return tosa.emit("clamp", [first], first.type, **options)
    return tosa.select(condition, first, second)


@lowers("convert")
def convert(x: Number, *, op: ir.Op) -> Value:
    """Floats truncate and saturate, and NaN becomes 0."""
    dtype = op.types[0].dtype
    if dtype.kind not in "iu":
        return tosa.cast(x, dtype)
    if not ir.is_float(x.dtype):
        return tosa.cast(x, np.int32)
    is_whole = x.producer is not None and x.producer.name in ("tosa.floor", "tosa.ceil")
    whole = tosa.cast(tosa.select(tosa.equal(x, x), x if is_whole else tosa.truncate(x), 0), "i4")
    limits = np.iinfo(dtype.name)
    return whole if dtype == np.int32 else tosa.clamp(whole, limits.min, limits.max)


@lowers("bitcast_convert")
def bitcast_convert(x: Wide, *, op: ir.Op) -> Value:
    """The parts of a wider element lie along a last axis, lowest first."""
    source, [result] = ir.type_of(op.operands[0]).dtype, op.types
    if bool in (source, result.dtype):
        raise ir.Declined("TOSA does not say how booleans are stored")
    word = bits.bits_of(x) if ir.is_float(source) else x
    old, new = 8 * source.itemsize, 8 * result.dtype.itemsize
    if old > new:
        word = tosa.reshape(word, [*x.shape, 1]) >> np.arange(0, old, new)
    elif old < new:
        placed = bits.low_bits(word, source) << np.arange(0, new, old)
        parts = [tosa.slice_along(placed, x.rank - 1, n, 1) for n in range(new // old)]
        word = tosa.reshape(functools.reduce(operator.or_, parts), result.shape)
    return bits.float_of(word, result.dtype) if ir.is_float(result.dtype) else word
