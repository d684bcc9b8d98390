"""Builds `core` ops. A lowering says what each element is, as a function of its index.

| op | result |
|---|---|
| `core.constant` | its `value`: an array, or a `Weight` that passes do not read (see `weights`) |
| `core.empty` | a tensor whose elements scatters have yet to write |
| `core.view` | its operand's bytes as another shape or type |
| `core.map` | an expression at each index, which may hold reductions and contractions |
| `core.scatter` | its first operand with some elements overwritten or combined |
| `core.check` | none: the call fails with `message` unless the scalar operand is true |
| `core.measure` | none: from here to the end of the region, the symbol `size` is the operand |
| `core.reserve` | none: the call starts again with a larger `capacity` if `size` is above it |
| `core.resize` | as many of its operand's first elements as both have, and then any |
| `core.if` | what one of its two regions yields |
| `core.while` | the carried values, once the first region yields false |

Regions read values from above, and end with `core.yield`. `routines` has six more ops, for `cpu`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import expr, ir
from tflower_compiler.core.kernels import SET, Kernel, domain_of
from tflower_compiler.expr import TRUE, Expr
from tflower_compiler.ir.formulas import ControlFlow, common_shape, yielded_types
from tflower_compiler.ir.weights import Weight
from tflower_runtime.errors import InvalidModelError

CONSTANT = "core.constant"
EMPTY = "core.empty"
VIEW = "core.view"
CHECK = "core.check"
MEASURE = "core.measure"
RESERVE = "core.reserve"
RESIZE = "core.resize"
IF = "core.if"
WHILE = "core.while"
YIELD = "core.yield"

Index = Sequence[Expr | int]


class Tensor(ir.Value):
    """Indexing a tensor gives an expression."""

    __slots__ = ()

    @property
    def scalar(self) -> expr.Scalar:
        if self.dtype.kind in "cO":
            raise ir.Declined(f"it has no lowering for {self.type}")
        return expr.scalar_of(self.dtype)

    @property
    def literal(self) -> np.ndarray | Weight | None:
        """The array or the weight, if a constant op defines this tensor."""
        producer = self.producer
        return producer["value"] if producer and producer.name == CONSTANT else None

    def __getitem__(self, index: Index | Expr | int) -> Expr:
        return self.load(index if isinstance(index, Sequence) else (index,))

    def load(self, index: Index, valid: Expr = TRUE) -> Expr:
        """The element at `index`, which must lie inside the tensor wherever `valid` holds."""
        if len(index) != self.rank:
            raise InvalidModelError(f"an operand needs rank {len(index)}, but is {self.type}")
        return self.flat(expr.flatten(index, self.shape), valid)

    def flat(self, position: Expr, valid: Expr = TRUE) -> Expr:
        array = self.constant
        if self.size == 0:
            return expr.const(0, self.scalar)
        if array is not None and position.is_const and 0 <= position.data < self.size:
            return expr.const(array.flat[position.data], self.scalar)
        if array is not None and ir.is_splat(array):
            return expr.const(array.flat[0], self.scalar)
        return expr.load(self.ssa, self.scalar, position, valid)

    def contains(self, index: Sequence[Expr]) -> Expr:
        pairs = zip(index, self.shape, strict=True)
        return expr.all_of((part >= 0) & (part < size) for part, size in pairs)

    def broadcast(self, index: Index) -> Expr:
        """The element that NumPy's broadcasting would put at `index` of a larger tensor."""
        pairs = zip(index[len(index) - self.rank :], self.shape, strict=True)
        return self[[0 if size == 1 else part for part, size in pairs]]


class Update(NamedTuple):
    """What one point of a scatter does. `target` must lie inside wherever `valid` holds."""

    target: Index
    value: Expr
    valid: Expr = TRUE


def _tensor(value: ir.Value) -> Tensor:
    return Tensor(value.ssa)


def constant(values: Any, dtype: DTypeLike | None = None) -> Tensor:
    array = np.asarray(values, dtype)
    return _tensor(ir.emit(CONSTANT, [], ir.Type.of(array), value=array))


