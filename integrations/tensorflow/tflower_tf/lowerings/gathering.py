"""Ops that pick elements by index or by condition."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler.expr.sizes import is_at_most
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.filling import zeros
from tflower_tf.lowerings.registry import lowers


def is_inside(indices: Value, sizes: int | tuple[int, ...]) -> Value:
    """Whether each index lies in its axis. Several `sizes` go along the last axis of `indices`."""
    if indices.dtype.itemsize < 4:
        indices = hlo.convert(indices, np.int32)
    return (indices >= 0) & (indices < sizes)


def check_indices(indices: Value, sizes: int | tuple[int, ...], uses: int = 1) -> Value:
    """Fails the call unless every index is inside, or they have no `uses`. Returns the indices."""
    bounds = f"the shape {sizes}" if isinstance(sizes, tuple) else f"[0, {sizes})"
    is_fine = is_inside(indices, sizes)
    if not is_at_most(1, uses):
        is_fine |= hlo.equal(hlo.constant(uses, np.int64), 0)
    hlo.check(is_fine, f"an index is not in {bounds}")
    return indices


def index_depth(x: Value, indices: Value) -> int:
    """How many axes of `x` each index vector addresses."""
    if indices.rank == 0 or indices.shape[-1] > x.rank:
        raise InvalidModelError(f"{indices.type} does not hold indices into {x.type}")
    return indices.shape[-1]


@lowers("tf.Gather", "tf.GatherV2")
def gather(x: Value, indices: Value, axis: Constant[int] | None, *, batch_dims: int = 0) -> Value:
    batch_rank = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    axis = hlo.normalize_axis(axis or 0, x.rank)
    if not 0 <= batch_rank <= axis or x.shape[:batch_rank] != indices.shape[:batch_rank]:
        raise InvalidModelError(
            f"cannot gather {indices.type} from axis {axis} of {x.type} "
            f"with {batch_dims} batch axes"
        )
    shape = (*x.shape[:axis], *indices.shape[batch_rank:], *x.shape[axis + 1 :])
    # TensorFlow does not look at the indices of empty slices.
    check_indices(indices, x.shape[axis], math.prod(x.shape[:axis] + x.shape[axis + 1 :]))
    return zeros(shape, x.dtype) if x.is_empty else hlo.take(x, indices, axis, batch_rank)


@lowers("tf.GatherNd")
def gather_nd(x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    depth, batch_rank = index_depth(x, indices), indices.rank - 1
    shape = indices.shape[:-1] + x.shape[depth:]
    if depth == 0:
        return hlo.broadcast_to(x, shape)
    if bad_indices_policy != "IGNORE":
        check_indices(indices, x.shape[:depth])
    if x.is_empty:
        return zeros(shape, x.dtype)
    dimensions = hlo.GatherDimensions(
        offset_dims=range(batch_rank, len(shape)),
        collapsed_slice_dims=range(depth),
        start_index_map=range(depth),
        index_vector_dim=batch_rank,
    )
    slices = hlo.gather(x, indices, dimensions, (1,) * depth + x.shape[depth:])
    if bad_indices_policy != "IGNORE":
        return slices
    is_valid = hlo.reduce_all(is_inside(indices, x.shape[:depth]), [-1])
    return select_rows(is_valid, slices, zeros(shape, x.dtype))


@lowers("tf.SelectV2")
def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    return hlo.select(condition, if_true, if_false)


@lowers("tf.Select")
def select_rows(condition: Value, if_true: Value, if_false: Value) -> Value:
    """The condition goes along the leading axes, where broadcasting would take the last."""
    if not condition.shape == if_true.shape[: condition.rank] or if_true.shape != if_false.shape:
        raise InvalidModelError(
            f"{condition.type} cannot choose between {if_true.type} and {if_false.type}"
        )
    spread = hlo.broadcast_in_dim(condition, if_true.shape, range(condition.rank))
    return hlo.select(spread, if_true, if_false)


@lowers("tf.CheckNumerics", "tf.CheckNumericsV2")
def check_numerics(x: Value, *, message: str) -> Value:
    hlo.check(hlo.is_finite(x), f"{message}: the tensor has NaN or infinite values")
    return x
