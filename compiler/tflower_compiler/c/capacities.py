"""Bounds an export's arena and outputs, for all sizes within its ranges.

The ranges are cut into cells, and each layout is calculated on the intervals of every cell.
That can only overestimate, and is exact for what grows with each size.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tflower_compiler.c.versions import Version
from tflower_runtime.elements import UNKNOWN, Shape
from tflower_runtime.errors import UnsupportedError

Span = Sequence[int | range]
"""A shape in which a dimension may be a rising range."""

_MOST_CELLS = 512
"""A judgement: a large model's layout then takes a fraction of a second."""


class Extent(NamedTuple):
    """Of an input or an output."""

    shape: Shape
    """With `UNKNOWN` for a size that varies."""
    most_elements: int

    @classmethod
    def of(cls, span: Span) -> Extent:
        shape = tuple(UNKNOWN if isinstance(size, range) else size for size in span)
        return cls(shape, math.prod(as_range(size)[-1] for size in span))


class Capacities(NamedTuple):
    arena_bytes: int
    outputs: list[Extent]


class _Interval(NamedTuple):
    """Arrays of Python's integers, which do not overflow, with an element for each cell."""

    low: Any
    high: Any


def as_range(size: int | range) -> range:
    return size if isinstance(size, range) else range(size, size + 1)


def capacities_of(versions: Sequence[Version], spans: Sequence[Span]) -> Capacities:
    """Also proves that no step of a layout overflows 64 bits."""
    cells, arena_bytes = _cells([as_range(size) for span in spans for size in span]), 0
    found: list[list[list[_Interval]]] = []
    for version in versions:
        layout = version.layout
        numbers = list(map(_interval, layout.numbers(cells, _OPERATIONS)))
        if max(np.abs(end).max() for number in numbers for end in number) >= 2**63:
            raise UnsupportedError("its ranges are too large to calculate with: narrow them")
        is_taken = np.True_
        for place in layout.conditions:
            is_taken = is_taken & (numbers[place].high >= 0)
        arena_bytes = max(arena_bytes, _within(numbers[layout.arena_bytes], is_taken).high.max())
        found.append([[_within(numbers[n], is_taken) for n in x] for x in version.outputs])
    return Capacities(arena_bytes, list(map(_extent, zip(*found, strict=True))))


def _extent(shapes: Sequence[Sequence[_Interval]]) -> Extent:
    """`shapes` has an output's shape in each version."""

    def size(intervals: Iterator[_Interval]) -> int:
        ends: set[int] = {end for interval in intervals for side in interval for end in side}
        return ends.pop() if len(ends) == 1 else UNKNOWN

    if len({*map(len, shapes)}) > 1:
        raise UnsupportedError("the rank of an output depends on the sizes: narrow the ranges")
    elements = (np.max(math.prod(one.high for one in shape)) for shape in shapes)
    return Extent(tuple(map(size, map(iter, zip(*shapes)))), int(max(elements)))


def _cells(ranges: Sequence[range]) -> list[_Interval]:
    """An interval for each dimension."""
    count = int(_MOST_CELLS ** (1 / max(sum(len(sizes) > 1 for sizes in ranges), 1)))
    cuts = [_pieces(sizes, min(count, len(sizes))) for sizes in ranges]
    total, repeats, cells = math.prod(map(len, cuts)), 1, []
    for pieces in cuts:
        chosen = np.array(pieces, object)[np.arange(total) // repeats % len(pieces)]
        cells.append(_Interval(*chosen.T))
        repeats *= len(pieces)
    return cells


def _pieces(sizes: range, count: int) -> list[tuple[int, int]]:
    edges = [len(sizes) * number // count for number in range(count + 1)]
    return [(sizes[start], sizes[stop - 1]) for start, stop in itertools.pairwise(edges)]


def _interval(number: int | _Interval) -> _Interval:
    return number if isinstance(number, _Interval) else _Interval(*np.array([[number]] * 2, object))


def _within(number: _Interval, is_taken: Any) -> _Interval:
    low, high, is_taken = np.broadcast_arrays(*number, is_taken)
    return _Interval(low[is_taken], high[is_taken])


def _at_corners(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], _Interval]:
    """For an operation that only rises or only falls with each operand, while the other stays."""

    def apply(left: Any, right: Any) -> _Interval:
        ends = [operation(a, b) for a in _interval(left) for b in _interval(right)]
        return _Interval(functools.reduce(np.minimum, ends), functools.reduce(np.maximum, ends))

    return apply


def _rising(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], _Interval]:
    return lambda left, right: _Interval(*map(operation, _interval(left), _interval(right)))


_OPERATIONS = {
    "add": _rising(np.add),
    "max": _rising(np.maximum),
    "mul": _at_corners(np.multiply),
    "floordiv": _at_corners(lambda left, right: left // np.maximum(right, 1)),
}
