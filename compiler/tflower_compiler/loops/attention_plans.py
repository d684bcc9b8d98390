"""How an attention is computed, apart from what it computes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tflower_compiler import expr
from tflower_compiler.core.attention import Attention
from tflower_compiler.core.rewriting import points
from tflower_compiler.expr import F32, Expr
from tflower_compiler.expr.sizes import is_symbolic
from tflower_compiler.loops import elementary


@dataclass(frozen=True)
class Plan:
    """How an attention is shared among tasks and cut into register tiles."""

    batches: tuple[Expr, ...]
    rows: tuple[Expr, ...]
    """Together with `batches` and the attention's columns, the kernel's axes."""
    height: int
    """How many rows a task takes. The last task steps back over the one before.

    If their number is symbolic, it repeats the last row instead.
    """
    block: int
    """How many keys are taken at a time."""
    shares: int
    """Among how many tasks the blocks are dealt out. With several, each leaves a `Partial`."""
    lanes: int
    is_tall: bool
    """Whether vectors run along the rows. Otherwise they run along keys and values."""
    sums: int
    """How many vectors of sums a register tile has for each row, or each vector of rows."""
    for_few_rows: Plan | None = None
    """What a task follows instead when a symbolic number of rows is small, as in decoding."""

    @property
    def batch(self) -> Expr:
        return expr.variable("batch", points(self.batches))

    @property
    def band(self) -> Expr:
        """Counts the tiles of rows."""
        name = "few" if not self.is_tall and is_symbolic(points(self.rows)) else "band"
        return expr.variable(name, -(-points(self.rows) // self.height))

    def axes_at(self, row: Expr) -> dict[Expr, Expr]:
        """The kernel's batches and rows, for a row of a task."""
        first, count = self.band * self.height, points(self.rows)
        if is_symbolic(count):
            number = expr.minimum(first + row, count - 1)
        else:
            number = expr.minimum(first, count - self.height) + row
        return digits(self.batch, self.batches) | digits(number, self.rows)


def digits(number: Expr, axes: Sequence[Expr]) -> dict[Expr, Expr]:
    return dict(zip(axes, expr.unflatten(number, [axis.extent for axis in axes]), strict=True))


class Partial(NamedTuple):
    """The layout of what a share leaves for a row: its columns, its sum and its highest score."""

    attention: Attention
    plan: Plan

    @property
    def shape(self) -> tuple[int, ...]:
        counts = points(self.plan.batches), self.plan.shares, points(self.plan.rows)
        return *counts, points(self.attention.columns) + 2

    def position(self, axes: dict[Expr, Expr], share: Expr | int, entry: Expr | int) -> Expr:
        batch, row = (
            expr.flatten([axes.get(axis, axis) for axis in group], [axis.extent for axis in group])
            for group in (self.plan.batches, self.plan.rows)
        )
        return expr.flatten([batch, share, row, entry], self.shape)

    def merged(self, source: object) -> Expr:
        """The weighted sum at a point of the attention's kernel, from all shares in `source`."""
        columns, width = self.attention.columns, points(self.attention.columns)
        column = expr.flatten(columns, [axis.extent for axis in columns])
        parts, sums, highest = (
            [expr.load(source, F32, self.position({}, n, entry)) for n in range(self.plan.shares)]
            for entry in (column, width, width + 1)
        )
        top = functools.reduce(expr.maximum, highest)
        scales = [elementary.decay((own - top) * self.attention.sharpness, 0) for own in highest]
        part, total = (
            functools.reduce(Expr.__add__, map(Expr.__mul__, terms, scales))
            for terms in (parts, sums)
        )
        return part * self.attention.inverse(total)
