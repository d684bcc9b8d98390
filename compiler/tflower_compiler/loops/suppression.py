"""The loops of `core.suppress`. The best box that is left meets only the boxes that were kept."""

from __future__ import annotations

import math

from tflower_compiler import expr, ir
from tflower_compiler.expr import I32, INDEX, Expr
from tflower_compiler.expr.sizes import is_at_most, minimum, same
from tflower_compiler.loops.sequential import Array, Code, across, lane_numbers, number

_FAN = 64
"""How many entries of a tournament one of its next level stands for: four of the widest vectors."""
_MOST_LEVELS = 4
"""The last is searched entry by entry, and has one for 262,144 boxes."""


def build_suppression(code: Code, op: ir.Op, row: Expr, vector_bytes: int) -> None:
    types = list(map(ir.type_of, op.operands))
    _, scores, *scalars = (Array.of_input(*pair) for pair in enumerate(types))
    most_overlap, least_score, *decays = (scalar[0] for scalar in scalars)
    size, limit = types[1].shape[2], op.types[0].shape[2]
    positions, kept_scores = (code.result(type_).row(row, limit) for type_ in op.types[:2])
    lanes, count = vector_bytes // max(scores.type.size, I32.size), code.let(0)
    with code.loop(limit) as slot:
        positions[slot], kept_scores[slot] = 0, 0
    with code.when(expr.const(minimum(size, limit)) > 0):
        waiting = _Tournament(code, scores.row(row, size), least_score, lanes)
        is_table = len(types[0].shape) == 2
        kept = _Table(op, positions) if is_table else _Boxes(code, op, row, lanes)
        if decays:
            seen = code.work(expr.U32, size)
            with code.when(decays[0].ne(0)), code.loop(size) as each:
                seen[each] = 0
        # A box comes up again only if another has been kept since.
        rounds = minimum(size * (limit if decays else 1), expr.U32.high)
        with code.while_(waiting.has_more & (count < number(limit)), rounds):
            box, before = waiting.best()
            score, is_out = code.let(before), code.let(expr.FALSE)
            kept.consider(box)
            with code.loop(limit, (count + (kept.lanes - 1)) / kept.lanes, is_out) as step:
                first = number(step) * kept.lanes
                is_kept = first + lane_numbers(kept.lanes) < count
                is_close = kept.overlap(first, kept.lanes) > most_overlap
                code.set(is_out, across("or", is_kept & is_close))
            for decay in decays:
                with code.when(decay.ne(0) & ~is_out):
                    with code.loop(limit, count - seen[box], is_out) as step:
                        overlap = code.let(kept.overlap(count - 1 - number(step), 1))
                        with code.when(overlap.ne(0)):
                            code.set(score, score * expr.apply("exp", decay * overlap * overlap))
                            code.set(is_out, ~(score > least_score))
                    seen[box] = count
            with code.when(~is_out & score.eq(before)):
                positions[count], kept_scores[count] = expr.cast(box, I32), score
                kept.add(count)
                code.set(count, count + 1)
            waiting.change(box, expr.select(is_out | score.eq(before), -math.inf, score))
    code.result(op.types[2])[row] = expr.cast(count, I32)


