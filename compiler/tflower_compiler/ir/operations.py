"""Operations, functions and modules, on xDSL's classes."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from xdsl.ir import Block, BlockOps, Operation, OpTraits, Region, SSAValue

from tflower_compiler.expr import sizes
from tflower_compiler.ir.attributes import Dense, Literal
from tflower_compiler.ir.quick_nodes import Location, QuickOperation, make_block, named_location
from tflower_compiler.ir.types import Type
from tflower_runtime.errors import InvalidModelError

COUNTS = "tflower.counts"
"""An attribute of a function, whose arguments' shapes do not show such symbols."""
FLUSHES_SUBNORMALS = "tflower.flushes_subnormals"
"""Marks a function whose float arithmetic reads and gives zero in place of subnormal numbers."""

_OPS_WITH_EFFECTS: set[str] = {"func.call"}


class Op(QuickOperation):
    """An op of any of our dialects. `op["name"]` reads an attribute as a Python value.

    A dialect is the table of lowerings that knows its ops, so ops need no class of their own.
    Each region has one block, which ends with an op that yields its operands.
    """

    traits = OpTraits(tuple)

    @classmethod
    def parse(cls, parser: Any) -> Any:
        """xDSL calls this for an op that is not in the generic syntax."""
        return parser.parse_custom_syntax(cls.name)

    def __getitem__(self, name: str) -> Any:
        try:
            return self.attributes[name].data  # type: ignore[attr-defined]
        except KeyError:
            raise InvalidModelError(f"{self.name} needs the attribute {name!r}") from None

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.attributes else default

    @property
    def attribute_values(self) -> dict[str, Any]:
        return attributes_of(self)

    @property
    def types(self) -> list[Type]:
        """The types of the results."""
        return list(map(type_of, self.results))

    @property
    def inputs(self) -> tuple[SSAValue, ...]:
        """The `operands`, for code that only reads them and is short of time."""
        return self._operands

    @property
    def blocks(self) -> list[Block]:
        return [region.block for region in self.regions] if self.regions else []

    @property
    def node(self) -> str:
        """The name of the source node that this op came from, or the empty string."""
        return self.location.data if isinstance(self.location, Location) else ""

    @property
    def nodes(self) -> list[str]:
        """The source nodes whose work this op does. After fusion, `node` has a line for each."""
        return self.node.split("\n") if self.node else []

    def take_nodes(self, producer: Op) -> None:
        """Records that this op now does the work of `producer` too."""
        if location := _location("\n".join(dict.fromkeys([*producer.nodes, *self.nodes]))):
            self.location = location

    def rename_nodes(self, names: Mapping[str, str]) -> None:
        """Replaces each of its `nodes` that `names` has another for."""
        if location := _location("\n".join(names.get(node, node) for node in self.nodes)):
            self.location = location

    @property
    def constant(self) -> np.ndarray | None:
        """The value of a constant op, whichever dialect it belongs to."""
        if self._operands or len(self.results) != 1:
            return None
        literal = self.attributes.get("value") or self.attributes.get("values")
        value = getattr(literal, "data", None)
        value = value.array if isinstance(value, Dense) else value
        return value if isinstance(value, np.ndarray) else None

    @property
    def has_effects(self) -> bool:
        """Whether the op must run even if nothing uses its results, and in its place."""
        if not self.results or self.name in _OPS_WITH_EFFECTS:
            return True
        if not self.regions:
            return False
        return any(op.has_effects for block in self.blocks for op in body_ops(block))


class _Container(QuickOperation):
    """Its `properties` are what MLIR's op of that name has, but for a function's type."""

    traits = OpTraits(tuple)

    @property
    def body(self) -> Region:
        return self.regions[0]


class Module(_Container):
    name = "builtin.module"

    @property
    def ops(self) -> BlockOps:
        return self.body.ops


class Function(_Container):
    """Its signature is that of its block's arguments and of its `func.return`."""

    name = "func.func"

    @property
    def sym_name(self) -> str:
        return str(cast(Literal, self.properties["sym_name"]).data)

    @sym_name.setter
    def sym_name(self, name: str) -> None:
        self.properties["sym_name"] = Literal(name)


def declare_effects(*names: str) -> None:
    """Marks ops that read or write state. Ops without results need no mark."""
    _OPS_WITH_EFFECTS.update(names)


@functools.cache
def op_class(name: str) -> type[Op]:
    return type(name, (Op,), {"name": name})


@functools.lru_cache(maxsize=1024)
def _location(node: str) -> Any:
    return named_location(node) if node else None


def make_op(
    name: str,
    operands: Sequence[SSAValue] = (),
    types: Sequence[Type] = (),
    attributes: Mapping[str, Any] | None = None,
    blocks: Sequence[Block] = (),
    node: str = "",
) -> Op:
    """An op that is not in a block yet."""
    literals = {key: Literal(value) for key, value in attributes.items()} if attributes else {}
    return op_class(name)(operands, types, literals, list(map(Region, blocks)), _location(node))


