"""Turns reductions into loops, which one invocation runs alone or a team of them shares."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tflower_compiler import expr
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import is_symbolic, typical
from tflower_compiler.loops.accumulators import Accumulators, Step, Total, block_sizes
from tflower_compiler.loops.points import Point
from tflower_compiler.loops.reductions import build_reductions
from tflower_compiler.loops.statements import assign, when
from tflower_compiler.vulkan import statements
from tflower_compiler.vulkan.words import QUAD, store_points
from tflower_runtime.vulkan.program import WORD_BYTES

_PARTIALS = "partials"
_MOST_UNROLLED_STEPS = 32
"""The most steps of a reduction in one iteration. A judgement: a 5x5 window fits whole."""
_MOST_UNROLLED_TERMS = 512
"""The most terms in one iteration, over all sums of a tile.

A judgement: a driver's compile time grows with the shader, and the largest tile keeps 8 steps.
"""
_RADIX = 8
"""How many partial sums a member joins between two barriers.

A judgement: a team of 64 then needs two rounds, where joining pairs would take six.
"""


class Team(NamedTuple):
    """`size` threads of a workgroup that are `stride` apart, among them `thread`."""

    thread: Expr = expr.ZERO
    size: int = 1
    stride: int = 1

    @property
    def member(self) -> Expr:
        return self.thread // self.stride % self.size

    @property
    def number(self) -> Expr:
        """Which of the workgroup's teams this is."""
        return self.thread // (self.stride * self.size) * self.stride + self.thread % self.stride


ALONE = Team()


def _unrolled_steps(extents: Sequence[int], reductions: int, team: Team, stride: int) -> int:
    """The steps of one iteration: whole inner axes if short, or else whole loads of four words."""
    most = min(_MOST_UNROLLED_STEPS, _MOST_UNROLLED_TERMS // reductions)
    most = min(most, typical(math.prod(extents)) // team.size)
    whole_axes = [math.prod(extents[axis:]) for axis in range(len(extents))]
    powers = (QUAD << shift for shift in range((stride // QUAD).bit_length()))
    parts = [steps for steps in powers if extents[-1] % steps == 0]
    return max((n for n in whole_axes + parts if not is_symbolic(n) and n <= most), default=1)


class TeamReductions:
    """Builds the reductions of one shader."""

    def __init__(self, stride: int = QUAD) -> None:
        """An iteration takes up to `stride` steps of a long axis. With 1, nothing is unrolled."""
        self._stride = stride
        self._accumulators = Accumulators()
        self._has_partials = False

    def build(
        self, roots: Sequence[Expr], waiting: frozenset[Expr] = frozenset(), team: Team = ALONE
    ) -> list[Expr]:
        """See `build_reductions`. Every member of `team` gets the totals."""

        def build_group(group: Sequence[Expr]) -> list[Expr]:
            parts = zip(group, self.accumulate(group, team), strict=True)
            return [self._combined(node.data, part, team) for node, part in parts]

        return build_reductions(roots, waiting, build_group)

    def accumulate(self, group: Sequence[Expr], team: Team = ALONE) -> list[Expr]:
        """This member's part of each reduction of `group`, which all have the same axes."""
        bound = group[0].args[1:]
        extents = [variable.extent for variable in bound]
        width = _unrolled_steps(extents, len(group), team, self._stride) if self._stride > 1 else 1
        chunks = math.prod(extents) // width

        def add_chunk(chunk: Expr, totals: Sequence[Total]) -> None:
            for step in range(width):
                index = expr.unflatten(chunk * width + step, extents)
                place = expr.substituter(dict(zip(bound, index, strict=True)))
                terms = self.build([place(node.args[0]) for node in group])
                for total, term in zip(totals, terms, strict=True):
                    total.add(term)

        def take_turn(turn: Expr, totals: Sequence[Total]) -> None:
            chunk = turn * team.size + team.member
            when(chunk < chunks, lambda: add_chunk(chunk, totals))

        return self.in_steps(group, -(-chunks // team.size), width, take_turn)

    def in_steps(self, group: Sequence[Expr], count: int, width: int, step: Step) -> list[Expr]:
        """The totals of `group`, to which `step` adds `width` terms, `count` times."""
        totals = [self._accumulators.start(node.data, node) for node in group]
        [blocks] = block_sizes(group, [count], width)
        self._accumulators.repeat(step, count, blocks, totals)
        return [total.local for total in totals]

    def _combined(self, kind: str, part: Expr, team: Team) -> Expr:
        """Combines the members' `part`s through workgroup memory, and gives each member the whole.

        Each round joins the members whose numbers differ in one digit of base `_RADIX`.
        """
        thread, stride, end = team.thread, team.stride, team.stride * team.size
        stored = part.type if part.type.size >= WORD_BYTES else expr.I32
        combine = functools.partial(expr.apply, expr.REDUCTIONS[kind])
        while stride < end:
            if self._has_partials:
                statements.barrier()
            else:
                statements.declare(_PARTIALS, 2 * thread.extent)
                self._has_partials = True
            store_points([Point(expr.cast(part, stored), thread)], _PARTIALS)
            statements.barrier()
            radix = min(_RADIX, end // stride)
            first = thread // (stride * radix) * (stride * radix) + thread % stride
            loads = (expr.load(_PARTIALS, stored, first + n * stride) for n in range(radix))
            assign(part, functools.reduce(combine, (expr.cast(x, part.type) for x in loads)))
            stride *= radix
        return part
