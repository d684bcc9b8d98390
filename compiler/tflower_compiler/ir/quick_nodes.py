"""xDSL's operation and result, without a Python call for each hash, index or test of a class.

A large model is tens of thousands of ops at each level, and every pass does those for each.
This file and `operations.py` are all that knows the fields of the pinned xDSL.

Nothing here imports xDSL's `builtin` dialect, as its own defaults for a location would. That
dialect takes as long to import as a small model does to compile, and only text needs it.
"""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from xdsl.ir import (
    Attribute,
    Block,
    BlockArgument,
    BuiltinAttribute,
    Data,
    Operation,
    OpResult,
    Region,
    SSAValue,
    SSAValues,
    Use,
)

if TYPE_CHECKING:
    from xdsl.printer import Printer


_Value = TypeVar("_Value")


class Plain(Data[_Value], BuiltinAttribute):
    """An attribute that holds a Python value, and whose whole text `print_builtin` gives."""

    def print_parameter(self, printer: Printer) -> NoReturn:
        raise TypeError(f"a {self.name} has builtin syntax")

    @classmethod
    def parse_parameter(cls, parser: object) -> NoReturn:
        raise TypeError(f"a {cls.name} has builtin syntax")


class Location(Plain[str]):
    """The name of a source node, or the empty string for an unknown place."""

    name = "location"

    def print_builtin(self, printer: Printer) -> None:
        with printer.in_location():
            if self.data:
                printer.print_string_literal(self.data)
            else:
                printer.print_string("unknown")


def named_location(name: str) -> Any:
    """xDSL's annotations allow only its own classes of location."""
    return Location(name)


_NOWHERE = named_location("")


def add_argument(block: Block, type_: Attribute, index: int | None = None) -> BlockArgument[Any]:
    """A new argument of `block`, by default its last."""
    return block.insert_arg(type_, len(block.args) if index is None else index, _NOWHERE)


def make_block(types: Iterable[Attribute]) -> Block:
    """A block that has arguments of `types`, and no ops yet."""
    block = Block()
    block._args = tuple(_Argument(type_, block, n, _NOWHERE) for n, type_ in enumerate(types))
    return block


class _Concrete(ABCMeta):
    """Nothing is registered as a virtual subclass, so `isinstance` need not ask."""

    __instancecheck__ = type.__instancecheck__


class _Values(SSAValues[Any]):
    if not TYPE_CHECKING:
        __getitem__ = tuple.__getitem__


class _Argument(BlockArgument[Any]):
    if not TYPE_CHECKING:
        __hash__, __eq__ = object.__hash__, object.__eq__


class _Result(OpResult[Any]):
    if not TYPE_CHECKING:
        __hash__, __eq__ = object.__hash__, object.__eq__
        owner, type = property(attrgetter("op")), property(attrgetter("_type"))


class QuickOperation(Operation, metaclass=_Concrete):
    """It has neither properties nor successors, unless xDSL's parser makes it."""

    if not TYPE_CHECKING:
        __hash__, __eq__ = object.__hash__, object.__eq__

        @classmethod
        def create(cls, **parts):
            """What `clone` calls."""
            op = super().create(**parts)
            op.results = _Values([_Result(x.type, op, x.index) for x in op.results])
            return op

    def __init__(
        self,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        attributes: Mapping[str, Attribute] | None = None,
        regions: Sequence[Region] = (),
        location: Any = None,
    ) -> None:
        self._operands = _Values(operands)
        self._operand_uses = uses = tuple([Use(self, number) for number in range(len(operands))])
        for operand, use in zip(operands, uses):
            operand.add_use(use)
        self.results = _Values([_Result(type_, self, n) for n, type_ in enumerate(result_types)])
        self.properties, self.attributes = {}, dict(attributes or ())
        self.location = location or _NOWHERE
        self.regions, self.parent, self._next_op, self._prev_op = (), None, None, None
        for region in regions:
            self.add_region(region)
