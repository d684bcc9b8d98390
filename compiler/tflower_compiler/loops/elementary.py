"""Elementary functions as polynomials, which vectorize. Each is within a few ulp.

Those here are fitted to f32. `taylor` and `angles` have the others.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tflower_compiler import expr
from tflower_compiler.expr import BF16, F32, F64, I32, U16, U32, Expr
from tflower_compiler.loops import angles, taylor

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
ROUNDING_MAGIC = 1.5 * 2**_MANTISSA_BITS
"""Adding this to a float below 2**22 rounds it to an integer, which the sum's low bits hold."""
ROUNDING_MAGIC_BITS = 0x4B400000
"""The bits of `ROUNDING_MAGIC` as a float32."""
_EXPONENT_MAGIC = ROUNDING_MAGIC + _EXPONENT_BIAS

_EXP_SERIES = (1, 0.999999707, 0.499991494, 0.166676363, 0.0418979505, 0.00829031974)
"""The minimax fit of `exp` within ±log(2)/2. Its relative error is below 1e-7."""

# The high part has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH


def _fma(a: Expr, b: Expr | float, c: Expr | float) -> Expr:
    return expr.apply("fma", a, b, c)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = expr.const(coefficients[-1], F32)
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


def _exponent(x: Expr, sign: int = 1, magic: float = _EXPONENT_MAGIC) -> Expr:
    """`magic` plus the whole number nearest to `sign * x / log(2)`."""
    return _fma(x, sign / math.log(2), magic)


def _power_of_two(exponent: Expr) -> Expr:
    """From the biased exponent in the low bits: 0 for -127, and infinite for 128."""
    return expr.bitcast(expr.bitcast(exponent, I32) << _MANTISSA_BITS, F32)


def _remainder(x: Expr, whole: Expr) -> Expr:
    return _fma(whole, -_LN2_LOW, _fma(whole, -_LN2_HIGH, x))


def _exp(x: Expr) -> Expr:
    """The power of two is split, so that the result leaves the range just where it should."""
    x, magic = expr.clamp(x, -110, 89), _EXPONENT_MAGIC + _EXPONENT_BIAS
    exponent = _exponent(x, magic=magic)
    bits = expr.bitcast(exponent, I32)
    first, second = (_power_of_two(half) for half in (bits >> 1, bits - (bits >> 1)))
    return _polynomial(_remainder(x, exponent - magic), _EXP_SERIES) * first * second


def decay(x: Expr, halvings: Expr | int) -> Expr:
    """`exp(x) / 2**halvings` for `x <= 0`, and zero where that is subnormal, which is slow."""
    x, magic = (
        expr.maximum(x, (halvings - _EXPONENT_BIAS) * math.log(2)),
        _EXPONENT_MAGIC - halvings,
    )
    exponent = _exponent(x, magic=magic)
    return _polynomial(_remainder(x, exponent - magic), _EXP_SERIES) * _power_of_two(exponent)


def _small_expm1(x: Expr) -> Expr:
    exponent = _exponent(x)
    rest, scale = _remainder(x, exponent - _EXPONENT_MAGIC), _power_of_two(exponent)
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(2, 8)])
    return _fma(_fma(series, rest * rest, rest), scale, scale - 1)


def _expm1(x: Expr) -> Expr:
    moderate = expr.select(x.eq(0), x, _small_expm1(expr.clamp(x, -20, 20)))
    return expr.select(x > 20, _exp(x), moderate)


def _tanh(x: Expr) -> Expr:
    grown = _small_expm1(2 * expr.minimum(abs(x), 10))
    sign = expr.bitcast(x, I32) & I32.low
    return expr.bitcast(expr.bitcast(grown / (grown + 2), I32) | sign, F32)


def _logistic(x: Expr) -> Expr:
    """Both parts of the fraction are scaled down, so that it reaches the subnormal numbers."""
    x, magic = expr.clamp(x, -105.5, 20), _EXPONENT_MAGIC - 24
    exponent = _exponent(x, -1, magic)
    rest = _fma(exponent - magic, math.log(2), x)
    series = [term * (-1) ** power for power, term in enumerate(_EXP_SERIES)]
    return 2.0**-24 / _fma(_polynomial(rest, series), _power_of_two(exponent), 2.0**-24)


def _log(x: Expr) -> Expr:
    is_subnormal = x < 2.0**-126
    bits = expr.bitcast(expr.select(is_subnormal, x * 2.0**_MANTISSA_BITS, x), I32)
    # Splits x into 2**exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
    exponent = (bits - 0x3F3504F3) >> _MANTISSA_BITS
    mantissa = expr.bitcast(bits - (exponent << _MANTISSA_BITS), F32)
    whole = expr.cast(expr.select(is_subnormal, exponent - _MANTISSA_BITS, exponent), F32)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = _polynomial(square, [2 / odd for odd in (3, 5, 7, 9)])
    small = _fma(ratio, 2, _fma(series * square, ratio, whole * _LN2_LOW))
    special = expr.select(x.eq(0), -math.inf, expr.select(x < 0, math.nan, x))
    return expr.select((x > 0) & (x < math.inf), _fma(whole, _LN2_HIGH, small), special)


POLYNOMIALS: dict[str, Callable[..., Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "logistic": _logistic,
    "log": _log,
    "log1p": lambda x: taylor.log1p(x, _log),
}
_FOR_BOTH: dict[str, Callable[..., Expr]] = angles.FUNCTIONS | {"atan2": taylor.atan2}
_EXPANSIONS: dict[expr.Scalar, dict[str, Callable[..., Expr]]] = {
    F32: _FOR_BOTH | POLYNOMIALS,
    F64: _FOR_BOTH
    | taylor.FOR_F64
    | {
        "log1p": lambda x: taylor.log1p(x, taylor.FOR_F64["log"]),
        "logistic": lambda x: 1 / (1 + taylor.exp(-x)),
    },
}


def has_polynomial(node: Expr) -> bool:
    return node.op in _EXPANSIONS.get(node.type, ())


def _to_bfloat16(x: Expr) -> Expr:
    bits = expr.bitcast(x, U32)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return expr.bitcast(expr.cast(expr.select(x.ne(x), 0x7FC0, nearest_even), U16), BF16)


def _expand(node: Expr) -> Expr | None:
    if has_polynomial(node):
        return _EXPANSIONS[node.type][node.op](*node.args)
    if node.op == "cast" and node.type is BF16:
        return _to_bfloat16(node.args[0])
    if node.op == "cast" and node.args[0].type is BF16:
        return expr.bitcast(expr.cast(expr.bitcast(node.args[0], U16), U32) << 16, F32)
    return None


def expander() -> Callable[[Expr], Expr]:
    """Rewrites elementary functions and bfloat16 conversions into plain arithmetic."""
    return expr.rewriter(_expand)
