"""Slices, lookups and other moves whose operands differ from TensorFlow's."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import same
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime import journal
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.scattering import scatter_slices
from tflower_tflite.general.registry import StoredTensor, fused, lowered, lowers


def _elements(vector: Value) -> list[Value]:
    flat = hlo.reshape(vector, [vector.size])
    return [hlo.slice_axis(flat, 0, index, index + 1) for index in range(vector.size)]


def take_rows(table: Value, indices: Value) -> Value:
    """Fails the call if an index is out of range."""
    return lowered("tf.GatherV2", [table, indices, 0], table.dtype)


@lowers("tfl.concatenation")
def concatenation(*parts: StoredTensor, axis: int, op: ir.Op) -> Value:
    if any(part.is_quantized and part.quantization != op.types[0].quantization for part in parts):
        raise ir.Declined("its operands have different scales")
    if all(part.rank == 0 for part in parts):
        return hlo.stack(parts)
    return hlo.concatenate(parts, axis)


@lowers("tfl.transpose")
def transpose(x: Value, permutation: Constant[tuple[int, ...]]) -> Value:
    return hlo.transpose(x, permutation)


@lowers("tfl.select")
def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """A vector as the condition picks whole rows."""
    if same(condition.size, 1):
        condition = hlo.reshape(condition, ())
    trailing = [1] * (if_true.rank - condition.rank)
    return hlo.select(hlo.reshape(condition, [*condition.shape, *trailing]), if_true, if_false)


@lowers("tfl.gather")
def gather(x: Value, indices: Value, *, axis: int, batch_dims: int = 0) -> Value:
    return lowered("tf.GatherV2", [x, indices, axis], x.dtype, batch_dims=batch_dims)


def _mask(op: ir.Op, name: str, count: int) -> np.ndarray:
    return (op.get(f"{name}_mask", 0) >> np.arange(count)) % 2 == 1


def _named_sizes(x: Value, count: int, op: ir.Op) -> np.ndarray:
    """For each of the `count` places of a subscript, the size of the axis that it names, or 0."""
    is_ellipsis = _mask(op, "ellipsis", count)
    places = np.flatnonzero(~is_ellipsis & ~_mask(op, "new_axis", count))
    skipped = np.cumsum(is_ellipsis)[places] * (x.rank - len(places))
    sizes = np.zeros(count, int)
    sizes[places] = np.take(x.shape, np.arange(len(places)) + skipped)
    return sizes


@lowers("tfl.strided_slice")
def strided_slice(
    x: Value, begin: Value, end: Value, strides: Value, *, offset: bool = False, op: ir.Op
) -> Value:
    """Unlike TensorFlow, LiteRT applies `begin_mask` to an axis that it shrinks."""
    masks = op.attribute_values
    if offset or op.get("begin_mask", 0) & op.get("shrink_axis_mask", 0):
        is_forward = ir.require_constant(strides, "its strides") > 0
        sizes = _named_sizes(x, is_forward.size, op)
        lowest = is_forward - 1
        start = hlo.clamp(hlo.select(begin < 0, begin + sizes, begin), lowest, lowest + sizes)
        is_masked = hlo.constant(_mask(op, "begin", is_forward.size))
        start = hlo.select(is_masked, np.where(is_forward, 0, sizes - 1), start)
        # A start of -1 lies before the axis, where TensorFlow would count it from the end.
        begin = start if is_forward.all() else hlo.select(start < 0, -1 - sizes, start)
        end, masks = start + end if offset else end, masks | {"begin_mask": 0}
    return lowered("tf.StridedSlice", [x, begin, end, strides], x.dtype, **masks)


@lowers("tfl.resize_nearest_neighbor")
def resize_nearest_neighbor(x: Value, size: Value, *, op: ir.Op) -> Value:
    return lowered("tf.ResizeNearestNeighbor", [x, size], x.dtype, **op.attribute_values)


@lowers("tfl.dynamic_update_slice")
def dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    fits = update.rank == x.rank and all(map(operator.le, update.shape, x.shape))
    if not fits or starts.size != x.rank:
        raise InvalidModelError(f"cannot write {update.type} into {x.type} at {starts.type}")
    return hlo.dynamic_update_slice(x, update, _elements(starts))


@lowers("tfl.set_row")
def set_row(rows: Value, index: Value, row: Value) -> Value:
    """Not a builtin: `rewrites.tensor_lists` makes it."""
    if row.shape != (1, *rows.shape[1:]):
        raise InvalidModelError(f"{row.type} is not a row of {rows.type}")
    hlo.check((index >= 0) & (index < rows.shape[0]), "the index is outside the tensor list")
    return hlo.dynamic_update_slice(rows, row, [index, *[0] * (rows.rank - 1)])


@lowers("tfl.blend_nd")
def blend_nd(
    x: Value,
    indices: Value,
    shape: Constant[tuple[int, ...]],
    updates: Value,
    marks: Value | None,
    *,
    subtracts: bool,
    is_settled: bool,
) -> Value:
    """`x * (1 - scatter_nd(marks)) ± scatter_nd(updates)`, as `rewrites.scatters` has found it."""

    def blended(old: Value, totals: Callable[[Value], Value]) -> Value:
        if marks is not None:
            old = fused(old * fused(1 - totals(marks), "NONE"), "NONE")
        return fused(old - totals(updates) if subtracts else old + totals(updates), "NONE")

    def spread(slices: Value) -> Value:
        return lowered("tf.ScatterNd", [indices, slices, shape], slices.dtype)

    slices = [updates] if marks is None else [updates, marks]
    fits = x.shape == shape and indices.rank > 1
    fits = fits and {s.shape for s in slices} == {indices.shape[:-1] + shape[indices.shape[-1] :]}
    if not (fits and 0 < updates.size <= journal.limit(x.size)):
        return blended(x, spread)
    old = lowered("tf.GatherNd", [x, indices], x.dtype)
    if not is_settled:
        x = blended(x, lambda _: hlo.full_like(x, 0))

    def summed(slices: Value) -> Value:
        """Where an index repeats, so does the sum of its slices. It is taken in the tensor."""
        nonlocal x
        if same(indices.size, indices.shape[-1]):
            return slices + 0
        x = scatter_slices(x, indices, hlo.full_like(slices, 0), "set")
        x = scatter_slices(x, indices, slices, "add")
        return lowered("tf.GatherNd", [x, indices], x.dtype)

    new = blended(old, summed)
    return scatter_slices(x, indices, new, "set")


@lowers("tfl.dilate")
def dilate(x: Value, dilations: Constant[tuple[int, ...]], filler: Value) -> Value:
    gaps = [dilation - 1 for dilation in dilations]
    return hlo.pad(x, hlo.reshape(filler, ()), [0] * x.rank, [0] * x.rank, gaps)


@lowers("tfl.embedding_lookup")
def embedding_lookup(ids: Value, table: StoredTensor, *, op: ir.Op) -> Value:
    """A quantized table stays so, and only the rows that are read become floats."""
    rows, dtype = take_rows(table, ids), op.types[0].dtype
    if ir.is_float(table.dtype) or not ir.is_float(dtype):
        return hlo.convert(rows, dtype)
    if table.quantization is None:
        # LiteRT takes a missing scale for zero.
        return hlo.convert(rows, dtype) * 0
    if table.quantization.axis or table.dtype.itemsize > 1:
        raise ir.Declined("it takes 8 bits at most, with one scale or one for each row")
    scales = hlo.constant(table.quantization.scales, np.float32)
    if scales.size > 1:
        scales = hlo.broadcast_in_dim(hlo.take(scales, ids), rows.shape, range(ids.rank))
    return hlo.convert(hlo.convert(hlo.convert(rows, np.int8), np.float32) * scales, dtype)


@lowers("tfl.embedding_lookup_sparse")
def embedding_lookup_sparse(
    ids: Value,
    indices: Value,
    dense_shape: Constant[tuple[int, ...]],
    weights: Value,
    table: Value,
    *,
    combiner: str,
) -> Value:
    """Combines the rows whose indices agree in all but the last dimension."""
    buckets = dense_shape[:-1]
    strides = [math.prod(buckets[axis + 1 :]) for axis in range(len(buckets))]
    bucket = hlo.reduce_sum(indices * np.array([*strides, 0]), [1])

    def total(terms: Value) -> Value:
        return lowered("tf.UnsortedSegmentSum", [terms, bucket, math.prod(buckets)], terms.dtype)

    column = hlo.expand_dims(weights, 1)
    rows = hlo.reshape(take_rows(table, ids), [ids.size, math.prod(table.shape[1:])])
    combined = total(rows * column)
    if combiner != "SUM":
        divisor = total(column) if combiner == "MEAN" else hlo.sqrt(total(column * column))
        combined = hlo.select(total(hlo.full_like(column, 1)) > 0, combined / divisor, 0)
    return hlo.reshape(combined, [*buckets, *table.shape[1:]])


@lowers("tfl.hashtable_lookup")
def hashtable_lookup(queries: Value, keys: Value, table: Value) -> list[Value]:
    """`keys` are sorted. A query that is not among them gets a row of zeros."""
    operands = [hlo.expand_dims(keys, 0), hlo.expand_dims(queries, 0)]
    places = hlo.reshape(lowered("tf.LowerBound", operands, np.int32), queries.shape)
    hits = hlo.equal(hlo.take(keys, places), queries)
    rows = hlo.take(table, places)
    return [select(hits, rows, hlo.full_like(rows, 0)), hlo.convert(hits, np.uint8)]
