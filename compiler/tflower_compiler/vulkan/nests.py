"""Builds the shader of any kernel: teams of invocations take outer axes, and loop over the rest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tflower_compiler import expr
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.expr import Expr
from tflower_compiler.loops.points import Point, placements, rewritten_together
from tflower_compiler.loops.statements import loop, when
from tflower_compiler.vulkan import statements
from tflower_compiler.vulkan.reductions import Team, TeamReductions
from tflower_compiler.vulkan.words import QUAD, store_points


@dataclass(frozen=True)
class TeamSchedule:
    """How a kernel is shared out. Each team of invocations takes one tile of the outer axes.

    Its members share the reductions that depend on those axes alone, and then the inner points.
    """

    tiles: tuple[int, ...]
    """How many points of each axis an invocation takes at a time. Each divides its extent."""
    outer_axes: int
    teams: int
    """In a workgroup."""
    team_size: int = 1
    is_interleaved: bool = False
    """Whether neighbouring threads belong to different teams."""
    may_race: bool = False
    """Whether teams may combine into the same element."""
    stride: int = QUAD
    """The most steps of a long reduction in one iteration."""


def _tile_at(
    points: Sequence[Point], axes: Sequence[Expr], tiles: Sequence[int], number: Expr
) -> list[Point]:
    """`points` at each place of the tile that has this `number` in row-major order."""
    counts = [axis.extent // tile for axis, tile in zip(axes, tiles, strict=True)]
    corner = zip(axes, expr.unflatten(number, counts), tiles, strict=True)
    choices = {axis: [n * tile + offset for offset in range(tile)] for axis, n, tile in corner}
    return [point.rewritten(place) for place in placements(choices) for point in points]


def build_teams(kernel: Kernel, schedule: TeamSchedule) -> None:
    """Emits the statements of `kernel`, whose loads read `in0`, `in1`, ..."""
    split, size, tiles = schedule.outer_axes, schedule.team_size, schedule.tiles
    outer, inner = kernel.domain[:split], kernel.domain[split:]
    counts = [extent // tile for extent, tile in zip(kernel.extents, tiles, strict=True)]
    outer_tiles, inner_tiles = math.prod(counts[:split]), math.prod(counts[split:])
    reductions = TeamReductions(schedule.stride)

    def finish(points: Sequence[Point], number: Expr) -> None:
        done = rewritten_together(_tile_at(points, inner, tiles[split:], number), reductions.build)
        store_points(done, combine=kernel.combine, may_race=schedule.may_race)

    def work(team: Team, number: Expr, is_live: Expr) -> None:
        points = rewritten_together(
            _tile_at([Point(*kernel.expressions)], outer, tiles[:split], number),
            lambda roots: reductions.build(roots, frozenset(inner), team),
        )
        counter = expr.variable("n", -(-inner_tiles // size))
        tile = counter * size + team.member
        loop(counter, lambda: when(is_live & (tile < inner_tiles), lambda: finish(points, tile)))

    def invocation(group: Expr, thread: Expr) -> None:
        team = Team(thread, size, schedule.teams if schedule.is_interleaved else 1)
        number = group * schedule.teams + team.number
        if size == 1:
            when(number < outer_tiles, lambda: work(team, number, expr.TRUE))
        else:
            # A team past the end still has to reach the barriers.
            work(team, expr.minimum(number, outer_tiles - 1), number < outer_tiles)

    statements.invocations(-(-outer_tiles // schedule.teams), schedule.teams * size, invocation)
