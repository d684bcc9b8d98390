"""Ops that keep some elements, so that the data decides how large their results are.

Each fills a buffer that is large enough for any data, and asks for the count. A call computes
that first, and the rest of the op takes it as a size.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import is_at_most, maximum, same
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.gathering import check_indices
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.scattering import scatter_slices, sum_along

_MOST_COMPARED_IN_PAIRS = 256
"""More elements than this are hashed to find the equal ones.

A judgement, not a measurement: comparing all pairs is one kernel, where hashing is a loop of them.
"""
_GOLDEN = 0x9E3779B1
"""A prime near 2³² over the golden ratio, which spreads the bits of a product well."""


def positions(count: int) -> Value:
    return hlo.iota([count], 0, np.int32)


def held(x: Value) -> Value:
    """Computes `x` only once, in a lowering that goes on to call `ir.require_size`.

    `Conversion.hold` says how.
    """
    return Value(ir.current_conversion().hold(x).ssa)


def rows_at(x: Value, indices: Value) -> Value:
    """`hlo.take` along the first axis, which may be empty."""
    if same(x.shape[0], 0):
        return hlo.full(indices.shape + x.shape[1:], 0, x.dtype)
    return hlo.take(x, indices)


def placed(values: Value, destinations: Value) -> Value:
    """A vector like `values` with each at its destination. Those outside it are dropped."""
    return scatter_slices(hlo.full_like(values, 0), hlo.expand_dims(destinations, 1), values, "set")


def running_sum(x: Value) -> Value:
    return x if x.is_empty else hlo.cumulative("add", x, 0)


def occurrences(indices: Value, size: int) -> Value:
    """How often each number below `size` is in the vector `indices`."""
    if same(size, 0) or indices.is_empty:
        return hlo.full([size], 0, np.int32)
    return sum_along(0, size, indices, hlo.full(indices.shape, 1, np.int32))


def sorting_order(keys: Value) -> Value:
    """The positions that sort a vector stably, with NaN last."""

    def precedes(key: Value, other: Value, *_: Value) -> Value:
        if not ir.is_float(key.dtype):
            return key < other
        return (key < other) | (hlo.equal(key, key) & hlo.not_equal(other, other))

    order = positions(keys.size)
    return order if is_at_most(keys.size, 1) else hlo.sort([keys, order], precedes)[1]


def run_starts(x: Value) -> Value:
    """For each element of a vector, where its run of equal neighbours starts."""
    here = positions(x.size)
    if is_at_most(x.size, 1):
        return here
    is_new = hlo.not_equal(x, hlo.take(x, here - 1))
    return hlo.cumulative("maximum", hlo.select(is_new, here, 0), 0)


def true_positions(mask: Value) -> Value:
    """Where a vector is true."""
    ones = hlo.convert(mask, np.int32)
    slots = hlo.select(mask, running_sum(ones) - 1, mask.size)
    buffer = held(placed(positions(mask.size), slots))
    count = ir.require_size(hlo.reduce_sum(ones), "the number of elements that are kept")
    return hlo.first_rows(buffer, count)


def distinct(keys: Value) -> tuple[Value, Value]:
    """The rank of each key among the different ones, and for each rank where it first occurs."""
    order = held(sorting_order(keys))
    is_new = hlo.equal(run_starts(rows_at(keys, order)), positions(keys.size))
    ranks = held(placed(running_sum(hlo.convert(is_new, np.int32)) - 1, order))
    return ranks, rows_at(order, true_positions(is_new))


def unravel(offsets: Value, shape: ir.Shape) -> Value:
    """The index in `shape` of each row-major offset, as the rows of a matrix."""
    sizes = [maximum(size, 1) for size in shape]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(shape))]
    steps, ends = (hlo.constant(numbers, offsets.dtype) for numbers in (strides, sizes))
    return hlo.remainder(hlo.divide(hlo.expand_dims(offsets, 1), steps), ends)


def _words(rows: Value) -> Value:
    """A matrix of uint32 with equal rows wherever `rows` has them."""
    if rows.dtype.kind == "c":
        rows = hlo.concatenate([hlo.real(rows), hlo.imag(rows)], 1)
    if ir.is_float(rows.dtype):
        one_zero = hlo.select(hlo.equal(rows, 0), 0, rows)
        rows = hlo.bitcast_convert(one_zero, f"int{8 * rows.dtype.itemsize}")
    halves = [rows, hlo.shift_right_logical(rows, 32)] if rows.dtype.itemsize == 8 else [rows]
    return hlo.concatenate([hlo.convert(half, np.uint32) for half in halves], 1)


def _hashes(words: Value, seed: Value) -> Value:
    """One for each row. Rows that collide under one `seed` hardly do under the next."""
    salts = (hlo.iota(words.shape, 1, np.uint32) + seed * words.shape[1] + 1) * _GOLDEN
    mixed = words ^ salts
    for shift in 16, 15:
        mixed = (mixed ^ hlo.shift_right_logical(mixed, shift)) * _GOLDEN
    return hlo.reduce_sum(mixed ^ hlo.shift_right_logical(mixed, 16), [1])


def _first_equal(rows: Value) -> Value:
    """For each row of a matrix, the position of the first that equals it."""
    count = rows.shape[0]
    if is_at_most(count, 1):
        return positions(count)
    if not is_at_most(count, _MOST_COMPARED_IN_PAIRS):
        return _first_by_hashing(rows)
    is_equal = hlo.reduce_all(hlo.equal(hlo.expand_dims(rows, 1), rows), [2])
    own, other = (hlo.iota([count, count], axis, np.int32) for axis in range(2))
    return hlo.reduce_min(hlo.select(is_equal, other, own), [1])


def _first_by_hashing(rows: Value) -> Value:
    """In each round, the first open row of each slot of a table settles the rows that equal it."""
    count, words = rows.shape[0], _words(rows)
    own, size = positions(count), 2 * count

    def settle(seed: Value, first: Value) -> list[Value]:
        slots = hlo.convert(hlo.remainder(_hashes(words, seed), size), np.int32)
        open_slots = hlo.expand_dims(hlo.select(first < 0, slots, -1), 1)
        table = scatter_slices(hlo.full([size], count, np.int32), open_slots, own, "minimum")
        candidates = hlo.take(table, slots)
        is_equal = hlo.reduce_all(hlo.equal(rows, hlo.take(rows, candidates)), [1])
        return [seed + 1, hlo.select((first < 0) & is_equal, candidates, first)]

    # A row that holds NaN equals none.
    unsettled = hlo.select(hlo.reduce_all(hlo.equal(rows, rows), [1]), -1, own)
    initial = [hlo.constant(0, np.uint32), unsettled]
    return hlo.while_loop(initial, lambda _, first: hlo.reduce_any(first < 0), settle)[1]


def _require_vectors(*values: Value) -> None:
    if any(value.rank != 1 for value in values):
        raise InvalidModelError(f"it takes vectors, not {list(values)}")


@lowers("tf.Where")
def where(x: Value) -> Value:
    mask = x if x.dtype == bool else hlo.not_equal(x, 0)
    return hlo.convert(unravel(true_positions(hlo.reshape(mask, [x.size])), x.shape), np.int64)


@lowers("tf.Unique", "tf.UniqueV2", "tf.UniqueWithCounts", "tf.UniqueWithCountsV2")
def unique(x: Value, axes: Constant[tuple[int, ...]] | None, *, op: ir.Op) -> list[Value]:
    if not axes:
        _require_vectors(x)
    axis = axes[0] if axes else 0
    slices = hlo.move_axis(x, axis, 0)
    count = slices.shape[0]
    first = _first_equal(hlo.reshape(slices, [count, math.prod(slices.shape[1:])]))
    is_first = hlo.equal(first, positions(count))
    numbers = held(rows_at(running_sum(hlo.convert(is_first, np.int32)) - 1, first))
    kept = true_positions(is_first)
    integers = [numbers, occurrences(numbers, kept.size)][: len(op.results) - 1]
    converted = [hlo.convert(result, op.types[1].dtype) for result in integers]
    return [hlo.move_axis(rows_at(slices, kept), 0, axis), *converted]


@lowers("tf.ListDiff")
def list_difference(x: Value, y: Value, *, op: ir.Op) -> list[Value]:
    _require_vectors(x, y)
    first = _first_equal(hlo.expand_dims(hlo.concatenate([y, x], 0), 1))
    kept = true_positions(hlo.slice_axis(first, 0, y.size, first.size) >= y.size)
    return [rows_at(x, kept), hlo.convert(kept, op.types[1].dtype)]


@lowers("tf.DynamicPartition")
def partition(x: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    if x.shape[: partitions.rank] != partitions.shape:
        raise InvalidModelError(f"cannot partition {x.type} by {partitions.type}")
    numbers = check_indices(hlo.reshape(partitions, [partitions.size]), num_partitions)
    order = held(sorting_order(numbers))
    counts = occurrences(numbers, num_partitions)
    sizes = ir.require_sizes(counts, "the size of each part").tolist()
    rows = hlo.reshape(x, [partitions.size, *x.shape[partitions.rank :]])
    ordered = rows_at(rows, order)
    starts = itertools.accumulate(sizes, initial=0)
    return [rows_at(ordered, positions(size) + start) for size, start in zip(sizes, starts)]
