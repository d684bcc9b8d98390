"""Builds the loop nest of a kernel for a vector unit, as a schedule says."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Protocol

from tflower_compiler import expr
from tflower_compiler.core.kernels import SET, Kernel
from tflower_compiler.expr import TRUE, Expr
from tflower_compiler.expr.sizes import content, is_at_most, is_symbolic
from tflower_compiler.loops import elementary, statements
from tflower_compiler.loops.accumulators import Accumulators
from tflower_compiler.loops.points import Point, Rewrite, placements, rewritten_together
from tflower_compiler.loops.reductions import outermost_reductions
from tflower_compiler.loops.schedule import Schedule, counters, offsets_of, pieces_of
from tflower_compiler.loops.vector_reductions import VectorReductions

SMALL_TILE = 4
"""The most rows of the smaller tile that ends an axis of symbolic size.

With two vectors they are the 8 sums that keep two ports busy through a latency of 4. A wider
tile takes half as many.
"""
_TAIL_VECTORS = 4
"""The most vectors in an iteration of a tail's loop: as many as are printed in lockstep."""


class _TileAt(Protocol):
    def __call__(self, start: Expr | int, width: int, repeats: bool = False) -> statements.Body:
        """What emits a tile. One that `repeats` takes the first point for any before it."""


def build_nest(kernel: Kernel, schedule: Schedule) -> None:
    """Emits the statements of `kernel`, whose loads read `in0`, `in1`, ..."""
    shared = counters(kernel.extents, schedule.tiles)[: schedule.task_axes]
    # A reduction goes before the loops that it does not need, and must not run if they do not.
    has_points = expr.all_of(
        expr.const(size) > 0 for size in kernel.extents[schedule.task_axes :] if is_symbolic(size)
    )
    body = functools.partial(build_loops, kernel, schedule, Accumulators())
    statements.tasks(shared, lambda: statements.when(has_points, body))


def build_loops(
    kernel: Kernel, schedule: Schedule, accumulators: Accumulators, buffer: str = statements.OUTPUT
) -> None:
    """Emits what one task does of `kernel`, which may use the variables of loops around it."""
    _Nest(kernel, schedule, accumulators, buffer).build()


def _with_places_loaded(points: Sequence[Point]) -> list[Point]:
    """Puts those loads into locals. Any other may be inside its buffer only where `valid` holds.

    One that all points share stays, since a condition around the tile may be about it.
    """
    each = [expr.loads_in(p.position if p.valid is TRUE else p.valid) for p in points]
    loads = dict.fromkeys(x for own in each for x in own if not all(x in other for other in each))
    held = {load: expr.local(f"ahead{n}", load.type) for n, load in enumerate(loads)}
    for load, local in held.items():
        statements.assign(local, load)
    return [point.rewritten(lambda part: expr.replaced(part, held)) for point in points]


