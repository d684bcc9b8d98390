"""Elementwise TOSA ops."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from tflower_compiler import core, expr, ir
from tflower_compiler.core import TO_CORE, Tensor, arithmetic
from tflower_compiler.expr import Expr
from tflower_compiler.stablehlo import chlo, hlo
from tflower_compiler.stablehlo import to_core as _stablehlo_lowerings  # noqa: F401
from tflower_compiler.tosa import ops as tosa

_PRIMITIVES = {
    **{name: name for name in ("abs", "add", "ceil", "cos", "exp", "floor", "log", "sin", "sub")},
    **{f"{kind}_{op}": op for kind in ("bitwise", "logical") for op in ("and", "or", "xor")},
    "clz": "leading_zeros",
    "sigmoid": "logistic",
    "tanh": "tanh",
}

FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{f"tosa.{name}": functools.partial(expr.apply, op) for name, op in _PRIMITIVES.items()},
    "tosa.bitwise_not": operator.invert,
    "tosa.equal": Expr.eq,
    "tosa.greater": operator.gt,
    "tosa.greater_equal": operator.ge,
    "tosa.intdiv": arithmetic.divide,
    "tosa.logical_left_shift": arithmetic.shift_left,
    "tosa.logical_not": operator.invert,
    "tosa.logical_right_shift": arithmetic.shift_right_logical,
    "tosa.pow": arithmetic.power,
    "tosa.reciprocal": lambda x: 1 / x,
    "tosa.rsqrt": arithmetic.reciprocal_sqrt,
    "tosa.select": expr.select,
    tosa.DIVIDE: arithmetic.divide,
    tosa.REMAINDER: arithmetic.remainder,
}


@TO_CORE.lowers(*FUNCTIONS.keys() - {tosa.DIVIDE, tosa.REMAINDER})
def elementwise(*operands: Tensor, op: ir.Op) -> Tensor:
    return core.elementwise(FUNCTIONS[op.name], *operands)


@TO_CORE.lowers(tosa.DIVIDE, tosa.REMAINDER)
def divide(x: Tensor, y: Tensor, *, op: ir.Op) -> Tensor:
    """No specification has counted the operands of our own ops."""
    return elementwise(x, y, op=op)


@TO_CORE.lowers("tosa.erf")
def erf(x: hlo.Value) -> hlo.Value:
    return chlo.apply("erf", x)


def ignores_nan(op: ir.Op) -> bool:
    mode = op.get("nan_mode")
    return mode is not None and mode.value == "IGNORE" and Tensor(op.operands[0]).scalar.is_float


@TO_CORE.lowers("tosa.maximum", "tosa.minimum")
def extremum(x: Tensor, y: Tensor, *, op: ir.Op) -> Tensor:
    def element(a: Expr, b: Expr) -> Expr:
        if ignores_nan(op):
            a, b = expr.select(a.eq(a), a, b), expr.select(b.eq(b), b, a)
        return expr.apply("max" if op.name == "tosa.maximum" else "min", a, b)

    return core.elementwise(element, x, y)


@TO_CORE.lowers("tosa.clamp")
def clamp(x: Tensor, *, min_val: float, max_val: float, op: ir.Op) -> Tensor:
    def element(value: Expr) -> Expr:
        if ignores_nan(op):
            value = expr.select(value.eq(value), value, min_val)
        return expr.clamp(value, min_val, max_val)

    return core.elementwise(element, x)


@TO_CORE.lowers("tosa.negate")
def negate(x: Tensor, input_zero_point: Tensor, output_zero_point: Tensor) -> Tensor:
    if x.scalar.is_float or x.scalar is expr.I32:
        return core.elementwise(operator.neg, x)
    offset = expr.cast(input_zero_point[0], expr.I32) + expr.cast(output_zero_point[0], expr.I32)
    return core.elementwise(
        lambda value: saturate(offset - expr.cast(value, expr.I32), x.scalar), x
    )


def saturate(value: Expr, result: expr.Scalar) -> Expr:
    return expr.cast(expr.clamp(value, result.low, result.high), result)


@TO_CORE.lowers("tosa.arithmetic_right_shift")
def arithmetic_right_shift(x: Tensor, amounts: Tensor, *, op: ir.Op) -> Tensor:
    def element(value: Expr, amount: Expr) -> Expr:
        shifted = arithmetic.shift_right_arithmetic(value, amount)
        if not op["round"]:
            return shifted
        last_lost = arithmetic.shift_right_arithmetic(value, amount - 1) & 1
        return shifted + expr.select(amount > 0, last_lost, 0)

    return core.elementwise(element, x, amounts)


def _shifted_product(a: Expr, b: Expr, shift: int) -> Expr:
    """`(a * b + half) >> shift` as if in 64 bits."""
    half = 1 << (shift - 1) if shift <= 31 else 0
    # `mul_high` takes no negative `b`, so its sign bit, worth -2**31, is multiplied apart.
    high = expr.apply("mul_high", a, b & expr.I32.high, half) - (a & (b >> 31))
    if shift > 31:
        return ((high >> (shift - 32)) + 1) >> 1
    if shift == 31:
        return high
    return (high << (31 - shift)) | (((a * b + half) & expr.I32.high) >> shift)


@TO_CORE.lowers("tosa.mul")
def mul(x: Tensor, y: Tensor, shift: ir.Constant[int], *, op: ir.Op) -> Tensor:
    result = Tensor(op.results[0]).scalar

    def element(a: Expr, b: Expr) -> Expr:
        a, b = expr.cast(a, result), expr.cast(b, result)
        return _shifted_product(a, b, shift) if shift else a * b

    return core.elementwise(element, x, y)


def with_sign(scalar: expr.Scalar, is_unsigned: bool) -> expr.Scalar:
    """TOSA's types are signless, and an attribute says which are unsigned."""
    return expr.scalar_of(f"u{scalar.size}") if is_unsigned else scalar


@TO_CORE.lowers("tosa.cast")
def cast(x: Tensor, *, input_unsigned: bool = False, op: ir.Op) -> Tensor:
    result = Tensor(op.results[0]).scalar

    def element(value: Expr) -> Expr:
        value = expr.cast(value, with_sign(value.type, input_unsigned))
        rounds = value.type.is_float and result.is_signed
        return expr.cast(expr.apply("round_even", value) if rounds else value, result)

    return core.elementwise(element, x)


@TO_CORE.lowers("tosa.table")
def table(x: Tensor, entries: Tensor) -> Tensor:
    def entry(position: Expr) -> Expr:
        return entries[core.clamped_index(position, entries.size - 1)]

    def element(value: Expr) -> Expr:
        wide = expr.cast(value, expr.I32)
        if x.scalar is expr.I8:
            return entry(wide + 128)
        below, above = (expr.cast(entry((wide >> 7) + n), expr.I32) for n in (256, 257))
        return (below << 7) + (above - below) * (wide & 127)

    return core.elementwise(element, x)
