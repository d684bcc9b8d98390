"""Reads neighbouring strided vectors together, as small squares that are transposed in registers.

A gather takes a load for each lane. Where `SQUARE` vectors start at neighbouring elements, one
short load serves a lane of them all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tflower_compiler import expr
from tflower_compiler.cpu.llvm_builder import FunctionBuilder, Register
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import is_symbolic, typical
from tflower_compiler.loops.schedule import SQUARE


def neighbours(loads: Iterable[Expr]) -> dict[Expr, Sequence[Expr]]:
    """For each load that can be read so, its `SQUARE` neighbours in order, itself among them."""
    runs: dict[tuple[object, ...], dict[int, Expr]] = defaultdict(dict)
    for load in loads:
        (index, valid), lane = load.args, load.lane
        if lane is None or valid is not expr.TRUE or lane.extent not in (4, 8, 16):
            continue
        stride = expr.stride_along(index, lane)
        # Rows of a symbolic number are clamped or divided, and so have no stride.
        if index.is_sized if stride is None else typical(stride) > SQUARE:
            terms, offset = expr.terms_of(index)
            number = offset.terms.get((), 0) if is_symbolic(offset) else offset
            runs[load.data, load.type, offset - number, *terms.items()][number] = load
    found: dict[Expr, Sequence[Expr]] = {}
    for run in runs.values():
        for first in sorted(run):
            if all(first + step in run for step in range(SQUARE)):
                group = [run.pop(first + step) for step in range(SQUARE)]
                found |= dict.fromkeys(group, group)
    return found


def transposed(builder: FunctionBuilder, rows: Sequence[Register]) -> list[Register]:
    """The columns of `rows`, which are vectors of `SQUARE` elements.

    Each square stays within 128 bits of a register, where shuffles are cheapest.
    """
    lanes = len(rows)

    def joined(parts: Sequence[Register]) -> Register:
        if len(parts) == 1:
            return parts[0]
        first, second = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
        return builder.shuffle(first, range(2 * first.lanes), second)

    def mixed(first: Register, second: Register, picks: Sequence[int]) -> Register:
        places = [pick % SQUARE + pick // SQUARE * lanes for pick in picks]
        order = [start + place for start in range(0, lanes, SQUARE) for place in places]
        return builder.shuffle(first, order, second)

    a, b, c, d = (joined(rows[n::SQUARE]) for n in range(SQUARE))
    halves = [(mixed(a, b, picks), mixed(c, d, picks)) for picks in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mixed(*half, picks) for half in halves for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]