def literal(value: np.ndarray | Weight) -> Tensor:
    if not isinstance(value, Weight):
        return constant(value)
    return _tensor(ir.emit(CONSTANT, [], value.type, value=value))


def empty(shape: Sequence[int], dtype: DTypeLike) -> Tensor:
    return _tensor(ir.emit(EMPTY, [], ir.Type(shape, dtype)))


def view(tensor: ir.Value, shape: Sequence[int], dtype: DTypeLike | None = None) -> Tensor:
    type_ = ir.Type(shape, tensor.dtype if dtype is None else dtype)
    if type_.nbytes != tensor.type.nbytes:
        raise InvalidModelError(f"{tensor.type} cannot become {type_}")
    if type_ == tensor.type:
        return _tensor(tensor)
    if (array := tensor.constant) is not None:
        return constant(reinterpret(array, type_))
    if isinstance(weight := _tensor(tensor).literal, Weight):
        return literal(replace(weight, type=type_))
    if (producer := tensor.producer) and producer.name == VIEW:
        return view(ir.Value(producer.operands[0]), shape, type_.dtype)
    return _tensor(ir.emit(VIEW, [tensor], type_))


def reinterpret(array: np.ndarray, type_: ir.Type) -> np.ndarray:
    if array.dtype != type_.dtype:
        array = np.ascontiguousarray(array).reshape(-1).view(type_.dtype)
    return array.reshape(type_.shape)


def compute(shape: Sequence[int], element: Callable[..., Expr]) -> Tensor:
    """The tensor that holds `element(*index)` at each index."""
    value = element(*domain_of([1 if size == 0 else size for size in shape]))
    if 0 in shape:
        return empty(shape, value.type.dtype)
    if value.type is expr.INDEX:
        raise TypeError("a tensor cannot hold indices; cast them first")
    return _tensor(Kernel.dense(shape, value).emit())


def elementwise(function: Callable[..., Expr], *operands: Tensor) -> Tensor:
    """`function` of the operands' elements, with NumPy's broadcasting."""
    shape = common_shape(*(operand.shape for operand in operands))
    return compute(shape, lambda *i: function(*(operand.broadcast(i) for operand in operands)))


def scatter(
    base: ir.Value,
    extents: Sequence[int],
    update: Callable[..., Update],
    *,
    combine: str = SET,
    unique: bool = True,
) -> Tensor:
    """`base` after `update(*point)` for each point of `extents`. See `Kernel`."""
    if 0 in extents or base.size == 0:
        return _tensor(base)
    index, value, valid = update(*domain_of(extents))
    if value.type.dtype != base.dtype:
        raise InvalidModelError(f"{value.type} values cannot go into {base.type}")
    position = expr.flatten(index, base.shape)
    return _tensor(Kernel(tuple(extents), value, position, valid, combine, unique).emit(base))


def check(condition: ir.Value, message: str, is_guess: bool = False) -> None:
    kind = {"is_guess": True} if is_guess else {}
    ir.emit_many(CHECK, [condition], [], {"message": message, **kind})


_region = ControlFlow(Tensor, YIELD, view).region


def branch(
    condition: ir.Value,
    if_true: Callable[[], Sequence[ir.Value]],
    if_false: Callable[[], Sequence[ir.Value]],
) -> list[Tensor]:
    blocks = [_region([], if_true), _region([], if_false)]
    types, others = map(yielded_types, blocks)
    if types != others:
        raise InvalidModelError(f"one branch gives {types} and the other {others}")
    return list(map(_tensor, ir.emit_many(IF, [view(condition, ())], types, {}, blocks)))


def loop(
    initial: Sequence[ir.Value],
    condition: Callable[..., ir.Value],
    step: Callable[..., Sequence[ir.Value]],
) -> list[Tensor]:
    types = [value.type for value in initial]
    blocks = [
        _region(types, lambda *carried: [view(condition(*carried), ())]),
        _region(types, step),
    ]
    if yielded_types(blocks[1]) != types:
        raise InvalidModelError(f"a loop that carries {types} yields {yielded_types(blocks[1])}")
    return list(map(_tensor, ir.emit_many(WHILE, initial, types, {}, blocks)))
