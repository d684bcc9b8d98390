"""Sorting, as a bitonic network in one loop, so that its code does not grow with its input."""

from __future__ import annotations

import itertools

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import LARGEST, bounds, is_symbolic, maximum
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.regions import vectorized
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value


def _partner_masks(length: int) -> list[int]:
    """In each pass, element `i` meets element `i ^ mask`.

    A merge starts by mirroring, so every comparison puts the lesser element first. Elements past
    the end would never move, and any length works without padding.
    """
    masks = []
    for level in range(1, max(length - 1, 0).bit_length() + 1):
        masks += [(1 << level) - 1, *(1 << bit for bit in reversed(range(level - 1)))]
    return masks


def _passes(length: int) -> Value:
    """How many masks a symbolic length takes. They are the first of those for any longer one."""
    levels = 32 - hlo.count_leading_zeros(hlo.constant(maximum(length - 1, 0), np.int32))
    return levels * (levels + 1) / 2


@expands("sort")
def sort(*operands: Value, dimension: int = -1, op: ir.Op) -> list[Value]:
    """Always stable: the original positions break ties."""
    shape, comparator = operands[0].shape, vectorized(op.blocks[0])
    axis = hlo.normalize_axis(dimension, len(shape))
    masks = _partner_masks(min(bounds(shape[axis])[1], LARGEST))
    passes = _passes(shape[axis]) if is_symbolic(shape[axis]) else len(masks)

    def precedes(first: list[Value], second: list[Value]) -> Value:
        return comparator(*itertools.chain(*zip(first, second, strict=True)))[0]

    def exchange(number: Value, *own: Value) -> list[Value]:
        places = hlo.iota([shape[axis]], 0, np.int32)
        partners = places ^ hlo.element_at(hlo.constant(masks, np.int32), 0, number)
        partners = hlo.select(partners < shape[axis], partners, places)
        others = [hlo.take(x, partners, axis) for x in own]
        (origin, *mine), (other_origin, *theirs) = own, others
        ahead, behind = precedes(mine, theirs), precedes(theirs, mine)
        belongs_first = hlo.select(ahead ^ behind, ahead, origin < other_origin)
        moves = belongs_first ^ hlo.broadcast_in_dim(places < partners, shape, [axis])
        return [hlo.select(moves, other, x) for x, other in zip(own, others, strict=True)]

    return hlo.for_loop(passes, [hlo.iota(shape, axis, np.int32), *operands], exchange)[1:]
