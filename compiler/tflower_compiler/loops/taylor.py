"""Elementary functions by Taylor's series, which are as long as f32 or f64 needs.

Pairs `(high, low)` stand for their sum, and carry about twice the precision of their type.
An `fma` may round its product, so nothing here relies on it for more than speed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tflower_compiler import expr
from tflower_compiler.expr import F32, F64, I32, Expr

_Pair = tuple[Expr, Expr]

# The high part has so few bits that its product with an exponent is exact.
_LN2 = {
    F32: (355 / 512, math.log(2) - 355 / 512),
    F64: (2977044471 / 2**32, 1.9082149292705877e-10),
}


def mantissa_bits(x: Expr) -> int:
    return int(np.finfo(x.type.dtype).nmant)


def _bias(x: Expr) -> int:
    return int(np.finfo(x.type.dtype).maxexp) - 1


def bits_of(x: Expr) -> Expr:
    return expr.bitcast(x, f"i{x.type.size}")


def magnitude_bits(x: Expr) -> Expr:
    bits = bits_of(x)
    return bits & bits.type.high


def _infinity_bits(x: Expr) -> int:
    return (2 * _bias(x) + 1) << mantissa_bits(x)


def is_nan(x: Expr) -> Expr:
    """By its bits, since a shader compiler may take every float for a number."""
    return (
        expr.const(math.isnan(x.data), expr.BOOL)
        if x.is_const
        else (magnitude_bits(x) > _infinity_bits(x))
    )


def is_finite(x: Expr) -> Expr:
    return magnitude_bits(x) < _infinity_bits(x)


def with_sign_of(source: Expr, x: Expr) -> Expr:
    """`x`, negated if the sign bit of `source` is set."""
    sign = bits_of(source)
    return expr.bitcast(bits_of(x) ^ (sign & sign.type.low), x.type)


def quotient(a: Expr, b: Expr) -> Expr:
    """For any `b`. A device may multiply by its reciprocal, and take a subnormal one for zero."""
    scale = expr.select(abs(b) > 2.0 ** (_bias(b) - 1), expr.const(0.25, b.type), 1)
    return (a * scale) / (b * scale)


def _series(x: Expr, coefficient: Callable[[int], float], terms: Sequence[int]) -> Expr:
    """`terms` has the number that f32 needs, and the number that f64 does."""
    *lower, highest = map(coefficient, range(terms[x.type is F64]))
    total = expr.const(highest, x.type)
    for value in reversed(lower):
        total = expr.apply("fma", total, x, value)
    return total


def _exact_sum(larger: Expr, smaller: Expr) -> _Pair:
    total = larger + smaller
    return total, smaller - (total - larger)


def _halves(x: Expr) -> _Pair:
    high = expr.bitcast(bits_of(x) & -(1 << (mantissa_bits(x) + 2) // 2), x.type)
    return high, x - high


def exact_product(a: Expr, b: Expr) -> _Pair:
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _power_of_two(exponent: Expr, like: Expr) -> Expr:
    biased = expr.cast(exponent + _bias(like), bits_of(like).type)
    return expr.bitcast(biased << mantissa_bits(like), like.type)


def _reduced(x: Expr, low: Expr | float = -0.0) -> _Pair:
    """`n` and `p`, with `exp(x + low) = 2**n * (1 + p)`."""
    ln2_high, ln2_low = _LN2[x.type]
    whole = expr.apply("round_even", x * (1 / math.log(2)))
    rest = (x - whole * ln2_high) + (low - whole * ln2_low)
    series = _series(rest, lambda n: 1 / math.factorial(n + 2), (7, 12))
    return expr.cast(whole, I32), expr.apply("fma", series, rest * rest, rest)


def exp(x: Expr, low: Expr | float = -0.0) -> Expr:
    limit = (_bias(x) + mantissa_bits(x) + 4) * math.log(2)
    exponent, fraction = _reduced(expr.clamp(x, -limit, limit), low)
    # Two factors, so that the result can overflow and vanish as it should.
    first, second = exponent >> 1, exponent - (exponent >> 1)
    return (fraction + 1) * _power_of_two(first, x) * _power_of_two(second, x)


def _expm1(x: Expr) -> Expr:
    """By way of its half, whose power of two is a float up to where the result overflows."""
    exponent, fraction = _reduced(expr.clamp(x, -40, (_bias(x) + 1.25) * math.log(2)))
    scale = _power_of_two(exponent - 1, x)
    is_tiny = abs(x) < 2.0 ** -(mantissa_bits(x) + 1)
    return expr.select(is_tiny, x, (fraction * scale + (scale - 0.5)) * 2)


def _tanh(x: Expr) -> Expr:
    grown = _expm1(2 * expr.minimum(abs(x), 20))
    return with_sign_of(x, grown / (grown + 2))


def log_pair(x: Expr) -> _Pair:
    """For a positive finite `x`."""
    width, (ln2_high, ln2_low) = mantissa_bits(x), _LN2[x.type]
    is_subnormal = x < 2.0 ** (1 - _bias(x))
    bits = bits_of(expr.select(is_subnormal, x * 2.0**width, x))
    exponent = (bits - bits_of(expr.const(math.sqrt(0.5), x.type))) >> width
    mantissa = expr.bitcast(bits - (exponent << width), x.type)
    whole = expr.cast(expr.select(is_subnormal, exponent - width, exponent), x.type)
    below, (above, above_low) = mantissa - 1, _exact_sum(expr.const(1, x.type), mantissa)
    ratio = below / above
    product, error = exact_product(ratio, above)
    ratio_low = (below - product - error - ratio * above_low) / above
    square = ratio * ratio
    series = _series(square, lambda n: 2 / (2 * n + 3), (5, 11)) * square * ratio
    high, low = _exact_sum(whole * ln2_high, 2 * ratio)
    return _exact_sum(high, low + (2 * ratio_low + series) + whole * ln2_low)


def _log(x: Expr) -> Expr:
    special = expr.select(x.eq(0), -math.inf, expr.select(x < 0, math.nan, x))
    return expr.select((x > 0) & is_finite(x), log_pair(x)[0], special)


def log1p(x: Expr, log: Callable[[Expr], Expr]) -> Expr:
    rounded = x + 1
    corrected = log(rounded) * quotient(x, rounded - 1)
    return expr.select(rounded.eq(1) | x.eq(math.inf), x, corrected)


def sine(quarter: Expr, rest: Expr) -> Expr:
    """Of so many quarter turns, and a `rest` of up to about half of one."""
    square = rest * rest
    odd = _series(square, lambda n: -((-1) ** n) / math.factorial(2 * n + 3), (4, 8))
    even = _series(square, lambda n: (-1) ** n / math.factorial(2 * n), (6, 10))
    value = expr.select((quarter & 1).eq(0), expr.apply("fma", odd * square, rest, rest), even)
    return expr.select((quarter & 2).eq(0), value, -value)


def atan2(y: Expr, x: Expr) -> Expr:
    is_steep = abs(y) > abs(x)
    smaller, larger = expr.select(is_steep, abs(x), abs(y)), expr.select(is_steep, abs(y), abs(x))
    ratio = expr.select(smaller.eq(larger), 1, quotient(smaller, larger))
    ratio = expr.select(smaller.eq(0), 0, ratio)
    is_turned = ratio > math.tan(math.pi / 8)
    ratio = expr.select(is_turned, (ratio - 1) / (ratio + 1), ratio)
    square = ratio * ratio
    series = _series(square, lambda n: -((-1) ** n) / (2 * n + 3), (8, 20))
    angle = expr.apply("fma", series * square, ratio, ratio)
    angle = expr.select(is_turned, angle + math.pi / 4, angle)
    angle = expr.select(is_steep, math.pi / 2 - angle, angle)
    angle = expr.select(bits_of(x) < 0, math.pi - angle, angle)
    return expr.select(is_nan(x) | is_nan(y), math.nan, with_sign_of(y, angle))


FOR_F64: dict[str, Callable[..., Expr]] = {
    "exp": exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "log": _log,
}
