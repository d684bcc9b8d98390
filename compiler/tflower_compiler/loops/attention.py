"""Builds the loops of an attention, in which a task takes some rows through blocks of keys.

For each row a task keeps the highest score so far, the sum of the powers and the weighted sum of
the values, and scales both sums down when the highest score rises (the online softmax). Each step
is a small kernel on the task's tile. Keys and values are read where they lie.

A block is left out if its weights are all zero in float32. That is tested from the mask alone, then
with the size of the keys, and last from the scores.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tflower_compiler import expr
from tflower_compiler.core.attention import LARGEST, PROBABILITY, PRODUCT, Attention
from tflower_compiler.core.kernels import Kernel, domain_of
from tflower_compiler.core.layouts import clamped_index
from tflower_compiler.core.rewriting import points
from tflower_compiler.expr import F32, F64, I32, I64, ZERO, Expr
from tflower_compiler.expr.sizes import bounds, is_symbolic
from tflower_compiler.loops import elementary, statements
from tflower_compiler.loops.attention_plans import Partial, Plan, digits
from tflower_compiler.loops.attention_tiles import Array, Block, Element, Tile
from tflower_compiler.loops.schedule import SQUARE

REACH = expr.local("reach", F32)
"""In a ceiling, a bound on the size of the products."""

_FARTHEST = float(np.nextafter(np.float32(LARGEST), np.float32(0)))
"""The largest product that has not overflowed, to infinity or to TFLite's largest float."""
_VANISHING = -104.0
"""Below this, `exp` rounds to zero in float32."""
_ROUNDING_MARGIN = 1.01
"""Far more than rounding can add to a sum of products over the widest head."""
_MASKING_DEPTH = 4096.0
"""A block whose ceiling is this far below the highest is taken last. That changes only the order.

Masks subtract 10,000 or more, and biases far less.
"""
_MOST_FLOAT32_BLOCKS = 64
"""More blocks are added up in float64. It is the longest run in `accumulators`' sums."""
_SHORT_BLOCK = 16
"""A symbolic number of keys ends in blocks of so many: one of the widest vectors."""

Ceiling = Callable[[Expr], Expr]
"""For the number of a block, a bound on a task's scores there, in terms of `REACH`."""


