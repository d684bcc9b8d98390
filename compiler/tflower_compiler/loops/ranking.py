"""The loops of `core.top_k`, which is also how `cpu` sorts.

A row's first keys fill a buffer, which is sorted. Its `k`-th key is then a bar that few of the
following ones pass, and whole vectors of them are turned away at once. Those that pass fill the
buffer again. The time is linear in the row's length, and the memory in `k`.
"""

from __future__ import annotations

from collections.abc import Iterator

from tflower_compiler import expr, ir
from tflower_compiler.expr import I32, U32, U64, Expr
from tflower_compiler.expr.sizes import maximum, minimum, typical
from tflower_compiler.loops import statements
from tflower_compiler.loops.sequential import Array, Code, across, lane_numbers, number

_ROOM = 3
"""The buffer holds so many times `k` keys. A larger one is sorted less often, but lets more in."""
_SMALLEST_BUFFER = 48
"""In keys. It leaves room for two of the widest vectors beyond any `k`."""
_MOST_COUNTED_VECTORS = 8
"""Up to so many vectors of keys are sorted by comparing all pairs, where digits cost more."""
_FEWEST_KEYS_FOR_WIDE_DIGITS = 1 << 14
"""From here on a digit has 11 bits. Its table of 2,048 counts then costs less than a 4th pass."""
_GROUP = 4
"""A radix pass reads so many keys before it writes any, so that no read waits for an address."""


def build_top_k(code: Code, op: ir.Op, row: Expr, vector_bytes: int) -> None:
    given, (_, k) = ir.type_of(op.operands[0]), op.types[0].shape
    size = given.shape[1]
    source, result = Array.of_input(0, given).row(row, size), code.result(op.types[0]).row(row, k)
    capacity = minimum(size, maximum(_ROOM * k, _SMALLEST_BUFFER))
    buffer = _Buffer(code, U64 if source.type.size == 8 else U32, capacity, vector_bytes)
    lanes = buffer.lanes

    def key(place: Expr, lanes: int = 1) -> Expr:
        """The least for the largest element."""
        element = expr.cast(source.vector(place, lanes), buffer.keys.type)
        return source.type.high - element

    def admit_more() -> None:
        bar = code.let(buffer.keys[buffer.start + number(k - 1)])
        code.set(buffer.count, number(k))
        has_room = buffer.count + lanes <= number(capacity)
        with code.while_((at < number(size)) & has_room, size):
            has_one = across("or", key(at, lanes) < bar)
            with code.when(has_one), code.loop(lanes, number(size) - at) as step:
                own = code.let(key(place := at + number(step)))
                buffer.put(buffer.start + buffer.count, own, expr.cast(place, I32))
                code.set(buffer.count, buffer.count + number(own < bar))
            code.set(at, at + lanes)

    with code.when(expr.const(minimum(k, size)) > 0):
        for place, width in _in_vectors(code, capacity, lanes):
            buffer.keys.set_vector(place, width, key(place, width))
            buffer.places.set_vector(place, width, expr.cast(place + expr.lane(width), I32))
        at, is_done = code.let(capacity), code.let(expr.FALSE)
        with code.loop(size - capacity + 1, until=is_done):
            buffer.sort()
            code.set(is_done, at >= number(size))
            with code.when((expr.const(size) > maximum(capacity, _SMALLEST_BUFFER)) & ~is_done):
                admit_more()
        for rank, width in _in_vectors(code, k, lanes):
            result.set_vector(rank, width, buffer.places.vector(buffer.start + number(rank), width))


def _in_vectors(code: Code, count: int, lanes: int) -> Iterator[tuple[Expr, int]]:
    """Starts and widths that cover `count` places. What takes one emits the body of a loop."""
    whole, rest = divmod(count, lanes)
    with code.when(expr.const(count) >= lanes), code.loop(whole) as step:
        yield step * lanes, lanes
    with code.loop(rest) as step:
        yield step + whole * lanes, 1


