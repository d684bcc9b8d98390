"""Leaves a program's symbolic sizes to the worker, which works them out for each call.

A shader therefore computes no size. It reads each from a row of a table, which is its last binding,
so kernels that differ only in their symbolic sizes can share a shader. Sizes are grouped by when
they can be told: at the start of a call, or once a count has been read back.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from tflower_compiler import ir
from tflower_compiler.expr import sizes
from tflower_compiler.expr.size_scopes import Scope
from tflower_compiler.loops import program
from tflower_compiler.loops.layouts import FIRST_CAPACITY, calculation, domain_of
from tflower_runtime.layout import Layout
from tflower_runtime.vulkan.program import (
    BINDING_ALIGNMENT,
    BUFFER_UNIT,
    WORD_BYTES,
    Entry,
    Measure,
    Reserve,
    Sizing,
)


def padded(size: int) -> int:
    """As `buffer_size`, without a guard."""
    return sizes.maximum(-(-size // BUFFER_UNIT), 1) * BUFFER_UNIT


@dataclass
class _Group:
    """What becomes one `Sizing`."""

    places: dict[int, int] = field(default_factory=dict)
    needs: dict[tuple[int, int], None] = field(default_factory=dict)
    words: list[int] = field(default_factory=list)
    offsets: dict[tuple[int, ...], int] = field(default_factory=dict)
    conditions: list[int] = field(default_factory=list)


class CallSizes:
    """Gathers the symbolic sizes of a program, each in the group of the last count that it has."""

    def __init__(self, function: ir.Function) -> None:
        self._function, self._scope = function, ir.scope_of(function) or Scope()
        counts = [op["size"] for op in ir.walk(function) if op.name == program.MEASURE]
        self._numbers = {_symbol(count): number for number, count in enumerate(counts, 1)}
        self._groups = [_Group() for _ in range(len(counts) + 1)]

    def entry(self, size: int) -> int:
        """An `Entry` for `size`, if that is symbolic."""
        if not sizes.is_symbolic(size):
            return size
        places = self._groups[number := self._group_of([size])].places
        return cast(int, Entry(number, places.setdefault(size, len(places))))

    def need(self, buffer: int, size: int) -> None:
        self._groups[self._group_of([size])].needs[buffer, size] = None

    def row(self, row: Sequence[int]) -> tuple[int, int]:
        """Which table has `row`, and at which byte, where a binding can start."""
        group = self._groups[number := self._group_of(row)]
        if (key := tuple(row)) not in group.offsets:
            group.words += [0] * (-len(group.words) % (BINDING_ALIGNMENT // WORD_BYTES))
            group.offsets[key] = len(group.words) * WORD_BYTES
            group.words += row
        return number, group.offsets[key]

    def measure(self, buffer: int, count: int) -> Measure:
        return Measure(buffer, self._scope.symbols.index(_symbol(count)), self._group_of([count]))

    def reserve(self, size: int, capacity: int) -> Reserve:
        return Reserve(size, self._scope.symbols.index(_symbol(capacity)))

    def _group_of(self, values: Sequence[int]) -> int:
        return max(map(self._numbers.__getitem__, sizes.counts_in(values)), default=0)

    # Ask for the rest last, since any step may add a guard.

    def sizings(self, tables: Mapping[int, int]) -> list[Sizing]:
        """`tables` has the buffer of each table."""
        scope, sizings = self._scope, []
        ranges = [x for s in scope.symbols for x in (s.size - s.low, s.high - s.size)]
        for condition in [*scope.guards, *ranges]:
            # The caller has tested those on shapes alone, and some counts are never taken.
            is_taken = self._numbers.keys() >= sizes.counts_in([condition])
            if is_taken and sizes.is_late(condition):
                self._groups[self._group_of([condition])].conditions.append(condition)
        for number, group in enumerate(self._groups):
            lists = [[size for _, size in group.needs], group.words]
            used = sizes.symbols_of([*group.conditions, *group.places, *lists[0], *lists[1]])
            symbols = [place for place, symbol in enumerate(scope.symbols) if symbol in used]
            given = [scope.symbols[place] for place in symbols]
            layout = calculation(given, group.conditions, [*group.places], lists)
            buffers = [buffer for buffer, _ in group.needs]
            sizings.append(Sizing(symbols, layout, buffers, tables.get(number)))
        return sizings

    def capacities(self) -> dict[int, int]:
        symbols = self._scope.symbols
        return {symbols.index(x): max(FIRST_CAPACITY, x.low) for x in self._scope.capacities}

    def layouts(self) -> tuple[Layout | None, Layout | None]:
        """The `layout` and `counted` of the program's `Signature`."""
        if not (symbols := self._scope.symbols):
            return None, None
        arguments = ir.argument_types(self._function)[: program.table_position(self._function)]
        results = [type_.shape for type_ in ir.result_types(self._function)]
        values = tuple(symbol.size for symbol in symbols)
        layout = domain_of(tuple(type_.shape for type_ in arguments), (*results, values))
        layout = replace(layout, results=layout.results[:-1], table=layout.results[-1])
        return layout, calculation(symbols, [], [], results) if self._numbers else None


def _symbol(size: int) -> sizes.Symbol:
    [symbol] = sizes.symbols_of([size])
    return symbol
