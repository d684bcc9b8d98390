"""Products, sums, reductions and counts of sparse tensors."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.compaction import (
    distinct,
    held,
    occurrences,
    rows_at,
    run_starts,
    true_positions,
    unravel,
)
from tflower_tf.lowerings.gathering import check_indices
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.scattering import scatter_slices
from tflower_tf.lowerings.segments import combine_accurately
from tflower_tf.lowerings.shapes import Integers, checked_shape
from tflower_tf.lowerings.sparse import column, neighbours, offsets, reorder, require_sparse

_WITH_DENSE = {
    "tf.SparseDenseCwiseAdd": hlo.add,
    "tf.SparseDenseCwiseDiv": hlo.divide,
    "tf.SparseDenseCwiseMul": hlo.multiply,
}
_REDUCTIONS = {"tf.SparseReduceMax": "maximum", "tf.SparseReduceSum": "add"}
_SEGMENT_OPS = [f"tf.SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN")]


def _sum_rows(count: int, rows: Value, addends: Value) -> Value:
    zeros = hlo.full([count, *addends.shape[1:]], 0, addends.dtype)
    return scatter_slices(zeros, hlo.expand_dims(check_indices(rows, count), 1), addends, "add")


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
    require_sparse(indices, shape, values)
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    values = hlo.conjugate(values) if adjoint_a else values
    dense = hlo.conjugate(hlo.transpose(dense, [1, 0])) if adjoint_b else dense
    if (len(shape), dense.rank) != (2, 2) or shape[inner] != dense.shape[0]:
        raise InvalidModelError(f"cannot multiply a sparse {shape} by {dense.type}")
    picked = rows_at(dense, check_indices(column(indices, inner), shape[inner]))
    return _sum_rows(shape[outer], column(indices, outer), picked * hlo.expand_dims(values, 1))


@lowers("tf.SparseTensorDenseAdd")
def add_to_dense(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    require_sparse(indices, dense.shape, values)
    hlo.check(hlo.equal(shape, dense.shape), "the sparse and the dense shape differ")
    return scatter_slices(dense, check_indices(indices, dense.shape), values, "add")


@lowers(*_WITH_DENSE)
def with_dense(indices: Value, values: Value, shape: Integers, dense: Value, *, op: ir.Op) -> Value:
    require_sparse(indices, shape, values)
    if hlo.common_shape(shape, dense.shape) != shape:
        raise InvalidModelError(f"cannot broadcast {dense.type} to {shape}")
    sizes = (1,) * (len(shape) - dense.rank) + dense.shape
    places = offsets(check_indices(indices, shape) * np.not_equal(sizes, 1), sizes)
    return _WITH_DENSE[op.name](values, rows_at(hlo.reshape(dense, [dense.size]), places))


def _aligned(*operands: Value) -> tuple[Value, list[Value], Value]:
    """The indices that either sparse tensor has, their values there, and which both have."""
    a, b = operands[:3], operands[3:]
    shapes = ir.require_constant(hlo.stack([a[2], b[2]]), "the dense shapes")
    shape, other = map(tuple, shapes.tolist())
    if shape != other:
        raise InvalidModelError(f"the sparse shapes {shape} and {other} differ")
    for indices, values, _ in (a, b):
        require_sparse(indices, shape, values)
    indices = hlo.concatenate([a[0], b[0]], 0)
    numbers, firsts = distinct(offsets(indices, shape))
    edges = 0, a[1].size, numbers.size
    sides = [
        _sum_rows(firsts.size, hlo.slice_axis(numbers, 0, start, end), values)
        for start, end, values in zip(edges, edges[1:], (a[1], b[1]))
    ]
    return rows_at(indices, firsts), sides, occurrences(numbers, firsts.size) > 1


@lowers("tf.SparseSparseMaximum", "tf.SparseSparseMinimum")
def extreme(*operands: Value, op: ir.Op) -> list[Value]:
    indices, sides, _ = _aligned(*operands)
    return [indices, (hlo.maximum if op.name.endswith("Maximum") else hlo.minimum)(*sides)]


@lowers("tf.SparseAdd")
def add(operands: list[Value], threshold: Value) -> list[Value]:
    """A sum of two values is dropped if its magnitude is below `threshold`."""
    indices, (a, b), has_both = _aligned(*operands)
    indices, sums = held(indices), held(a + b)
    kept = true_positions(~has_both | (abs(sums) >= threshold))
    return [rows_at(indices, kept), rows_at(sums, kept), operands[2]]


@lowers(*_REDUCTIONS, *(f"{name}Sparse" for name in _REDUCTIONS))
def reduce(
    indices: Value,
    values: Value,
    shape: Integers,
    axes: Integers,
    *,
    keep_dims: bool = False,
    op: ir.Op,
) -> list[Value]:
    """The zeros that are left out take no part."""
    require_sparse(indices, shape, values)
    combiner = _REDUCTIONS[op.name.removesuffix("Sparse")]
    reduced = {hlo.normalize_axis(axis, len(shape)) for axis in axes}
    is_kept = [axis not in reduced for axis in range(len(shape))]
    sizes = tuple(size if kept else 1 for size, kept in zip(shape, is_kept))
    result = tuple(size for size, kept in zip(sizes, is_kept) if kept or keep_dims)
    cells, count = offsets(check_indices(indices, shape) * is_kept, sizes), math.prod(sizes)
    if op.name in _REDUCTIONS:
        totals = combine_accurately(combiner, values, cells, count)
        return [hlo.reshape(hlo.select(occurrences(cells, count) > 0, totals, 0), result)]
    numbers, firsts = distinct(cells)
    totals = combine_accurately(combiner, values, numbers, firsts.size)
    return [unravel(rows_at(cells, firsts), result), totals, hlo.constant(result, np.int64)]


@lowers("tf.SparseSoftmax")
def softmax(indices: Value, values: Value, shape: Integers) -> Value:
    """Over the values that each row has."""
    indices, values = reorder(indices, values, shape)
    rows = run_starts(offsets(indices, shape) / max(shape[-1], 1))

    def in_own_row(combiner: str, x: Value) -> Value:
        return rows_at(combine_accurately(combiner, x, rows, x.size), rows)

    exponentials = hlo.exponential(values - in_own_row("maximum", values))
    return exponentials / in_own_row("add", exponentials)


def _divided(rows: Value, segment_ids: Value, op: ir.Op) -> Value:
    """Each segment's row over its size for a mean, or over the root of that."""
    if "Sum" in op.name:
        return rows
    sizes = hlo.convert(hlo.maximum(occurrences(segment_ids, rows.shape[0]), 1), rows.dtype)
    divisors = hlo.sqrt(sizes) if "SqrtN" in op.name else sizes
    return rows / hlo.broadcast_in_dim(divisors, rows.shape, [0])


