"""StableHLO ops whose indices come from tensors. None of them can leave its operand."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from tflower_compiler import core, expr, ir
from tflower_compiler.core import TO_CORE, Tensor
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import any_symbolic, bounds, counts_in, is_at_most
from tflower_compiler.stablehlo.hlo.dimensions import (
    GatherDimensions,
    ScatterDimensions,
    other_axes,
)
from tflower_compiler.stablehlo.to_core.reductions import combiner_of
from tflower_runtime.errors import InvalidModelError


def _room(x: Tensor, sizes: Sequence[int]) -> list[int]:
    """The last start, on each axis, of a slice of `sizes`."""
    room = [size - taken for size, taken in zip(x.shape, sizes, strict=False)]
    if len(sizes) != x.rank or any(n < 0 for n in (*room, *sizes) if not counts_in([n])):
        raise InvalidModelError(f"a slice of {tuple(sizes)} does not fit {x.type}")
    return room


def _fits(place: Sequence[Expr], room: Sequence[int]) -> Expr:
    """A count may leave no room at all, as in a loop that then takes no step."""
    pairs = zip(place, room, strict=True)
    return expr.all_of(at >= 0 for at, last in pairs if not is_at_most(0, last))


def _clamped(x: Tensor, starts: Sequence[Tensor], sizes: Sequence[int]) -> tuple[list[Expr], Expr]:
    room = _room(x, sizes)
    origin = [core.clamped_index(at[()], last) for at, last in zip(starts, room, strict=True)]
    return origin, _fits(origin, room)


@TO_CORE.lowers("stablehlo.dynamic_slice")
def dynamic_slice(x: Tensor, *starts: Tensor, slice_sizes: tuple[int, ...]) -> Tensor:
    origin, fits = _clamped(x, starts, slice_sizes)
    return core.compute(slice_sizes, lambda *i: x.load([*map(operator.add, origin, i)], fits))


@TO_CORE.lowers("stablehlo.dynamic_update_slice")
def dynamic_update_slice(x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    origin, fits = _clamped(x, starts, update.shape)
    return core.place(x, update, origin, valid=fits)


def _locate(
    index: Sequence[Expr],
    indices: Tensor,
    dimensions: GatherDimensions,
    rank: int,
    start: Callable[[Expr, int], Expr],
) -> list[Expr]:
    """The place in the operand for `index` of the slices. `start(value, axis)` reads an index."""
    batch = [index[axis] for axis in other_axes(len(index), dimensions.offset_dims)]
    vector_axis = dimensions.index_vector_dim
    place = [expr.ZERO] * rank
    for axis, offset in zip(dimensions.window_axes(rank), dimensions.offset_dims, strict=True):
        place[axis] = index[offset]
    pairs = zip(
        dimensions.operand_batching_dims, dimensions.start_indices_batching_dims, strict=True
    )
    for axis, source in pairs:
        place[axis] = batch[source - (source > vector_axis)]
    for number, axis in enumerate(dimensions.start_index_map):
        component = [number] if vector_axis < indices.rank else []
        place[axis] += start(indices[*batch[:vector_axis], *component, *batch[vector_axis:]], axis)
    return place


@TO_CORE.lowers("stablehlo.gather")
def gather(
    x: Tensor, indices: Tensor, *, dimension_numbers: GatherDimensions, slice_sizes: tuple[int, ...]
) -> Tensor:
    room = _room(x, slice_sizes)
    for axis in dimension_numbers.collapsed_slice_dims:
        room[axis] = x.shape[axis] - 1 if counts_in([room[axis]]) else room[axis]

    def start(value: Expr, axis: int) -> Expr:
        return core.clamped_index(value, room[axis])

    def element(*index: Expr) -> Expr:
        place = _locate(index, indices, dimension_numbers, x.rank, start)
        return x.load(place, _fits(place, room))

    return core.compute(dimension_numbers.result_shape(indices.shape, slice_sizes), element)


@TO_CORE.lowers("stablehlo.scatter")
def scatter(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    scatter_dimension_numbers: ScatterDimensions,
    unique_indices: bool = False,
    op: ir.Op,
) -> Tensor:
    dimensions = scatter_dimension_numbers.as_gather()
    combine = combiner_of(op.blocks[0], ordered=True)
    if combine == "div" and not x.scalar.is_float:
        raise ir.Declined("it divides integers")

    def start(value: Expr, axis: int) -> Expr:
        # Any start outside stays outside, and yet fits an index.
        extents = x.shape[axis], *updates.shape, 1
        reach = max(bounds(size)[1] for size in extents)
        low, high = max(-reach, value.type.low), min(reach, value.type.high)
        index = expr.cast(expr.clamp(value, low, high), expr.INDEX)
        if not any_symbolic(extents):
            return index
        # The bounds of symbols are too wide for a device whose indices have 32 bits.
        return expr.clamp(index, -sum(extents), sum(extents))

    def update(*index: Expr) -> core.Update:
        place = _locate(index, indices, dimensions, x.rank, start)
        return core.Update(place, updates[index], x.contains(place))

    return core.scatter(x, updates.shape, update, combine=combine, unique=unique_indices)
