"""Compiles a function for ranges of sizes before any call, in as many versions as its guards need.

It keeps a sample of the ranges, and converts on symbols at the most usual point that is left. The
guards of that attempt mark out the points that would go the same way, to code or to an error, and
those are struck out. The sample only decides what is compiled: code checks each call's shapes.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from tflower._staging.generalizing import Attempt, Place, attempt, dimensions, with_dimensions
from tflower._staging.spans import ANY_SIZE, Spans
from tflower_compiler.expr import size_scopes
from tflower_compiler.loops.layouts import domain_of
from tflower_runtime.elements import Shapes
from tflower_runtime.layout import Layout

_MOST_VERSIONS = 16
"""A judgement: sizes of 0 and 1, and an even and an odd one, in two dimensions."""
_MOST_REFUSALS = 12
"""After so many, the points that are left count as refused: a U-Net refuses each of 1,023 pairs of
remainders in its own way. A judgement: enough for three inputs that must agree in two dimensions.
"""
_MOST_CHANCE_PINS = 2
"""How often a size may be fixed for what it happens to equal, before that counts as the rule."""

# These four are judgements. They keep a sample's time far below that of a compile.
_MOST_POINTS = 1 << 14
_MOST_VALUES = 4096
"""Of one dimension, from its least on. A range that is longer also gets some of its others."""
_LARGEST_UNBOUNDED = 1 << 17
"""The product of an input's dimensions that have no bound, so that no tensor meets the limit."""
_MOST_CORNERS = 81
"""Combinations of sizes of 0 and 1: all of them, for four dimensions."""

_USUAL_BATCH, _USUAL_LENGTH = 17, 67
"""The hints for a first axis and for any other. As primes, they equal little else by chance."""
_ROUND = 64
"""A judgement: networks halve an image five or six times."""

_ON_ARRAYS: dict[str, Callable[[Any, Any], Any]] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "floordiv": lambda left, right: np.floor_divide(left, np.maximum(right, 1)),
}

_Points = np.ndarray
"""A row for each set of shapes, with a column for each dimension of the inputs."""
_Ties = list[list[int]]
"""The columns of the open dimensions, in groups that have one size."""


class Coverable(Protocol):
    """A function that keeps the code which it is asked for."""

    def add_general(self, shapes: Shapes) -> Layout | None:
        """None if it does not convert on these symbolic shapes."""

    def add_fixed(self, shapes: Shapes) -> None: ...

    def is_whole(self, shapes: Shapes) -> bool | None:
        """Whether it needs no stages, or None if it does not take these shapes."""


def cover(function: Coverable, spans: Spans, served: Sequence[Layout]) -> Shapes | None:
    """Gives shapes within `spans` that are left without code, if it finds some.

    `served` are the layouts of the code that there is already.
    """
    return _Covering(function, spans, served).run()


