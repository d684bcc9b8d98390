"""The nearest that TOSA has to each op of our own, and how far from it that can be."""

from __future__ import annotations

from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo.functions import FORMULAS
from tflower_compiler.tosa.ops import Multiplier, Value

PATTERNS = ir.Patterns()

_ROUNDINGS = ("tosa.ceil", "tosa.floor")
_LINEAR = ("tosa.add", "tosa.mul", "tosa.reshape", "tosa.sub", "tosa.tile")
_STEPS_TO_A_POSITION = 6
"""`floor(start + count * step)` takes three ops, and each may come with a reshape."""
_LARGEST_HALF = 2**12
"""A whole number up to this has at most half of the 24 bits of a float32."""

DIFFERENCES = {
    (tosa.DIVIDE,): (
        "A quotient is a product with a reciprocal, and may be off by 2 units in the last place. "
        "Quantizing or flooring it may then be off by 1 step."
    ),
    (tosa.REMAINDER,): (
        "A float remainder comes from a rounded quotient. It may be off by 1 unit in the last "
        "place of the dividend, or by the divisor where the quotient is next to a whole number."
    ),
    (tosa.SCALE,): "A float64 scale is a fixed-point multiplier. A result may be off by 1 step.",
    tuple(f"stablehlo.{name}" for name in FORMULAS): (
        "A function that TOSA lacks, such as a square root, is a formula of those that it has. It "
        "may be off by a few units in the last place, and so by 1 step once it is quantized."
    ),
}


def ranked(*operands: ir.Value) -> list[Value]:
    """For a pattern that takes `Any` operands, because it serves unknown dimensions too."""
    if not all(x.type.is_ranked for x in operands):
        raise ir.Blocked("TOSA needs to know the rank of a tensor")
    return [Value(x.ssa) for x in operands]


def _in_float32(*operands: ir.Value) -> list[Value]:
    """The reciprocal of a half can overflow, or have few digits."""
    return [tosa.cast(x, np.float32) for x in ranked(*operands)]


def _quotient_to_round(x: Value, y: Value) -> Value:
    """That of a multiple is whole, or else rounding it down could lose 1."""
    quotient = x * tosa.reciprocal(y)
    whole = tosa.floor(quotient + 0.5)
    return tosa.select(tosa.equal(whole * y, x) & (abs(whole) > 0), whole, quotient)


def _is_short_count(y: ir.Value) -> bool:
    """Whether `y` is constant and whole, has half a float's bits, and has no exact reciprocal."""
    while y.producer and y.producer.name == "tosa.reshape":
        y = ir.Value(y.producer.operands[0])
    if (known := y.constant) is None or not np.all((abs(known) <= _LARGEST_HALF) & (known != 0)):
        return False
    return bool(np.all(known % 1 == 0) and np.any(abs(np.frexp(known)[0]) != 0.5))


def _gives_positions(op: ir.Op) -> bool:
    """Whether a few sums and products lead from `op` to a floor, as from a step to a pixel."""
    ops: set[Any] = {op}
    for _ in range(_STEPS_TO_A_POSITION):
        ops = {use.operation for each in ops for x in each.results for use in x.uses}
        if any(each.name in _ROUNDINGS for each in ops):
            return True
        ops = {each for each in ops if each.name in _LINEAR}
    return False


def _exact_quotient(x: Value, y: Value) -> Value:
    """The products of the quotient's halves with `y` are exact, and so is the remainder."""
    reciprocal = tosa.reciprocal(y)
    quotient = x * reciprocal
    high, low = tosa.halves(quotient)
    rest = (x - high * y) - low * y
    return tosa.select(abs(rest) > 0, quotient + rest * reciprocal, quotient)


@PATTERNS.lowers(tosa.DIVIDE)
def divide(x: Any, y: Any, *, op: ir.Op) -> Value:
    dividend, divisor = _in_float32(x, y)
    if any(use.operation.name in _ROUNDINGS for use in op.results[0].uses):
        return tosa.cast(_quotient_to_round(dividend, divisor), x.dtype)
    if _is_short_count(y) and _gives_positions(op):
        return tosa.cast(_exact_quotient(dividend, divisor), x.dtype)
    return tosa.cast(dividend * tosa.reciprocal(divisor), x.dtype)


@PATTERNS.lowers(tosa.REMAINDER)
def remainder(x: Any, y: Any) -> Value:
    dividend, divisor = _in_float32(x, y)
    rest = dividend - tosa.truncate(_quotient_to_round(dividend, divisor)) * divisor
    return tosa.cast(tosa.select(abs(dividend) < abs(divisor), dividend, rest), x.dtype)


@PATTERNS.lowers(tosa.SCALE)
def scale(x: Any, *, scales: np.ndarray, zero_point: int, op: ir.Op) -> Value:
    [x] = ranked(x)
    # `tosa.rescale` takes halves up. With a hair more, the negative ones go away from zero.
    multiplier, dtype = Multiplier.of(scales * (1 + 2.0**-30)), op.types[0].dtype
    return tosa.rescale(x, multiplier, dtype, output_zero_point=zero_point, double_round=False)
