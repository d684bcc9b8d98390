"""Sizes that depend on data, for a backend whose code can find them as it runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import lowering
from tflower_compiler.expr import sizes
from tflower_compiler.stablehlo.hlo.control import guess
from tflower_compiler.stablehlo.hlo.shapes import reshape, slice_axis
from tflower_compiler.stablehlo.hlo.values import Value, convert, equal

_CAPACITY_HINT = 1021
"""A prime, which equals no other size by chance."""


class Counts:
    """Hands out symbols to each attempt at converting one function, in the same order.

    No call tells their values, so all have the same `hint`. Two that a lowering compares are
    then equal, and the next attempt takes one for the other.
    """

    def __init__(self, scope: sizes.SymbolTable, hint: int) -> None:
        self.scope, self._hint = scope, hint
        self._symbols: list[sizes.Symbol] = []
        self._equals: dict[sizes.Symbol, int] = {}
        self._used = self._loops = 0
        self._changing: set[sizes.Symbol] = set()
        scope.differences.clear()

    @classmethod
    def current(cls) -> Counts | None:
        """None where a function that needs a count must run in stages."""
        found: Counts | None = ir.current_conversion().notes.get(cls)
        return found

    def measure(self, value: ir.Value) -> int:
        """The size that an integer is, from here to the end of the region."""
        if self._used == len(self._symbols):
            self.scope.symbol(self._hint, low=0)
            self._symbols.append(self.scope.symbols[-1])
            self.scope.counts.add(self._symbols[-1])
        symbol, self._used = self._symbols[self._used], self._used + 1
        (self._changing.add if self._loops else self._changing.discard)(symbol)
        count = convert(reshape(value, ()), np.int64)
        if symbol in self._equals:
            size = self._resolved(symbol)
            guess(equal(count, size), "two sizes that depend on data differ")
            return size
        ir.emit_many(lowering.MEASURE, [count], [], {"size": symbol.size})
        return symbol.size

    @contextmanager
    def in_loop(self) -> Iterator[None]:
        self._loops += 1
        try:
            yield
        finally:
            self._loops -= 1

    def changes(self, size: int) -> bool:
        """Whether `size` may be another in each step of some loop."""
        return not self._changing.isdisjoint(sizes.symbols_of([size]))

    def capacity(self) -> int:
        """A size that is as large as any that the code will `reserve` of it."""
        size = self.scope.symbol(_CAPACITY_HINT)
        self.scope.capacities.append(self.scope.symbols[-1])
        return size

    def refine(self, refinement: sizes.Refinement) -> bool:
        """Starts another attempt. False unless all that it learns is that counts are others."""
        self._used = 0
        for symbol, value in refinement.values.items():
            others = sizes.symbols_of([value])
            is_known = others and all(other.order <= symbol.order for other in others)
            if symbol not in self.scope.counts or not is_known:
                return False
            if value is not symbol.size:
                self._equals[symbol] = value
        return True

    def tie_last_difference(self) -> bool:
        """For an attempt that ended in a misfit: takes a count for what it was found not to be."""
        self._used = 0
        for difference in reversed(self.scope.differences):
            for symbol in sizes.counts_in([difference]) - self._equals.keys():
                for value in symbol.size - difference, symbol.size + difference:
                    # Lowerings also compare with -1, 0 and 1, for what those mean.
                    if sizes.hint(value) > 1 and not sizes.counts_in([value]):
                        self._equals[symbol] = value
                        self.scope.differences.clear()
                        return True
        return False

    def _resolved(self, symbol: sizes.Symbol) -> int:
        if symbol not in self._equals:
            return symbol.size
        return sizes.evaluate(self._equals[symbol], self._resolved)


def reserve(size: int, capacity: int) -> None:
    """From here on, `capacity` is at least `size`."""
    if not sizes.same(size, 0):
        ir.emit_many(lowering.RESERVE, [], [], {"size": size, "capacity": capacity})


def resize(x: ir.Value, shape: Sequence[int]) -> Value:
    """The first elements of `x` in row-major order, and any after those."""
    if sizes.same(x.shape, shape):
        return Value(x.ssa)
    return Value(ir.emit(lowering.RESIZE, [x], ir.Type(shape, x.dtype)).ssa)


def first_rows(x: ir.Value, count: int) -> Value:
    """For a `count` that is never above their number, which its symbol does not know."""
    if sizes.counts_in([count]):
        return resize(x, (count, *x.shape[1:]))
    return slice_axis(x, 0, 0, count)
