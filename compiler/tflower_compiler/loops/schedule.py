"""How a kernel is computed, apart from what it computes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tflower_compiler import expr
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import is_at_most, whole_parts


@dataclass(frozen=True)
class Schedule:
    """How a kernel's axes become loops, which nest in the order of the axes."""

    tiles: tuple[int, ...]
    """How many points of each axis one iteration takes."""
    task_axes: int = 0
    """How many of the outer loops may run in parallel."""
    vector_axis: int | None = None
    """Without one, reductions run in vectors along their own axes."""
    lanes: int = 1
    overlapping: frozenset[int] = frozenset()
    """Axes whose last tile steps back over the one before, rather than having code of its own."""
    unrolled: tuple[int, ...] = ()
    """How many steps of each of an innermost reduction's last axes one iteration takes."""
    streams_input: bool = False
    """Whether unrolled steps go in the order of their first load, which frees its register."""
    loops_over_tail: bool = False
    """Whether what follows the kernel's one reduction is a loop over the tile's rows."""
    reads_ahead: bool = False
    """Whether a tile loads all that decides where it stores, before its first store."""
    prefetches: tuple[Expr, ...] = ()
    """Loads to announce in each step of an outermost reduction, by `counters` and `STEP`."""


SQUARE = 4
"""So many strided vectors that start at neighbouring elements are read together, and transposed."""

STEP = expr.variable("step", 2**31)
"""How many iterations of a reduction's loops have gone before."""


def counters(extents: Sequence[int], tiles: Sequence[int]) -> list[Expr]:
    """For each axis, the variable that counts its tiles."""
    counts = (-(-extent // tile) for extent, tile in zip(extents, tiles, strict=True))
    return [expr.variable(f"n{axis}", count) for axis, count in enumerate(counts)]


def offsets_of(width: int, lanes: int, may_overlap: bool = False) -> list[Expr]:
    """The scalars or vectors that cover `range(width)`. The last overlaps, or else is narrower."""
    starts = range(0, width, lanes)
    # Half a vector is a register of its own, which some processors get through in half the time.
    if may_overlap and width > lanes and 2 * (width % lanes) != lanes:
        return [expr.lane(lanes) + min(start, width - lanes) for start in starts]
    return [expr.lane(min(lanes, width - start)) + start for start in starts]


def pieces_of(extent: int, widths: Sequence[int]) -> list[tuple[int, int, int]]:
    """Covers a symbolic extent with as many as fit of each of the falling `widths`, down to 1.

    Gives the start, the count and the width of each run that can occur.
    """
    pieces, start = [], 0
    for width in dict.fromkeys([*widths, 1]):
        count = whole_parts(extent - start, width)
        pieces.append((start, count, width))
        start += count * width
    return [piece for piece in pieces if not is_at_most(piece[1], 0)]
