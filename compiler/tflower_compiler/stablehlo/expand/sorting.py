"""Sorting and selection, in loops over whole rows, so that code does not grow with its input."""

from __future__ import annotations

import itertools

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import LARGEST, bounds, is_symbolic, maximum, typical
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.regions import vectorized
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.hlo.routines import SWAPS, TOP_K, WHERE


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
    """A bitonic network. It is always stable: the original positions break ties."""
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


@expands(TOP_K)
def top_k(keys: Value, *, op: ir.Op) -> Value:
    k, positions = op.types[0].shape[-1], hlo.iota(keys.shape, -1, np.int32)
    # A sorting network makes about log²(n) / 2 passes over a row, each dearer than a search.
    most, length = bounds(k)[1], typical(keys.shape[-1])
    if most <= length.bit_length() ** 2 // 2 and most < length:
        return _by_searching(keys, positions, k)
    _, order = hlo.sort([keys, positions], lambda first, second, *_: first > second)
    return hlo.slice_axis(order, -1, 0, k)


def _by_searching(keys: Value, positions: Value, k: int) -> Value:
    """Finds each winner among the elements that rank below the one before."""
    *rows, length = keys.shape
    lowest, highest = (hlo.identity(combiner, keys.dtype) for combiner in ("maximum", "minimum"))

    def search(rank: Value, best: Value, last_key: Value, last_position: Value) -> list[Value]:
        is_left = (keys < last_key) | (hlo.equal(keys, last_key) & (positions > last_position))
        key = hlo.reduce_max(hlo.select(is_left, keys, lowest), [-1], keep_dims=True)
        candidates = hlo.select(is_left & hlo.equal(keys, key), positions, length)
        position = hlo.reduce_min(candidates, [-1], keep_dims=True)
        return [hlo.with_element_at(best, -1, rank, position), key, position]

    initial = [
        hlo.full([*rows, k], 0, np.int32),
        hlo.broadcast_to(highest, [*rows, 1]),
        hlo.full([*rows, 1], -1, np.int32),
    ]
    return hlo.for_loop(k, initial, search)[0]


@expands(WHERE)
def where(mask: Value) -> Value:
    positions = hlo.iota(mask.shape, 0, np.int32)
    if mask.is_empty:
        return positions
    slots = hlo.select(mask, hlo.cumulative("add", hlo.convert(mask, np.int32), 0) - 1, mask.size)
    dimensions = hlo.ScatterDimensions((), [0], (), (), [0], 1)
    return hlo.scatter(
        hlo.full_like(positions, 0), hlo.expand_dims(slots, 1), positions, dimensions
    )


@expands(SWAPS)
def after_swaps(partners: Value) -> Value:
    """Makes all swaps at once.

    A swap takes what the last earlier swap with the same partner left there. That is what its own
    place held, which another swap may have left there, and so on: a chain, and nearly always short.
    """

    def scattered(base: Value, at: Value, values: Value) -> Value:
        dimensions = hlo.ScatterDimensions((), [0], (), (), [0], 1)
        return hlo.scatter(base, hlo.expand_dims(at, 1), values, dimensions, "maximum")

    def skip(_: Value, sources: Value) -> list[Value]:
        further = hlo.take(sources, sources)
        return [hlo.reduce_any(hlo.not_equal(further, sources)), further]

    places, nothing = hlo.iota(partners.shape, 0, np.int32), hlo.full_like(partners, -1)
    givers = scattered(nothing, partners, hlo.select(places < partners, places, -1))
    initial = [hlo.constant(True), hlo.select(givers < 0, places, givers)]
    _, held = hlo.while_loop(initial, lambda is_open, _: is_open, skip)
    order = hlo.positions_of_largest(-partners, places.shape[0])
    ranked = hlo.take(partners, order)
    before, left = (hlo.pad_axis(row, -1, 0, 1, -1) for row in (ranked, hlo.take(held, order)))
    return scattered(nothing, order, hlo.select(hlo.equal(before, ranked), left, ranked))