@lowers(*_SEGMENT_OPS, *(f"{name}WithNumSegments" for name in _SEGMENT_OPS))
def segments(
    x: Value, indices: Value, segment_ids: Value, count: Constant[int] | None, *, op: ir.Op
) -> Value:
    if indices.rank != 1 or segment_ids.shape != indices.shape or x.rank == 0:
        raise InvalidModelError(f"{indices.type} and {segment_ids.type} must be equal vectors")
    before, after = neighbours(segment_ids)
    hlo.check(before <= after, "the segment ids are not sorted")
    if count is None:
        count = ir.require_size(
            hlo.maximum(hlo.reduce_max(segment_ids), -1) + 1, "the last segment id"
        )
    rows = rows_at(x, check_indices(indices, x.shape[0]))
    sums = combine_accurately("add", rows, check_indices(segment_ids, count), count)
    return _divided(sums, segment_ids, op)


@lowers(*(f"{name}Grad{version}" for name in _SEGMENT_OPS for version in ("", "V2")))
def segments_gradient(
    gradient: Value, indices: Value, segment_ids: Value, count: Constant[int], *, op: ir.Op
) -> list[Value]:
    """The second version gives only the rows that are named, and their indices."""
    check_indices(segment_ids, gradient.shape[0])
    shares = rows_at(_divided(gradient, segment_ids, op), segment_ids)
    if not op.name.endswith("V2"):
        return [_sum_rows(count, indices, shares)]
    numbers, firsts = distinct(check_indices(indices, count))
    return [_sum_rows(firsts.size, numbers, shares), rows_at(indices, firsts)]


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
    require_sparse(indices, shape, bins)
    if len(shape) == 1:
        counts = count_by_row(1, hlo.full_like(bins, 0), bins, size, weights, binary_output)
        return hlo.reshape(counts, [size])
    rows = check_indices(column(indices, 0), shape[0])
    return count_by_row(shape[0], rows, bins, size, weights, binary_output)