def copy_op(
    op: Op, values: dict[SSAValue, SSAValue], operands: Sequence[SSAValue] | None = None
) -> Op:
    """A copy that reads the `values` of what `op` reads, and whose results join those."""
    inputs = [values[value] for value in op.inputs] if operands is None else operands
    regions = [Region(copy_block(block, values)) for block in op.blocks]
    copy = type(op)(inputs, op.types, op.attributes, regions, op.location)
    values.update(zip(op.results, copy.results, strict=True))
    return copy


def copy_block(block: Block, values: dict[SSAValue, SSAValue]) -> Block:
    copy = make_block(block.arg_types)
    values.update(zip(block.args, copy.args, strict=True))
    copy.add_ops(copy_op(cast(Op, op), values) for op in block.ops)
    return copy


type_of: Callable[[SSAValue], Type] = operator.attrgetter("_type")


def attributes_of(op: Operation) -> dict[str, Any]:
    """The attributes of an op, a function or a module, as Python values."""
    return {
        name: literal.data for name, literal in cast("dict[str, Literal]", op.attributes).items()
    }


def flushes_subnormals(function: Function) -> bool:
    return bool(attributes_of(function).get(FLUSHES_SUBNORMALS))


def set_attribute(op: Operation, name: str, value: Any) -> None:
    op.attributes[name] = Literal(value)


def body_ops(block: Block) -> list[Op]:
    """The ops of `block` without its terminator."""
    ops: list[Any] = []
    op = block.first_op
    while op is not None:
        ops.append(op)
        op = op._next_op
    return ops[:-1]


def terminator(block: Block) -> Op:
    return cast(Op, block.last_op)


def walk(root: Operation | Block) -> Iterator[Op]:
    """Every op under `root`, outer ones first."""
    if isinstance(root, Block):
        op = root.first_op
        while op is not None:
            following = op._next_op
            if op.regions:
                yield from walk(op)
            elif isinstance(op, Op):
                yield op
            op = following
        return
    if isinstance(root, Op):
        yield root
    for region in root.regions:
        for block in region.blocks:
            yield from walk(block)


def captured_by(op: Op) -> list[SSAValue]:
    """The values from above that the regions of `op` use, each once."""
    used = (value for block in op.blocks for user in walk(block) for value in user.operands)
    return [value for value in dict.fromkeys(used) if not op.is_ancestor(value.owner)]


def structure_of(block: Block) -> Hashable:
    """A key that only blocks share that have the same ops on the same types and outer values."""
    numbers: dict[SSAValue, int] = {}

    def visit(block: Block) -> Hashable:
        parts: list[Hashable] = [tuple(block.arg_types)]
        numbers.update(zip(block.args, itertools.count(len(numbers))))
        for op in cast(Iterable[Op], block.ops):
            operands = tuple(numbers.get(operand, operand) for operand in op.operands)
            regions = tuple(map(visit, op.blocks))
            parts.append((op.name, operands, *op.types, *op.attributes.items(), regions))
            numbers.update(zip(op.results, itertools.count(len(numbers))))
        return tuple(parts)

    return visit(block)


def make_function(
    name: str, block: Block, attributes: Mapping[str, Any] | None = None, public: bool = True
) -> Function:
    """`block` ends with `func.return`."""
    literals = {key: Literal(value) for key, value in (attributes or {}).items()}
    function = Function(attributes=literals, regions=[Region(block)])
    function.sym_name = name
    set_public(function, public)
    return function


def replace_op(old: Op, new: Op) -> None:
    """Puts `new` in the place of `old`. It may have further results."""
    block = cast(Block, old.parent)
    block.insert_op_before(new, old)
    for result, replacement in zip(old.results, new.results, strict=False):
        result.replace_all_uses_with(replacement)
    block.erase_op(old)


def is_public(function: Function) -> bool:
    return getattr(function.properties.get("sym_visibility"), "data", "public") == "public"


def set_public(function: Function, public: bool) -> None:
    if public:
        function.properties.pop("sym_visibility", None)
    else:
        function.properties["sym_visibility"] = Literal("private")


def make_module(members: Iterable[Operation]) -> Module:
    return Module(regions=[Region(Block(members))])


def functions(module: Module) -> dict[str, Function]:
    return {op.sym_name: op for op in module.ops if isinstance(op, Function)}


def declarations(module: Module) -> list[Op]:
    """The members of `module` that are not functions, such as its variables."""
    return [op for op in module.ops if isinstance(op, Op)]


def argument_types(function: Function) -> list[Type]:
    return [type_of(argument) for argument in function.body.block.args]


def result_types(function: Function) -> list[Type]:
    return [type_of(result) for result in terminator(function.body.block).operands]


def scope_of(function: Function) -> sizes.SymbolTable | None:
    """That of the symbols in the shapes of its arguments, and of its counts, if there are any."""
    shapes = [type_.shape_if_ranked or () for type_ in argument_types(function)]
    return sizes.scope_of(size for shape in [*shapes, counts_of(function)] for size in shape)


def counts_of(function: Function) -> tuple[int, ...]:
    """The sizes that it finds in its data."""
    return cast("tuple[int, ...]", attributes_of(function).get(COUNTS, ()))