class _Tournament:
    """The scores that are left, as integers in their order, under levels of their maxima.

    Unlike a heap it is built and searched by whole vectors, and without a branch.
    """

    def __init__(self, code: Code, scores: Array, least: Expr, lanes: int) -> None:
        self._code, self._lanes, self._type = code, lanes, scores.type
        self._bits = expr.scalar_of(f"int{scores.type.bits}")
        self._lengths = lengths = [scores.length]
        while not is_at_most(lengths[-1], 1) and len(lengths) < _MOST_LEVELS:
            lengths.append(-(-lengths[-1] // _FAN))
        self._levels = [code.work(self._bits, length + _FAN) for length in lengths]
        nothing = code.let(self._key(expr.const(-math.inf, scores.type)))

        def enter(place: Expr, lanes: int) -> None:
            score = scores.vector(place, lanes)
            key = expr.select(score > least, self._key(score), nothing)
            self._levels[0].set_vector(place, lanes, key)

        whole, rest = divmod(scores.length, lanes)
        with code.when(expr.const(scores.length) >= lanes), code.loop(whole) as step:
            enter(step * lanes, lanes)
        with code.loop(rest) as step:
            enter(step + whole * lanes, 1)
        for height, (level, length) in enumerate(zip(self._levels, lengths, strict=True)):
            with code.loop(_FAN // lanes) as step:
                level.set_vector(step * lanes + length, lanes, nothing)
            if height:
                with code.loop(length) as entry:
                    self._play(height, number(entry))
        self._best, self._place = code.let(nothing), code.let(0)
        self.has_more = self._best > nothing
        self._find_best()

    def _flipped(self, bits: Expr) -> Expr:
        return bits ^ ((bits >> (self._bits.bits - 1)) & self._bits.high)

    def _key(self, score: Expr) -> Expr:
        """Adding 0 makes -0 equal to it."""
        return self._flipped(expr.bitcast(score + 0.0, self._bits))

    def _below(self, height: int, entry: Expr) -> dict[int, Expr]:
        """The vectors that an entry stands for, by their offsets."""
        level, lanes = self._levels[height - 1], self._lanes
        return {at: level.vector(entry * _FAN + at, lanes) for at in range(0, _FAN, lanes)}

    def _play(self, height: int, entry: Expr) -> None:
        best, *others = self._below(height, entry).values()
        for other in others:
            best = expr.maximum(best, other)
        self._levels[height][entry] = across("max", best)

    def _find_best(self) -> None:
        code, top = self._code, self._levels[-1]
        code.set(self._best, top[0])
        code.set(self._place, 0)
        with code.loop(self._lengths[-1]) as entry, code.when(top[entry] > self._best):
            code.set(self._best, top[entry])
            code.set(self._place, number(entry))

    def best(self) -> tuple[Expr, Expr]:
        """The first box that has the highest score, and that score."""
        code, box = self._code, self._code.let(self._place)
        for height in range(len(self._levels) - 1, 0, -1):
            first = number(_FAN - 1)
            for at, keys in reversed(self._below(height, box).items()):
                first = expr.select(keys.eq(self._best), lane_numbers(self._lanes) + at, first)
            code.set(box, box * _FAN + across("min", first))
        return box, code.let(expr.bitcast(self._flipped(self._best), self._type))

    def change(self, box: Expr, score: Expr) -> None:
        self._levels[0][box] = self._key(score)
        for height in range(1, len(self._levels)):
            self._play(height, box / _FAN**height)
        self._find_best()


def _row_of(array: Array, row: Expr, rows: int, length: int) -> Array:
    return array.row(expr.minimum(expr.cast(row, INDEX), rows - 1), length)


class _Boxes:
    """The sides and areas of the boxes that are kept, each in an array of its own."""

    def __init__(self, code: Code, op: ir.Op, row: Expr, lanes: int) -> None:
        given, (batch, classes, limit) = ir.type_of(op.operands[0]), op.types[0].shape
        _, sets, self._size, _ = given.shape
        own = expr.unflatten(row, [batch, classes])[0] if same(sets, 1) else row
        self._boxes = Array.of_input(0, given).row(own, self._size * 4)
        self._kept = [code.work(self._boxes.type, limit + lanes) for _ in range(5)]
        self._code, self.lanes = code, lanes
        self._own: list[Expr] = []

    def consider(self, box: Expr) -> None:
        corners = _row_of(self._boxes, box, self._size, 4)
        pairs = [(corners[axis], corners[axis + 2]) for axis in range(2)]
        sides = [self._code.let(expr.apply(end, *x)) for x in pairs for end in ("min", "max")]
        top, bottom, left, right = sides
        self._own = [*sides, self._code.let((bottom - top) * (right - left))]

    def add(self, slot: Expr) -> None:
        for array, value in zip(self._kept, self._own, strict=True):
            array[slot] = value

    def overlap(self, slot: Expr, lanes: int) -> Expr:
        """Intersection over union, of the box that is considered with those from `slot` on."""
        own, other = self._own, [array.vector(slot, lanes) for array in self._kept]

        def shared(low: int, high: int) -> Expr:
            end, start = expr.minimum(own[high], other[high]), expr.maximum(own[low], other[low])
            return expr.maximum(end - start, 0)

        common = shared(0, 1) * shared(2, 3)
        ratio = common / (own[4] + other[4] - common)
        return expr.select((own[4] > 0) & (other[4] > 0), ratio, 0)


class _Table:
    """As `_Boxes`, for overlaps that are given."""

    lanes = 1

    def __init__(self, op: ir.Op, positions: Array) -> None:
        given = ir.type_of(op.operands[0])
        self._table = self._own = Array.of_input(0, given)
        self._size, self._positions = given.shape[0], positions

    def consider(self, box: Expr) -> None:
        self._own = _row_of(self._table, box, self._size, self._size)

    def add(self, slot: Expr) -> None:
        pass

    def overlap(self, slot: Expr, lanes: int) -> Expr:
        return self._own[number(self._positions[slot])]
