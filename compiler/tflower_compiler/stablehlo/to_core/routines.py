"""Our own ops, for `cpu`. Most mean what their namesakes in `core/routines.py` do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tflower_compiler import core, expr, ir
from tflower_compiler.core import TO_CORE, Tensor
from tflower_compiler.expr import F64, U32, U64, Expr
from tflower_compiler.expr.sizes import same, typical
from tflower_compiler.stablehlo.hlo import routines

_STRANDS = 4
"""Neighbouring numbers go to so many sums in turn, or sorted ones would wait for each other."""
_FEWEST_IN_A_STRAND = 16
"""In the mean. A judgement: the processor overlaps shorter segments, and more sums miss caches."""


@TO_CORE.lowers(*set(routines.ROUTINES) - {routines.PHILOX, routines.SUM_SEGMENTS})
def routine(*operands: Tensor, op: ir.Op) -> Sequence[ir.Value]:
    if all(same(type_.size, 0) for type_ in op.types):
        return [core.empty(type_.shape, type_.dtype) for type_ in op.types]
    name = op.name.replace("tflower.", "core.")
    return ir.emit_many(name, operands, op.types, op.attribute_values)


def _halves(x: Expr) -> list[Expr]:
    return [expr.cast(x, U32), expr.cast(x >> 32, U32)]


@TO_CORE.lowers(routines.PHILOX)
def philox(key: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """All rounds in one kernel. As a map in its reader, the words would share nothing."""

    def pair(number: Expr, block: Expr) -> core.Update:
        keys, words = _halves(key[()]), [*_halves(low[block]), *_halves(high[block])]
        for _ in range(routines.PHILOX_ROUNDS):
            (a, b), (c, d) = (
                _halves(expr.cast(word, U64) * factor)
                for word, factor in zip(words[::2], routines.PHILOX_MULTIPLIERS, strict=True)
            )
            words = [d ^ words[1] ^ keys[0], c, b ^ words[3] ^ keys[1], a]
            keys = [x + step for x, step in zip(keys, routines.PHILOX_KEY_STEPS, strict=True)]
        wide = [expr.cast(word, U64) for word in words]
        first, second = (wide[n] | (wide[n + 1] << 32) for n in (0, 2))
        return core.Update([block, number], expr.select(number.eq(0), first, second))

    pairs = core.scatter(core.empty([low.size, 2], np.uint64), [2, low.size], pair)
    return core.view(pairs, [low.size, 4], np.uint32)


@TO_CORE.lowers(routines.SUM_SEGMENTS)
def sum_segments(rows: Tensor, ids: Tensor, *, op: ir.Op) -> Tensor:
    """In float64."""
    count, width = op.types[0].shape
    is_long = typical(ids.size) >= typical(count) * _STRANDS * _FEWEST_IN_A_STRAND
    strands = _STRANDS if is_long and typical(width) < _STRANDS else 1
    zeros = core.compute([count, strands, width], lambda *_: expr.const(0, F64))

    def add(row: Expr, column: Expr) -> core.Update:
        segment = expr.cast(
            expr.clamp(expr.cast(ids[row], expr.I64), -1, expr.I32.high), expr.INDEX
        )
        place = [segment, row % strands, column]
        return core.Update(place, expr.cast(rows[row, column], F64), zeros.contains(place))

    sums = core.scatter(zeros, rows.shape, add, combine="add", unique=False)

    def total(segment: Expr, column: Expr) -> Expr:
        first, *others = (sums[segment, expr.const(n), column] for n in range(strands))
        return expr.cast(sum(others, first), rows.scalar)

    return core.compute([count, width], total)
