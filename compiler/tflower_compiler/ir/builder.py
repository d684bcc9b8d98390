"""Builds ops into the current block, so that lowerings read as formulas on values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
from xdsl.ir import Block, SSAValue

from tflower_compiler.expr.sizes import same
from tflower_compiler.ir.operations import Op, make_op, type_of
from tflower_compiler.ir.quick_nodes import make_block
from tflower_compiler.ir.types import Shape, Type

_CURRENT: ContextVar[Builder] = ContextVar("builder")


class Value:
    """A tensor in the IR. Each level's subclass adds the operators that build its ops."""

    __slots__ = ("ssa",)

    def __init__(self, ssa: SSAValue) -> None:
        self.ssa = ssa

    @classmethod
    def adopt(cls, value: Value, declared: Type) -> Self:
        """Wraps a converted operand for a lowering. `declared` is its type in the source."""
        return value if isinstance(value, cls) else cls(value.ssa)

    @property
    def type(self) -> Type:
        return type_of(self.ssa)

    @property
    def shape(self) -> Shape:
        return type_of(self.ssa).shape

    @property
    def dtype(self) -> np.dtype:
        return type_of(self.ssa).dtype

    @property
    def rank(self) -> int:
        return len(type_of(self.ssa).shape)

    @property
    def size(self) -> int:
        return type_of(self.ssa).size

    @property
    def is_empty(self) -> bool:
        """For certain. Unlike `size == 0` it adds no guard, so the other way must take 0 too."""
        return same(self.size, 0)

    @property
    def producer(self) -> Op | None:
        owner = self.ssa.owner
        return owner if isinstance(owner, Op) else None

    @property
    def constant(self) -> np.ndarray | None:
        """The array, if a constant op defines this value."""
        owner = self.ssa.owner
        return owner.constant if isinstance(owner, Op) else None

    def __bool__(self) -> bool:
        raise TypeError("a tensor's value is not known while compiling")

    def __repr__(self) -> str:
        return f"<{self.type}>"


class Builder:
    """Appends ops to a block. While it is `active`, `emit` and `build_block` go through it."""

    def __init__(self) -> None:
        self.block = Block()
        self.node = ""
        self.created_blocks: list[Block] = []

    @contextmanager
    def active(self) -> Iterator[Self]:
        token = _CURRENT.set(self)
        try:
            yield self
        finally:
            _CURRENT.reset(token)

    def new_block(self, types: Sequence[Type] = ()) -> Block:
        self.created_blocks.append(make_block(types))
        return self.created_blocks[-1]

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Appends to `block` for a while."""
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def append(self, op: Op) -> list[Any]:
        self.block.add_op(op)
        return list(map(Value, op.results))

    def constant_once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The constant that `make` emits. A builder may give an earlier one with the same `key`."""
        return make()


def current_builder() -> Builder:
    return _CURRENT.get()


def emit_many(
    name: str,
    operands: Sequence[Value],
    types: Sequence[Type],
    attributes: Mapping[str, Any] | None = None,
    blocks: Sequence[Block] = (),
) -> list[Value]:
    """Adds an op. Inside a conversion it is lowered or folded at once where it can be."""
    builder = _CURRENT.get()
    inputs = [operand.ssa for operand in operands]
    return builder.append(make_op(name, inputs, types, attributes, blocks, builder.node))


def emit(name: str, operands: Sequence[Value], type_: Type, /, **attributes: Any) -> Value:
    """Adds an op with one result and no region."""
    return emit_many(name, operands, [type_], attributes)[0]


def emit_unconverted(
    name: str, operands: Sequence[Value], type_: Type, /, **attributes: Any
) -> Value:
    """Adds an op as it is, even inside a conversion that could lower it."""
    builder = _CURRENT.get()
    inputs = [operand.ssa for operand in operands]
    op = make_op(name, inputs, [type_], attributes, node=builder.node)
    builder.block.add_op(op)
    return Value(op.results[0])


def build_block(
    types: Sequence[Type], body: Callable[..., Sequence[Value]], terminator: str
) -> Block:
    """A block with arguments of `types`, holding what `body` emits and yielding its results."""
    builder = _CURRENT.get()
    block = builder.new_block(types)
    with builder.inside(block):
        results = body(*map(Value, block.args))
    block.add_op(make_op(terminator, [result.ssa for result in results]))
    return block
