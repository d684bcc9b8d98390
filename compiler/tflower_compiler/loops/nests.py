"""Builds the loop nest of a kernel, as a schedule says.

A tile is unrolled by substitution: each of its points gets its own copy of the expression, and a
vector is a copy that depends on a lane. Copies share what they have in common, which is how a
register tile comes to load each operand once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tflower_compiler import expr
from tflower_compiler.core.kernels import SET, Kernel
from tflower_compiler.expr import TRUE, Expr
from tflower_compiler.loops import statements
from tflower_compiler.loops.reductions import ReductionBuilder
from tflower_compiler.loops.schedule import Schedule, offsets_of


class _Point(NamedTuple):
    value: Expr
    position: Expr
    valid: Expr


def build_nest(kernel: Kernel, schedule: Schedule) -> None:
    """Emits the statements of `kernel`, whose loads read `in0`, `in1`, ..."""
    _Nest(kernel, schedule).build()


class _Nest:
    def __init__(self, kernel: Kernel, schedule: Schedule) -> None:
        self._kernel, self._schedule = kernel, schedule
        self._domain = kernel.domain
        self._reductions = ReductionBuilder(schedule)
        pairs = enumerate(zip(kernel.extents, schedule.tiles, strict=True))
        self._counters = [
            expr.variable(f"t{axis}", -(-size // tile)) for axis, (size, tile) in pairs
        ]

    def build(self) -> None:
        whole = {(): _Point(*self._kernel.expressions)}
        shared = self._counters[: self._schedule.task_axes]
        statements.tasks(shared, lambda: self._descend(0, whole))

    def _descend(self, axis: int, tile: dict[tuple[int, ...], _Point]) -> None:
        """`tile` holds the points so far, keyed so that the vectors of a row sort together."""
        waiting = frozenset(self._domain[axis:])
        keys = sorted(tile)
        flat = self._reductions.build([part for key in keys for part in tile[key]], waiting)
        tile = {key: _Point(*flat[3 * n : 3 * n + 3]) for n, key in enumerate(keys)}
        valid = flat[2]
        is_common = all(point.valid is valid for point in tile.values()) and valid.lane is None
        if valid is not TRUE and is_common and waiting.isdisjoint(valid.variables):
            inside = {key: point._replace(valid=TRUE) for key, point in tile.items()}
            statements.when(valid, lambda: self._descend(axis, inside))
        elif axis < len(self._domain):
            self._split(axis, tile)
        else:
            for point in tile.values():
                self._store(point)

    def _split(self, axis: int, tile: dict[tuple[int, ...], _Point]) -> None:
        schedule, counter = self._schedule, self._counters[axis]
        extent, size = self._kernel.extents[axis], schedule.tiles[axis]
        whole_tiles, rest = divmod(extent, size)
        is_vector = axis == schedule.vector_axis

        def spread(start: Expr | int, width: int) -> Callable[[], None]:
            def body() -> None:
                wider = {}
                for n, offset in enumerate(offsets_of(width, schedule.lanes if is_vector else 1)):
                    place = expr.substituter({self._domain[axis]: offset + start})
                    for key, point in tile.items():
                        rows, vector = key[:-1], key[-1:] or (0,)
                        new_key = (*rows, n) if is_vector else (*rows, n, *vector)
                        wider[new_key] = _Point(*map(place, point))
                self._descend(axis + 1, wider)

            return body

        is_task = axis < schedule.task_axes
        if not rest or axis in schedule.overlapping:
            body = spread(expr.minimum(counter * size, extent - size), size)
            body() if is_task else statements.loop(counter, body)
        elif is_task:
            statements.when(counter < whole_tiles, spread(counter * size, size))
            statements.when(counter >= whole_tiles, spread(extent - rest, rest))
        else:
            counter = expr.variable(f"t{axis}", whole_tiles)
            statements.loop(counter, spread(counter * size, size))
            spread(extent - rest, rest)()

    def _store(self, point: _Point) -> None:
        value, position, valid = point
        if valid is not TRUE and valid.lane is None:
            statements.when(valid, lambda: self._store(point._replace(valid=TRUE)))
            return
        if self._kernel.combine != SET:
            old = expr.load(statements.OUTPUT, value.type, position, valid)
            value = expr.apply(self._kernel.combine, old, value)
        statements.store(position, value, valid)
