"""Sines, cosines and tangents for a processor, which leaves only huge angles to its library."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction

from tflower_compiler import expr
from tflower_compiler.expr import F32, F64, Expr
from tflower_compiler.loops.taylor import bits_of, mantissa_bits, sine, with_sign_of

_QUARTER_TURN = Fraction(0x1921FB54442D18469898CC51701B839A252049C1114CF98E8, 2**192)
"""π / 2."""
_COUNT_BITS = {F32: 17, F64: 24}
"""An angle up to two to this power is reduced in vectors. A judgement: 2¹⁷ is the last position
of a long context, and each further bit makes the parts of π / 2 shorter."""
_CLOSEST_BITS = {F32: 30, F64: 62}
"""No float comes within two to minus this power of a multiple of π / 2."""


@functools.cache
def _parts(type_: expr.Scalar, digits: int) -> list[float]:
    """They add up to π / 2. All but the last are so short that a count multiplies them exactly."""
    parts, rest = [], _QUARTER_TURN
    while abs(rest) > 2.0 ** -(_CLOSEST_BITS[type_] + _COUNT_BITS[type_]):
        unit = Fraction(2) ** (math.frexp(rest)[1] - digits + _COUNT_BITS[type_])
        parts.append(round(rest / unit) * unit)
        rest -= parts[-1]
    return [*map(float, parts), float(rest)]


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """Cody and Waite's: the quarter turns of `abs(x)` in an integer's low bits, and the rest."""
    rest, magic = abs(x), 1.5 * 2 ** mantissa_bits(x)
    rounded = expr.apply("fma", rest, 2 / math.pi, magic)
    for part in _parts(x.type, mantissa_bits(x) + 1):
        rest = expr.apply("fma", rounded - magic, -part, rest)
    return bits_of(rounded), rest


def _function(name: str, x: Expr) -> Expr:
    quarter, rest = _reduced(x)
    odd, even = with_sign_of(x, sine(quarter, rest)), sine(quarter + 1, rest)
    usual = {"sin": odd, "cos": even, "tan": odd / even}[name]
    # Code makes that call only for a vector that has such an angle.
    return expr.select(abs(x) > 2 ** _COUNT_BITS[x.type], expr.apply(name, x), usual)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    name: functools.partial(_function, name) for name in ("sin", "cos", "tan")
}
