"""Builds the loop nest of a kernel for a vector unit, as a schedule says."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflower_compiler import expr
from tflower_compiler.core.kernels import SET, Kernel
from tflower_compiler.expr import TRUE, Expr
from tflower_compiler.expr.sizes import is_at_most, is_symbolic
from tflower_compiler.loops import elementary, statements
from tflower_compiler.loops.accumulators import Accumulators
from tflower_compiler.loops.points import Point, Rewrite, placements, rewritten_together
from tflower_compiler.loops.reductions import outermost_reductions
from tflower_compiler.loops.schedule import Schedule, counters, offsets_of, pieces_of
from tflower_compiler.loops.vector_reductions import VectorReductions

_ROWS_AT_THE_END = 8, 4, 2
"""Any number of rows under a tile's is a sum of these and 1, each at most once."""
_FACTOR_OF_VECTORS = 4
"""After whole vectors come those of a quarter of the lanes, and then single elements."""


def build_nest(kernel: Kernel, schedule: Schedule) -> None:
    """Emits the statements of `kernel`, whose loads read `in0`, `in1`, ..."""
    shared = counters(kernel.extents, schedule.tiles)[: schedule.task_axes]
    statements.tasks(shared, lambda: build_loops(kernel, schedule, Accumulators()))


def build_loops(
    kernel: Kernel, schedule: Schedule, accumulators: Accumulators, buffer: str = statements.OUTPUT
) -> None:
    """Emits what one task does of `kernel`, which may use the variables of loops around it."""
    _Nest(kernel, schedule, accumulators, buffer).build()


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

        def tile_at(start: Expr | int, width: int) -> Callable[[], None]:
            offset = expr.variable(f"u{axis}", width)
            place = expr.substituter({self._domain[axis]: offset + start})
            return lambda: self._descend(point.rewritten(place), (*inside, offset))

        is_task = axis < schedule.task_axes

        def finish() -> None:
            for start, count, width in pieces_of(extent, self._widths(axis)):
                if width < size:
                    number = expr.variable(f"n{axis}_{width}", count)
                    statements.loop(number, tile_at(number * width + start, width))

        if is_symbolic(rest):
            # An axis may be shorter than one tile, so none can step back.
            if is_task:
                statements.when(counter < whole_tiles, tile_at(counter * size, size))
                statements.when(counter >= whole_tiles, finish)
            else:
                counter = expr.variable(f"n{axis}", whole_tiles)
                statements.loop(counter, tile_at(counter * size, size))
                finish()
        elif not rest or (axis in schedule.overlapping and is_at_most(size, extent)):
            body = tile_at(expr.minimum(counter * size, extent - size), size)
            statements.loop(expr.ZERO if is_task else counter, body)
        elif is_task:
            statements.when(counter < whole_tiles, tile_at(counter * size, size))
            statements.when(counter >= whole_tiles, tile_at(extent - rest, rest))
        else:
            counter = expr.variable(f"n{axis}", whole_tiles)
            statements.loop(counter, tile_at(counter * size, size))
            tile_at(extent - rest, rest)()

    def _widths(self, axis: int) -> list[int]:
        """The tiles that cover an axis of symbolic size: its own, and then smaller ones."""
        size, lanes = self._schedule.tiles[axis], self._schedule.lanes
        is_vector = axis == self._schedule.vector_axis
        smaller = (lanes, lanes // _FACTOR_OF_VECTORS) if is_vector else _ROWS_AT_THE_END
        return [size, *(width for width in smaller if 0 < width < size)]

    def _rows_and_columns(self, inside: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        rows, axis = list(inside), self._schedule.vector_axis
        columns = [] if axis is None else [rows.pop(axis)]
        return rows, columns

    def _placements(self, inside: Sequence[Expr], with_rows: bool = True) -> list[Rewrite]:
        """One substitution for each vector of the tile. Those of a row come together."""
        rows, columns = self._rows_and_columns(inside)
        choices = {row: offsets_of(row.extent, 1) for row in rows if with_rows}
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

        def over(remaining: Sequence[Expr]) -> None:
            if remaining:
                statements.loop(remaining[0], lambda: over(remaining[1:]))
            else:
                self._finish([tail.rewritten(place) for place in self._placements(inside, False)])

        over(rows)

    def _finish(self, points: Sequence[Point]) -> None:
        for point in rewritten_together(points, self._reductions.build):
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
