"""Leaves a program's symbolic sizes to the host, which works them out for each call.

A shader therefore computes no size. It reads each from a row of a table, which is its last binding,
so kernels that differ only in their symbolic sizes can share a shader.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from tflower_compiler import ir
from tflower_compiler.expr.size_scopes import Scope
from tflower_compiler.expr.sizes import is_symbolic, maximum
from tflower_compiler.loops import program
from tflower_compiler.loops.layouts import domain_of
from tflower_runtime.layout import Layout
from tflower_runtime.vulkan.program import (
    BINDING_ALIGNMENT,
    BUFFER_UNIT,
    WORD_BYTES,
    DeviceProgram,
    Entry,
)


def padded(size: int) -> int:
    """As `buffer_size`, without a guard."""
    return maximum(-(-size // BUFFER_UNIT), 1) * BUFFER_UNIT


class Table:
    """Rows of sizes, each of which can be a binding."""

    def __init__(self) -> None:
        self.words: list[int] = []
        self._offsets: dict[tuple[int, ...], int] = {}

    def offset_of(self, row: Sequence[int]) -> int:
        """In bytes. It adds the row if that is new."""
        if (key := tuple(row)) not in self._offsets:
            self.words += [0] * (-len(self.words) % (BINDING_ALIGNMENT // WORD_BYTES))
            self._offsets[key] = len(self.words) * WORD_BYTES
            self.words += row
        return self._offsets[key]


def without_symbols(
    built: DeviceProgram, function: ir.Function, scope: Scope
) -> tuple[DeviceProgram, Layout]:
    """`built` with an `Entry` for each symbolic size, and the layout whose table has those.

    Ask last, since any step may add a guard.
    """
    # The symbols come first, for the checks' messages.
    places = {symbol.size: place for place, symbol in enumerate(scope.symbols)}

    def entry(size: int) -> int:
        return cast(int, Entry(places.setdefault(size, len(places)))) if is_symbolic(size) else size

    general = built.renumbered(entry)
    inputs = [x.shape for x in ir.argument_types(function)[: program.table_position(function)]]
    layout = domain_of(tuple(inputs), (*(x.shape for x in ir.result_types(function)), (*places,)))
    return general, replace(layout, results=layout.results[:-1], table=layout.results[-1])
