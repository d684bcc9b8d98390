"""Packs buffers into one block of memory, sharing it between those that are never live together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_CLOSE_ENOUGH = 1.05
"""A plan is kept once it needs at most this multiple of the bytes that are ever live at once.

A judgement: no plan can do better than 1, and each further attempt costs compile time.
"""
_MOST_ATTEMPTS = 40
"""How many orders are tried. A judgement, which ends the search where no order is close enough."""
_MOST_PLACEMENTS = 8000
"""How many buffers all attempts together may place, so that a large model gets fewer attempts.

A judgement: a model of 200 buffers still gets all of them.
"""


class Lifetime(NamedTuple):
    """A buffer's size in bytes, and the first and last steps that need it."""

    size: int
    first: int
    last: int


def plan_arena(lifetimes: Sequence[Lifetime], alignment: int) -> tuple[list[int], int]:
    """An offset for each buffer, and the total size.

    The largest go first. While that takes much more room than is ever live at once, the buffers
    that ended too high move to the front of the order, and all are placed again.
    """
    sizes, firsts, lasts = np.array(lifetimes, np.int64).reshape(-1, 3).T
    sizes = -(-sizes // alignment) * alignment
    changes = np.zeros(lasts.max(initial=0) + 2, np.int64)
    np.add.at(changes, firsts, sizes)
    np.subtract.at(changes, lasts + 1, sizes)
    goal = changes.cumsum().max() * _CLOSE_ENOUGH
    order, plans = np.argsort(-sizes, kind="stable"), []
    beside = [
        np.flatnonzero((firsts <= last) & (lasts >= first)).tolist()
        for first, last in zip(firsts, lasts, strict=True)
    ]
    for _ in range(min(_MOST_PLACEMENTS // (len(sizes) + 1) + 1, _MOST_ATTEMPTS)):
        offsets = np.array(_place(order.tolist(), sizes.tolist(), beside), np.int64)
        ends = offsets + sizes
        plans.append((offsets.tolist(), int(ends.max(initial=0))))
        if plans[-1][1] <= goal:
            break
        order = order[np.argsort(ends[order] <= goal, kind="stable")]
    return min(plans, key=lambda plan: plan[1])


def _place(order: list[int], sizes: list[int], beside: list[list[int]]) -> list[int]:
    """Puts each buffer into the lowest gap among those that it is live with."""
    spans: dict[int, tuple[int, int]] = {}
    for buffer in order:
        offset, size = 0, sizes[buffer]
        for start, end in sorted(filter(None, map(spans.get, beside[buffer]))):
            if start - offset >= size:
                break
            if end > offset:
                offset = end
        spans[buffer] = offset, offset + size
    return [spans[buffer][0] for buffer in range(len(sizes))]


def stacking(
    lifetimes: Sequence[Lifetime], heights: Sequence[tuple[int, int]]
) -> list[tuple[int, tuple[int, ...]]]:
    """A plan that holds for other sizes too: the buffers in the order of their `heights`.

    Each comes with the places, in this list, of those that it must start after.
    """
    order = sorted(range(len(lifetimes)), key=heights.__getitem__)
    ordered, stack = [lifetimes[number] for number in order], []
    below: list[set[int]] = []
    for place, (_, first, last) in enumerate(ordered):
        beside = {n for n in range(place) if ordered[n].first <= last and first <= ordered[n].last}
        implied = set().union(*(below[n] for n in beside))
        below.append(beside | implied)
        stack.append((order[place], tuple(sorted(beside - implied))))
    return stack
