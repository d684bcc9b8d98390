"""Builds the shader of a contraction, whose axes are a batch, the rows and the columns.

A workgroup takes a block of the result, and each of its threads keeps a tile of that in registers.
A large product passes its operands through workgroup memory. A small one has too few tiles to keep
a GPU busy, so several threads share each tile's depth, and add up through workgroup memory.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tflower_compiler import expr
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.expr import Expr
from tflower_compiler.loops.accumulators import Total
from tflower_compiler.loops.points import Point, Rewrite
from tflower_compiler.loops.reductions import outermost_reductions
from tflower_compiler.loops.statements import loop, when
from tflower_compiler.vulkan import statements
from tflower_compiler.vulkan.reductions import Team, TeamReductions
from tflower_compiler.vulkan.words import QUAD, store_points

_LEFT, _RIGHT, _SUMS = "left", "right", "sums"


class Shape(NamedTuple):
    rows: int
    columns: int

    @property
    def size(self) -> int:
        return self.rows * self.columns


@dataclass(frozen=True)
class BlockSchedule:
    tile: Shape
    threads: Shape
    team_size: int = 1
    """How many threads share the depth of each tile."""
    staged_depth: int = 0
    """How much of the depth is in workgroup memory at a time. It divides the depth."""
    loops_over_tail: bool = False
    """Whether what follows the sum is a loop over the tile's rows. With a team it always is."""
    stride: int = QUAD
    """The most steps of the depth in one iteration, unless it is staged."""

    @property
    def block(self) -> Shape:
        return Shape(self.tile.rows * self.threads.rows, self.tile.columns * self.threads.columns)


