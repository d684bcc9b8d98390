"""Elementary functions of f32 and f64. WGSL's own are too rough for f32, and absent for f64."""

from __future__ import annotations

import math
from collections.abc import Callable

from tflower_compiler import expr
from tflower_compiler.expr import F32, F64, Expr
from tflower_compiler.loops.elementary import POLYNOMIALS
from tflower_compiler.loops.taylor import (
    FOR_F64,
    atan2,
    exact_product,
    exp,
    is_finite,
    is_nan,
    log1p,
    log_pair,
    sine,
    with_sign_of,
)
from tflower_compiler.vulkan.turns import quarter_turns


def _is_whole(x: Expr) -> Expr:
    return expr.apply("floor", x).eq(x)


def _pow(x: Expr, y: Expr) -> Expr:
    size = abs(x)
    high, low = log_pair(size)
    product, error = exact_product(y, high)
    ordinary = exp(product, expr.select(abs(product) < 1000, error + y * low, 0))
    extreme = expr.select((size > 1).eq(y > 0), expr.const(math.inf, x.type), 0)
    result = expr.select(is_finite(x) & is_finite(y) & size.ne(0), ordinary, extreme)
    result = expr.select(size.eq(1), 1, result)
    result = expr.select(_is_whole(y) & ~_is_whole(y * 0.5), with_sign_of(x, result), result)
    is_undefined = is_nan(x) | is_nan(y) | ((x < 0) & is_finite(x) & ~_is_whole(y))
    return expr.select(y.eq(0) | x.eq(1), 1, expr.select(is_undefined, math.nan, result))


def _cbrt(x: Expr) -> Expr:
    size = abs(x)
    guess = exp(log_pair(size)[0] * (1 / 3))
    root = guess + (size / (guess * guess) - guess) * (1 / 3)
    return expr.select(is_finite(x) & x.ne(0), with_sign_of(x, root), x)


def _sine(size: Expr, quarters_ahead: int) -> Expr:
    """The sine of `size + quarters_ahead * pi / 2`, where `size` is not negative."""
    quarter, rest = quarter_turns(size)
    is_small = size < math.pi / 4
    quarter = expr.select(is_small, 0, quarter) + quarters_ahead
    value = sine(quarter, expr.select(is_small, size, rest))
    return expr.select(is_finite(size), value, math.nan)


_FOR_BOTH: dict[str, Callable[..., Expr]] = {
    "sin": lambda x: with_sign_of(x, _sine(abs(x), 0)),
    "cos": lambda x: _sine(abs(x), 1),
    "tan": lambda x: with_sign_of(x, _sine(abs(x), 0) / _sine(abs(x), 1)),
    "atan2": atan2,
    "cbrt": _cbrt,
    "log1p": lambda x: log1p(x, lambda y: expr.apply("log", y)),
    "pow": _pow,
    # The shorter one of `POLYNOMIALS` needs a product that is not rounded.
    "logistic": lambda x: 1 / (1 + expr.apply("exp", -x)),
}

FUNCTIONS = {F32: POLYNOMIALS | _FOR_BOTH, F64: _FOR_BOTH | FOR_F64}
