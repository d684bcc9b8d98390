"""TOSA values and their elementwise ops, which broadcast and take numbers as NumPy's do.

A builder raises `ir.Declined` where TOSA has no such op, so lowerings need no checks of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import ir
from tflower_compiler.expr.sizes import any_symbolic, same
from tflower_compiler.ir.formulas import Arithmetic, common_dtype
from tflower_compiler.ir.formulas import common_shape as common_shape
from tflower_compiler.stablehlo.hlo import iota
from tflower_compiler.tosa.ops import profiles
from tflower_runtime.errors import InvalidModelError

Operand = Any
"""A value, or a number or array that takes the type of the values beside it."""

DIVIDE = "tflower.divide"
"""A float quotient, rounded once. TOSA only has a reciprocal."""
REMAINDER = "tflower.remainder"
"""C's `fmod`, which is exact."""


class Value(Arithmetic["Value"]):
    """Has the arithmetic, bitwise and order operators. Equality is `equal`."""

    __slots__ = ()


def emit(name: str, operands: Sequence[ir.Value], type_: ir.Type, /, **attributes: Any) -> Value:
    """Adds `tosa.<name>`, or the op `name` of another dialect if it has a dot."""
    full_name = name if "." in name else f"tosa.{name}"
    types = [operand.type for operand in operands]
    if reason := profiles.why_not(full_name, types, [type_], attributes):
        raise ir.Declined(reason)
    return Value(ir.emit(full_name, operands, type_, **attributes).ssa)


def literal(array: np.ndarray, type_: ir.Type) -> np.ndarray | ir.Dense:
    """The `values` attribute of a constant of `type_`."""
    return ir.Dense(array, type_) if type_.special else array


def constant(values: Any, dtype: DTypeLike | None = None, special: str | None = None) -> Value:
    sized = ir.size_values(values, lambda shape: ir.Type(shape, dtype or np.int64))
    if sized is not None:
        return Value(sized.ssa)
    array = np.asarray(values, dtype)

    def make() -> Value:
        type_ = ir.Type(array.shape, array.dtype, special=special)
        return emit("const", [], type_, values=literal(array, type_))

    if array.size != 1 or array.dtype == ir.STRING or array.ndim > profiles.MAX_RANK:
        return make()
    key = array.shape, array.dtype, special, array.tobytes()
    return Value(ir.current_builder().constant_once(key, make).ssa)


def full(shape: Sequence[int], number: Any, dtype: DTypeLike) -> Value:
    if any_symbolic(shape):
        one = constant(np.full([1] * len(shape), np.asarray(number).astype(dtype)))
        return emit("tile", [one, shape_constant(shape)], one.type.with_shape(shape))
    return constant(np.broadcast_to(np.asarray(number).astype(dtype), tuple(shape)))


def counting(count: int, dtype: DTypeLike) -> Value:
    """The numbers below `count`. TOSA has no op for them, so it needs a count that is a number."""
    if any_symbolic([count]):
        return Value(iota([count], 0, dtype).ssa)
    return constant(np.arange(count), dtype)


def shape_constant(sizes: Sequence[int]) -> Value:
    def make() -> Value:
        array = np.array(sizes, np.int64)
        values = ir.Dense(array, ir.Type.of_special("index", array.shape))
        type_ = ir.Type.of_special("!tosa.shape", array.shape)
        return emit("const_shape", [], type_, values=values)

    sized = ir.size_values(list(sizes), lambda shape: ir.Type.of_special("!tosa.shape", shape))
    if sized is not None:
        return Value(sized.ssa)
    return Value(ir.current_builder().constant_once(tuple(map(int, sizes)), make).ssa)


def reshape(x: ir.Value, shape: Sequence[int]) -> Value:
    type_ = x.type.with_shape(shape)
    if type_.size != x.size or any(size < 0 for size in shape):
        raise InvalidModelError(f"cannot reshape {x.type} to {tuple(shape)}")
    return (
        Value(x.ssa)
        if same(type_.shape, x.shape)
        else emit("reshape", [x, shape_constant(shape)], type_)
    )


def with_rank(x: ir.Value, rank: int) -> Value:
    """`x` with axes of size 1 in front."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape) if rank > x.rank else Value(x.ssa)


def _result_shape(*operands: Value) -> ir.Shape:
    """An unknown dimension must be the known one beside it, or else 1."""
    if all(x.type.is_static for x in operands):
        return common_shape(*(x.shape for x in operands))
    axes = [set(sizes) - {1} for sizes in zip(*(x.shape for x in operands), strict=True)]
    return tuple(max(sizes, default=1) for sizes in axes)


def _has_sizes(operand: Operand) -> bool:
    return any_symbolic(operand if isinstance(operand, list | tuple) else [operand])


def _aligned(operands: Sequence[Operand], rank: int = 0) -> list[Value]:
    """Values of one type and one rank, which is as far as TOSA's broadcasting needs help."""
    dtype = common_dtype(operands)
    rank = max(rank, *(len(getattr(operand, "shape", ())) for operand in operands))
    operands = [constant(x, dtype) if _has_sizes(x) else x for x in operands]
    return [
        with_rank(operand, rank)
        if isinstance(operand, ir.Value)
        else constant(np.array(operand, ndmin=rank).astype(dtype))
        for operand in operands
    ]


