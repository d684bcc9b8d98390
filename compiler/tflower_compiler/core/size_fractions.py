"""Floats that are made of symbolic sizes, as in `ceil(height / 32)` or `width * 0.5`.

They stay symbolic only while no rounding can change what becomes of them. Each function gives
None otherwise, and the size is then needed as a number.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes

from tflower_compiler import expr
from tflower_compiler.expr import sizes

_LARGEST_DIVISOR = 1024
"""A constant with a finer fraction, such as 0.1, leaves no room for a size in an exact product."""


@dataclass(frozen=True)
class Fraction:
    """The float nearest to a symbolic size over a positive number."""

    dividend: int
    divisor: int

    def __float__(self) -> float:
        return int(self.dividend) / self.divisor

    @property
    def is_exact(self) -> bool:
        return self.divisor.bit_count() == 1


def _fraction(value: Any) -> Fraction | None:
    if isinstance(value, Fraction):
        return value
    if sizes.is_symbolic(value):
        return Fraction(value, 1)
    if not math.isfinite(value):
        return None
    dividend, divisor = float(value).as_integer_ratio()
    return Fraction(dividend, divisor) if divisor <= _LARGEST_DIVISOR else None


def as_float(dividend: int, divisor: int, type_: expr.Scalar) -> Any:
    """The quotient, if `type_` holds the dividend. Rounding then takes it to no whole number."""
    limit = 2 ** ml_dtypes.finfo(type_.dtype).nmant
    if divisor > _LARGEST_DIVISOR or not -limit <= dividend <= limit:
        return None
    if not sizes.is_symbolic(dividend):
        return float(type_.dtype.type(dividend / divisor))
    common = math.gcd(sizes.content(dividend), divisor)
    dividend, divisor = dividend // common, divisor // common
    return dividend if divisor == 1 else Fraction(dividend, divisor)


def converted(value: Any, type_: expr.Scalar) -> Any:
    """A size or a `Fraction` in another float type, or cut to a whole number."""
    fraction = _fraction(value)
    assert fraction is not None
    dividend, divisor = fraction.dividend, fraction.divisor
    if type_.is_float:
        return as_float(dividend, divisor, type_)
    return dividend // divisor if divisor == 1 or dividend >= 0 else -(-dividend // divisor)


def over_one_divisor(left: Any, right: Any) -> tuple[int, int] | None:
    """The dividends, which order as the floats do."""
    first, second = _fraction(left), _fraction(right)
    if first is None or second is None:
        return None
    if not (first.is_exact and second.is_exact) and 1 not in (first.divisor, second.divisor):
        return None
    return first.dividend * second.divisor, second.dividend * first.divisor


def apply(op: str, type_: expr.Scalar, *args: Any) -> Any:
    fractions = [fraction for fraction in map(_fraction, args) if fraction is not None]
    if len(fractions) < len(args):
        return None
    a, b = fractions[0].dividend, fractions[0].divisor
    c, d = fractions[-1].dividend, fractions[-1].divisor
    match op:
        case "floor":
            return as_float(a // b, 1, type_)
        case "ceil":
            return as_float(-(-a // b), 1, type_)
        case "neg" | "abs":
            return as_float(-a if op == "neg" else abs(a), b, type_)
        case _ if not all(fraction.is_exact for fraction in fractions):
            return None
        case "add" | "sub":
            return as_float(a * d + c * b * (1 if op == "add" else -1), b * d, type_)
        case "min" | "max":
            choose = sizes.minimum if op == "min" else sizes.maximum
            return as_float(choose(a * d, c * b), b * d, type_)
        case "mul":
            return as_float(a * c, b * d, type_)
        case "div" if not sizes.is_symbolic(c) and c > 0:
            return as_float(a * d, b * c, type_)
    return None
