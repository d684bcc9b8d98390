"""Finds equal rows in rounds, each of which works on all rows at once."""

from __future__ import annotations

import numpy as np

from tflower_compiler.expr.sizes import is_at_most
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.hlo.routines import FIRST_EQUAL

_MOST_COMPARED_IN_PAIRS = 256
"""More rows than this are hashed to find the equal ones.

A judgement, not a measurement: comparing all pairs is one kernel, where hashing is a loop of them.
"""
_GOLDEN = 0x9E3779B1
"""A prime near 2³² over the golden ratio, which spreads the bits of a product well."""


@expands(FIRST_EQUAL)
def first_equal(rows: Value) -> Value:
    count = rows.shape[0]
    if not is_at_most(count, _MOST_COMPARED_IN_PAIRS):
        return _by_hashing(rows)
    is_equal = hlo.reduce_all(hlo.equal(hlo.expand_dims(rows, 1), rows), [2])
    own, other = (hlo.iota([count, count], axis, np.int32) for axis in range(2))
    return hlo.reduce_min(hlo.select(is_equal, other, own), [1])


def _hashes(words: Value, seed: Value) -> Value:
    """One for each row. Rows that collide under one `seed` hardly do under the next."""
    salts = (hlo.iota(words.shape, 1, np.uint32) + seed * words.shape[1] + 1) * _GOLDEN
    mixed = words ^ salts
    for shift in 16, 15:
        mixed = (mixed ^ hlo.shift_right_logical(mixed, shift)) * _GOLDEN
    return hlo.reduce_sum(mixed ^ hlo.shift_right_logical(mixed, 16), [1])


def _by_hashing(rows: Value) -> Value:
    """In each round, the first open row of each slot of a table settles the rows that equal it."""
    halves = [rows, hlo.shift_right_logical(rows, 32)] if rows.dtype.itemsize == 8 else [rows]
    count, words = rows.shape[0], hlo.concatenate([hlo.convert(x, np.uint32) for x in halves], 1)
    own, size = hlo.iota([count], 0, np.int32), 2 * count

    def settle(seed: Value, first: Value) -> list[Value]:
        slots = hlo.convert(hlo.remainder(_hashes(words, seed), size), np.int32)
        open_slots = hlo.expand_dims(hlo.select(first < 0, slots, -1), 1)
        dimensions = hlo.ScatterDimensions((), [0], (), (), [0], 1)
        table = hlo.scatter(
            hlo.full([size], count, np.int32), open_slots, own, dimensions, "minimum"
        )
        candidates = hlo.take(table, slots)
        is_equal = hlo.reduce_all(hlo.equal(rows, hlo.take(rows, candidates)), [1])
        return [seed + 1, hlo.select((first < 0) & is_equal, candidates, first)]

    initial = [hlo.constant(0, np.uint32), hlo.full([count], -1, np.int32)]
    return hlo.while_loop(initial, lambda _, first: hlo.reduce_any(first < 0), settle)[1]
