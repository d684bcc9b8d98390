"""The instructions that take a count from the data, and lay out all that depends on it."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tflower_compiler.cpu.llvm_builder import FunctionBuilder, Register, integer, overloaded
from tflower_compiler.cpu.llvm_sizes import size_value, table_entry
from tflower_compiler.expr import sizes
from tflower_compiler.loops.late_sizes import LateSizes

_LARGEST_PRODUCT = 1 << 48
"""No memory is that large, and no sum of such products overflows."""


class Counter:
    """Writes to the `table` of a call. `require` ends the call, as a wrong guess, unless true."""

    def __init__(
        self,
        builder: FunctionBuilder,
        table: Register,
        late: LateSizes,
        require: Callable[[Register], None],
    ) -> None:
        self._builder, self._table, self._late, self._require = builder, table, late, require
        self._doubts: dict[Register, None] = {}
        """Conditions that are yet to be required."""

    def measure(self, count: int, pointer: str) -> None:
        builder, late, [symbol] = self._builder, self._late, sizes.counts_in([count])
        with builder.apart():
            value = builder.pinned("i64", f"load i64, ptr {pointer}")
            self._store(symbol.scope.symbols.index(symbol), value)
            self._doubts[builder.binary("icmp sge", value, symbol.low)] = None
            self._doubts[builder.binary("icmp sle", value, symbol.high)] = None
            for guard in late.guards(count):
                self._doubts[builder.binary("icmp sge", self._size(guard), 0)] = None
            needs = self._place_buffers(count)
            for result in late.results:
                if late.last_count(result.type.shape) is count:
                    for entry, size in zip(result.dimensions, result.type.shape, strict=True):
                        self._store(entry, self._size(size))
                    needs[result.capacity] = self._size(result.type.size)
            self._settle(needs)

    def reserve(self, size: int, capacity: int) -> None:
        [symbol] = sizes.symbols_of([capacity])
        with self._builder.apart():
            self._settle({symbol.scope.symbols.index(symbol): self._size(size)})

    def _place_buffers(self, count: int) -> dict[int, Register]:
        """Gives what the arena's capacity must be for them."""
        builder, late = self._builder, self._late
        larger = functools.partial(builder.intrinsic, "smax")
        ends: dict[int, Register] = {}

        def end_of(number: int) -> Register:
            if number in ends:
                return ends[number]
            entry, nbytes, _ = late.buffers[number]
            return builder.binary("add", self._entry(entry), self._size(nbytes))

        for number, buffer in enumerate(late.buffers):
            if late.last_count([buffer.nbytes]) is count:
                offset = functools.reduce(larger, map(end_of, buffer.after), integer(0))
                self._store(buffer.entry, offset)
                ends[number] = builder.binary("add", offset, self._size(buffer.nbytes))
        return {late.arena: functools.reduce(larger, ends.values())} if ends else {}

    def _settle(self, needs: dict[int, Register]) -> None:
        """A capacity that is too small is overwritten, but only by a need that makes sense."""
        builder = self._builder
        self._require_all()
        for entry, need in needs.items():
            capacity = self._entry(entry)
            self._store(entry, builder.intrinsic("smax", need, capacity))
            self._doubts[builder.binary("icmp sle", need, capacity)] = None
        self._require_all()

    def _require_all(self) -> None:
        if self._doubts:
            both = functools.partial(self._builder.binary, "and")
            self._require(functools.reduce(both, self._doubts))
            self._doubts = {}

    def _size(self, size: int) -> Register:
        return size_value(self._builder, self._table, size, self._product)

    def _product(self, left: Register, right: Register) -> Register:
        builder, scale = self._builder, integer(0, "i32")
        product = builder.call(overloaded("smul.fix.sat", "i64"), "i64", left, right, scale)
        shifted = builder.binary("add", product, _LARGEST_PRODUCT)
        self._doubts[builder.binary("icmp ult", shifted, 2 * _LARGEST_PRODUCT)] = None
        return product

    def _entry(self, entry: int) -> Register:
        return table_entry(self._builder, self._table, entry)

    def _store(self, entry: int, value: Register) -> None:
        address = self._builder.pinned("ptr", f"getelementptr i64, {self._table}, i64 {entry}")
        self._builder.line(f"store {value}, {address}")
