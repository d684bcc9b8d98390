"""Functions of floats: those that TOSA has, and formulas for the others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo.bits import is_negative
from tflower_compiler.tosa.from_stablehlo.operands import Number, lowers, number_in
from tflower_compiler.tosa.ops import Value

_LARGEST_UNROLLED_POWER = 4
"""A judgement: up to here, products round no worse than `tosa.pow` may."""
_ARCTANGENT_SERIES = [(-1) ** n / (2 * n + 1) for n in range(9)]
"""Of atan(x) / x in powers of x². Up to tan(pi/8), later terms do not show in float32."""
_EXPONENTIAL_SERIES = [1 / math.factorial(n + 1) for n in range(8)]
"""Of (exp(x) - 1) / x, likewise up to 1/2."""

_OWN: dict[str, Callable[[Value], Value]] = {
    "ceil": tosa.ceil,
    "cosine": tosa.cos,
    "exponential": tosa.exp,
    "floor": tosa.floor,
    "is_finite": lambda x: abs(x) < math.inf,
    "log": tosa.log,
    "logistic": tosa.sigmoid,
    "rsqrt": tosa.rsqrt,
    "sine": tosa.sin,
    "tanh": tosa.tanh,
}


@lowers(*_OWN)
def own(x: Number, *, op: ir.Op) -> Value:
    return _OWN[op.name.removeprefix("stablehlo.")](x)


@lowers("round_nearest_even", "round_nearest_afz")
def round_(x: Number, *, op: ir.Op) -> Value:
    below = tosa.floor(x)
    is_even = op.name.endswith("even")
    tie_goes_up = tosa.floor(below * 0.5) * 2 < below if is_even else x > 0
    # Unlike the distance from the floor, which rounds near -0.5, this is exact where it counts.
    middle = below + 0.5
    return tosa.select((x > middle) | (tosa.equal(x, middle) & tie_goes_up), tosa.ceil(x), below)


def _cbrt(x: Value) -> Value:
    size = abs(x)
    guess = tosa.exp(tosa.log(size) * (1 / 3))
    root = guess + (size * tosa.reciprocal(guess * guess) - guess) * (1 / 3)
    return tosa.select((size > 0) & (size < math.inf), tosa.select(x < 0, -root, root), x)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """With the constant term first."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]


def _exponential_minus_one(x: Value) -> Value:
    return tosa.select(abs(x) < 0.5, x * _polynomial(x, _EXPONENTIAL_SERIES), tosa.exp(x) - 1)


def _log_plus_one(x: Value) -> Value:
    """What the sum loses of a small `x` is put back, by the logarithm's slope."""
    total = x + 1
    lost = (x - (total - 1)) * tosa.reciprocal(total)
    return tosa.log(total) + tosa.select(abs(x) < 1, lost, 0)


def _atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    small, large = tosa.minimum(rise, run), tosa.maximum(rise, run)
    # The reciprocal of a number near either end of the range would lose its digits.
    scale = tosa.select(large > 1, tosa.constant(2.0**-32, x.dtype), 2.0**32)
    slope = small * scale * tosa.reciprocal(large * scale)
    slope = tosa.select(tosa.equal(large, 0), 0, tosa.select(tosa.equal(rise, run), 1, slope))
    is_turned = slope > math.tan(math.pi / 8)
    near = tosa.select(is_turned, (slope - 1) * tosa.reciprocal(slope + 1), slope)
    angle = near * _polynomial(near * near, _ARCTANGENT_SERIES)
    angle = tosa.select(is_turned, angle + math.pi / 4, angle)
    angle = tosa.select(rise > run, math.pi / 2 - angle, angle)
    angle = tosa.select(is_negative(x), math.pi - angle, angle)
    return tosa.select(is_negative(y), -angle, angle)


FORMULAS: dict[str, Callable[..., Value]] = {
    "atan2": _atan2,
    "cbrt": _cbrt,
    "exponential_minus_one": _exponential_minus_one,
    "log_plus_one": _log_plus_one,
    "sqrt": lambda x: tosa.reciprocal(tosa.rsqrt(x)),
    "tan": lambda x: tosa.sin(x) * tosa.reciprocal(tosa.cos(x)),
}
"""The functions that TOSA lacks, each of which rounds several times here."""


@lowers(*FORMULAS)
def formula(*operands: Number, op: ir.Op) -> Value:
    floats = [tosa.cast(x, np.float32) for x in operands]
    return FORMULAS[op.name.removeprefix("stablehlo.")](*floats)


@lowers("sqrt", benefit=2)
def root_to_round(x: Number, *, op: ir.Op) -> Value:
    """That of a square is whole, or else rounding it down could lose 1."""
    users = {use.operation.name.removeprefix("stablehlo.") for use in op.results[0].uses}
    if users.isdisjoint(["ceil", "compare", "convert", "floor"]):
        raise ir.Declined("")
    root, square = formula(x, op=op), tosa.cast(x, np.float32)
    whole = tosa.floor(root + 0.5)
    return tosa.select(tosa.equal(whole * whole, square) & (x > 0), whole, root)


def _by_squaring(x: Value, exponent: int) -> Value:
    if exponent < 2:
        return x if exponent else tosa.constant(1, x.dtype)
    half = _by_squaring(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _integer_power(x: Value, y: Value, bits: int) -> Value:
    """A negative exponent gives the truncated quotient."""
    result, square = tosa.constant(1, np.int32), x
    for bit in range(bits):
        result = tosa.select((y & 1 << bit) > 0, result * square, result)
        square = square * square
    return tosa.select((y < 0) & ~(tosa.equal(x, 1) | tosa.equal(x, -1)), 0, result)


def _float_power(x: Value, y: Value) -> Value:
    """`tosa.pow` has no result unless both are finite. An exponential settles the rest."""
    is_finite = (abs(x) < math.inf) & (abs(y) < math.inf)
    finite = tosa.power(tosa.select(is_finite, x, 1), tosa.select(abs(y) < math.inf, y, 1))
    is_one = tosa.equal(y, 0) | tosa.equal(x, 1) | (tosa.equal(x, -1) & tosa.equal(y, y))
    size = tosa.select(is_one, 1, tosa.exp(y * tosa.log(abs(x))))
    is_odd = tosa.equal(tosa.floor(y), y) & (tosa.floor(y * 0.5) * 2 < y)
    return tosa.select(is_finite, finite, tosa.select((x < 0) & is_odd, -size, size))


@lowers("power")
def power(x: Number, y: Number, *, op: ir.Op) -> Value:
    exponent, is_float = number_in(y), ir.is_float(x.dtype)
    is_small = exponent in range(_LARGEST_UNROLLED_POWER + 1)
    if is_small or (exponent is not None and exponent >= 0 and not is_float):
        return _by_squaring(x, int(exponent))
    if is_float:
        return _float_power(x, y)
    return _integer_power(x, y, min(8 * op.types[0].dtype.itemsize, 31))
