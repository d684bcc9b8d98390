"""Checks `core` before any code is generated from it: generated code has no bounds checks.

Every model comes through here, so a shape that a lowering let pass cannot reach memory.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import tensors
from tflower_compiler.core.kernels import MAP, SCATTER, SET, Formula, Kernel, inputs_of
from tflower_compiler.core.routines import ROUTINES, is_well_formed
from tflower_compiler.expr import Expr, sizes
from tflower_compiler.ir.formulas import yielded_types
from tflower_runtime.errors import InvalidModelError, UnsupportedError

_LARGEST_SIZE = 2**56
"""The most elements of a tensor. Its size in bytes is then within what `expr.bounds` can prove.

Memory is no limit here, since lowerings make tensors that are never stored.
"""
_CONDITION = [ir.Type((), bool)]
_REGIONS = {tensors.IF: 2, tensors.WHILE: 2}
_WITHOUT_OPERANDS = (tensors.CONSTANT, tensors.EMPTY)
_WITH_ONE_RESULT = (MAP, SCATTER, tensors.VIEW, tensors.RESIZE, *_WITHOUT_OPERANDS)


def verify_core(module: ir.Module) -> ir.Module:
    """Returns `module`, or raises InvalidModelError with the op and its node."""
    sound: set[Any] = set()
    for function in ir.functions(module).values():
        for type_ in ir.argument_types(function):
            verify_storable(type_)
        for op in filter(lambda op: op.next_op is not None, ir.walk(function)):
            try:
                _verify_op(op, sound)
            except InvalidModelError as error:
                raise InvalidModelError(f"{ir.place_of(op)}: {error}") from None
    return module


def require(condition: object, fault: str) -> None:
    if not condition:
        raise InvalidModelError(fault)


def attribute(op: ir.Op, name: str, kind: Any) -> Any:
    """Python would take a boolean for an integer, which LLVM's text does not."""
    value = op[name]
    items = value if isinstance(value, tuple) else [value]
    has_booleans = kind is not bool and bool in map(type, items)
    is_right = isinstance(value, kind) and not has_booleans
    require(is_right, f"its attribute {name!r} is of the wrong kind")
    return value


def verify_storable(type_: ir.Type) -> None:
    if not type_.is_ranked or any(size < 0 for size in type_.shape):
        raise InvalidModelError(f"{type_} has no static shape")
    if (
        sizes.hint(type_.size) > _LARGEST_SIZE
        or type_.dtype == ir.STRING
        or type_.dtype not in ir.ELEMENT_NAMES
    ):
        raise UnsupportedError(f"no backend can hold {type_}")


def verified_nodes(roots: Sequence[Expr]) -> list[Expr]:
    """The nodes under `roots`, once they have passed the checks that `core` and `loops` share."""
    if max(root.depth for root in roots) > ir.limits.EXPRESSION_DEPTH:
        raise UnsupportedError(
            f"an expression is over {ir.limits.EXPRESSION_DEPTH} deep, which is the limit"
        )
    nodes = expr.walk(*roots)
    if fault := next(filter(None, map(expr.fault_of, nodes)), None):
        raise InvalidModelError(fault)
    return nodes


def _verify_op(op: ir.Op, sound: set[Any]) -> None:
    operands, types = [ir.type_of(operand) for operand in op.operands], op.types
    for type_ in types:
        verify_storable(type_)
    count = _REGIONS.get(op.name, 0)
    require(len(op.regions) == count, f"it needs {count} regions")
    require(len(types) == 1 or op.name not in _WITH_ONE_RESULT, "it needs one result")
    require(not operands or op.name not in _WITHOUT_OPERANDS, "it takes no operand")
    if op.name in (MAP, SCATTER):
        # The layers of a model repeat their kernels.
        if (key := (*operands, *types, *op.attributes.items())) not in sound:
            _verify_kernel(op)
            sound.add(key)
        return
    match op.name:
        case tensors.CONSTANT:
            value = attribute(op, "value", np.ndarray | ir.weights.Weight)
            found = ir.Type.of(value) if isinstance(value, np.ndarray) else value.type
            require(_plain([found]) == _plain(types), f"its value is no {types[0]}")
        case tensors.VIEW:
            given = [operand.nbytes for operand in operands]
            require(given == [types[0].nbytes], f"{operands} cannot become {types[0]}")
        case tensors.CHECK:
            attribute(op, "message", str)
            require(operands == _CONDITION and not types, "it takes one truth value")
        case tensors.MEASURE:
            is_count = sizes.counts_in([op["size"]]) and operands == [ir.Type((), np.int64)]
            require(is_count and not types, "it takes one int64 for a size that depends on data")
        case tensors.RESERVE:
            require(sizes.is_capacity(op["capacity"]), "it has no capacity")
        case tensors.RESIZE:
            require([x.dtype for x in operands] == [types[0].dtype], "it changes the type")
        case tensors.IF:
            require(operands == _CONDITION, "it takes one truth value")
            for block in op.blocks:
                _verify_region(block, [], types)
        case tensors.WHILE:
            require(_plain(operands) == _plain(types), f"it takes {operands} and gives {types}")
            _verify_region(op.blocks[0], types, _CONDITION)
            _verify_region(op.blocks[1], types, types)
        case name if name in ROUTINES:
            require(is_well_formed(op), f"it cannot take {operands} and give {types}")
        case _:
            require(op.name == tensors.EMPTY, "it is not an op of the core level")


