"""Writes down how a program with symbolic sizes finds its numbers from the shapes of a call."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from tflower_compiler import ir
from tflower_compiler.expr import sizes
from tflower_compiler.loops import program
from tflower_runtime.layout import Layout

_Number = tuple[str, int]
"""A dimension, a constant or a step, and which of them."""


def layout_of(function: ir.Function, alignment: int) -> Layout | None:
    """None for a program of fixed shapes. Ask last, since any pass may add a guard."""
    scope = ir.scope_of(function)
    if scope is None:
        return None
    inputs = ir.argument_types(function)[: program.table_position(function)]
    dimensions = [size for type_ in inputs for size in type_.shape]
    writer = _Writer(dimensions)
    ranges = [(s.size - s.low, s.high - s.size) for s in scope.symbols]
    conditions = [writer.size(x) for x in (*scope.guards, *(x for pair in ranges for x in pair))]
    for place, size in enumerate(dimensions):
        excess = writer.step("add", ("dimension", place), writer.size(-size))
        conditions += [excess, writer.step("mul", excess, writer.size(-1))]
    offsets: list[_Number] = []
    ends: list[_Number] = []
    for op in program.scratch_buffers(function):
        offsets.append(writer.largest(ends[number] for number in op["after"]))
        size = -(-op.types[0].nbytes // alignment) * alignment
        ends.append(writer.step("add", offsets[-1], writer.size(size)))
    table = [writer.size(symbol.size) for symbol in scope.symbols] + offsets
    results = [list(map(writer.size, type_.shape)) for type_ in ir.result_types(function)]
    arena_bytes = writer.largest(ends)
    place_of = writer.place_of
    return Layout(
        [len(type_.shape) for type_ in inputs],
        list(writer.constants),
        [(name, place_of(left), place_of(right)) for name, left, right in writer.steps],
        list(map(place_of, dict.fromkeys(conditions))),
        list(map(place_of, table)),
        [list(map(place_of, result)) for result in results],
        place_of(arena_bytes),
    )


class _Writer:
    def __init__(self, dimensions: list[int]) -> None:
        self._dimensions = dimensions
        self.constants: dict[int, int] = {}
        self.steps: dict[tuple[str, _Number, _Number], int] = {}

    def place_of(self, number: _Number) -> int:
        """Once all is written."""
        kind, which = number
        count = len(self._dimensions)
        return (
            which + {"dimension": 0, "constant": count, "step": count + len(self.constants)}[kind]
        )

    def step(self, name: str, left: _Number, right: _Number) -> _Number:
        return "step", self.steps.setdefault((name, left, right), len(self.steps))

    def largest(self, numbers: Iterable[_Number]) -> _Number:
        found = list(dict.fromkeys(numbers)) or [self.size(0)]
        return functools.reduce(functools.partial(self.step, "max"), found)

    def size(self, size: int) -> _Number:
        return sizes.computed(size, self._constant, self._symbol, self.step)

    def _constant(self, number: int) -> _Number:
        return "constant", self.constants.setdefault(int(number), len(self.constants))

    def _symbol(self, symbol: sizes.Symbol) -> _Number:
        """From the first dimension that is a multiple of it, plus a number."""
        for place, size in enumerate(self._dimensions):
            step, rest = sizes.divided(size, symbol.size)
            if not sizes.any_symbolic([step, rest]) and step > 0:
                multiple = self.step("add", ("dimension", place), self.size(-rest))
                return self.step("floordiv", multiple, self.size(step))
        raise AssertionError(f"no input has the size {symbol}")