class _Buffer:
    """`count` keys and their places, from `start`. A pass moves them to the other of two halves."""

    def __init__(self, code: Code, type_: expr.Scalar, capacity: int, vector_bytes: int) -> None:
        self._code, self._capacity, self.lanes = code, capacity, vector_bytes // type_.size
        self._half = capacity + self.lanes
        self.keys, self.places = (code.work(each, 2 * self._half) for each in (type_, I32))
        self.start, self.count = code.let(0), code.let(capacity)

    def put(self, slot: Expr, key: Expr, place: Expr) -> None:
        self.keys[slot], self.places[slot] = key, place

    def _key(self, slot: Expr) -> Expr:
        return self.keys[self.start + number(slot)]

    def _item(self, slot: Expr) -> tuple[Expr, Expr]:
        let = self._code.let
        return let(self._key(slot)), let(self.places[self.start + number(slot)])

    def _move(self, item: tuple[Expr, Expr], rank: Expr) -> None:
        self.put(number(self._half) - self.start + number(rank), *item)

    def _groups(self) -> Iterator[list[Expr]]:
        """Each slot once. What takes a group emits the body of a loop."""
        with self._code.loop(self._capacity // _GROUP, self.count / _GROUP) as step:
            yield [step * _GROUP + offset for offset in range(_GROUP)]
        with self._code.loop(_GROUP - 1, self.count & (_GROUP - 1)) as step:
            yield [(self.count & -_GROUP) + number(step)]

    def _end_pass(self) -> None:
        self._code.set(self.start, number(self._half) - self.start)

    def sort(self) -> None:
        """Into rising order. Equal keys keep theirs."""
        most = _MOST_COUNTED_VECTORS * self.lanes
        is_long = (expr.const(self._capacity) > most) & (self.count > most)
        with self._code.when(~is_long):
            self._sort_by_counting()
        with self._code.when(is_long):
            self._sort_long()

    def _sort_by_counting(self) -> None:
        code, lanes, type_ = self._code, self.lanes, self.keys.type
        self.keys.set_vector(self.start + self.count, lanes, type_.high)
        with code.loop(self._capacity, self.count) as slot:
            own, place = self._item(slot)
            ahead = code.let(expr.const(0, type_), lanes)
            with code.loop(self._half // lanes, (self.count + (lanes - 1)) / lanes) as step:
                others = self.keys.vector(self.start + number(step * lanes), lanes)
                is_earlier = lane_numbers(lanes) + number(step * lanes) < number(slot)
                is_ahead = (others < own) | (others.eq(own) & is_earlier)
                code.set(ahead, ahead + expr.cast(is_ahead, type_))
            self._move((own, place), code.let(across("add", ahead)))
        self._end_pass()

    def _sort_long(self) -> None:
        """Sparse indices mostly come sorted, or as two sorted runs."""
        code, lanes = self._code, self.lanes
        lows, highs = (code.let(self._key(expr.ZERO), lanes) for _ in range(2))
        counts, firsts = code.let(0, lanes), code.let(self.count, lanes)
        with code.loop(self._half // lanes, (self.count + (lanes - 2)) / lanes) as step:
            # The last vector steps back, and counts only the lanes that are new.
            at = code.let(expr.minimum(number(step * lanes + 1), self.count - lanes))
            own, last = (self.keys.vector(self.start + at - back, lanes) for back in (0, 1))
            slots = lane_numbers(lanes) + at
            is_fall = (own < last) & (slots > number(step * lanes))
            code.set(counts, counts + number(is_fall))
            code.set(firsts, expr.minimum(firsts, expr.select(is_fall, slots, self.count)))
            code.set(lows, expr.minimum(lows, own))
            code.set(highs, expr.maximum(highs, own))
        falls, low = code.let(across("add", counts)), code.let(across("min", lows))
        with code.when(falls.eq(1)):
            self._merge(code.let(across("min", firsts)))
        with code.when(falls > 1):
            self._sort_by_digits(low, code.let(across("max", highs) - low))

    def _merge(self, middle: Expr) -> None:
        code = self._code
        left, right = code.let(0), code.let(middle)
        with code.loop(self._capacity, self.count) as rank:
            is_lower = (right < self.count) & (self._key(right) < self._key(left))
            takes_right = code.let(number(is_lower | (left >= middle)))
            slot = code.let(left + (right - left) * takes_right)
            self._move(self._item(slot), rank)
            code.set(left, left + (takes_right ^ 1))
            code.set(right, right + takes_right)
        self._end_pass()

    def _sort_by_digits(self, low: Expr, spread: Expr) -> None:
        """A radix sort of the keys less `low`, for as many digits as their `spread` has."""
        code, type_ = self._code, self.keys.type
        bits = 11 if typical(self._capacity) >= _FEWEST_KEYS_FOR_WIDE_DIGITS else 8
        table = Array(statements.TILE, U32, 1 << bits)
        with code.loop(-(-type_.bits // bits), until=spread.eq(0)) as round_:

            def digit(key: Expr) -> Expr:
                return number((key - low) >> expr.cast(round_ * bits, type_)) & (table.length - 1)

            with code.loop(table.length // self.lanes) as step:
                table.set_vector(step * self.lanes, self.lanes, 0)
            for slots in self._groups():
                for entry in [code.let(digit(self._key(slot))) for slot in slots]:
                    table[entry] += 1
            total = code.let(0)
            with code.loop(table.length) as entry:
                count = code.let(table[entry])
                table[entry] = total
                code.set(total, total + count)
            for slots in self._groups():
                items, ranks = list(map(self._item, slots)), []
                for key, _ in items:
                    ranks.append(code.let(table[digit(key)]))
                    table[digit(key)] = ranks[-1] + 1
                for item, rank in zip(items, ranks, strict=True):
                    self._move(item, rank)
            self._end_pass()
            code.set(spread, spread >> bits)
