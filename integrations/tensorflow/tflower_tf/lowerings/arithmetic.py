"""Elementwise arithmetic, comparisons and logic, as TensorFlow's CPU kernels do them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core.size_values import follows_from_sizes
from tflower_compiler.expr.sizes import is_at_most, same
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings.registry import lowers

Formula = Callable[..., Value]


def require_numbers(*operands: Value) -> None:
    if any(operand.type.special for operand in operands):
        raise ir.Blocked("it takes a list that is not known")
    if any(operand.dtype == ir.STRING for operand in operands):
        raise ir.Declined("it has no lowering for strings")


def lower_formulas(family: str, table: Mapping[str, Formula]) -> None:
    """Registers ops that are functions of their operands alone, as part of the module `family`."""

    def lowering(*operands: Value, op: ir.Op) -> Value:
        require_numbers(*operands)
        return table[op.name.removeprefix("tf.")](*operands)

    lowering.__module__ = family
    lowers(*(f"tf.{name}" for name in table))(lowering)


def _is_integer(x: Value) -> bool:
    return x.dtype.kind in "iu"


def _on_floats(rounding: Formula) -> Formula:
    return lambda x: x if _is_integer(x) else rounding(x)


def _checked_divisor(x: Value, y: Value) -> Value:
    if _is_integer(y) and not same(x.size, 0):
        # Nothing is divided if `x` is empty.
        divisors = y if is_at_most(1, x.size) else hlo.broadcast_all(x, y)[1]
        hlo.check(hlo.not_equal(divisors, 0), "integer division by zero")
    return y


def divide(x: Value, y: Value) -> Value:
    return x / _checked_divisor(x, y)


def remainder(x: Value, y: Value) -> Value:
    return hlo.remainder(x, _checked_divisor(x, y))


def _signs_differ(rest: Value, y: Value) -> Value:
    return hlo.not_equal(rest, 0) & ((rest < 0) ^ (y < 0))


def _of_sizes(function: Callable[[int, int], int], x: Value, y: Value) -> Value | None:
    """Divides symbolic sizes at once, since the formulas below would guard on the remainder."""
    if (
        y.dtype.kind != "i"
        or y.constant is None
        or not (y.constant > 0).all()
        or x.rank > 1
        or y.rank > 1
    ):
        return None
    dividends = ir.known_sizes(x) if follows_from_sizes(x) else None
    if dividends is None:
        return None
    results = np.frompyfunc(function, 2, 1)(dividends.ravel(), y.constant.ravel())
    return hlo.reshape(hlo.constant(results.tolist(), x.dtype), hlo.common_shape(x.shape, y.shape))


def floor_divide(x: Value, y: Value) -> Value:
    if (sized := _of_sizes(operator.floordiv, x, y)) is not None:
        return sized
    quotient = divide(x, y)
    if not _is_integer(x):
        return hlo.floor(quotient)
    if x.dtype.kind == "u":
        return quotient
    return quotient - hlo.convert(_signs_differ(x - quotient * y, y), x.dtype)


def floor_modulo(x: Value, y: Value) -> Value:
    if (sized := _of_sizes(operator.mod, x, y)) is not None:
        return sized
    rest = remainder(x, y)
    return rest if x.dtype.kind == "u" else hlo.select(_signs_differ(rest, y), rest + y, rest)


def power(x: Value, y: Value) -> Value:
    if y.dtype.kind == "i" and x.size:
        hlo.check(y >= 0, "integers to negative integer powers are not allowed")
    return hlo.power(x, y)


def zero_where_zero(guard: Value, result: Value) -> Value:
    return hlo.select(hlo.equal(guard, 0), 0, result)


def squared_difference(x: Value, y: Value) -> Value:
    difference = x - y
    return hlo.conjugate(difference) * difference


def _shift_amount(y: Value) -> Value:
    return hlo.clamp(y, 0, 8 * y.dtype.itemsize - 1)


def shift_right(x: Value, y: Value) -> Value:
    shift = hlo.shift_right_logical if x.dtype.kind == "u" else hlo.shift_right_arithmetic
    return shift(x, _shift_amount(y))


lower_formulas(
    __name__,
    {
        "Abs": lambda x: x if x.dtype.kind == "u" else abs(x),
        "Add": hlo.add,
        "AddN": lambda *terms: functools.reduce(hlo.add, terms),
        "AddV2": hlo.add,
        "AccumulateNV2": lambda *terms: functools.reduce(hlo.add, terms),
        "BitwiseAnd": hlo.and_,
        "BitwiseOr": hlo.or_,
        "BitwiseXor": hlo.xor,
        "Ceil": _on_floats(hlo.ceil),
        "ClipByValue": lambda x, low, high: hlo.maximum(hlo.minimum(x, high), low),
        "Div": divide,
        "DivNoNan": lambda x, y: zero_where_zero(y, x / y),
        "Floor": _on_floats(hlo.floor),
        "FloorDiv": floor_divide,
        "FloorMod": floor_modulo,
        "Greater": Value.__gt__,
        "GreaterEqual": Value.__ge__,
        "Inv": lambda x: 1 / x,
        "Invert": hlo.not_,
        "IsFinite": hlo.is_finite,
        "IsInf": lambda x: hlo.equal(abs(x), np.inf),
        "IsNan": hlo.is_nan,
        "LeftShift": lambda x, y: hlo.shift_left(x, _shift_amount(y)),
        "Less": Value.__lt__,
        "LessEqual": Value.__le__,
        "LogicalAnd": hlo.and_,
        "LogicalNot": hlo.not_,
        "LogicalOr": hlo.or_,
        "Maximum": hlo.maximum,
        "Minimum": hlo.minimum,
        "Mod": remainder,
        "Mul": hlo.multiply,
        "MulNoNan": lambda x, y: zero_where_zero(y, x * y),
        "Neg": hlo.negate,
        "PopulationCount": lambda x: hlo.convert(hlo.popcnt(x), np.uint8),
        "Pow": power,
        "RealDiv": divide,
        "Reciprocal": lambda x: 1 / x,
        "RightShift": shift_right,
        "Rint": hlo.round_nearest_even,
        "Round": _on_floats(hlo.round_nearest_even),
        "Sign": hlo.sign,
        "Square": lambda x: x * x,
        "SquaredDifference": squared_difference,
        "Sub": hlo.subtract,
        "TruncateDiv": lambda x, y: _on_floats(hlo.truncate)(divide(x, y)),
        "TruncateMod": remainder,
        "Xdivy": lambda x, y: zero_where_zero(x, x / y),
    },
)


@lowers("tf.Equal", "tf.NotEqual")
def equality(x: Value, y: Value, *, incompatible_shape_error: bool = True, op: ir.Op) -> Value:
    require_numbers(x, y)
    is_negated = op.name == "tf.NotEqual"
    pairs = [
        pair for pair in zip(x.shape[::-1], y.shape[::-1]) if not any(same(n, 1) for n in pair)
    ]
    if not incompatible_shape_error and any(a != b and 1 not in (a, b) for a, b in pairs):
        return hlo.constant(is_negated)
    return hlo.compare(x, y, "NE" if is_negated else "EQ")


@lowers("tf.ApproximateEqual")
def approximate_equal(x: Value, y: Value, *, tolerance: float = 1e-5) -> Value:
    return abs(x - y) <= tolerance
