"""Sparse tensors, which are a matrix of indices, a vector of values and a dense shape."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.compaction import (
    occurrences,
    placed,
    positions,
    required_size,
    rows_at,
    sorting_order,
    true_positions,
    unravel,
)
from tflower_tf.lowerings.gathering import check_indices, is_inside
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.scattering import scatter_slices
from tflower_tf.lowerings.shapes import Integers, checked_shape

_WITH_DENSE = {
    "tf.SparseDenseCwiseAdd": hlo.add,
    "tf.SparseDenseCwiseDiv": hlo.divide,
    "tf.SparseDenseCwiseMul": hlo.multiply,
}
_SEGMENT_OPS = [
    f"tf.SparseSegment{kind}{form}"
    for kind in ("Sum", "Mean", "SqrtN")
    for form in ("", "WithNumSegments")
]


def _require_sparse(indices: Value, shape: ir.Shape, values: Value | None = None) -> None:
    count = indices.shape[:1] if values is None else values.shape
    if indices.shape != (*count, len(shape)) or indices.rank != 2:
        raise InvalidModelError(f"{indices.type} are not {count} indices into the shape {shape}")


def _column(indices: Value, axis: int) -> Value:
    return hlo.reshape(hlo.slice_axis(indices, 1, axis, axis + 1), indices.shape[:1])


def _offsets(indices: Value, shape: ir.Shape) -> Value:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return hlo.reduce_sum(indices * strides, [1])


def _neighbours(x: Value) -> tuple[Value, Value]:
    """A vector without its last element, and without its first."""
    rest = max(x.size - 1, 0)
    return hlo.slice_axis(x, 0, 0, rest), hlo.slice_axis(x, 0, x.size - rest, x.size)


def _sum_rows(count: int, rows: Value, addends: Value) -> Value:
    zeros = hlo.full([count, *addends.shape[1:]], 0, addends.dtype)
    return scatter_slices(zeros, hlo.expand_dims(check_indices(rows, count), 1), addends, "add")


@lowers("tf.SparseToDense")
def to_dense(
    indices: Value, shape: Integers, values: Value, default: Value, *, validate_indices: bool = True
) -> Value:
    indices = indices if indices.rank == 2 else hlo.reshape(indices, [indices.size, 1])
    values = hlo.broadcast_to(values, indices.shape[:1])
    _require_sparse(indices, shape, values)
    if validate_indices:
        before, after = _neighbours(_offsets(indices, shape))
        hlo.check(before < after, "the indices are repeated or out of order")
    dense = hlo.broadcast_to(default, checked_shape(shape))
    return scatter_slices(dense, check_indices(indices, shape), values, "set")


@lowers("tf.SparseReshape")
def reshape(indices: Value, shape: Integers, new_shape: Integers) -> list[Value]:
    _require_sparse(indices, shape)
    sizes, total = list(new_shape), math.prod(shape)
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)):
        sizes[sizes.index(-1)] = total // rest
    if min(sizes, default=0) < 0 or math.prod(sizes) != total:
        raise InvalidModelError(f"cannot reshape a sparse tensor of {shape} to {new_shape}")
    if tuple(sizes) != shape:
        indices = unravel(_offsets(indices, shape), tuple(sizes))
    return [indices, hlo.constant(sizes, np.int64)]


@lowers("tf.SparseReorder")
def reorder(indices: Value, values: Value, shape: Integers) -> list[Value]:
    _require_sparse(indices, shape, values)
    order = sorting_order(_offsets(indices, shape))
    return [rows_at(indices, order), rows_at(values, order)]


@lowers("tf.SparseSlice")
def slice_(
    indices: Value, values: Value, shape: Integers, starts: Integers, sizes: Integers
) -> list[Value]:
    _require_sparse(indices, shape, values)
    sizes = tuple(max(min(size, n - start), 0) for n, start, size in zip(shape, starts, sizes))
    shifted = indices - starts
    kept = true_positions(hlo.reduce_all(is_inside(shifted, sizes), [1]))
    return [rows_at(shifted, kept), rows_at(values, kept), hlo.constant(sizes, np.int64)]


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
    count = required_size(hlo.slice_axis(shape, 0, 0, 1), "the number of rows")
    _require_sparse(indices, (count,) * shape.size, values)
    is_empty = hlo.equal(occurrences(check_indices(_column(indices, 0), count), count), 0)
    empty_rows = hlo.expand_dims(hlo.convert(true_positions(is_empty), np.int64), 1)
    added = hlo.pad(empty_rows, 0, [0, 0], [0, shape.size - 1])
    all_indices = hlo.concatenate([indices, added], 0)
    all_values = hlo.concatenate([values, hlo.broadcast_to(default, added.shape[:1])], 0)
    order = sorting_order(hlo.convert(_column(all_indices, 0), np.int32))
    destinations = hlo.slice_axis(placed(positions(order.size), order), 0, 0, values.size)
    moved = [rows_at(all_indices, order), rows_at(all_values, order)]
    return [*moved, is_empty, hlo.convert(destinations, np.int64)]


@lowers("tf.SparseTensorDenseMatMul")
def matmul(
    indices: Value,
    values: Value,
    shape: Integers,
    dense: Value,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    def conjugate(x: Value) -> Value:
        return hlo.complex_(hlo.real(x), -hlo.imag(x)) if x.dtype.kind == "c" else x

    _require_sparse(indices, shape, values)
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    values = conjugate(values) if adjoint_a else values
    dense = conjugate(hlo.transpose(dense, [1, 0])) if adjoint_b else dense
    if (len(shape), dense.rank) != (2, 2) or shape[inner] != dense.shape[0]:
        raise InvalidModelError(f"cannot multiply a sparse {shape} by {dense.type}")
    picked = rows_at(dense, check_indices(_column(indices, inner), shape[inner]))
    return _sum_rows(shape[outer], _column(indices, outer), picked * hlo.expand_dims(values, 1))


@lowers("tf.SparseTensorDenseAdd")
def add_to_dense(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    _require_sparse(indices, dense.shape, values)
    hlo.check(hlo.equal(shape, dense.shape), "the sparse and the dense shape differ")
    return scatter_slices(dense, check_indices(indices, dense.shape), values, "add")


@lowers(*_WITH_DENSE)
def with_dense(indices: Value, values: Value, shape: Integers, dense: Value, *, op: ir.Op) -> Value:
    _require_sparse(indices, shape, values)
    if hlo.common_shape(shape, dense.shape) != shape:
        raise InvalidModelError(f"cannot broadcast {dense.type} to {shape}")
    sizes = (1,) * (len(shape) - dense.rank) + dense.shape
    offsets = _offsets(check_indices(indices, shape) * np.not_equal(sizes, 1), sizes)
    return _WITH_DENSE[op.name](values, rows_at(hlo.reshape(dense, [dense.size]), offsets))


@lowers("tf.SparseReduceSum")
def reduce_sum(
    indices: Value, values: Value, shape: Integers, axes: Integers, *, keep_dims: bool = False
) -> Value:
    _require_sparse(indices, shape, values)
    summed = {hlo.normalize_axis(axis, len(shape)) for axis in axes}
    is_kept = [axis not in summed for axis in range(len(shape))]
    sizes = tuple(size if kept else 1 for size, kept in zip(shape, is_kept))
    sums = _sum_rows(math.prod(sizes), _offsets(indices * is_kept, sizes), values)
    return hlo.reshape(sums, [size for size, kept in zip(sizes, is_kept) if kept or keep_dims])


@lowers(*_SEGMENT_OPS)
def segments(
    x: Value, indices: Value, segment_ids: Value, count: Constant[int] | None, *, op: ir.Op
) -> Value:
    if indices.rank != 1 or segment_ids.shape != indices.shape or x.rank == 0:
        raise InvalidModelError(f"{indices.type} and {segment_ids.type} must be equal vectors")
    before, after = _neighbours(segment_ids)
    hlo.check(before <= after, "the segment ids are not sorted")
    if count is None:
        count = max(required_size(hlo.reduce_max(segment_ids), "the last segment id") + 1, 0)
    sums = _sum_rows(count, segment_ids, rows_at(x, check_indices(indices, x.shape[0])))
    if "Sum" in op.name:
        return sums
    sizes = hlo.convert(hlo.maximum(occurrences(segment_ids, count), 1), x.dtype)
    divisors = hlo.sqrt(sizes) if "SqrtN" in op.name else sizes
    return sums / hlo.broadcast_in_dim(divisors, sums.shape, [0])


def count_by_row(
    count: int, rows: Value, bins: Value, size: int, weights: Value, is_binary: bool
) -> Value:
    """A [count, size] matrix of how often each row has each bin. Larger bins are dropped."""
    hlo.check(bins >= 0, "a value to count is negative")
    cells = hlo.stack([hlo.convert(rows, bins.dtype), bins], 1)
    ones = hlo.full(bins.shape, 1, weights.dtype)
    zeros = hlo.full(checked_shape((count, size)), 0, weights.dtype)
    if is_binary:
        return scatter_slices(zeros, cells, ones, "set")
    return scatter_slices(zeros, cells, weights if weights.size else ones, "add")


@lowers("tf.SparseBincount")
def bincount(
    indices: Value,
    bins: Value,
    shape: Integers,
    size: Constant[int],
    weights: Value,
    *,
    binary_output: bool = False,
) -> Value:
    _require_sparse(indices, shape, bins)
    if len(shape) == 1:
        counts = count_by_row(1, hlo.full_like(bins, 0), bins, size, weights, binary_output)
        return hlo.reshape(counts, [size])
    rows = check_indices(_column(indices, 0), shape[0])
    return count_by_row(shape[0], rows, bins, size, weights, binary_output)
