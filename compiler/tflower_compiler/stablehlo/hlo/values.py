"""StableHLO values and their elementwise ops, which broadcast and take numbers as NumPy's do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import ir
from tflower_compiler.expr.sizes import any_symbolic, same
from tflower_compiler.ir.formulas import Arithmetic, common_dtype, fills
from tflower_compiler.ir.formulas import common_shape as common_shape
from tflower_runtime.errors import InvalidModelError

Operand = Any
"""A value, or a number or array that takes the type of the values beside it."""


class Value(Arithmetic["Value"]):
    """Has the arithmetic, bitwise and order operators. Equality is `equal`."""

    __slots__ = ()


def emit(
    name: str, operands: Sequence[ir.Value], shape: Sequence[int], dtype: DTypeLike, /, **attrs: Any
) -> Value:
    """Adds `stablehlo.<name>`, or the op `name` of another dialect if it has a dot."""
    full_name = name if "." in name else f"stablehlo.{name}"
    return Value(ir.emit(full_name, operands, ir.Type(shape, dtype), **attrs).ssa)


def constant(values: Any, dtype: DTypeLike | None = None) -> Value:
    sized = ir.size_values(values, lambda shape: ir.Type(shape, dtype or np.int64))
    if sized is not None:
        return Value(sized.ssa)
    array = np.asarray(values, dtype)
    return emit("constant", [], array.shape, array.dtype, value=array)


def full(shape: Sequence[int], number: Any, dtype: DTypeLike) -> Value:
    if any_symbolic([*shape, number]):
        return broadcast_to(as_value(number, dtype), shape)
    return constant(np.broadcast_to(np.asarray(number).astype(dtype), tuple(shape)))


def full_like(x: ir.Value, number: Any) -> Value:
    return full(x.shape, number, x.dtype)


def as_value(operand: Operand, dtype: DTypeLike) -> Value:
    if isinstance(operand, ir.Value):
        return Value(operand.ssa)
    is_sized = any_symbolic(operand if isinstance(operand, list | tuple) else [operand])
    return constant(operand if is_sized else np.asarray(operand).astype(dtype), dtype)


def broadcast_in_dim(x: ir.Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
    """Axis `n` of `x` becomes axis `axes[n]` of the result."""
    sizes = [shape[axis] for axis in axes]
    if len(sizes) != x.rank or not all(map(fills, x.shape, sizes)):
        raise InvalidModelError(f"cannot broadcast {x.type} to {tuple(shape)}")
    return emit("broadcast_in_dim", [x], shape, x.dtype, broadcast_dimensions=tuple(axes))


def broadcast_to(x: ir.Value, shape: Sequence[int]) -> Value:
    if same(x.shape, tuple(shape)):
        return Value(x.ssa)
    if x.rank > len(shape):
        raise InvalidModelError(f"cannot broadcast {x.type} to {tuple(shape)}")
    return broadcast_in_dim(x, shape, range(len(shape) - x.rank, len(shape)))


def _same_type(*operands: Operand) -> list[Value]:
    dtype = common_dtype(operands)
    return [as_value(operand, dtype) for operand in operands]


def broadcast_all(*values: ir.Value) -> list[Value]:
    shape = common_shape(*(value.shape for value in values))
    return [broadcast_to(value, shape) for value in values]


def _emit_binary(
    name: str, x: Operand, y: Operand, dtype: DTypeLike | None = None, **attributes: Any
) -> Value:
    operands = _same_type(x, y)
    shape = common_shape(*(operand.shape for operand in operands))
    dtype = operands[0].dtype if dtype is None else dtype
    if "chlo" not in ir.current_conversion().rules.legal_dialects:
        return emit(name, broadcast_all(*operands), shape, dtype, **attributes)
    chlo_attributes = {
        key: ir.Case(case.enumeration.replace("stablehlo", "chlo"), case.value, spaced=True)
        for key, case in attributes.items()
    }
    return emit(f"chlo.broadcast_{name}", operands, shape, dtype, **chlo_attributes)


BINARY: dict[str, Callable[[Operand, Operand], Value]] = {}
"""The builder of each op that CHLO has a `broadcast_` form of, comparisons aside."""


def _binary(name: str) -> Callable[[Operand, Operand], Value]:
    BINARY[name] = lambda x, y: _emit_binary(name, x, y)
    return BINARY[name]


def _unary(name: str) -> Callable[[ir.Value], Value]:
    return lambda x: emit(name, [x], x.shape, x.dtype)


def _real_valued(name: str) -> Callable[[ir.Value], Value]:
    return lambda x: emit(name, [x], x.shape, np.empty(0, x.dtype).real.dtype)


add = _binary("add")
subtract = _binary("subtract")
multiply = _binary("multiply")
divide = _binary("divide")
remainder = _binary("remainder")
power = _binary("power")
atan2 = _binary("atan2")
maximum = _binary("maximum")
minimum = _binary("minimum")
and_ = _binary("and")
or_ = _binary("or")
xor = _binary("xor")
shift_left = _binary("shift_left")
shift_right_arithmetic = _binary("shift_right_arithmetic")
shift_right_logical = _binary("shift_right_logical")

absolute = _real_valued("abs")
real = _real_valued("real")
imag = _real_valued("imag")
negate = _unary("negate")
not_ = _unary("not")
sign = _unary("sign")
floor = _unary("floor")
ceil = _unary("ceil")
round_nearest_even = _unary("round_nearest_even")
round_nearest_afz = _unary("round_nearest_afz")
sqrt = _unary("sqrt")
rsqrt = _unary("rsqrt")
cbrt = _unary("cbrt")
exponential = _unary("exponential")
exponential_minus_one = _unary("exponential_minus_one")
log = _unary("log")
log_plus_one = _unary("log_plus_one")
logistic = _unary("logistic")
tanh = _unary("tanh")
sine = _unary("sine")
cosine = _unary("cosine")
tan = _unary("tan")
popcnt = _unary("popcnt")
count_leading_zeros = _unary("count_leading_zeros")


def is_finite(x: ir.Value) -> Value:
    return emit("is_finite", [x], x.shape, bool)


def complex_(real_part: Operand, imaginary_part: Operand) -> Value:
    x, y = _same_type(real_part, imaginary_part)
    return _emit_binary("complex", x, y, np.result_type(x.dtype, np.complex64))


BINARY["complex"] = complex_


def compare(x: Operand, y: Operand, direction: str) -> Value:
    """`direction` is EQ, NE, LT, LE, GT or GE."""
    case = ir.Case("stablehlo.comparison_direction", direction, spaced=True)
    return _emit_binary("compare", x, y, bool, comparison_direction=case)


def equal(x: Operand, y: Operand) -> Value:
    return compare(x, y, "EQ")


def not_equal(x: Operand, y: Operand) -> Value:
    return compare(x, y, "NE")


def select(condition: ir.Value, if_true: Operand, if_false: Operand) -> Value:
    operands = broadcast_all(condition, *_same_type(if_true, if_false))
    return emit("select", operands, operands[1].shape, operands[1].dtype)


def clamp(x: ir.Value, low: Operand, high: Operand) -> Value:
    operands = broadcast_all(*_same_type(low, x, high))
    return emit("clamp", operands, operands[1].shape, x.dtype)


def convert(x: ir.Value, dtype: DTypeLike) -> Value:
    """Integers wrap. Floats truncate and saturate, and NaN becomes 0."""
    return Value(x.ssa) if x.dtype == dtype else emit("convert", [x], x.shape, dtype)


def bitcast_convert(x: ir.Value, dtype: DTypeLike) -> Value:
    """A narrower type adds a last axis, and a wider one takes it away."""
    old, new = x.dtype.itemsize, np.dtype(dtype).itemsize
    shape = x.shape if old == new else (*x.shape, old // new) if old > new else x.shape[:-1]
    return emit("bitcast_convert", [x], shape, dtype)


Value.builders = {
    "neg": negate,
    "abs": absolute,
    "invert": not_,
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "truediv": divide,
    "and": and_,
    "or": or_,
    "xor": xor,
    "lshift": shift_left,
    "rshift": shift_right_arithmetic,
    **{
        name: functools.partial(compare, direction=name.upper())
        for name in ("lt", "le", "gt", "ge")
    },
}
