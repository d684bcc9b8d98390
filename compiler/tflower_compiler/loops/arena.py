"""Packs buffers into one block of memory, sharing it between those that are never live together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Lifetime(NamedTuple):
    """A buffer's size in bytes, and the first and last steps that need it."""

    size: int
    first: int
    last: int


def plan_arena(lifetimes: Sequence[Lifetime], alignment: int) -> tuple[list[int], int]:
    """An offset for each buffer, and the total size.

    The largest go first, each into the lowest gap among those that it is live with.
    """
    sizes, firsts, lasts = np.array(lifetimes, np.int64).reshape(-1, 3).T
    sizes = -(-sizes // alignment) * alignment
    offsets = np.zeros_like(sizes)
    is_placed = np.zeros(len(sizes), bool)
    for buffer in np.argsort(-sizes, kind="stable"):
        others = np.flatnonzero(is_placed & (firsts <= lasts[buffer]) & (lasts >= firsts[buffer]))
        others = others[np.argsort(offsets[others])]
        gap_starts = np.maximum.accumulate(np.append(0, offsets[others] + sizes[others]))
        fits = np.append(offsets[others] - gap_starts[:-1] >= sizes[buffer], True)
        offsets[buffer] = gap_starts[fits.argmax()]
        is_placed[buffer] = True
    return offsets.tolist(), int((offsets + sizes).max(initial=0))