def build_attention(attention: Attention, plan: Plan, ceiling: Ceiling | None) -> None:
    """Emits the statements of a kernel. Without a `ceiling` it takes every block."""
    task, few = _Task(attention, plan), plan.for_few_rows

    def build() -> None:
        if few is None:
            return task.build(ceiling)
        # They all lie in the first band, so its ceiling holds for them.
        is_few = expr.const(points(plan.rows)) <= max(plan.height // SQUARE, few.height)
        statements.when(~is_few, lambda: task.build(ceiling))
        each = functools.partial(_Task(attention, few).build, ceiling)
        statements.when(is_few, lambda: statements.loop(few.band, each))

    statements.tasks([plan.batch, plan.band, task.share], build)


class _Visit(NamedTuple):
    """The keys and values of a block that starts at `start`."""

    start: Expr
    keys: Block
    values: Block
    end: int | None
    """The number of keys, if the block may reach past it. The last key then repeats."""

    def place(self, n: Expr) -> Expr:
        return _place(self.start + n, self.end)

    def counted(self, n: Expr, term: Expr) -> Expr:
        """`term`, but zero for a repeat."""
        return term if self.end is None else expr.select(self.start + n < self.end, term, 0)

    @property
    def length(self) -> int:
        return self.keys.extents[0]


class _Task:
    def __init__(self, attention: Attention, plan: Plan) -> None:
        self._attention, self._plan = attention, plan
        self.share = expr.variable("share", plan.shares)
        self._blocks = -(-attention.place.extent // plan.block)
        self._turns = -(-self._blocks // plan.shares)
        self._width = points(attention.columns)
        self._tile = tile = Tile(plan)
        wide = F64 if bounds(self._turns)[1] > _MOST_FLOAT32_BLOCKS else F32
        self._queries, self._scores = tile.array(attention.depth.extent), tile.array(plan.block)
        self._totals, self._sum = tile.array(self._width, wide), tile.array(1, wide)
        self._highest, self._peak, self._scale = (tile.array(1) for _ in range(3))
        self._flag = expr.load(statements.TILE, I32, expr.const(tile.reserve(1, I32)))

    def build(self, ceiling: Ceiling | None) -> None:
        query, depth = self._attention.query, self._attention.depth
        self._tile.fill(self._queries, lambda n, row: self._at(query, row, {depth: n}))
        for array, first in (self._totals, 0), (self._sum, 0), (self._highest, -LARGEST):
            self._tile.clear(array, first)
        if ceiling is None:
            self._take_all()
        else:
            self._take_unmasked(ceiling)
        if self._plan.shares == 1:
            self._store_result()
        else:
            self._store_partial()

    def _take_all(self) -> None:
        turn = expr.variable("turn", self._turns)
        block = self.share * self._turns + turn

        def take(visit: _Visit) -> None:
            self._score(visit, visit.values)
            self._absorb(visit, self._following(block, block + 1 < self._blocks, ZERO))

        statements.loop(turn, lambda: self._for_each_length(block, take))

    def _take_unmasked(self, ceiling: Ceiling) -> None:
        """Starts with the first open block, against whose scores the masked ones vanish.

        Each share gets a run of the open blocks, and then its part of the rest. One that starts
        with a masked block learns the first one's scores in a turn before, and adds nothing there.
        """
        plan, blocks, scalar = self._plan, self._blocks, self._tile.scalar

        def bound(block: Expr, reach: Expr | float = 0) -> Expr:
            size = reach if isinstance(reach, Expr) else expr.const(reach, F32)
            return expr.rewriter({REACH: size}.get)(ceiling(block))

        def is_masked(block: Expr) -> Expr:
            return bound(block % blocks) < level

        def over_blocks(name: str, kind: str, term: Callable[[Expr], Expr]) -> Expr:
            return clamped_index(scalar(name, expr.reduce(kind, [blocks], term)), blocks)

        level = scalar("level", expr.reduce("max", [blocks], bound) - _MASKING_DEPTH)
        first = over_blocks("first", "min", lambda n: expr.select(is_masked(n), blocks, _word(n)))
        turn = expr.variable("turn", self._turns + (plan.shares > 1))
        step, is_own, is_due = turn, expr.TRUE, expr.TRUE
        if plan.shares > 1:
            opened = over_blocks("open", "add", lambda n: _word(~is_masked(n)))
            run, done, is_own = (opened + plan.shares - 1) // plan.shares, turn - 1, turn > 0
            own = expr.select(done < run, self.share * run + done, done * plan.shares + self.share)
            step = expr.select(is_own, own, 0)
            is_due = expr.select(is_own, own < blocks, is_masked(first + self.share * run))
        block = clamped_index(expr.local("taken", I32), blocks - 1)
        floor = expr.local("floor", F32)
        queries = scalar("queries", self._size_of_queries()) if plan.is_tall else ZERO

        def take_turn() -> None:
            scalar("taken", _word((first + step) % blocks))
            scalar("floor", self._over_rows("min", self._highest))
            may_count = is_due & ~self._vanishes(bound(block, _FARTHEST) - floor)
            statements.when(may_count, lambda: self._for_each_length(block, measure))

        def measure(visit: _Visit) -> None:
            """Reading the keys costs little beside the products of a tall tile."""

            def test() -> None:
                reach = scalar("size", _largest(visit.keys) * queries)
                self._set_flag(~self._vanishes(bound(block, reach) - floor))

            if not plan.is_tall:
                return weigh(visit)
            self._set_flag(expr.TRUE)
            statements.when(self._vanishes(bound(block) - floor), test)
            statements.when(self._flag.ne(0), lambda: weigh(visit))

        def weigh(visit: _Visit) -> None:
            # Memory is asked only for what will probably be read.
            likely = expr.select(is_own & ~is_masked(block), block, first)
            self._score(visit, self._visit(likely * plan.block).values)
            gaps = self._over_rows("max", lambda *at: self._peak(*at) - self._highest(*at))
            counts = is_own & ~self._vanishes(scalar("gap", gaps))
            ahead = self._following(block, (block + 1 < blocks) & ~is_masked(block + 1), first)
            statements.when(counts, lambda: self._absorb(visit, ahead))
            statements.when(~is_own, self._raise_highest)

        statements.loop(turn, take_turn)

    def _following(self, block: Expr, goes_on: Expr, first: Expr) -> Block:
        """The keys after `block`, or else the `first` of the next batch, which is the next task."""
        plan, last = self._plan, self._plan.batch.extent - 1
        batch = expr.select(goes_on, plan.batch, expr.minimum(plan.batch + 1, last))
        start = expr.select(goes_on, block + 1, first) * plan.block
        return self._visit(start, batch=batch).keys

    def _for_each_length(self, block: Expr, take: Callable[[_Visit], None]) -> None:
        """A last block that is shorter has code of its own."""
        size = self._plan.block
        whole, rest = divmod(self._attention.place.extent, size)
        start, end = expr.minimum(block, whole - 1) * size, expr.const(whole * size)
        if is_symbolic(whole):
            start = block * size
        statements.when(block < whole, lambda: take(self._visit(start)))
        if is_symbolic(rest):
            turn = expr.variable("short", size // _SHORT_BLOCK)
            visit = self._visit(end + turn * _SHORT_BLOCK, _SHORT_BLOCK, end=whole * size + rest)
            count = (expr.const(rest) + (_SHORT_BLOCK - 1)) // _SHORT_BLOCK
            is_last = block.eq(whole) & (count > 0)
            statements.when(is_last, lambda: statements.loop(turn, lambda: take(visit), count))
        elif rest:
            statements.when(block.eq(whole), lambda: take(self._visit(end, rest)))

    def _visit(
        self,
        start: Expr,
        count: int | None = None,
        batch: Expr | None = None,
        end: int | None = None,
    ) -> _Visit:
        attention = self._attention
        others = {} if batch is None else digits(batch, self._plan.batches)

        def block(side: Expr, axes: Sequence[Expr]) -> Block:
            def element(n: Expr, entry: Expr) -> Expr:
                place = {attention.place: _place(start + n, end), **digits(entry, axes)}
                return self._at(side, ZERO, place | others)

            return Block(element, (count or self._plan.block, points(axes)))

        keys = block(attention.key, [attention.depth])
        return _Visit(start, keys, block(attention.value, attention.columns), end)

    def _score(self, visit: _Visit, ahead: Block) -> None:
        """Finds the scores of a block, and the peak of each row's."""
        attention, tile, scores = self._attention, self._tile, self._scores
        key, depth = tile.operand(visit.keys), [attention.depth.extent]

        def product(n: Expr, row: Expr) -> Expr:
            return expr.reduce(expr.CONTRACT, depth, lambda d: self._queries(d, row) * key(n, d))

        tile.multiply(scores, product, visit.length, ahead)
        self._rework(visit, attention.score, PRODUCT)
        tile.fill(self._peak, self._over_scores("max", visit))

    def _absorb(self, visit: _Visit, ahead: Block) -> None:
        """Adds the values of a block to the totals, by their scores."""
        attention, tile, scores, highest = self._attention, self._tile, self._scores, self._highest
        # With powers that add up to 1 at most, the totals overflow no sooner than the result.
        halvings = _bit_length(attention.place.extent - 1)

        def rise(n: Expr, row: Expr) -> Expr:
            gap = expr.minimum(highest(n, row) - self._peak(n, row), 0)
            return elementary.decay(gap * attention.sharpness, 0)

        def power(n: Expr, row: Expr) -> Expr:
            gap = scores(n, row) - highest(ZERO, row)
            return visit.counted(n, elementary.decay(gap * attention.sharpness, halvings))

        def added(array: Array, term: Element) -> Element:
            def total(n: Expr, row: Expr) -> Expr:
                parts = array(n, row), self._scale(ZERO, row), term(n, row)
                return expr.apply("fma", *(expr.cast(part, array.type) for part in parts))

            return total

        def weighted(column: Expr, row: Expr) -> Expr:
            keys = [visit.length]
            return expr.reduce(expr.CONTRACT, keys, lambda n: scores(n, row) * value(n, column))

        tile.fill(self._scale, rise)
        self._raise_highest()
        tile.fill(scores, power, visit.length)
        tile.fill(self._sum, added(self._sum, self._over_scores("add", visit)))
        self._rework(visit, attention.weight, PROBABILITY)
        # A repeat of an infinite value would make NaN of its zero weight.
        values = visit.values._replace(
            element=lambda n, column: visit.counted(n, visit.values.element(n, column))
        )
        value = tile.operand(values)
        tile.multiply(self._totals, added(self._totals, weighted), self._width, ahead)

    def _rework(self, visit: _Visit, formula: Expr, old: Expr) -> None:
        """Replaces each of the scores by `formula`, in which `old` stands for it."""

        def new(n: Expr, row: Expr) -> Expr:
            placed = self._at(formula, row, {self._attention.place: visit.place(n)})
            return expr.rewriter({old: self._scores(n, row)}.get)(placed)

        if formula is not old:
            self._tile.fill(self._scores, new, visit.length)

    def _raise_highest(self) -> None:
        highest, peak = self._highest, self._peak
        self._tile.fill(highest, lambda *at: expr.maximum(highest(*at), peak(*at)))

    def _over_scores(self, kind: str, visit: _Visit) -> Element:
        return lambda _, row: expr.reduce(kind, [visit.length], lambda n: self._scores(n, row))

    def _over_rows(self, kind: str, element: Element) -> Expr:
        return expr.reduce(kind, [self._plan.height], functools.partial(element, ZERO))

    def _at(self, part: Expr, row: Expr, others: dict[Expr, Expr]) -> Expr:
        return expr.substitute(part, self._plan.axes_at(row) | others)

    def _vanishes(self, gap: Expr) -> Expr:
        return gap * self._attention.sharpness < _VANISHING

    def _set_flag(self, condition: Expr) -> None:
        statements.store(self._flag.args[0], _word(condition), buffer=statements.TILE)

    def _size_of_queries(self) -> Expr:
        """Times the largest entry of some keys, it bounds every product with them."""

        def size(_: Expr, row: Expr) -> Expr:
            return expr.reduce("add", [self._queries.length], lambda n: abs(self._queries(n, row)))

        self._tile.fill(self._peak, size)
        return self._over_rows("max", self._peak) * _ROUNDING_MARGIN

    def _store_result(self) -> None:
        total = expr.local("total", F32)
        tail, inverse = self._attention.finished(total), self._attention.inverse

        def result(column: Expr, row: Expr) -> Kernel:
            axes = self._plan.axes_at(row) | digits(column, self._attention.columns)
            value = expr.cast(self._totals(column, row), F32) * self._scale(ZERO, row)
            placed = tail.rewritten(expr.substituter(axes))
            return placed.rewritten(expr.rewriter({total: value}.get))

        self._tile.fill(self._scale, lambda *at: expr.cast(inverse(self._sum(*at)), F32))
        self._store(result, self._width)

    def _store_partial(self) -> None:
        layout = Partial(self._attention, self._plan)

        def kept(array: Array, first: int, entry: Expr, row: Expr) -> Kernel:
            position = layout.position(self._plan.axes_at(row), self.share, entry + first)
            return Kernel((), expr.cast(array(entry, row), F32), position)

        firsts = 0, self._width, self._width + 1
        for array, first in zip((self._totals, self._sum, self._highest), firsts, strict=True):
            self._store(functools.partial(kept, array, first), array.length)

    def _store(self, point: Callable[[Expr, Expr], Kernel], length: int) -> None:
        """Rows that two tasks compute may be added up in different orders, so only one stores."""
        plan = self._plan

        def store(count: int) -> None:
            row, entry = domain_of((count, length))
            kernel = point(entry, row + (plan.height - count))
            self._tile.store(replace(kernel, extents=(count, length)))

        whole, rest = divmod(points(plan.rows), plan.height)
        if is_symbolic(points(plan.rows)):
            return store(plan.height)
        statements.when(plan.band < whole, lambda: store(plan.height))
        statements.when(plan.band >= whole, lambda: store(rest))


def _place(key: Expr, end: int | None) -> Expr:
    return key if end is None else expr.minimum(key, end - 1)


def _bit_length(size: int) -> Expr | int:
    if not is_symbolic(size):
        return size.bit_length()
    return expr.cast(I64.bits - expr.apply("leading_zeros", expr.const(size, I64)), F32)


def _word(value: Expr) -> Expr:
    return expr.cast(value, I32)


def _largest(block: Block) -> Expr:
    """Sizes are in the order of their bits, where NaN is the largest and costs no test."""
    bits = expr.reduce("max", block.extents, lambda *at: expr.bitcast(abs(block.element(*at)), I32))
    return expr.bitcast(bits, F32)