def build_blocks(kernel: Kernel, schedule: BlockSchedule) -> None:
    """Emits the statements of `kernel`, whose one reduction is a sum of 32-bit products."""
    batches, *extents = kernel.extents
    counts = [batches, *(-(-size // part) for size, part in zip(extents, schedule.block))]

    def invocation(group: Expr, thread: Expr) -> None:
        _Block(kernel, schedule, expr.unflatten(group, counts), thread).build()

    threads = schedule.threads.size * schedule.team_size
    statements.invocations(math.prod(counts), threads, invocation)


class _Block:
    """Builds one workgroup's part of the product.

    Tiles that hang over an edge compute its last row or column again, and store nothing.
    """

    def __init__(
        self, kernel: Kernel, schedule: BlockSchedule, block: Sequence[Expr], thread: Expr
    ) -> None:
        self._kernel, self._schedule, self._thread = kernel, schedule, thread
        [self._sum] = outermost_reductions(kernel.expressions)
        self._reductions = TeamReductions(schedule.stride)
        self._team = Team(thread, schedule.team_size, schedule.threads.columns)
        self._batch, *self._block = block
        self._inside = expr.unflatten(self._team.number, schedule.threads)
        rows, columns = schedule.tile
        self._offsets = list(itertools.product(range(rows), range(columns)))

    def build(self) -> None:
        schedule = self._schedule
        sums = [self._placer(*offset)[0](self._sum) for offset in self._offsets]
        if schedule.staged_depth:
            totals = self._staged(sums)
        else:
            totals = self._reductions.accumulate(sums, self._team)
        if schedule.team_size > 1 or schedule.loops_over_tail:
            self._finish_by_rows(totals)
        else:
            self._finish(self._offsets, totals)

    def _clamped(self, axis: int, tile: Expr, size: int, offset: Expr | int) -> tuple[Expr, Expr]:
        """The index at `offset` in a tile of `size`, kept inside the axis, and whether it was."""
        extent = self._kernel.extents[1 + axis]
        if extent % size:
            return expr.minimum(tile * size + offset, extent - 1), tile * size + offset < extent
        return expr.minimum(tile, extent // size - 1) * size + offset, tile < extent // size

    def _placer(self, *offsets: Expr | int) -> tuple[Rewrite, Expr]:
        """The substitution for one point of this thread's tile, and whether the point exists."""
        index, exists = [self._batch], expr.TRUE
        for axis, offset in enumerate(offsets):
            tile = self._block[axis] * self._schedule.threads[axis] + self._inside[axis]
            position, is_inside = self._clamped(axis, tile, self._schedule.tile[axis], offset)
            index.append(position)
            exists &= is_inside
        return expr.substituter(dict(zip(self._kernel.domain, index, strict=True))), exists

    def _finish(self, offsets: Sequence[tuple[Expr | int, int]], totals: Sequence[Expr]) -> None:
        marker = expr.local("total", self._sum.type)
        tail = self._kernel.rewritten(expr.rewriter({self._sum: marker}.get))
        points = []
        for offset, total in zip(offsets, totals, strict=True):
            place, exists = self._placer(*offset)
            fill = expr.rewriter({marker: total}.get)
            value, position, valid = (fill(place(part)) for part in tail.expressions)
            points.append(Point(value, position, valid & exists))
        store_points(points, combine=self._kernel.combine)

    def _finish_by_rows(self, totals: Sequence[Expr]) -> None:
        """Stores the sums in a buffer, and runs the tail on them in a loop over the tile's rows.

        The members of a team take different rows, and add up each other's parts.
        """
        tile, team = self._schedule.tile, self._team
        is_shared = team.size > 1
        shape = [
            team.size,
            tile.rows,
            self._schedule.threads.size if is_shared else 1,
            tile.columns,
        ]

        def slot(member: Expr | int, row: Expr | int, column: int) -> Expr:
            return expr.flatten([member, row, team.number if is_shared else 0, column], shape)

        statements.declare(_SUMS, math.prod(shape), "workgroup" if is_shared else "private")
        slots = (slot(team.member, *offset) for offset in self._offsets)
        store_points(map(Point, totals, slots), _SUMS)
        if is_shared:
            statements.barrier()
        counter = expr.variable("n", -(-tile.rows // team.size))
        row = counter * team.size + team.member

        def whole(column: int) -> Expr:
            slots = (slot(member, row, column) for member in range(team.size))
            parts = (expr.load(_SUMS, self._sum.type, position) for position in slots)
            return functools.reduce(operator.add, parts)

        def finish_row() -> None:
            columns = range(tile.columns)
            self._finish([(row, column) for column in columns], [*map(whole, columns)])

        loop(counter, lambda: when(row < tile.rows, finish_row))

    def _staged(self, sums: Sequence[Expr]) -> list[Expr]:
        schedule, type_ = self._schedule, self._sum.type
        (rows, columns), depth = schedule.block, schedule.staged_depth
        product, *bound = self._sum.args
        extents = [variable.extent for variable in bound]
        batch_axis, row_axis, column_axis = self._kernel.domain
        left, right = sorted(product.args, key=lambda side: column_axis in side.variables)
        # The gap after each row puts neighbouring rows in different banks.
        left_shape, right_shape = (rows, depth + QUAD), (depth, columns)
        statements.declare(_LEFT, math.prod(left_shape))
        statements.declare(_RIGHT, math.prod(right_shape))

        def element(side: Expr, axis: Expr, index: Expr, step: Expr) -> Expr:
            steps = zip(bound, expr.unflatten(step, extents), strict=True)
            return expr.substitute(side, {batch_axis: self._batch, axis: index, **dict(steps)})

        def left_point(start: Expr, row: Expr, quad: Expr, offset: int) -> Point:
            index, _ = self._clamped(0, self._block[0] * rows + row, 1, 0)
            step = quad * QUAD + offset
            return Point(
                element(left, row_axis, index, start + step), expr.flatten([row, step], left_shape)
            )

        def right_point(start: Expr, step: Expr, quad: Expr, offset: int) -> Point:
            index, _ = self._clamped(1, self._block[1] * (columns // QUAD) + quad, QUAD, offset)
            position = expr.flatten([step, quad * QUAD + offset], right_shape)
            return Point(element(right, column_axis, index, start + step), position)

        def multiply(stage: Expr, totals: Sequence[Total]) -> None:
            start = stage * depth
            self._copy(_LEFT, rows, depth // QUAD, functools.partial(left_point, start))
            self._copy(_RIGHT, depth, columns // QUAD, functools.partial(right_point, start))
            statements.barrier()
            first_row, first_column = map(operator.mul, self._inside, schedule.tile)
            for step in range(depth):
                for total, (row, column) in zip(totals, self._offsets, strict=True):
                    a = expr.load(_LEFT, type_, expr.flatten([first_row + row, step], left_shape))
                    b = expr.load(_RIGHT, type_, first_column + (step * columns + column))
                    total.add(expr.apply(product.op, a, b))
            statements.barrier()

        return self._reductions.in_steps(sums, math.prod(extents) // depth, depth, multiply)

    def _copy(
        self, buffer: str, rows: int, quads: int, point: Callable[[Expr, Expr, int], Point]
    ) -> None:
        """The threads fill `buffer` together, four words at a time."""
        for start in range(0, rows * quads, self._thread.extent):
            number = self._thread + start
            row, quad = number // quads, number % quads
            points = [point(row, quad, offset) for offset in range(QUAD)]
            store_points((p._replace(valid=number < rows * quads) for p in points), buffer)