def _emit_binary(
    name: str,
    x: Operand,
    y: Operand,
    dtype: DTypeLike | None = None,
    extra: Sequence[Value] = (),
    **attributes: Any,
) -> Value:
    x, y = _aligned([x, y])
    type_ = ir.Type(_result_shape(x, y), x.dtype if dtype is None else dtype)
    return emit(name, [x, y, *extra], type_, **attributes)


def _binary(name: str) -> Callable[[Operand, Operand], Value]:
    return lambda x, y: _emit_binary(name, x, y)


def _unary(name: str) -> Callable[[ir.Value], Value]:
    return lambda x: emit(name, [x], x.type)


add = _binary("add")
subtract = _binary("sub")
maximum = _binary("maximum")
minimum = _binary("minimum")
power = _binary("pow")
remainder = _binary(REMAINDER)
shift_right_logical = _binary("logical_right_shift")

ceil = _unary("ceil")
cos = _unary("cos")
exp = _unary("exp")
floor = _unary("floor")
leading_zeros = _unary("clz")
log = _unary("log")
reciprocal = _unary("reciprocal")
rsqrt = _unary("rsqrt")
sigmoid = _unary("sigmoid")
sin = _unary("sin")
tanh = _unary("tanh")


def multiply(x: Operand, y: Operand, shift: int = 0) -> Value:
    """Integers give i32. With `shift`, their 64-bit product is shifted right, halves going up."""
    dtype = None if ir.is_float(common_dtype([x, y])) else np.int32
    return _emit_binary("mul", x, y, dtype, [constant([shift], np.int8)])


def equal(x: Operand, y: Operand) -> Value:
    return _emit_binary("equal", x, y, bool)


def select(condition: ir.Value, if_true: Operand, if_false: Operand) -> Value:
    first, second = _aligned([if_true, if_false], condition.rank)
    if condition.dtype != bool:
        raise InvalidModelError(f"a condition cannot be {condition.type}")
    operands = [with_rank(condition, first.rank), first, second]
    return emit("select", operands, first.type.with_shape(_result_shape(*operands)))


def truncate(x: Value) -> Value:
    return select(x < 0, ceil(x), floor(x))


def halves(x: Value) -> tuple[Value, Value]:
    """Veltkamp's split of a float32 into two of 12 bits, whose products with others are exact."""
    shifted = x * (2**12 + 1)
    high = shifted - (shifted - x)
    return high, x - high


def clamp(x: ir.Value, low: float, high: float) -> Value:
    if x.dtype == np.int32:
        return minimum(maximum(x, low), high)
    return emit("clamp", [x], x.type, min_val=x.dtype.type(low), max_val=x.dtype.type(high))


def cast(x: ir.Value, dtype: DTypeLike) -> Value:
    """Integers wrap. Floats round to the nearest integer, halves to even, and saturate."""
    if x.dtype == dtype:
        return Value(x.ssa)
    if ir.is_float(x.dtype) and np.dtype(dtype) == bool:
        return ~equal(x, 0)
    if x.dtype == bool and ir.is_float(dtype):
        return cast(cast(x, np.int8), dtype)
    return emit("cast", [x], ir.Type(x.shape, dtype))


def table(x: ir.Value, entries: np.ndarray) -> Value:
    """Looks i8 up in 256 entries, or interpolates i16 among 513, which gives 128 times as much."""
    dtype = np.int8 if x.dtype == np.int8 else np.int32
    return emit("table", [x, constant(entries, x.dtype)], ir.Type(x.shape, dtype))


def _negate(x: Value) -> Value:
    zero = constant([0], x.dtype)
    return emit("negate", [x, zero, zero], x.type)


def _divide(x: Operand, y: Operand) -> Value:
    return _emit_binary(DIVIDE if ir.is_float(common_dtype([x, y])) else "intdiv", x, y)


def _logic(x: Value) -> str:
    return "logical" if x.dtype == bool else "bitwise"


Value.builders = {
    "neg": _negate,
    "abs": _unary("abs"),
    "invert": lambda x: emit(f"{_logic(x)}_not", [x], x.type),
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "truediv": _divide,
    "and": lambda x, y: _emit_binary(f"{_logic(x)}_and", x, y),
    "or": lambda x, y: _emit_binary(f"{_logic(x)}_or", x, y),
    "xor": lambda x, y: _emit_binary(f"{_logic(x)}_xor", x, y),
    "lshift": _binary("logical_left_shift"),
    "rshift": lambda x, y: _emit_binary("arithmetic_right_shift", x, y, round=False),
    "lt": lambda x, y: _emit_binary("greater", y, x, bool),
    "le": lambda x, y: _emit_binary("greater_equal", y, x, bool),
    "gt": lambda x, y: _emit_binary("greater", x, y, bool),
    "ge": lambda x, y: _emit_binary("greater_equal", x, y, bool),
}
