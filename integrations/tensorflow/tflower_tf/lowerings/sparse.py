"""Sparse tensors, which are a matrix of indices, a vector of values and a dense shape."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.sizes import counts_in, is_at_most, maximum, minimum, same
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.compaction import (
    held,
    occurrences,
    placed,
    positions,
    rows_at,
    run_starts,
    running_sum,
    sorting_order,
    true_positions,
    unravel,
)
from tflower_tf.lowerings.gathering import check_indices, is_inside
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.scattering import scatter_slices
from tflower_tf.lowerings.shapes import Integers, checked_shape


def require_sparse(indices: Value, shape: ir.Shape, values: Value | None = None) -> None:
    count = indices.shape[:1] if values is None else values.shape
    if indices.shape != (*count, len(shape)) or indices.rank != 2:
        raise InvalidModelError(f"{indices.type} are not {count} indices into the shape {shape}")


def column(indices: Value, axis: int) -> Value:
    return hlo.reshape(hlo.slice_axis(indices, 1, axis, axis + 1), indices.shape[:1])


def offsets(indices: Value, shape: ir.Shape) -> Value:
    if math.prod(shape) > np.iinfo(np.int64).max:
        raise ir.Declined(f"the shape {shape} has more elements than 64 bits can count")
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return hlo.reduce_sum(indices * strides, [1])


def neighbours(x: Value) -> tuple[Value, Value]:
    """A vector without its last element, and without its first."""
    rest = maximum(x.size - 1, 0)
    return hlo.slice_axis(x, 0, 0, rest), hlo.slice_axis(x, 0, x.size - rest, x.size)


def _is_sorted(keys: Value) -> Value:
    before, after = neighbours(keys)
    return hlo.reduce_all(before <= after)


def check_order(indices: Value, shape: ir.Shape) -> None:
    before, after = neighbours(offsets(indices, shape))
    hlo.check(before < after, "the indices are repeated or out of order")


def left_aligned(shape: ir.Shape, rows: Value, values: Value, is_kept: Value) -> list[Value]:
    """A sparse tensor with the kept values at the start of their rows, which are sorted.

    `rows` are flat positions in `shape`. The last axis is as long as the longest row.
    """
    rows, values, kept = held(rows), held(values), true_positions(is_kept)
    rows = rows_at(rows, kept)
    places = positions(rows.size) - run_starts(rows)
    indices = hlo.concatenate([unravel(rows, shape), hlo.expand_dims(places, 1)], 1)
    longest = hlo.maximum(hlo.reduce_max(places, keep_dims=True), -1) + 1
    sizes = hlo.concatenate([hlo.constant(shape, np.int32), longest], 0)
    return [hlo.convert(indices, np.int64), rows_at(values, kept), hlo.convert(sizes, np.int64)]


@lowers("tf.SparseToDense")
def to_dense(
    indices: Value, shape: Integers, values: Value, default: Value, *, validate_indices: bool = True
) -> Value:
    indices = indices if indices.rank == 2 else hlo.reshape(indices, [indices.size, 1])
    values = hlo.broadcast_to(values, indices.shape[:1])
    require_sparse(indices, shape, values)
    if validate_indices:
        check_order(indices, shape)
    dense = hlo.broadcast_to(default, checked_shape(shape))
    return scatter_slices(dense, check_indices(indices, shape), values, "set")


@lowers("tf.SparseReshape")
def reshape(indices: Value, shape: Integers, new_shape: Integers) -> list[Value]:
    require_sparse(indices, shape)
    sizes, total = list(new_shape), math.prod(shape)
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)):
        sizes[sizes.index(-1)] = total // rest
    if any(size < 0 for size in sizes) or math.prod(sizes) != total:
        raise InvalidModelError(f"cannot reshape a sparse tensor of {shape} to {new_shape}")
    if not same(sizes, shape):
        indices = unravel(offsets(indices, shape), tuple(sizes))
    return [indices, hlo.constant(sizes, np.int64)]


@lowers("tf.SparseReorder")
def reorder(indices: Value, values: Value, shape: Integers) -> list[Value]:
    require_sparse(indices, shape, values)
    keys = offsets(indices, shape)
    if is_at_most(keys.size, 1):
        return [indices, values]

    def in_order() -> list[Value]:
        order = sorting_order(keys)
        return [rows_at(indices, order), rows_at(values, order)]

    return hlo.if_(_is_sorted(keys), lambda: [indices, values], in_order)


@lowers("tf.SparseSlice")
def slice_(
    indices: Value, values: Value, shape: Integers, starts: Integers, sizes: Integers
) -> list[Value]:
    require_sparse(indices, shape, values)
    sizes = tuple(
        maximum(minimum(size, n - start), 0) for n, start, size in zip(shape, starts, sizes)
    )
    shifted = indices - starts
    kept = true_positions(hlo.reduce_all(is_inside(shifted, sizes), [1]))
    return [rows_at(shifted, kept), rows_at(values, kept), hlo.constant(sizes, np.int64)]


@lowers("tf.SparseSplit")
def split(
    axis: Constant[int], indices: Value, values: Value, shape: Integers, *, num_split: int
) -> list[Value]:
    """Where the parts cannot be equal, the first ones are longer."""
    axis = hlo.normalize_axis(axis, len(shape))
    if not 0 < num_split <= shape[axis]:
        raise InvalidModelError(f"cannot split axis {axis} of {shape} into {num_split} parts")
    each, spare = divmod(shape[axis], num_split)
    parts = []
    for number in range(num_split):
        starts = replaced([0] * len(shape), axis, number * each + min(number, spare))
        sizes = replaced(shape, axis, each + (number < spare))
        parts.append(slice_(indices, values, shape, starts, sizes))
    return [tensor for tensors in zip(*parts) for tensor in tensors]


@lowers("tf.SparseConcat")
def concatenate(*operands: Value, concat_dim: int) -> list[Value]:
    count = len(operands) // 3
    indices, values, given = (operands[n * count : (n + 1) * count] for n in range(3))
    shapes = ir.require_constant(hlo.stack(given), "the dense shapes")
    is_joined = np.arange(shapes.shape[1]) == hlo.normalize_axis(concat_dim, shapes.shape[1])
    if (shapes != shapes[0])[:, ~is_joined].any():
        raise InvalidModelError(f"{shapes.tolist()} cannot be joined along axis {concat_dim}")
    starts = (np.cumsum(shapes, axis=0) - shapes) * is_joined
    shape = tuple((starts[-1] + shapes[-1]).tolist())
    shifted = hlo.concatenate([part + start for part, start in zip(indices, starts)], 0)
    return [*reorder(shifted, hlo.concatenate(values, 0), shape), hlo.constant(shape, np.int64)]


@lowers("tf.SparseFillEmptyRows")
def fill_empty_rows(indices: Value, values: Value, shape: Value, default: Value) -> list[Value]:
    count = ir.require_size(hlo.slice_axis(shape, 0, 0, 1), "the number of rows")
    require_sparse(indices, (count,) * shape.size, values)
    given = column(indices, 0)
    is_full, rows = _has_each_in_order(given, count), hlo.convert(given, np.int32)

    def counted() -> list[Value]:
        check_indices(given, count)
        return [occurrences(rows, count)]

    # If no row is empty, their lengths do not matter.
    [lengths] = hlo.if_(is_full, lambda: [hlo.full([count], 1, np.int32)], counted)
    is_empty = hlo.equal(lengths, 0)
    ones = hlo.convert(is_empty, np.int32)
    size = ir.require_size(hlo.reduce_sum(ones) + values.size, "the number of values")

    def copied(x: Value) -> Value:
        """Code for a count cannot tell that a gather would stay inside."""
        is_counted = counts_in([size])
        return hlo.resize(x, (size, *x.shape[1:])) if is_counted else rows_at(x, positions(size))

    def as_they_are() -> list[Value]:
        return [copied(indices), copied(values), positions(values.size)]

    def spread() -> list[Value]:
        added = running_sum(ones)
        destinations = _ranks(rows) + rows_at(added, rows)
        gaps = hlo.expand_dims(hlo.select(is_empty, running_sum(lengths) + added - 1, -1), 1)
        starts = hlo.pad(hlo.iota([count, 1], 0, indices.dtype), 0, [0, 0], [0, shape.size - 1])
        filled = scatter_slices(hlo.full([size, shape.size], 0, indices.dtype), gaps, starts, "set")
        places = hlo.expand_dims(destinations, 1)
        return [
            scatter_slices(filled, places, indices, "set"),
            scatter_slices(hlo.broadcast_to(default, [size]), places, values, "set"),
            destinations,
        ]

    *filled, destinations = hlo.if_(is_full, as_they_are, spread)
    return [*filled, is_empty, hlo.convert(destinations, np.int64)]


def _has_each_in_order(numbers: Value, count: int) -> Value:
    """Whether a vector rises from 0 to `count - 1`, and leaves none out."""
    before, after = neighbours(numbers)
    first, last = (rows_at(numbers, hlo.constant(n, np.int32)) for n in (0, numbers.size - 1))
    is_gapless = hlo.reduce_all(hlo.equal(after, before) | hlo.equal(after, before + 1))
    has_any = hlo.constant(numbers.size, np.int32) > 0
    return has_any & hlo.equal(first, 0) & hlo.equal(last, count - 1) & is_gapless


def _ranks(keys: Value) -> Value:
    """Where a stable sort puts each of a vector that is mostly sorted already."""
    if is_at_most(keys.size, 1):
        return positions(keys.size)
    [ranks] = hlo.if_(
        _is_sorted(keys),
        lambda: [positions(keys.size)],
        lambda: [placed(positions(keys.size), sorting_order(keys))],
    )
    return ranks


@lowers("tf.SparseFillEmptyRowsGrad", "tf.RaggedFillEmptyRowsGrad")
def fill_gradient(destinations: Value, gradient: Value) -> list[Value]:
    """The gradients of the values, and of the default, which has the places that they left."""
    is_default = hlo.equal(
        occurrences(check_indices(destinations, gradient.size), gradient.size), 0
    )
    return [rows_at(gradient, destinations), hlo.reduce_sum(hlo.select(is_default, gradient, 0))]
