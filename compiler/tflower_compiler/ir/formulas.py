"""What the builders of several levels share: Python's operators, branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np
from xdsl.ir import Block

from tflower_compiler.expr.sizes import is_symbolic, same, scope_of
from tflower_compiler.ir.builder import Value, build_block, emit_many
from tflower_compiler.ir.operations import terminator, type_of
from tflower_compiler.ir.patterns import Declined, NotConstant
from tflower_compiler.ir.types import Shape, Type
from tflower_runtime.errors import InvalidModelError

_Level = TypeVar("_Level", bound=Value)

Body = Callable[..., Sequence[Value]]


class Arithmetic(Value, Generic[_Level]):
    """A value with the arithmetic, bitwise and order operators. Equality is left to a function."""

    __slots__ = ()
    __array_ufunc__ = None

    builders: ClassVar[Mapping[str, Callable[..., Any]]]
    """What emits each operator, by its name in Python's `operator`, less the underscores."""

    def _apply(self, name: str, *operands: Any) -> _Level:
        return cast(_Level, self.builders[name](*operands))

    def __neg__(self) -> _Level:
        return self._apply("neg", self)

    def __abs__(self) -> _Level:
        return self._apply("abs", self)

    def __invert__(self) -> _Level:
        return self._apply("invert", self)

    def __add__(self, other: Any) -> _Level:
        return self._apply("add", self, other)

    def __radd__(self, other: Any) -> _Level:
        return self._apply("add", other, self)

    def __sub__(self, other: Any) -> _Level:
        return self._apply("sub", self, other)

    def __rsub__(self, other: Any) -> _Level:
        return self._apply("sub", other, self)

    def __mul__(self, other: Any) -> _Level:
        return self._apply("mul", self, other)

    def __rmul__(self, other: Any) -> _Level:
        return self._apply("mul", other, self)

    def __truediv__(self, other: Any) -> _Level:
        return self._apply("truediv", self, other)

    def __rtruediv__(self, other: Any) -> _Level:
        return self._apply("truediv", other, self)

    def __and__(self, other: Any) -> _Level:
        return self._apply("and", self, other)

    def __or__(self, other: Any) -> _Level:
        return self._apply("or", self, other)

    def __xor__(self, other: Any) -> _Level:
        return self._apply("xor", self, other)

    def __lshift__(self, other: Any) -> _Level:
        return self._apply("lshift", self, other)

    def __rshift__(self, other: Any) -> _Level:
        return self._apply("rshift", self, other)

    def __lt__(self, other: Any) -> _Level:
        return self._apply("lt", self, other)

    def __le__(self, other: Any) -> _Level:
        return self._apply("le", self, other)

    def __gt__(self, other: Any) -> _Level:
        return self._apply("gt", self, other)

    def __ge__(self, other: Any) -> _Level:
        return self._apply("ge", self, other)


def common_shape(*shapes: Sequence[int]) -> Shape:
    if len(set(map(tuple, shapes))) == 1:
        return tuple(shapes[0])
    rank = max(map(len, shapes), default=0)
    common = []
    for axis in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes)):
        # A symbol that meets only itself and 1 needs no guard, even against being 1.
        first, *others = dict.fromkeys([size for size in axis if not same(size, 1)] or [1])
        for other in others:
            scope = scope_of([first, other])
            if scope and (either := scope.broadcast(first, other)) is not None:
                first = either
                continue
            if first == other or other == 1:
                continue
            if first != 1:
                listed = " and ".join(map(str, shapes))
                raise InvalidModelError(f"the shapes {listed} do not broadcast")
            first = other
        common.append(first)
    return tuple(common)


def fills(size: int, wanted: int) -> bool:
    """Whether an axis of `size` broadcasts to `wanted`."""
    if same(size, 1) or (is_symbolic(size) and size.scope.broadcast(size, wanted) is not None):
        return True
    return size == wanted or size == 1


def common_dtype(operands: Sequence[Any]) -> np.dtype:
    """The type of those operands that are values. Numbers and arrays take it too."""
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Value)}
    if len(dtypes) != 1:
        raise InvalidModelError(f"operands of different types: {list(operands)}")
    return dtypes.pop()


@dataclass(frozen=True)
class ControlFlow(Generic[_Level]):
    """Builds the regions of one level. They may use values from above."""

    level: type[_Level]
    terminator: str
    reshape: Callable[[Value, Shape], Value]

    def region(self, types: Sequence[Type], body: Body) -> Block:
        """A block that holds what `body` emits."""

        def wrapped(*arguments: Value) -> Sequence[Value]:
            return body(*(self.level(argument.ssa) for argument in arguments))

        return build_block(types, wrapped, self.terminator)

    def loop(
        self, name: str, initial: Sequence[Value], condition: Callable[..., Value], step: Body
    ) -> list[_Level]:
        types = [value.type for value in initial]
        blocks = [
            self.region(types, lambda *carried: [self.reshape(condition(*carried), ())]),
            self.region(types, step),
        ]
        if yielded_types(blocks[1]) != types:
            raise Declined("the shape of a loop value changes")
        return self._emit(name, initial, blocks)

    def branches(self, name: str, selector: Value, bodies: Sequence[Body]) -> list[_Level]:
        blocks = [self.region([], body) for body in bodies]
        if any(yielded_types(block) != yielded_types(blocks[0]) for block in blocks):
            raise NotConstant("its branches give different shapes", [selector])
        return self._emit(name, [self.reshape(selector, ())], blocks)

    def _emit(self, name: str, operands: Sequence[Value], blocks: Sequence[Block]) -> list[_Level]:
        results = emit_many(name, operands, yielded_types(blocks[-1]), {}, blocks)
        return [self.level(result.ssa) for result in results]


def yielded_types(block: Block) -> list[Type]:
    return [type_of(operand) for operand in terminator(block).operands]
