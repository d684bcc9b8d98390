"""The locals that a reduction's loops add to, and the blocks that a long float sum is cut into.

Each addition rounds at the size of the total so far. One accumulator therefore drifts, and stops
growing altogether after 2**24 equal terms. Blocks of blocks keep every run of additions short.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tflower_compiler import expr
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import bounds, is_symbolic
from tflower_compiler.loops import statements

_TERMS = 32
"""How many terms a block adds.

Equal terms are then off by 3e-7 in each level, and by 2e-6 in TensorFlow's sum.
"""
_PRODUCTS = 256
"""How many products a contraction's innermost block adds, as in TensorFlow's matrix product.

Its register tile goes through memory after each block, which at this length costs under 1%.
"""
_LONGEST_BLOCKED = 2**20
"""A loop of symbolic length has the levels for so many iterations. Each level takes some time."""


class Total(NamedTuple):
    """A local that accumulates a reduction of this `kind`, one of `expr.REDUCTIONS`."""

    local: Expr
    kind: str

    def add(self, term: Expr) -> None:
        if self.kind in expr.CONTRACTIONS and term.op == "mul" and term.type.is_float:
            value = expr.apply("fma", *term.args, self.local)
        else:
            value = expr.apply(expr.REDUCTIONS[self.kind], self.local, term)
        statements.assign(self.local, value)


Step = Callable[[Expr, Sequence[Total]], None]
"""Emits an iteration, given its number and the totals to add to."""


class Accumulators:
    """Makes the totals and loops of one kernel, whose names must all differ."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def start(self, kind: str, like: Expr, lane: Expr | None = None) -> Total:
        """A total of no terms, with the type of `like`, and with its lanes or else with `lane`."""
        lane = lane if like.lane is None else like.lane
        local = expr.local(f"a{next(self._numbers)}", like.type, 1 if lane is None else lane.extent)
        identity = expr.identity_of(expr.REDUCTIONS[kind], like.type)
        statements.assign(local, expr.const(identity, like.type))
        return Total(local, kind)

    def repeat(
        self,
        step: Step,
        count: int,
        blocks: Sequence[int],
        totals: Sequence[Total],
        first: Expr = expr.ZERO,
        end: int | None = None,
    ) -> None:
        """Emits `step` for `count` numbers from `first`, but none from a symbolic `end` on.

        `blocks` is one of `block_sizes`.
        """
        span = math.prod(blocks)
        if is_symbolic(count) and blocks:
            # The last block ends early, since code of its own would double at each level.
            end, count = count, -(-count // span) * span
        whole, rest = divmod(count, span)

        def block(start: Expr, length: int) -> None:
            if not blocks:
                return step(start, totals)
            parts = [self.start(total.kind, total.local) for total in totals]
            self.repeat(step, length, blocks[:-1], parts, start, end)
            for total, part in zip(totals, parts, strict=True):
                total.add(part.local)

        counter = expr.variable(f"k{next(self._numbers)}", whole)
        limit = None if end is None or is_symbolic(count) else (end - first + (span - 1)) // span
        statements.loop(counter, lambda: block(first + counter * span, span), limit)
        if rest:
            block(first + whole * span, rest)


def block_sizes(reductions: Sequence[Expr], trips: Sequence[int], unrolled: int) -> list[list[int]]:
    """For each of some nested loops, how many iterations make a block, how many blocks make one
    of the next level, and so on. The innermost body adds `unrolled` terms to each accumulator.
    """
    sums = [n for n in reductions if n.type.is_float and expr.REDUCTIONS[n.data] == "add"]
    longest = _TERMS if any(node.data == "add" for node in sums) else _PRODUCTS
    sizes: list[list[int]] = [[] for _ in trips]
    run = unrolled
    for levels, count in reversed(list(zip(sizes, trips, strict=True))):
        count = min(bounds(count)[1], _LONGEST_BLOCKED) if is_symbolic(count) else count
        # Two blocks would halve the error at best.
        while sums and count * run > 2 * longest:
            levels.append(_even_share(count, max(longest // run, 1)))
            count, run, longest = -(-count // levels[-1]), 1, _TERMS
        run *= count
    return sizes


def _even_share(count: int, most: int) -> int:
    """A block that is shorter than the others needs code of its own, so a divisor is best."""
    return next((size for size in range(most, most // 2, -1) if count % size == 0), most)
