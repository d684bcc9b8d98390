"""Builds the shader of any kernel: teams of invocations take the outer axes and loop over the rest.

A tile is unrolled by substitution, as in `loops.nests`, so that its points share their loads.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tflower_compiler import expr
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.expr import Expr
from tflower_compiler.loops.statements import loop, when
from tflower_compiler.vulkan import statements
from tflower_compiler.vulkan.reductions import ReductionBuilder, Team
from tflower_compiler.vulkan.words import Point, store_points


@dataclass(frozen=True)
class TeamSchedule:
    """A team shares the reductions that depend on the outer axes alone, and the inner points."""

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
    unrolls: bool = True
    """Whether reductions take several steps in each iteration."""


def as_points(parts: Sequence[Expr]) -> list[Point]:
    width = len(Point._fields)
    return [Point(*parts[start : start + width]) for start in range(0, len(parts), width)]


def _tile_at(
    roots: Sequence[Expr], axes: Sequence[Expr], tiles: Sequence[int], number: Expr
) -> list[Expr]:
    """`roots` at each point of the tile that has this `number` in row-major order."""
    counts = [axis.extent // tile for axis, tile in zip(axes, tiles, strict=True)]
    starts = [n * tile for n, tile in zip(expr.unflatten(number, counts), tiles, strict=True)]
    placed: list[Expr] = []
    for offsets in itertools.product(*map(range, tiles)):
        index = (start + offset for start, offset in zip(starts, offsets, strict=True))
        placed += map(expr.substituter(dict(zip(axes, index, strict=True))), roots)
    return placed


def build_teams(kernel: Kernel, schedule: TeamSchedule) -> None:
    """Emits the statements of `kernel`, whose loads read `in0`, `in1`, ..."""
    split, size, tiles = schedule.outer_axes, schedule.team_size, schedule.tiles
    outer, inner = kernel.domain[:split], kernel.domain[split:]
    counts = [extent // tile for extent, tile in zip(kernel.extents, tiles, strict=True)]
    outer_tiles, inner_tiles = math.prod(counts[:split]), math.prod(counts[split:])
    reductions = ReductionBuilder(schedule.unrolls)

    def finish(roots: Sequence[Expr], number: Expr) -> None:
        parts = reductions.build(_tile_at(roots, inner, tiles[split:], number))
        store_points(as_points(parts), combine=kernel.combine, may_race=schedule.may_race)

    def work(team: Team, number: Expr, is_live: Expr) -> None:
        roots = _tile_at(kernel.expressions, outer, tiles[:split], number)
        roots = reductions.build(roots, frozenset(inner), team)
        counter = expr.variable("n", -(-inner_tiles // size))
        tile = counter * size + team.member
        loop(counter, lambda: when(is_live & (tile < inner_tiles), lambda: finish(roots, tile)))

    def invocation(group: Expr, thread: Expr) -> None:
        team = Team(thread, size, schedule.teams if schedule.is_interleaved else 1)
        number = group * schedule.teams + team.number
        if size == 1:
            when(number < outer_tiles, lambda: work(team, number, expr.TRUE))
        else:
            # A team past the end still has to reach the barriers.
            work(team, expr.minimum(number, outer_tiles - 1), number < outer_tiles)

    statements.invocations(-(-outer_tiles // schedule.teams), schedule.teams * size, invocation)