class _Nest:
    def __init__(
        self, kernel: Kernel, schedule: Schedule, accumulators: Accumulators, buffer: str
    ) -> None:
        self._kernel, self._schedule, self._buffer = kernel, schedule, buffer
        self._domain = kernel.domain
        self._reductions = VectorReductions(schedule, accumulators)
        self._counters = counters(kernel.extents, schedule.tiles)

    def build(self) -> None:
        self._descend(Point(*self._kernel.expressions), ())

    def _descend(self, point: Point, inside: tuple[Expr, ...]) -> None:
        """Emits the loops from the next axis on, and the reductions that need none of them.

        `inside` has a variable for each axis so far, which ranges over the tile.
        """
        waiting = frozenset([*inside, *self._domain[len(inside) :]])
        point = Point(*self._reductions.build(point, waiting))
        if point.valid is not TRUE and waiting.isdisjoint(point.valid.variables):
            statements.when(point.valid, lambda: self._descend(point._replace(valid=TRUE), inside))
        elif len(inside) < len(self._domain):
            self._split(point, inside)
        elif self._schedule.loops_over_tail and outermost_reductions(point):
            self._tile_then_tail(point, inside)
        else:
            self._finish([point.rewritten(place) for place in self._placements(inside)])

    def _split(self, point: Point, inside: tuple[Expr, ...]) -> None:
        axis, schedule = len(inside), self._schedule
        extent, size, counter = (
            self._kernel.extents[axis],
            schedule.tiles[axis],
            self._counters[axis],
        )
        whole_tiles, rest = divmod(extent, size)

        def tile_at(start: Expr | int, width: int, repeats: bool = False) -> statements.Body:
            offset = expr.variable(f"u{axis}", width)
            index = expr.maximum(offset + start, 0) if repeats else offset + start
            place = expr.substituter({self._domain[axis]: index})
            return lambda: self._descend(point.rewritten(place), (*inside, offset))

        def over_all(body: statements.Body) -> None:
            statements.loop(expr.ZERO if is_task else counter, body)

        def finish() -> None:
            if is_symbolic(rest):
                self._end_symbolic(axis, tile_at)
            else:
                tile_at(extent - rest, rest)()

        def step_back_or_finish() -> None:
            fits = (start >= 0) & (counter * size + self._end_widths(axis)[1] < extent)
            statements.when(fits, tile_at(start, size))
            statements.when(~fits, finish)

        is_task, may_overlap = axis < schedule.task_axes, axis in schedule.overlapping
        start = expr.minimum(counter * size, extent - size)
        if not rest or (may_overlap and is_at_most(size, extent)):
            over_all(tile_at(start, size))
        elif may_overlap and is_symbolic(rest) and self._end_widths(axis)[0] == size:
            over_all(step_back_or_finish)
        elif is_task:
            statements.when(counter < whole_tiles, tile_at(counter * size, size))
            statements.when(counter >= whole_tiles, finish)
        else:
            counter = expr.variable(f"n{axis}", whole_tiles)
            statements.loop(counter, tile_at(counter * size, size))
            finish()

    def _end_widths(self, axis: int) -> tuple[int, int]:
        """A small tile for the end of an axis of symbolic size, and one that divides it.

        Each costs code, and more of it for each other axis that has them too.
        """
        tiles, lanes, along = self._schedule.tiles, self._schedule.lanes, self._schedule.vector_axis
        size, is_wide = tiles[axis], along is not None and tiles[along] > 2 * lanes
        rows = SMALL_TILE // 2 if is_wide else SMALL_TILE
        if axis == along:
            small = min(size, lanes)
        else:
            small = size if size <= rows else max(min(size // 2, rows), 2)
        return small, math.gcd(content(self._kernel.extents[axis]), size, small)

    def _end_symbolic(self, axis: int, tile_at: _TileAt) -> None:
        """Covers what the whole tiles leave."""
        extent, size = self._kernel.extents[axis], self._schedule.tiles[axis]
        (small, least), rest = self._end_widths(axis), extent % size

        def run(number: Expr, count: Expr, body: statements.Body) -> None:
            statements.when(count > 0, lambda: statements.loop(number, body, count))

        if axis not in self._schedule.overlapping or not least < small < size:
            for start, most, width in pieces_of(extent, [size, small, least]):
                if width < size:
                    number = expr.variable(f"n{axis}_{width}", most)
                    statements.loop(number, tile_at(number * width + start, width))
            return
        # Small tiles go backward from the end, so that the last may overlap a whole one. Where
        # the axis is shorter than they are, rows repeat, which the lanes of a vector cannot.
        repeats = axis != self._schedule.vector_axis
        most = -(-extent // small) if repeats else extent // small
        count = expr.minimum(expr.const(rest + small - least - 1) // small, most)
        number = expr.variable(f"n{axis}_{small}", most)
        run(number, count, tile_at(extent - (number + 1) * small, small, repeats))
        number = expr.variable(f"n{axis}_{least}", rest // least)
        run(number, (rest - count * small) // least, tile_at(number * least + extent - rest, least))

    def _rows_and_columns(self, inside: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        rows, axis = list(inside), self._schedule.vector_axis
        columns = [] if axis is None else [rows.pop(axis)]
        return rows, columns

    def _placements(
        self, inside: Sequence[Expr], only: dict[Expr, list[Expr]] | None = None
    ) -> list[Rewrite]:
        """One substitution for each vector of the tile, or of `only` some of its rows.

        Those of a row come together.
        """
        rows, columns = self._rows_and_columns(inside)
        choices = {row: only[row] if only else offsets_of(row.extent, 1) for row in rows}
        lanes, may_overlap = self._schedule.lanes, bool(self._schedule.overlapping)
        choices |= {column: offsets_of(column.extent, lanes, may_overlap) for column in columns}
        return placements(choices)

    def _tile_then_tail(self, point: Point, inside: Sequence[Expr]) -> None:
        """Stores the tile's sums in its buffer, and then runs the tail in a loop over the rows.

        A long tail thus needs code for one row only.
        """
        [reduction] = outermost_reductions(point)
        rows, columns = self._rows_and_columns(inside)
        slot = expr.flatten([*rows, *columns], [axis.extent for axis in (*rows, *columns)])
        places = self._placements(inside)
        totals = self._reductions.build([place(reduction) for place in places])
        for place, total in zip(places, totals, strict=True):
            statements.store(place(slot), total, buffer=statements.TILE)
        stored = expr.load(statements.TILE, reduction.type, slot)
        tail = point.rewritten(expr.rewriter({reduction: stored}.get))

        # Several vectors at a time fill each other's waits, and are narrowed together.
        room = _TAIL_VECTORS // (len(places) // math.prod(row.extent for row in rows))
        turns, steps = {}, {}
        for row in reversed(rows):
            together = max(n for n in range(1, max(room, 1) + 1) if row.extent % n == 0)
            turns[row] = (
                expr.variable(row.data[0], row.extent // together) if row.variables else row
            )
            steps[row] = [turns[row] * together + step for step in range(together)]
            room //= together

        def over(remaining: Sequence[Expr]) -> None:
            if remaining:
                statements.loop(turns[remaining[0]], lambda: over(remaining[1:]))
            else:
                self._finish([tail.rewritten(place) for place in self._placements(inside, steps)])

        over(rows)

    def _finish(self, points: Sequence[Point]) -> None:
        points = rewritten_together(points, self._reductions.build)
        if self._schedule.reads_ahead:
            points = _with_places_loaded(points)
        for point in points:
            self._store(point)

    def _store(self, point: Point) -> None:
        value, position, valid = point
        if valid is not TRUE and valid.lane is None:
            statements.when(valid, lambda: self._store(point._replace(valid=TRUE)))
            return
        if self._kernel.combine != SET:
            old = expr.load(self._buffer, value.type, position, valid)
            # Combining bfloat16 values brings conversions that the kernel did not have.
            value = elementary.expander()(expr.apply(self._kernel.combine, old, value))
        statements.store(position, value, valid, self._buffer)