class _Covering:
    def __init__(self, function: Coverable, spans: Spans, served: Sequence[Layout]) -> None:
        self._function, self._spans = function, spans
        self._places, self._sizes = list(dimensions(spans)), list(dimensions(spans).values())
        self._open = {n: size for n, size in enumerate(self._sizes) if isinstance(size, range)}
        self._served = [one for one in served if [*one.ranks] == list(map(len, spans))]
        self._refused: list[Layout] = []
        self._versions_left, self._pins_left = _MOST_VERSIONS, _MOST_CHANCE_PINS
        self._most_refused = _MOST_REFUSALS

    def run(self) -> Shapes | None:
        """Sizes of 0 and 1 come last, when it is known which dimensions must be equal."""
        axes = {n: self._places[n][1] for n in self._open}
        by_axis = [[n for n in axes if axes[n] == axis] for axis in dict.fromkeys(axes.values())]
        guesses = by_axis, [[*axes]], [[n] for n in axes]
        usual = np.concatenate(
            [self._sample(x) for n, x in enumerate(guesses) if x not in guesses[:n]]
        )
        if missed := self._cover(usual):
            return missed
        self._most_refused = len(self._refused) + _MOST_REFUSALS
        is_served = _taken(self._served, usual)
        bases, refused = usual[is_served], usual[~is_served]
        corners = self._corners(bases if len(bases) else usual, self._ties(bases, refused))
        missed = next(filter(None, map(self._cover, corners)), None)
        return missed if missed or self._served else self._shapes(usual[0])

    def _cover(self, points: _Points) -> Shapes | None:
        """Stops at the first of them that it must leave without code."""
        points = points[~_taken(self._served + self._refused, points)]
        while len(points) and len(self._refused) < self._most_refused:
            if self._versions_left <= 0 or (settled := self._settle(points)) is None:
                return self._shapes(points[0])
            points = points[1:][~_taken([settled], points[1:])]
        return None

    def _settle(self, points: _Points) -> Layout | None:
        """Finds code or a refusal for the first point, and gives all that this holds for."""
        shapes, ended = self._shapes(points[0]), self._attempt(points)
        if ended is None:
            return None
        if (layout := ended.code) is None:
            region, is_whole = domain_of(ended.shapes), self._function.is_whole(shapes)
            if is_whole is None:
                self._refused.append(region)
                return region
            if not is_whole or not self._has_room(points[_taken([region], points)]):
                return None
            self._function.add_fixed(shapes)
            layout = domain_of(shapes)
        self._served.append(layout)
        self._versions_left -= 1
        return layout

    def _attempt(self, points: _Points) -> Attempt[Layout] | None:
        """None if the function needs a size as a number, and that has too many values."""
        scope, is_hopeless = size_scopes.Scope(), False

        def symbolic(span: int | range, size: int) -> int:
            if isinstance(span, int) or size == 0:
                return size
            if span.step == 1:
                return scope.symbol(size, max(span.start, 1), span[-1])
            first, rest = divmod(span.start, span.step)
            ends = max(first, int(rest == 0)), span[-1] // span.step
            return scope.symbol(size // span.step, *ends) * span.step + rest

        def may_pin(pinned: dict[Place, int], is_lasting: bool) -> bool:
            nonlocal is_hopeless
            if not self._has_room(points[:, list(map(self._places.index, pinned))]):
                self._pins_left -= 1
                is_hopeless = is_lasting or self._pins_left < 0
            return not is_hopeless

        shapes = with_dimensions(self._spans, map(symbolic, self._sizes, points[0].tolist()))
        ended = attempt(shapes, self._function.add_general, may_pin)
        return None if is_hopeless else ended

    def _has_room(self, points: _Points) -> bool:
        """Whether each of them could have a version of its own."""
        return len(np.unique(points, axis=0)) <= self._versions_left

    def _shapes(self, point: np.ndarray) -> Shapes:
        return with_dimensions(self._spans, point.tolist())

    def _sample(self, ties: _Ties) -> _Points:
        """Points without 0 and 1 where the ranges allow it, the most usual first."""
        choices = [_common_values([self._open[n] for n in group]) for group in ties]
        if not all(map(len, choices)):
            return np.zeros((0, len(self._sizes)), np.int64)
        usual = [_USUAL_LENGTH if self._places[group[0]][1] else _USUAL_BATCH for group in ties]
        costs = list(map(_cost, choices, usual))
        picks = _picks(list(map(len, choices)))
        order = np.argsort(sum(cost[row] for cost, row in zip(costs, picks)), kind="stable")
        # A model that refuses primes mostly wants sizes that it can halve several times.
        firsts = _best(choices, costs), _best(choices, list(map(_cost_of_halving, choices, usual)))
        picks = np.column_stack([*firsts, picks[:, order]])
        fixed = [0 if isinstance(size, range) else size for size in self._sizes]
        points = np.tile(np.array(fixed, np.int64), (picks.shape[1], 1))
        for group, values, row in zip(ties, choices, picks):
            points[:, group] = values[row, None]
        is_modest = np.ones(len(points), bool)
        for number in range(len(self._spans)):
            unbounded = [n for n in self._unbounded if self._places[n][0] == number]
            is_modest[2:] &= points[2:, unbounded].prod(1, float) <= _LARGEST_UNBOUNDED
        return points[is_modest]

    @functools.cached_property
    def _unbounded(self) -> list[int]:
        return [n for n, span in self._open.items() if span == ANY_SIZE]

    def _ties(self, served: _Points, refused: _Points) -> _Ties:
        """Two dimensions are tied if the function takes only points in which they are equal."""

        def differ(points: _Points, first: int, second: int) -> bool:
            return bool((points[:, first] != points[:, second]).any())

        ties: _Ties = []
        for n in self._open:
            for group in ties if len(served) else ():
                if differ(refused, group[0], n) and not differ(served, group[0], n):
                    group.append(n)
                    break
            else:
                ties.append([n])
        return ties

    def _corners(self, bases: _Points, ties: _Ties) -> Iterator[_Points]:
        """`bases` with 1 or 0 in some groups. A dimension without a bound is 0 only on its own."""

        def is_wanted(group: list[int], size: int, count: int) -> bool:
            is_allowed = size > 0 or count == 1 or not {*group} <= {*self._unbounded}
            return all(size in self._open[n] for n in group) and is_allowed

        corners = (
            [*zip(groups, values)]
            for count in range(1, len(ties) + 1)
            for groups in itertools.combinations(ties, count)
            for values in itertools.product(
                *([size for size in (1, 0) if is_wanted(group, size, count)] for group in groups)
            )
        )
        for corner in itertools.islice(corners, _MOST_CORNERS):
            points = bases.copy()
            for group, size in corner:
                points[:, group] = size
            yield points


def _common_values(spans: Sequence[range]) -> np.ndarray:
    """Some of the sizes in all of `spans`. They are above 1, if any is."""
    shortest = min(spans, key=len)
    places = np.arange(min(len(shortest), _MOST_VALUES))
    if shortest != ANY_SIZE:
        places = np.union1d(places, np.geomspace(1, len(shortest)).round().astype(np.int64) - 1)
    values = places * shortest.step + shortest.start
    for span in spans:
        is_between = (span.start <= values) & (values < span.stop)
        values = values[is_between & ((values - span.start) % span.step == 0)]
    return values[values >= min(values.max(initial=0), 2)]


def _picks(counts: Sequence[int]) -> np.ndarray:
    """A row of positions below each count: all combinations, or some, with more of the low ones."""
    if np.prod(counts, dtype=float) <= _MOST_POINTS:
        return np.indices(counts).reshape(len(counts), -1)
    powers = np.random.default_rng(0).random((len(counts), _MOST_POINTS))
    return (np.add(counts, 1)[:, None] ** powers).astype(np.int64) - 1


def _cost(values: np.ndarray, usual: int) -> np.ndarray:
    """How poor a hint each is: for being far from `usual`, and for having a small factor."""
    has_factor = np.any([(values % n == 0) & (values > n) for n in (2, 3, 5, 7)], 0)
    cost: np.ndarray = np.abs(np.log(np.maximum(values, 1) / usual)) + has_factor / 2
    return cost


def _cost_of_halving(values: np.ndarray, usual: int) -> np.ndarray:
    cost: np.ndarray = np.abs(np.log(np.maximum(values, 1) / usual)) / 4
    return cost - np.log2(np.gcd(values, _ROUND))


def _best(choices: Sequence[np.ndarray], costs: Sequence[np.ndarray]) -> list[int]:
    """The position of the cheapest of each choice, or of one near it that differs from the rest."""
    best: list[int] = []
    for values, cost in zip(choices, costs):
        is_used = np.isin(values, [earlier[n] for earlier, n in zip(choices, best)])
        best.append(int(np.argmin(cost + is_used / 2)))
    return best


def _taken(layouts: Sequence[Layout], points: _Points) -> np.ndarray:
    """Which points one of the layouts takes. It computes in floats, which do not overflow."""
    taken, columns = np.zeros(len(points), bool), list(points.T.astype(float))
    for layout in layouts:
        count = max(layout.conditions) + 1 - len(columns) - len(layout.constants)
        constants: Any = list(map(float, layout.constants))
        needed = replace(layout, constants=constants, steps=layout.steps[: max(count, 0)])
        numbers = needed.numbers(columns, _ON_ARRAYS)
        taken |= functools.reduce(np.minimum, (numbers[n] for n in layout.conditions)) >= 0
    return taken