def _plain(types: Sequence[Any]) -> list[tuple[ir.Shape, np.dtype]]:
    return [(type_.shape, type_.dtype) for type_ in types]


def _verify_region(block: ir.Block, takes: Sequence[ir.Type], gives: Sequence[ir.Type]) -> None:
    for type_ in [*map(ir.type_of, block.args), *yielded_types(block)]:
        verify_storable(type_)
    found = _plain(block.arg_types), _plain(yielded_types(block))
    require(found == (_plain(takes), _plain(gives)), f"a region must take {takes} and give {gives}")


def _verify_kernel(op: ir.Op) -> None:
    [result] = op.types
    attribute(op, "value", Formula)
    if op.name == SCATTER:
        _verify_scatter_attributes(op)
    require(result.size, "its result is empty")
    kernel = Kernel.of(op)
    sources = {name: ir.type_of(operand) for name, operand in inputs_of(op).items()}
    for node in verified_nodes(kernel.expressions):
        if node.op == "load":
            _verify_load(node, sources)
        elif node.op in ("local", "lane"):
            raise InvalidModelError(f"only the loops level has a {node.op}")
    value, position, valid = kernel.expressions
    require(value.type.dtype == result.dtype, f"{value.type} values cannot go into {result}")
    require(value.type is not expr.INDEX, "a tensor cannot hold indices")
    free = value.variables | position.variables | valid.variables
    require(free.issubset(kernel.domain), f"it has an index that is not one of {kernel.extents}")
    if op.name == SCATTER:
        require(position.type is expr.INDEX and valid.type is expr.BOOL, "it has no position")
        is_inside = expr.stays_inside(position, result.size, [valid])
        require(is_inside, f"it may write outside its {result}")
        if kernel.combine != SET:
            combined = expr.apply(kernel.combine, expr.local("old", value.type), value)
            require(not expr.fault_of(combined), f"it cannot {kernel.combine} {value.type} values")
            require(combined.type is value.type, f"{kernel.combine} does not combine values")


def _verify_scatter_attributes(op: ir.Op) -> None:
    bases = [ir.type_of(base) for base in op.operands[:1]]
    require(_plain(bases) == _plain(op.types), "its result differs from its first operand")
    attribute(op, "position", Formula)
    attribute(op, "valid", Formula)
    attribute(op, "unique", bool)
    extents, combine = attribute(op, "extents", tuple), attribute(op, "combine", str)
    are_counts = all(
        sizes.is_symbolic(extent) or (isinstance(extent, int) and extent > 0) for extent in extents
    )
    require(
        are_counts and sizes.hint(math.prod(extents)) <= _LARGEST_SIZE,
        f"it has the extents {extents}",
    )
    require(combine == SET or combine in expr.OPERATIONS, f"there is no operation {combine!r}")


def _verify_load(load: Expr, sources: Mapping[str, ir.Type]) -> None:
    require(load.data in sources, f"it has no operand {load.data}")
    source, (index, valid) = sources[load.data], load.args
    require(load.type.dtype == source.dtype, f"it reads {load.type} from {source}")
    is_inside = source.size and expr.stays_inside(index, source.size, [valid])
    require(is_inside, f"it may read outside its operand {source}: do the shapes agree?")
