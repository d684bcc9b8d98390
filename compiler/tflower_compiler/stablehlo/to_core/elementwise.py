"""Elementwise StableHLO ops."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from tflower_compiler import core, expr, ir
from tflower_compiler.core import TO_CORE, Tensor, arithmetic
from tflower_compiler.expr import Expr
from tflower_compiler.stablehlo.hlo import COMBINERS

_PRIMITIVES = {
    **COMBINERS,
    "subtract": "sub",
    "atan2": "atan2",
    "negate": "neg",
    "abs": "abs",
    "floor": "floor",
    "ceil": "ceil",
    "round_nearest_even": "round_even",
    "sqrt": "sqrt",
    "cbrt": "cbrt",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log": "log",
    "log_plus_one": "log1p",
    "logistic": "logistic",
    "tanh": "tanh",
    "sine": "sin",
    "cosine": "cos",
    "tan": "tan",
    "popcnt": "popcount",
    "count_leading_zeros": "leading_zeros",
}

FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{name: functools.partial(expr.apply, op) for name, op in _PRIMITIVES.items()},
    "divide": arithmetic.divide,
    "remainder": arithmetic.remainder,
    "power": arithmetic.power,
    "shift_left": arithmetic.shift_left,
    "shift_right_logical": arithmetic.shift_right_logical,
    "shift_right_arithmetic": arithmetic.shift_right_arithmetic,
    "sign": arithmetic.sign,
    "is_finite": arithmetic.is_finite,
    "round_nearest_afz": arithmetic.round_half_away,
    "rsqrt": arithmetic.reciprocal_sqrt,
    "not": operator.invert,
    "select": expr.select,
    "clamp": lambda low, x, high: expr.clamp(x, low, high),
}

_DIRECTIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "EQ": Expr.eq,
    "NE": Expr.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


@TO_CORE.lowers(*(f"stablehlo.{name}" for name in FUNCTIONS))
def elementwise(*operands: Tensor, op: ir.Op) -> Tensor:
    return core.elementwise(FUNCTIONS[op.name.removeprefix("stablehlo.")], *operands)


def total_order_key(x: Expr) -> Expr:
    """An integer that orders floats as IEEE's totalOrder does, from -NaN to NaN."""
    if not x.type.is_float:
        return x
    bits = expr.bitcast(x, f"i{x.type.size}")
    return expr.select(bits < 0, bits ^ bits.type.high, bits)


@TO_CORE.lowers("stablehlo.compare")
def compare(
    x: Tensor, y: Tensor, *, comparison_direction: ir.Case, compare_type: ir.Case | None = None
) -> Tensor:
    relation = _DIRECTIONS[comparison_direction.value]
    if compare_type and compare_type.value == "TOTALORDER":
        return core.elementwise(lambda *pair: relation(*map(total_order_key, pair)), x, y)
    return core.elementwise(relation, x, y)


@TO_CORE.lowers("stablehlo.convert")
def convert(x: Tensor, *, op: ir.Op) -> Tensor:
    scalar = Tensor(op.results[0]).scalar
    return core.elementwise(lambda element: expr.cast(element, scalar), x)


def packs_truths(op: ir.Op) -> bool:
    """Whether a bitcast takes booleans for bits. Those from TensorFlow's take them for bytes."""
    sides = ir.type_of(op.operands[0]), op.types[0]
    return any(side.dtype.kind == "b" for side in sides) and sides[0].nbytes != sides[1].nbytes


@TO_CORE.lowers("stablehlo.bitcast_convert")
def bitcast_convert(x: Tensor, *, op: ir.Op) -> Tensor:
    if packs_truths(op):
        raise ir.Declined("it must be expanded first")
    [result] = op.types
    if x.dtype.itemsize != result.dtype.itemsize or {x.dtype.kind, result.dtype.kind} & {"c", "b"}:
        return core.view(x, result.shape, result.dtype)
    return core.elementwise(lambda element: expr.bitcast(element, result.dtype), x)


@TO_CORE.lowers("stablehlo.real", "stablehlo.imag")
def complex_part(x: Tensor, *, op: ir.Op) -> Tensor:
    is_imaginary = op.name == "stablehlo.imag"
    if x.dtype.kind != "c":
        return core.compute(x.shape, lambda *_: expr.const(0, x.scalar)) if is_imaginary else x
    pairs = core.view(x, (*x.shape, 2), np.finfo(x.dtype).dtype)
    return core.compute(x.shape, lambda *index: pairs[*index, int(is_imaginary)])


@TO_CORE.lowers("stablehlo.complex")
def complex_(real: Tensor, imaginary: Tensor) -> Tensor:
    def element(*index: Expr) -> Expr:
        return expr.select(index[-1].eq(0), real[index[:-1]], imaginary[index[:-1]])

    pairs = core.compute((*real.shape, 2), element)
    return core.view(pairs, real.shape, np.result_type(real.dtype, np.complex64))
