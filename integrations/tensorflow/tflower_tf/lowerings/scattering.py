"""Ops that write or accumulate elements at indices. Updates take effect in order."""

from __future__ import annotations

from tflower_compiler import ir
from tflower_compiler.expr.sizes import same, whole
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.filling import zeros
from tflower_tf.lowerings.gathering import check_indices, index_depth
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.shapes import Integers, checked_shape

_TENSOR_SCATTERS = {
    "tf.TensorScatterUpdate": "set",
    "tf.TensorScatterAdd": "add",
    "tf.TensorScatterSub": "subtract",
    "tf.TensorScatterMin": "minimum",
    "tf.TensorScatterMax": "maximum",
    "tf.ScatterNdNonAliasingAdd": "add",
}
_INPLACE = {"tf.InplaceUpdate": "set", "tf.InplaceAdd": "add", "tf.InplaceSub": "subtract"}


def scatter_slices(x: Value, indices: Value, updates: Value, combiner: str) -> Value:
    """The last axis of `indices` addresses the first axes of `x`. Those outside are dropped."""
    depth, batch_rank = index_depth(x, indices), indices.rank - 1
    if updates.shape != indices.shape[:-1] + x.shape[depth:]:
        raise InvalidModelError(f"cannot update {x.type} at {indices.type} with {updates.type}")
    if updates.is_empty or x.is_empty:
        return x
    dimensions = hlo.ScatterDimensions(
        update_window_dims=range(batch_rank, updates.rank),
        inserted_window_dims=range(depth),
        scatter_dims_to_operand_dims=range(depth),
        index_vector_dim=batch_rank,
    )
    combiner = "or" if combiner == "add" and x.dtype == bool else combiner
    if combiner in ("maximum", "minimum") and ir.is_float(x.dtype):
        # TensorFlow keeps the old value where the new one is NaN.
        updates = hlo.select(hlo.is_nan(updates), hlo.identity(combiner, x.dtype), updates)
    return hlo.scatter(x, indices, updates, dimensions, combiner, unique=same(indices.size, depth))


def scatter_rows(x: Value, indices: Value, updates: Value, combiner: str) -> Value:
    """Updates along the first axis, and fails the call for a bad index. `updates` may be scalar."""
    if x.rank == 0:
        raise InvalidModelError("a scalar has no rows to update")
    if updates.rank == 0:
        updates = hlo.broadcast_to(updates, indices.shape + x.shape[1:])
    check_indices(indices, x.shape[0])
    return scatter_slices(x, hlo.expand_dims(indices, -1), updates, combiner)


@lowers("tf.InvertPermutation")
def invert_permutation(permutation: Value) -> Value:
    if permutation.rank != 1:
        raise InvalidModelError(f"a {permutation.type} is not a permutation")
    places = hlo.iota(permutation.shape, 0, permutation.dtype)
    inverse = scatter_rows(hlo.full_like(places, -1), permutation, places, "set")
    hlo.check(inverse >= 0, "the permutation repeats an index")
    return inverse


def sum_along(axis: int, size: int, indices: Value, addends: Value) -> Value:
    """The transpose of `hlo.take`: adds up what has the same index, and drops what is outside."""
    after = axis + indices.rank
    dimensions = hlo.ScatterDimensions(
        update_window_dims=[*range(axis), *range(after, addends.rank)],
        inserted_window_dims=[axis],
        scatter_dims_to_operand_dims=[axis],
        index_vector_dim=indices.rank,
    )
    nothing = zeros((*addends.shape[:axis], size, *addends.shape[after:]), addends.dtype)
    return hlo.scatter(nothing, indices, addends, dimensions, "add")


def _scatter_nd(x: Value, indices: Value, updates: Value, combiner: str, op: ir.Op) -> Value:
    if indices.rank == 1 and updates.shape == indices.shape + x.shape[1:]:
        indices = hlo.expand_dims(indices, 1)
    if op.get("bad_indices_policy", "") != "IGNORE":
        check_indices(indices, x.shape[: index_depth(x, indices)])
    return scatter_slices(x, indices, updates, combiner)


@lowers(*_TENSOR_SCATTERS)
def tensor_scatter(x: Value, indices: Value, updates: Value, *, op: ir.Op) -> Value:
    return _scatter_nd(x, indices, updates, _TENSOR_SCATTERS[op.name], op)


@lowers("tf.ScatterNd")
def scatter_nd(indices: Value, updates: Value, shape: Integers, *, op: ir.Op) -> Value:
    return _scatter_nd(zeros(checked_shape(shape), updates.dtype), indices, updates, "add", op)


@lowers(*_INPLACE)
def update_rows(x: Value, indices: Value, updates: Value, *, op: ir.Op) -> Value:
    """The indices wrap around."""
    if x.size == 0:
        return x
    rows = x.shape[0]
    wrapped = hlo.remainder(hlo.remainder(indices, rows) + rows, rows)
    return scatter_slices(x, hlo.expand_dims(wrapped, -1), updates, _INPLACE[op.name])


@lowers("tf.DynamicStitch", "tf.ParallelDynamicStitch")
def stitch(*operands: Value) -> Value:
    """The first half of the operands are indices, and the second half the rows to put there."""
    count = len(operands) // 2
    indices, parts = operands[:count], operands[count:]
    row = parts[0].shape[indices[0].rank :]
    places = hlo.concatenate([hlo.reshape(index, [index.size]) for index in indices], 0)
    rows = [hlo.reshape(part, [index.size, *row]) for index, part in zip(indices, parts)]
    size = ir.require_sizes(hlo.maximum(hlo.reduce_max(places), -1) + 1, "its largest index")
    merged = zeros((whole(size.item()), *row), parts[0].dtype)
    return scatter_rows(merged, places, hlo.concatenate(rows, 0), "set")
