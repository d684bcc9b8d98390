"""Emits one reduction for all points of a small tile, whose totals stay in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

from tflower_compiler import expr
from tflower_compiler.expr import FALSE, I8, I16, I32, TRUE, Expr
from tflower_compiler.loops import statements
from tflower_compiler.loops.accumulators import Accumulators, Total, block_sizes
from tflower_compiler.loops.points import placements
from tflower_compiler.loops.schedule import offsets_of
from tflower_compiler.micro.cores import Core

WORD = I32.size


def conjuncts(condition: Expr) -> list[Expr]:
    if condition.op == "and":
        return [part for arg in condition.args for part in conjuncts(arg)]
    return [condition]


def border_tests(value: Expr) -> list[Expr]:
    """The conditions on indices alone by which `value` chooses, as padding does."""
    conditions = (node.args[0] for node in expr.walk(value) if node.op == "select")
    return list(
        dict.fromkeys(x for whole in conditions for x in conjuncts(whole) if not x.has_load)
    )


def word_at(load: Expr, axis: Expr, start: Expr) -> Expr | None:
    """The word that holds a load of bytes at four points of `axis`, if that word is aligned."""
    index, valid = load.args
    if valid is not TRUE or expr.stride_along(index, axis) != 1:
        return None
    first = expr.substitute(index, {axis: start})
    return expr.load(load.data, I32, first // WORD) if first % WORD is expr.ZERO else None


def _pairs(side: Expr, axis: Expr, start: Expr) -> list[Expr] | None:
    """A side of a product at four points of `axis`, as pairs of halves: the even, then the odd."""
    offset, fits = 0, I16.low <= side.low and side.high <= I16.high
    if side.op == "add" and side.args[1].is_const:
        side, offset = side.args[0], side.args[1].data
    if not fits or side.op != "cast" or (load := side.args[0]).op != "load" or load.type is not I8:
        return None
    if (word := word_at(load, axis, start)) is None:
        return None
    both = (offset & 0xFFFF) * 0x10001
    return [expr.apply(op, word, both) for op in ("even_bytes", "odd_bytes")]


class TileSums:
    """The totals of `reduction` at each point of the variables `tile`, in row-major order.

    `widths` says how many steps of each of the reduction's axes an iteration takes.
    """

    def __init__(
        self,
        reduction: Expr,
        tile: Sequence[Expr],
        widths: Mapping[Expr, int],
        accumulators: Accumulators,
        target: Core,
    ) -> None:
        self._reduction, self._tile, self._widths = reduction, tile, widths
        self._accumulators, self._numbers = accumulators, itertools.count()
        body, *depth = reduction.args
        self._has_pairs = target.has_dsp and body.op == "mul" and body.type is I32
        self._has_pairs &= expr.REDUCTIONS[reduction.data] == "add"
        self.places = placements({axis: offsets_of(axis.extent, 1) for axis in tile})
        trips = [axis.extent // widths[axis] for axis in depth]
        blocks = block_sizes([reduction], trips, math.prod(widths.values()))
        self._blocks = dict(zip(depth, blocks, strict=True))

    def build(self) -> list[Expr]:
        body, *depth = self._reduction.args
        totals = [self._accumulators.start(self._reduction.data, body) for _ in self.places]
        self._descend(body, depth, totals)
        return [total.local for total in totals]

    def _adds_nothing(self, term: Expr) -> bool:
        kind = self._reduction.data
        if kind in expr.CONTRACTIONS and term.op == "mul":
            return any(side.is_const and side.data == 0 for side in term.args)
        return term.is_const and term.data == expr.identity_of(expr.REDUCTIONS[kind], term.type)

    def _descend(self, body: Expr, axes: Sequence[Expr], totals: Sequence[Total]) -> None:
        """Taps in the padding are left out, as soon as the loops so far can tell them."""
        tests = [
            test
            for test in border_tests(body)
            if test.variables.isdisjoint([*axes, *self._tile])
            and self._adds_nothing(expr.replaced(body, {test: FALSE}))
        ]
        body = expr.replaced(body, dict.fromkeys(tests, TRUE))
        if not self._adds_nothing(body):
            emit = self._loop if axes else self._add
            statements.when(expr.all_of(tests), lambda: emit(body, axes, totals))

    def _loop(self, body: Expr, axes: Sequence[Expr], totals: Sequence[Total]) -> None:
        axis, *inner = axes
        width = self._widths[axis]

        def steps(start: Expr, count: int, totals: Sequence[Total]) -> None:
            while count:
                is_word = count >= WORD and not inner and self._add_dots(body, axis, start, totals)
                if not is_word:
                    self._descend(expr.substitute(body, {axis: start}), inner, totals)
                done = WORD if is_word else 1
                start, count = start + done, count - done

        whole, rest = divmod(axis.extent, width)
        self._accumulators.repeat(
            lambda number, totals: steps(number * width, width, totals),
            whole,
            self._blocks[axis],
            totals,
        )
        steps(expr.const(whole * width), rest, totals)

    def _both_sides(self, term: Expr, axis: Expr, start: Expr) -> list[tuple[Expr, Expr]] | None:
        if not self._has_pairs or term.op != "mul":
            return None
        left, right = (_pairs(side, axis, start) for side in term.args)
        return list(zip(left, right, strict=True)) if left and right else None

    def _add_dots(self, body: Expr, axis: Expr, start: Expr, totals: Sequence[Total]) -> bool:
        """Takes four steps of a product of bytes, in two dot products for each total."""
        found = [self._both_sides(place(body), axis, start) for place in self.places]
        if not all(found):
            return False
        dots = [expr.apply("dot_s16", *pair) for pairs in found for pair in pairs or ()]
        self._add_terms([total for total in totals for _ in range(2)], dots)
        return True

    def _add(self, body: Expr, axes: Sequence[Expr], totals: Sequence[Total]) -> None:
        """One step. A depthwise one reads four channels at a time."""
        terms = [place(body) for place in self.places]
        if len(self._tile) == 1 and (column := self._tile[0]).extent % WORD == 0:
            for first in range(0, column.extent, WORD):
                pairs = self._both_sides(body, column, expr.const(first))
                for parity, (left, right) in enumerate(pairs or ()):
                    terms[first + parity] = (left << 16 >> 16) * (right << 16 >> 16)
                    terms[first + parity + 2] = (left >> 16) * (right >> 16)
        self._add_terms(totals, terms)

    def _add_terms(self, totals: Sequence[Total], terms: Sequence[Expr]) -> None:
        """Each statement would load from the patch anew, so locals hold what they share."""
        held: dict[Expr, Expr] = {}
        for total, term in zip(totals, terms, strict=True):
            for load in expr.loads_in(term):
                if load.data == statements.TILE and load not in held:
                    held[load] = expr.local(f"held{next(self._numbers)}", load.type)
                    statements.assign(held[load], load)
            total.add(expr.replaced(term, held))
