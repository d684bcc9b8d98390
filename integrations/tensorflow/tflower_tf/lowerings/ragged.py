"""Ragged tensors, which are flat values and, for each ragged axis, where its rows split."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.compaction import (
    held,
    occurrences,
    positions,
    rows_at,
    run_starts,
    running_sum,
    unravel,
)
from tflower_tf.lowerings.gathering import check_indices
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.scattering import scatter_slices
from tflower_tf.lowerings.sparse import fill_empty_rows
from tflower_tf.lowerings.sparse_arithmetic import count_by_row


@dataclass(frozen=True)
class _Axis:
    """For each element of a ragged axis, its row and its place in that row."""

    rows: Value
    places: Value

    @classmethod
    def of_splits(cls, splits: Value, count: int) -> _Axis:
        if splits.rank != 1 or not splits.size:
            raise InvalidModelError(f"{splits.type} are not row splits")
        splits = hlo.convert(splits, np.int32)
        rows = running_sum(occurrences(hlo.slice_axis(splits, 0, 1, splits.size), count))
        return cls(rows, positions(count) - rows_at(splits, rows))

    @classmethod
    def of_rows(cls, rows: Value) -> _Axis:
        return cls(hlo.convert(rows, np.int32), positions(rows.size) - run_starts(rows))

    def longest_row(self) -> Value:
        return hlo.maximum(hlo.reduce_max(self.places), -1) + 1


def _nested_axes(splits: Sequence[Value], values: Value) -> list[_Axis]:
    counts = [*(inner.size - 1 for inner in splits[1:]), values.shape[0]]
    return list(map(_Axis.of_splits, splits, counts))


def _indices(axes: Sequence[_Axis]) -> Value:
    """The dense index of each element of the innermost axis, as the rows of a matrix."""
    indices = hlo.stack([axes[0].rows, axes[0].places], 1)
    for axis in axes[1:]:
        indices = hlo.concatenate([rows_at(indices, axis.rows), hlo.expand_dims(axis.places, 1)], 1)
    return indices


def _rows_of_lengths(lengths: Value) -> tuple[Value, _Axis]:
    """The splits and the elements of rows that have these lengths."""
    splits = held(hlo.pad(running_sum(lengths), 0, [1], [0]))
    count = ir.require_size(hlo.reduce_sum(lengths), "the number of values")
    return splits, _Axis.of_splits(splits, count)


@lowers("tf.RaggedRange")
def ragged_range(starts: Value, limits: Value, deltas: Value, *, op: ir.Op) -> list[Value]:
    operands = hlo.broadcast_all(starts, limits, deltas)
    starts, limits, deltas = (hlo.reshape(x, [x.size]) for x in operands)
    hlo.check(hlo.not_equal(deltas, 0), "a step is zero")
    spans, steps = hlo.select(deltas > 0, limits - starts, starts - limits), abs(deltas)
    if ir.is_float(starts.dtype):
        lengths = hlo.ceil(spans / steps)
    else:
        lengths = hlo.divide(spans + steps - 1, hlo.maximum(steps, 1))
    splits, axis = _rows_of_lengths(hlo.convert(hlo.maximum(lengths, 0), np.int32))
    offsets = hlo.convert(axis.places, starts.dtype) * rows_at(deltas, axis.rows)
    return [hlo.convert(splits, op.types[0].dtype), rows_at(starts, axis.rows) + offsets]


@lowers("tf.RaggedGather")
def gather(nested_splits: list[Value], values: Value, indices: Value) -> list[Value]:
    dtype, shape = nested_splits[0].dtype, indices.shape
    results = [
        hlo.iota([math.prod(shape[:axis]) + 1], 0, dtype) * shape[axis]
        for axis in range(1, indices.rank)
    ]
    rows = check_indices(hlo.reshape(indices, [indices.size]), nested_splits[0].size - 1)
    for splits in nested_splits:
        splits = hlo.convert(splits, np.int32)
        starts = rows_at(splits, rows)
        new_splits, axis = _rows_of_lengths(rows_at(splits, rows + 1) - starts)
        results.append(hlo.convert(new_splits, dtype))
        rows = rows_at(starts, axis.rows) + axis.places
    return [*results, rows_at(values, rows)]


@lowers("tf.RaggedTensorToSparse")
def to_sparse(nested_splits: list[Value], values: Value) -> list[Value]:
    axes, inner = _nested_axes(nested_splits, values), values.shape[1:]
    indices = _indices(axes)
    if inner:
        dense = unravel(positions(values.size), values.shape)
        outer = rows_at(indices, hlo.take(dense, 0, axis=1))
        indices = hlo.concatenate([outer, hlo.slice_axis(dense, 1, 1, values.rank)], 1)
    sizes = [nested_splits[0].size - 1, *(axis.longest_row() for axis in axes), *inner]
    shape = hlo.stack([hlo.as_value(size, np.int32) for size in sizes])
    flat = hlo.reshape(values, [values.size])
    return [hlo.convert(indices, np.int64), flat, hlo.convert(shape, np.int64)]


@lowers("tf.RaggedTensorToTensor")
def to_dense(
    wanted: ir.SizeArray,
    values: Value,
    default: Value,
    *partitions: Value,
    row_partition_types: Sequence[str],
) -> Value:
    """A negative size in `wanted` is as large as needed, and a smaller one crops."""
    kinds, count = list(row_partition_types), partitions[0].size - 1
    if kinds[0] == "FIRST_DIM_SIZE":
        count = ir.require_size(partitions[0], "the number of rows")
        kinds, partitions = kinds[1:], partitions[1:]
    if not kinds or set(kinds) - {"ROW_SPLITS", "VALUE_ROWIDS"} or len(kinds) != len(partitions):
        raise ir.Declined(f"its rows are partitioned by {row_partition_types}")

    def axis_at(level: int) -> _Axis:
        if kinds[level] == "VALUE_ROWIDS":
            return _Axis.of_rows(partitions[level])
        if level == len(kinds) - 1:
            size = values.shape[0]
        elif kinds[level + 1] == "ROW_SPLITS":
            size = partitions[level + 1].size - 1
        else:
            size = ir.require_size(hlo.reduce_max(partitions[level]), "the number of inner rows")
        return _Axis.of_splits(partitions[level], size)

    axes = list(map(axis_at, range(len(kinds))))
    indices = held(_indices(axes))
    needed: list[int | _Axis] = [count, *axes, *values.shape[1:]]
    sizes = wanted.tolist() if wanted.ndim else [-1] * len(needed)
    if len(sizes) != len(needed):
        raise InvalidModelError(f"the shape {sizes} does not have rank {len(needed)}")

    def resolved(need: int | _Axis) -> int:
        if isinstance(need, _Axis):
            return ir.require_size(need.longest_row(), "a row's size")
        return need

    shape = [resolved(need) if size < 0 else size for size, need in zip(sizes, needed)]
    return scatter_slices(hlo.broadcast_to(default, shape), indices, values, "set")


@lowers("tf.RaggedBincount")
def bincount(
    splits: Value, bins: Value, size: Constant[int], weights: Value, *, binary_output: bool = False
) -> Value:
    rows = _Axis.of_splits(splits, bins.size).rows
    return count_by_row(splits.size - 1, rows, bins, size, weights, binary_output)


@lowers("tf.RaggedFillEmptyRows")
def fill_rows(rows: Value, values: Value, count: Value, default: Value) -> list[Value]:
    indices, *rest = fill_empty_rows(hlo.expand_dims(rows, 1), values, hlo.stack([count]), default)
    return [hlo.reshape(indices, [indices.size]), *rest]
