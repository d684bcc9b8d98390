"""TOSA ops that rearrange or reduce tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.sizes import same
from tflower_compiler.ir.formulas import fills
from tflower_compiler.tosa.ops.profiles import MAX_OPERANDS
from tflower_compiler.tosa.ops.values import (
    Value,
    cast,
    constant,
    emit,
    full,
    reshape,
    shape_constant,
    with_rank,
)
from tflower_runtime.errors import InvalidModelError


def transpose(x: ir.Value, permutation: Sequence[int]) -> Value:
    if sorted(permutation) != list(range(x.rank)):
        raise InvalidModelError(f"{tuple(permutation)} does not permute the axes of {x.type}")
    shape = [x.shape[axis] for axis in permutation]
    moved = [axis for axis in permutation if not same(x.shape[axis], 1)]
    if moved == sorted(moved):
        return reshape(x, shape)
    return emit("transpose", [x], x.type.with_shape(shape), perms=ir.Int32s(permutation))


def slice_(x: ir.Value, starts: Sequence[int], sizes: Sequence[int]) -> Value:
    axes = zip(starts, sizes, x.shape, strict=False)
    fits = all(0 <= start <= start + size <= whole for start, size, whole in axes)
    if not fits or not len(starts) == len(sizes) == x.rank:
        raise InvalidModelError(f"a slice of {tuple(sizes)} at {tuple(starts)} leaves {x.type}")
    if same(tuple(sizes), x.shape):
        return Value(x.ssa)
    operands = [x, shape_constant(starts), shape_constant(sizes)]
    return emit("slice", operands, x.type.with_shape(sizes))


def slice_along(x: ir.Value, axis: int, start: int, size: int) -> Value:
    return slice_(x, replaced([0] * x.rank, axis, start), replaced(x.shape, axis, size))


def pad(x: ir.Value, amounts: Sequence[Sequence[int]], filler: float = 0) -> Value:
    """`amounts` has a pair, before and after, for each axis."""
    flat = [amount for pair in amounts for amount in pair]
    if len(flat) != 2 * x.rank or any(amount < 0 for amount in flat):
        raise InvalidModelError(f"cannot pad {x.type} by {flat}")
    if all(same(amount, 0) for amount in flat):
        return Value(x.ssa)
    shape = [size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True)]
    operands = [x, shape_constant(flat), constant([filler], x.dtype)]
    return emit("pad", operands, x.type.with_shape(shape))


def concatenate(parts: Sequence[ir.Value], axis: int) -> Value:
    forms = [(part.dtype, part.rank, replaced(part.shape, axis, 0)) for part in parts]
    if not forms or any(form != forms[0] for form in forms):
        raise InvalidModelError(f"{list(parts)} cannot be joined along axis {axis}")
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    if len(parts) == 1:
        return Value(parts[0].ssa)
    if len(parts) > MAX_OPERANDS:
        starts = range(0, len(parts), MAX_OPERANDS)
        return concatenate([concatenate(parts[n : n + MAX_OPERANDS], axis) for n in starts], axis)
    shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return emit("concat", parts, parts[0].type.with_shape(shape), axis=np.int32(axis))


def reverse(x: ir.Value, axis: int) -> Value:
    return emit("reverse", [x], x.type, axis=np.int32(axis))


def tile(x: ir.Value, multiples: Sequence[int]) -> Value:
    if len(multiples) != x.rank or any(count < 0 for count in multiples):
        raise InvalidModelError(f"cannot tile {x.type} by {tuple(multiples)}")
    if set(multiples) <= {1}:
        return Value(x.ssa)
    shape = [size * count for size, count in zip(x.shape, multiples, strict=True)]
    return emit("tile", [x, shape_constant(multiples)], x.type.with_shape(shape))


def broadcast_to(x: ir.Value, shape: Sequence[int], shape_type: ir.Type) -> Value:
    """TOSA only broadcasts the operands of an op, so this adds what changes nothing.

    `shape_type` is the type that the source declares for the tensor that holds `shape`.
    """
    if shape_type.is_static and shape_type.shape != (len(shape),):
        raise ir.Declined("the shape does not agree with its own type")
    if x.dtype.kind == "c":
        raise ir.Declined("TOSA has no complex numbers")
    if x.dtype.kind in "iu" and x.dtype.itemsize > 4:
        raise ir.Declined("TOSA has no integers of more than 32 bits")
    if len(shape) < x.rank:
        raise ir.Declined("the shape has a lower rank than the input")
    aligned = with_rank(x, len(shape))
    if not all(map(fills, aligned.shape, shape)):
        raise InvalidModelError(f"cannot broadcast {x.type} to {tuple(shape)}")
    if same(aligned.shape, tuple(shape)):
        return aligned
    if x.dtype == bool:
        return aligned | full(shape, False, bool)
    if ir.is_float(x.dtype):
        return aligned + full(shape, -0.0, x.dtype)
    return cast(cast(aligned, np.int32) + full(shape, 0, np.int32), x.dtype)


def gather(values: ir.Value, indices: ir.Value) -> Value:
    """Rows of `values` (batch, row, column) at `indices` (batch, count), which must lie inside."""
    if values.dtype == bool:
        return cast(gather(cast(values, np.int8), indices), bool)
    return emit(
        "gather", [values, indices], values.type.with_shape((*indices.shape, values.shape[2]))
    )


def take(x: ir.Value, indices: ir.Value, axis: int = 0, batch_rank: int = 0) -> Value:
    """As NumPy's `take`, for each index of the first `batch_rank` axes of both."""
    batch, outer = math.prod(x.shape[:batch_rank]), math.prod(x.shape[batch_rank:axis])
    values = reshape(x, [batch * outer, x.shape[axis], math.prod(x.shape[axis + 1 :])])
    count = math.prod(indices.shape[batch_rank:])
    repeated = tile(reshape(indices, [batch, 1, count]), [1, outer, 1])
    rows = gather(values, reshape(repeated, [batch * outer, count]))
    return reshape(rows, [*x.shape[:axis], *indices.shape[batch_rank:], *x.shape[axis + 1 :]])


def reduce(kind: str, x: ir.Value, axes: Collection[int]) -> Value:
    """`kind` is all, any, max, min, product or sum. The axes stay, with size 1."""
    runs = [
        (is_reduced, math.prod(x.shape[axis] for axis in run))
        for is_reduced, run in itertools.groupby(range(x.rank), axes.__contains__)
    ]
    # An op reduces one axis, so neighbours are merged first.
    result = reshape(x, [size for _, size in runs]) if len(axes) > 1 else Value(x.ssa)
    merged = [n for n, (is_reduced, _) in enumerate(runs) if is_reduced] if len(axes) > 1 else axes
    for axis in merged:
        type_ = result.type.with_shape(replaced(result.shape, axis, 1))
        result = emit(f"reduce_{kind}", [result], type_, axis=np.int32(axis))
    return reshape(result, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def argmax(x: ir.Value, axis: int) -> Value:
    """The first of the largest, with NaN left out."""
    type_ = ir.Type(x.shape[:axis] + x.shape[axis + 1 :], np.int32)
    ignore = ir.Case("tosa.nan_mode", "IGNORE")
    return emit("argmax", [x], type_, axis=np.int32(axis), nan_mode=ignore)
