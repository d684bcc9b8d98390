"""Writes down how a program with symbolic sizes finds its numbers from the shapes of a call."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tflower_compiler import ir
from tflower_compiler.expr import size_scopes, sizes
from tflower_compiler.loops import program
from tflower_compiler.loops.late_sizes import LateSizes
from tflower_runtime.elements import Shapes
from tflower_runtime.layout import Layout

_Number = tuple[str, int]
"""A dimension, a constant or a step, and which of them."""
FIRST_CAPACITY = 16
"""It is small, since a capacity may count the rows of a list, and these may be large."""


def layout_of(function: ir.Function, alignment: int) -> Layout | None:
    """None for a program of fixed shapes. Ask last, since any pass may add a guard."""
    scope = ir.scope_of(function)
    if scope is None:
        return None
    inputs = ir.argument_types(function)[: program.table_position(function)]
    late = LateSizes(function, alignment)
    writer = _Writer([type_.shape for type_ in inputs], scope, len(late.capacities))
    offsets: list[_Number] = []
    ends: list[_Number] = []
    for buffer in late.buffers:
        if not sizes.counts_in([buffer.nbytes]):
            offsets.append(writer.largest(ends[number] for number in buffer.after))
            ends.append(writer.step("add", offsets[-1], writer.size(buffer.nbytes)))
    table = [writer.size(symbol.size) for symbol in scope.symbols] + offsets
    table += [writer.size(0)] * (late.table_size - len(table))
    for number, entry in enumerate(late.capacities):
        table[entry] = "constant", number
    results = [list(map(writer.size, type_.shape)) for type_ in ir.result_types(function)]
    for result in late.results:
        results[result.number] = [table[result.capacity]]
    if late.capacities:
        ends.append(table[late.arena])
    layout = writer.layout(table, results, writer.largest(ends))
    shapes = [(result.number, result.dimensions) for result in late.results]
    return (
        replace(layout, capacities=late.capacities, counted=shapes) if late.capacities else layout
    )


def domain_of(inputs: Shapes, results: Shapes = (), arena_bytes: int = 0) -> Layout:
    """A layout without a table, which takes what `inputs` stand for under their guards so far."""
    writer = _Writer(inputs, sizes.scope_of(size for shape in inputs for size in shape))
    numbers = [list(map(writer.size, shape)) for shape in results]
    return writer.layout([], numbers, writer.size(arena_bytes))


def calculation(
    symbols: Sequence[sizes.Symbol],
    conditions: Sequence[int],
    table: Sequence[int],
    results: Sequence[Sequence[int]],
) -> Layout:
    """A layout that takes the values of `symbols` as its one shape, and tests only `conditions`."""
    writer = _Writer([tuple(symbol.size for symbol in symbols)], None)
    writer.conditions += map(writer.size, conditions)
    numbers = [list(map(writer.size, result)) for result in results]
    return writer.layout(list(map(writer.size, table)), numbers, writer.size(0))


class _Writer:
    def __init__(
        self, inputs: Sequence[ir.Shape], scope: sizes.SymbolTable | None, capacities: int = 0
    ) -> None:
        """The first so many constants are `capacities`."""
        self._ranks = list(map(len, inputs))
        self._dimensions = [size for shape in inputs for size in shape]
        self._capacities = capacities
        self.constants: dict[int, int] = {}
        self.steps: dict[tuple[str, _Number, _Number], int] = {}
        self.conditions = self._write_conditions(scope or size_scopes.Scope())

    def _write_conditions(self, scope: sizes.SymbolTable) -> list[_Number]:
        ranges = [x for s in scope.symbols for x in (s.size - s.low, s.high - s.size)]
        unknown = scope.counts | {*scope.capacities[self._capacities :]}
        known = [x for x in [*scope.guards, *ranges] if unknown.isdisjoint(sizes.symbols_of([x]))]
        conditions = list(map(self.size, known))
        for place, size in enumerate(self._dimensions):
            if self.size(size) != ("dimension", place):
                excess = self.step("add", ("dimension", place), self.size(-size))
                conditions += [excess, self.step("mul", excess, self.size(-1))]
        return conditions

    def layout(
        self, table: Sequence[_Number], results: Sequence[Sequence[_Number]], arena_bytes: _Number
    ) -> Layout:
        place_of = self.place_of
        return Layout(
            self._ranks,
            [FIRST_CAPACITY] * self._capacities + list(self.constants),
            [(name, place_of(left), place_of(right)) for name, left, right in self.steps],
            list(map(place_of, dict.fromkeys(self.conditions))),
            list(map(place_of, table)),
            [list(map(place_of, shape)) for shape in results],
            place_of(arena_bytes),
        )

    def place_of(self, number: _Number) -> int:
        """Once all is written."""
        kind, which = number
        count, constants = len(self._dimensions), self._capacities + len(self.constants)
        return which + {"dimension": 0, "constant": count, "step": count + constants}[kind]

    def step(self, name: str, left: _Number, right: _Number) -> _Number:
        return "step", self.steps.setdefault((name, left, right), len(self.steps))

    def largest(self, numbers: Iterable[_Number]) -> _Number:
        found = list(dict.fromkeys(numbers)) or [self.size(0)]
        return functools.reduce(functools.partial(self.step, "max"), found)

    def size(self, size: int) -> _Number:
        return sizes.computed(size, self._constant, self._symbol, self.step)

    def _constant(self, number: int) -> _Number:
        return "constant", self.constants.setdefault(
            int(number), self._capacities + len(self.constants)
        )

    def _symbol(self, symbol: sizes.Symbol) -> _Number:
        """From the first dimension that is a multiple of it, plus a number.

        Failing that, a count starts as 0, and so does a capacity that the layout does not hold.
        """
        for place, size in enumerate(self._dimensions):
            if size is symbol.size:
                return "dimension", place
            step, rest = sizes.divided(size, symbol.size)
            if not sizes.any_symbolic([step, rest]) and step != 0:
                multiple = self.step("add", ("dimension", place), self.size(-rest))
                if step < 0:
                    multiple = self.step("mul", multiple, self.size(-1))
                return self.step("floordiv", multiple, self.size(abs(step)))
        if symbol in symbol.scope.capacities[: self._capacities]:
            return "constant", symbol.scope.capacities.index(symbol)
        if symbol in symbol.scope.counts or symbol in symbol.scope.capacities:
            return self._constant(0)
        raise AssertionError(f"no input has the size {symbol}")
