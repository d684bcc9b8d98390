"""Ops that keep some elements, so that the data decides how large their results are.

Each fills a buffer that is large enough for any data, and asks for the count. A call computes
that first, and the rest of the op takes it as a size.
"""

from __future__ import annotations

import itertools
import math

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import ir
from tflower_compiler.expr.sizes import is_at_most, maximum, same
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.gathering import check_indices
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.scattering import scatter_slices, sum_along

_MOST_COUNTED_APART = 16
"""So many numbers are each counted in a pass of their own, since a vector has as many lanes."""
_MOST_PARTS_BY_MASKS = 8
"""A pass for each of so many parts takes about as long as one sort, on a Zen 5."""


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
    if is_at_most(size, _MOST_COUNTED_APART):
        is_there = hlo.equal(hlo.iota([size, 1], 0, indices.dtype), indices)
        return hlo.reduce_sum(hlo.convert(is_there, np.int32), [1])
    return sum_along(0, size, indices, hlo.full(indices.shape, 1, np.int32))


def sorting_order(keys: Value) -> Value:
    """The positions that sort a vector of integers stably."""
    if is_at_most(keys.size, 1):
        return positions(keys.size)
    return hlo.positions_of_largest(~keys, keys.size)


def run_starts(x: Value) -> Value:
    """For each element of a vector, where its run of equal neighbours starts."""
    here = positions(x.size)
    if is_at_most(x.size, 1):
        return here
    is_new = hlo.not_equal(x, hlo.take(x, here - 1))
    return hlo.cumulative("maximum", hlo.select(is_new, here, 0), 0)


def true_positions(mask: Value) -> Value:
    """Where a vector is true."""
    buffer, ones = held(hlo.positions_of_true(mask)), hlo.convert(mask, np.int32)
    count = ir.require_size(hlo.reduce_sum(ones), "the number of elements that are kept")
    return hlo.first_rows(buffer, count)


def distinct(keys: Value) -> tuple[Value, Value]:
    """The rank of each key among the different ones, and for each rank where it first occurs."""
    order = held(sorting_order(keys))
    is_new = hlo.equal(run_starts(rows_at(keys, order)), positions(keys.size))
    ranks = held(placed(running_sum(hlo.convert(is_new, np.int32)) - 1, order))
    return ranks, rows_at(order, true_positions(is_new))


def unravel(offsets: Value, shape: ir.Shape, dtype: DTypeLike | None = None) -> Value:
    """The index in `shape` of each row-major offset, as the rows of a matrix."""
    digits: list[Value] = []
    rest = offsets
    for size in reversed(shape[1:]):
        quotient = hlo.divide(rest, maximum(size, 1))
        digits.insert(0, rest - quotient * size)
        rest = quotient
    columns = [hlo.convert(digit, dtype or offsets.dtype) for digit in (rest, *digits)]
    return hlo.slice_axis(hlo.stack(columns, 1), 1, 0, len(shape))


def _first_equal(rows: Value) -> Value:
    """For each row of a matrix, the position of the first that equals it. NaN equals nothing."""
    own = positions(rows.shape[0])
    if is_at_most(own.size, 1):
        return own
    if rows.dtype.kind == "c":
        rows = hlo.concatenate([hlo.real(rows), hlo.imag(rows)], 1)
    if not ir.is_float(rows.dtype):
        return hlo.first_equal(rows)
    one_zero = hlo.select(hlo.equal(rows, 0), 0, rows)
    first = hlo.first_equal(hlo.bitcast_convert(one_zero, f"int{8 * rows.dtype.itemsize}"))
    return hlo.select(hlo.reduce_any(hlo.is_nan(rows), [1]), own, first)


def _require_vectors(*values: Value) -> None:
    if any(value.rank != 1 for value in values):
        raise InvalidModelError(f"it takes vectors, not {list(values)}")


@lowers("tf.Where")
def where(x: Value) -> Value:
    mask = x if x.dtype == bool else hlo.not_equal(x, 0)
    return unravel(true_positions(hlo.reshape(mask, [x.size])), x.shape, np.int64)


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
    rows = hlo.reshape(x, [partitions.size, *x.shape[partitions.rank :]])
    if num_partitions <= _MOST_PARTS_BY_MASKS:
        return [rows_at(rows, true_positions(hlo.equal(numbers, n))) for n in range(num_partitions)]
    order = held(sorting_order(numbers))
    counts = occurrences(numbers, num_partitions)
    sizes = ir.require_sizes(counts, "the size of each part").tolist()
    starts = itertools.accumulate(sizes, initial=0)
    return [
        rows_at(rows, hlo.part_at(order, 0, hlo.constant(start, np.int32), size))
        for size, start in zip(sizes, starts)
    ]
