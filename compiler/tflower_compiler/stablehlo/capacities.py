"""Makes buffers grow as the code runs, for an export, where no runtime chooses their capacities.

Each `reserve` gives its capacity a new size, and a buffer is lengthened when it is next read. The
size that a loop or a branch passes on is that of its buffers.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.core.lowering import MEASURE, RESERVE, RESIZE
from tflower_compiler.expr import sizes
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.dynamic_forms import size_of
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import UnsupportedError

_Lengths = Mapping[sizes.Symbol, int]
"""The size that stands for each capacity."""


class _Made(NamedTuple):
    """What a value has become, under the `lengths` of the capacities that it follows."""

    value: Value
    lengths: _Lengths
    is_buffer: bool
    """Otherwise it is made of the capacities alone, as a range is, and can be made again."""


def without_capacities(function: ir.Function) -> ir.Function:
    """A copy that has plain ops and measured sizes in the place of `reserve` and `resize`."""
    scope = ir.scope_of(function)
    assert scope is not None
    growing, source = _Growing(scope), function.body.block
    conversion = ir.Conversion(ir.Rules(ir.Patterns(), ["stablehlo"]), ir.make_module([]))
    with conversion.active():
        body = functools.partial(growing.inlined, source)
        block = ir.build_block(ir.argument_types(function), body, "func.return")
    ir.remove_dead_ops(block)
    return ir.make_function(function.sym_name, block, ir.attributes_of(function))


class _Growing:
    """Copies ops in their order, and keeps the present size of each capacity."""

    def __init__(self, scope: sizes.SymbolTable) -> None:
        self._scope, self._capacities = scope, frozenset(scope.capacities)
        self._lengths: _Lengths = {}
        self._made: dict[ir.SSAValue, _Made] = {}

    def inlined(self, source: ir.Block, *arguments: ir.Value) -> list[Value]:
        outer = self._lengths
        self._take(source.args, arguments)
        for op in ir.body_ops(source):
            ir.current_builder().node = op.node
            if op.name == RESERVE:
                [capacity] = sizes.symbols_of([op["capacity"]])
                self._grow(capacity, self._present(op["size"]))
            elif op.name in core.CONTROL_FLOW:
                self._control_flow(op)
            else:
                self._copy(op)
        results = list(map(self._current, ir.terminator(source).operands))
        self._lengths = outer
        return results

    def _grow(self, capacity: sizes.Symbol, size: int) -> None:
        length = sizes.maximum(self._lengths.get(capacity, 1), size)
        grown = self._symbol_for(capacity)
        ir.emit_many(MEASURE, [hlo.constant(length, np.int64)], [], {"size": grown})
        self._lengths = {**self._lengths, capacity: grown}

    def _symbol_for(self, capacity: sizes.Symbol) -> int:
        size = self._scope.symbol(capacity.hint)
        self._scope.capacities.append(self._scope.symbols[-1])
        return size

    def _followed(self, values: Iterable[Any]) -> frozenset[sizes.Symbol]:
        return sizes.symbols_of(values) & self._capacities

    def _present(self, item: Any, lengths: _Lengths | None = None) -> Any:
        """A size, a type or an attribute, with the `lengths` in the place of capacities."""
        if isinstance(item, ir.Type) and item.is_sized:
            return item.with_shape(self._present(item.shape, lengths))
        if type(item) is tuple:
            return tuple(self._present(part, lengths) for part in item)
        if not (followed := self._followed([item])):
            return item
        for capacity in followed - (lengths or self._lengths).keys():
            self._grow(capacity, 0)
        known = lengths or self._lengths
        return sizes.evaluate(item, lambda symbol: known.get(symbol, symbol.size))

    def _control_flow(self, op: ir.Op) -> None:
        operands = list(map(self._current, op.operands))
        blocks, types = self._regions(op), self._crossing(op.results)
        self._take(op.results, ir.emit_many(op.name, operands, types, op.attribute_values, blocks))

    def _regions(self, op: ir.Op) -> list[ir.Block]:
        return [
            ir.build_block(
                self._crossing(block.args),
                functools.partial(self.inlined, block),
                ir.terminator(block).name,
            )
            for block in op.blocks
        ]

    def _crossing(self, values: Sequence[ir.SSAValue]) -> list[ir.Type]:
        """The types of values that come from a region, or into one, at any length."""
        types = list(map(ir.type_of, values))
        followed = self._followed(size for type_ in types for size in type_.shape)
        lengths = {x: self._symbol_for(x) for x in sorted(followed, key=lambda x: x.order)}
        return [self._present(type_, lengths) for type_ in types]

    def _take(self, values: Sequence[ir.SSAValue], crossed: Sequence[ir.Value]) -> None:
        for old, new in zip(values, crossed, strict=True):
            lengths = {}
            for axis, size in enumerate(ir.type_of(old).shape):
                if sizes.is_capacity(size):
                    [capacity] = sizes.symbols_of([size])
                    lengths[capacity] = new.shape[axis]
                    if self._lengths.get(capacity) is not new.shape[axis]:
                        ir.emit_many(MEASURE, [size_of(new, axis)], [], {"size": new.shape[axis]})
                elif self._followed([size]):
                    raise UnsupportedError("a loop or a branch carries a part of a growing list")
            self._lengths = {**self._lengths, **lengths}
            self._made[old] = _Made(Value(new.ssa), lengths, is_buffer=True)

    def _copy(self, op: ir.Op) -> None:
        own = [size for type_ in op.types for size in type_.shape]
        for value in op.attribute_values.values():
            own += value if isinstance(value, tuple) else [value]
        types = list(map(self._present, op.types))
        attributes = {name: self._present(value) for name, value in op.attribute_values.items()}
        operands = list(map(self._current, op.operands))
        results: Sequence[ir.Value]
        if op.name == RESIZE:
            results = [_resized(operands[0], types[0].shape)]
        else:
            results = ir.emit_many(op.name, operands, types, attributes, self._regions(op))
        sources = [self._made[operand] for operand in op.operands]
        is_buffer = op.name == RESIZE or any(x.is_buffer and x.lengths for x in sources)
        for old, new in zip(op.results, results, strict=True):
            followed = self._followed(ir.type_of(old).shape if is_buffer else own)
            if not is_buffer:
                followed = followed.union(*(source.lengths for source in sources))
            lengths = {capacity: self._lengths[capacity] for capacity in followed}
            self._made[old] = _Made(Value(new.ssa), lengths, is_buffer)

    def _current(self, old: ir.SSAValue) -> Value:
        value, lengths, is_buffer = self._made[old]
        if all(self._lengths[capacity] is length for capacity, length in lengths.items()):
            return value
        if not is_buffer:
            assert isinstance(old.owner, ir.Op)
            earlier = {result: self._made[result] for result in old.owner.results}
            self._copy(old.owner)
            value = self._made[old].value
            # The new ones may lie in a region, where later readers cannot see them.
            self._made.update(earlier.items())
            return value
        for axis, size in enumerate(self._present(ir.type_of(old).shape)):
            if not sizes.same(size, value.shape[axis]):
                value = hlo.take(value, hlo.iota([size], 0, np.int64), axis)
        return value


def _resized(x: Value, shape: ir.Shape) -> Value:
    """As `hlo.resize`."""
    if sizes.same(x.shape, shape):
        return x
    if x.is_empty:
        return hlo.full(shape, 0, x.dtype)
    if not (x.rank and len(shape) == x.rank and sizes.same(x.shape[1:], shape[1:])):
        size = ir.Type(shape, x.dtype).size
        return hlo.reshape(_resized(hlo.reshape(x, [x.size]), (size,)), shape)
    return hlo.take(x, hlo.iota(shape[:1], 0, np.int64))
