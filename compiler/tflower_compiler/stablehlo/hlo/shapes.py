"""StableHLO ops that move elements without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.size_ranges import Range
from tflower_compiler.expr.sizes import maximum, minimum, same, whole
from tflower_compiler.stablehlo.hlo.dimensions import GatherDimensions
from tflower_compiler.stablehlo.hlo.values import Operand, Value, as_value, convert, emit
from tflower_runtime.errors import InvalidModelError


class AxisError(InvalidModelError):
    """An op names an axis that its tensor lacks."""


def normalize_axis(axis: int, rank: int) -> int:
    """An axis that may count from the end, as one that counts from the start."""
    if not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def _integers(values: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(whole, values))


def iota(shape: Sequence[int], axis: int, dtype: DTypeLike) -> Value:
    return emit("iota", [], shape, dtype, iota_dimension=normalize_axis(axis, len(shape)))


def reshape(x: ir.Value, shape: Sequence[int]) -> Value:
    """One dimension may be -1, for whatever is left."""
    sizes = list(_integers(shape))
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)):
        sizes[sizes.index(-1)] = x.size // rest
    if any(size < 0 for size in sizes) or math.prod(sizes) != x.size:
        raise InvalidModelError(f"cannot reshape {x.type} to {_integers(shape)}")
    return Value(x.ssa) if same(sizes, x.shape) else emit("reshape", [x], sizes, x.dtype)


def expand_dims(x: ir.Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(x: ir.Value, permutation: Sequence[int]) -> Value:
    axes = tuple(normalize_axis(axis, x.rank) for axis in permutation)
    if sorted(axes) != list(range(x.rank)):
        raise InvalidModelError(f"{tuple(permutation)} does not permute the axes of {x.type}")
    return emit("transpose", [x], [x.shape[axis] for axis in axes], x.dtype, permutation=axes)


def move_axis(x: ir.Value, source: int, destination: int) -> Value:
    axes = list(range(x.rank))
    axes.insert(normalize_axis(destination, x.rank), axes.pop(normalize_axis(source, x.rank)))
    return transpose(x, axes)


def reverse(x: ir.Value, axes: Sequence[int]) -> Value:
    dimensions = tuple(sorted(normalize_axis(axis, x.rank) for axis in axes))
    if not dimensions:
        return Value(x.ssa)
    return emit("reverse", [x], x.shape, x.dtype, dimensions=dimensions)


def slice_(
    x: ir.Value, starts: Sequence[int], limits: Sequence[int], strides: Sequence[int] | None = None
) -> Value:
    starts, limits, strides = map(_integers, (starts, limits, strides or [1] * x.rank))
    bounds = list(zip(starts, limits, strides, x.shape, strict=False))
    fits = all(0 <= start <= limit <= size and step > 0 for start, limit, step, size in bounds)
    if not fits or {len(starts), len(limits), len(strides)} != {x.rank}:
        raise InvalidModelError(f"the slice from {starts} to {limits} does not fit {x.type}")
    shape = [Range.between(start, limit, step).length for start, limit, step, _ in bounds]
    attributes = {"start_indices": starts, "limit_indices": limits, "strides": strides}
    return emit("slice", [x], shape, x.dtype, **attributes)


def slice_axis(x: ir.Value, axis: int, start: int, limit: int, stride: int = 1) -> Value:
    axis = normalize_axis(axis, x.rank)
    starts, strides = replaced([0] * x.rank, axis, start), replaced([1] * x.rank, axis, stride)
    return slice_(x, starts, replaced(x.shape, axis, limit), strides)


def concatenate(parts: Sequence[ir.Value], axis: int) -> Value:
    first = parts[0]
    axis = normalize_axis(axis, first.rank)
    forms = [(part.dtype, part.rank, replaced(part.shape, axis, 0)) for part in parts]
    if any(form != forms[0] for form in forms):
        raise InvalidModelError(f"{list(parts)} cannot be joined along axis {axis}")
    shape = replaced(first.shape, axis, sum(part.shape[axis] for part in parts))
    return emit("concatenate", parts, shape, first.dtype, dimension=axis)


def stack(parts: Sequence[ir.Value], axis: int = 0) -> Value:
    return concatenate([expand_dims(part, axis) for part in parts], axis)


def pad(
    x: ir.Value,
    filler: Operand,
    before: Sequence[int],
    after: Sequence[int],
    interior: Sequence[int] | None = None,
) -> Value:
    """Negative amounts crop."""
    before, after, interior = map(_integers, (before, after, interior or [0] * x.rank))
    shape = [
        low + size + maximum(size - 1, 0) * gap + high
        for size, low, high, gap in zip(x.shape, before, after, interior, strict=False)
    ]
    if {len(before), len(after), len(interior)} != {x.rank} or any(size < 0 for size in shape):
        raise InvalidModelError(f"cannot pad {x.type} by {before} and {after}")
    amounts = {"edge_padding_low": before, "edge_padding_high": after, "interior_padding": interior}
    return emit("pad", [x, as_value(filler, x.dtype)], shape, x.dtype, **amounts)


def pad_axis(x: ir.Value, filler: Operand, axis: int, before: int, after: int) -> Value:
    axis, zeros = normalize_axis(axis, x.rank), [0] * x.rank
    return pad(x, filler, replaced(zeros, axis, before), replaced(zeros, axis, after))


def _start_indices(starts: Sequence[Operand]) -> list[Value]:
    dtypes = [start.dtype for start in starts if isinstance(start, ir.Value)]
    dtype = np.result_type(np.int32, *dtypes)
    return [convert(reshape(as_value(start, dtype), ()), dtype) for start in starts]


def dynamic_slice(x: ir.Value, starts: Sequence[Operand], sizes: Sequence[int]) -> Value:
    """The starts are clamped so that the slice lies inside, here and in `dynamic_update_slice`."""
    operands = [x, *_start_indices(starts)]
    return emit("dynamic_slice", operands, sizes, x.dtype, slice_sizes=_integers(sizes))


def dynamic_update_slice(x: ir.Value, update: ir.Value, starts: Sequence[Operand]) -> Value:
    return emit("dynamic_update_slice", [x, update, *_start_indices(starts)], x.shape, x.dtype)


def part_at(x: ir.Value, axis: int, position: Operand, length: int) -> Value:
    """The slice of `length` at a run-time `position` of `axis`."""
    axis = normalize_axis(axis, x.rank)
    return dynamic_slice(x, replaced([0] * x.rank, axis, position), replaced(x.shape, axis, length))


def element_at(x: ir.Value, axis: int, position: Operand) -> Value:
    return part_at(x, axis, position, 1)


def with_element_at(x: ir.Value, axis: int, position: Operand, element: ir.Value) -> Value:
    starts = replaced([0] * x.rank, normalize_axis(axis, x.rank), position)
    return dynamic_update_slice(x, element, starts)


def gather(
    x: ir.Value, indices: ir.Value, dimensions: GatherDimensions, slice_sizes: Sequence[int]
) -> Value:
    """Indices outside `x` are clamped. Use `check` where that should be an error."""
    sizes = _integers(slice_sizes)
    shape = dimensions.result_shape(indices.shape, sizes)
    return emit(
        "gather", [x, indices], shape, x.dtype, dimension_numbers=dimensions, slice_sizes=sizes
    )


def take(x: ir.Value, indices: Operand, axis: int = 0, batch_rank: int = 0) -> Value:
    """As `numpy.take`, clamping. The first `batch_rank` axes of both operands go in step."""
    indices, axis = as_value(indices, np.int32), normalize_axis(axis, x.rank)
    after = axis + indices.rank - batch_rank
    dimensions = GatherDimensions(
        offset_dims=[*range(batch_rank, axis), *range(after, after + x.rank - axis - 1)],
        collapsed_slice_dims=[axis],
        operand_batching_dims=range(batch_rank),
        start_indices_batching_dims=range(batch_rank),
        start_index_map=[axis],
        index_vector_dim=indices.rank,
    )
    sizes = [
        minimum(size, 1) if n < batch_rank or n == axis else size for n, size in enumerate(x.shape)
    ]
    return gather(x, indices, dimensions, sizes)


def take_in_rows(x: ir.Value, indices: ir.Value) -> Value:
    """Each row of `indices` picks from the same row of `x`, along the last axis."""
    return take(x, indices, -1, batch_rank=x.rank - 1)


def transpose_matrices(x: ir.Value) -> Value:
    return move_axis(x, -1, -2)
