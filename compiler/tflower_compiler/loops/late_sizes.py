"""What a program must work out by itself, because it depends on a count.

A `Layout` places the buffers whose sizes follow from the inputs' shapes. Each other one lies above
those, and is placed as soon as its last count is known. The table of such a program has:

1. the symbols, among which are the counts and the capacities of loop values;
2. the offset of each buffer in the arena;
3. the arena's capacity;
4. for each result whose shape has a count, its capacity and then its dimensions.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tflower_compiler import ir
from tflower_compiler.expr import size_scopes, sizes
from tflower_compiler.loops import program


class Buffer(NamedTuple):
    entry: int
    """Where the table has its offset."""
    nbytes: int
    """Rounded up to the alignment."""
    after: Sequence[int]


class Result(NamedTuple):
    number: int
    type: ir.Type
    capacity: int
    dimensions: Sequence[int]
    """These two are entries of the table."""


class LateSizes:
    """`capacities` are the entries for those of loop values, of the arena and of the `results`."""

    def __init__(self, function: ir.Function, alignment: int) -> None:
        self._scope = scope = ir.scope_of(function) or size_scopes.Scope()
        measures = (op for op in ir.walk(function) if op.name == program.MEASURE)
        self._levels = {op["size"]: level for level, op in enumerate(measures)}
        entries = itertools.count(len(scope.symbols))
        self.buffers = [
            Buffer(next(entries), -(-op.types[0].nbytes // alignment) * alignment, op["after"])
            for op in program.scratch_buffers(function)
            if scope.symbols
        ]
        self.results: list[Result] = []
        self.capacities: list[int] = []
        if self._levels:
            self.arena = next(entries)
            self.results = [
                Result(number, type_, next(entries), [next(entries) for _ in type_.shape])
                for number, type_ in enumerate(ir.result_types(function))
                if sizes.counts_in(type_.shape)
            ]
            self.capacities = [*map(scope.symbols.index, scope.capacities), self.arena]
            self.capacities += [result.capacity for result in self.results]
        self.table_size = next(entries)

    def last_count(self, values: Sequence[int]) -> int | None:
        """The one that completes `values`. None if they have none, or one that is never taken."""
        counts = [symbol.size for symbol in sizes.counts_in(values)]
        is_taken = all(count in self._levels for count in counts)
        return max(counts, key=self._levels.__getitem__) if counts and is_taken else None

    def guards(self, count: int) -> list[int]:
        """What the code assumes not to be negative, and can test once it has `count`."""
        return [guard for guard in self._scope.guards if self.last_count([guard]) is count]
