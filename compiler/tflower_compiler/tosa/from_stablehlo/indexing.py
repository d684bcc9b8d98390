"""Ops whose indices come from tensors.

TOSA gathers and scatters whole rows of a matrix. Every index must lie inside, and a scatter may
write no row twice.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.sizes import is_at_most, same
from tflower_compiler.stablehlo.hlo.dimensions import (
    GatherDimensions,
    ScatterDimensions,
    other_axes,
)
from tflower_compiler.stablehlo.to_core.reductions import combiner_of
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo.elementwise import combine
from tflower_compiler.tosa.from_stablehlo.operands import Moved, Wide, expanded, lowers
from tflower_compiler.tosa.from_stablehlo.reductions import identity, operand_for, reduced
from tflower_compiler.tosa.from_stablehlo.resizing import nearest_resize
from tflower_compiler.tosa.from_stablehlo.shapes import counting, counting_along, part
from tflower_compiler.tosa.ops import Value

_MOST_PAIRS = 2**22
"""A scatter compares each update with each row if that takes at most so many elements.

A judgement: as float32 they are 16 MiB. A larger one is a loop.
"""


def _start(start: Value, last: int) -> Value:
    """A start that is clamped, as StableHLO's are."""
    return tosa.constant(0, np.int32) if same(last, 0) else tosa.clamp(start, 0, last)


def _window(x: Value, axis: int, start: Value, size: int) -> Value:
    if start.constant is not None:
        return part(x, axis, start.constant.item(), size)
    return tosa.take(x, counting(size) + start, axis)


@lowers("dynamic_slice")
def dynamic_slice(x: Moved, *starts: Wide, slice_sizes: tuple[int, ...]) -> Value:
    return _sliced(x, starts, slice_sizes)


def _sliced(x: Value, starts: Sequence[Value], sizes: Sequence[int]) -> Value:
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        x = _window(x, axis, _start(start, x.shape[axis] - size), size)
    return x


def _scatter(table: Value, rows: Value, updates: Value) -> Value:
    if table.dtype == bool:
        as_bytes = _scatter(tosa.cast(table, np.int8), rows, tosa.cast(updates, np.int8))
        return tosa.cast(as_bytes, bool)
    return tosa.emit("scatter", [table, rows, updates], table.type)


def _with_window(x: Value, axis: int, start: Value, window: Value) -> Value:
    size = window.shape[axis]
    if same(size, x.shape[axis]):
        return window
    if start.constant is not None:
        first = start.constant.item()
        spans = (0, first), (first + size, x.shape[axis] - first - size)
        before, after = ([] if same(n, 0) else [part(x, axis, at, n)] for at, n in spans)
        return tosa.concatenate([*before, window, *after], axis)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    table, updates = (tosa.reshape(each, [outer, each.shape[axis], inner]) for each in (x, window))
    rows = expanded(counting(size) + start, [outer, size])
    return tosa.reshape(_scatter(table, rows, updates), x.shape)


@lowers("dynamic_update_slice")
def dynamic_update_slice(x: Moved, update: Moved, *starts: Wide) -> Value:
    def updated(whole: Value, axis: int) -> Value:
        if same(whole.shape, update.shape):
            return update
        size = update.shape[axis]
        start = _start(starts[axis], whole.shape[axis] - size)
        return _with_window(
            whole, axis, start, updated(_window(whole, axis, start, size), axis + 1)
        )

    return x if same(update.size, 0) else updated(x, 0)


class _Slices(NamedTuple):
    """The slices of `sizes` that a gather reads from a tensor of `shape`, or a scatter writes."""

    shape: ir.Shape
    indices: Value
    dimensions: GatherDimensions
    sizes: Sequence[int]

    @property
    def batch(self) -> list[int]:
        """The shape in which the slices lie."""
        vector_axis = self.dimensions.index_vector_dim
        return [size for axis, size in enumerate(self.indices.shape) if axis != vector_axis]

    @property
    def addressed(self) -> list[int]:
        """The axes that choose a row. Along the others, a slice takes all."""
        chosen = {*self.dimensions.start_index_map, *self.dimensions.operand_batching_dims}
        pairs = enumerate(zip(self.shape, self.sizes, strict=True))
        return [axis for axis, pair in pairs if axis in chosen or not same(*pair)]

    @property
    def order(self) -> list[int]:
        return [*self.addressed, *other_axes(len(self.shape), self.addressed)]

    def table(self, x: Value) -> Value:
        rows = math.prod(self.shape[axis] for axis in self.addressed)
        columns = math.prod(self.shape[axis] for axis in self.order[len(self.addressed) :])
        return tosa.reshape(tosa.transpose(x, self.order), [1, rows, columns])

    def start(self, axis: int) -> Value:
        """Where each slice starts on `axis`, as a vector or as one number for all."""
        dimensions, count = self.dimensions, math.prod(self.batch)
        vector_axis, indices = dimensions.index_vector_dim, self.indices
        if axis in dimensions.start_index_map:
            if vector_axis < indices.rank:
                indices = part(indices, vector_axis, dimensions.start_index_map.index(axis), 1)
            return tosa.reshape(indices, [count])
        if axis not in dimensions.operand_batching_dims:
            return tosa.constant([0], np.int32)
        source = dimensions.start_indices_batching_dims[
            dimensions.operand_batching_dims.index(axis)
        ]
        numbers = counting_along(self.batch, source - (source > vector_axis))
        return tosa.reshape(expanded(numbers, self.batch), [count])

    def rows(self, clamps: bool) -> tuple[Value, Value]:
        """The rows of the `table` in each slice, and which lie inside unless it `clamps` starts."""
        rows, is_inside = tosa.constant([[0]], np.int32), tosa.constant([[True]])
        for axis in self.addressed:
            extent, size, start = self.shape[axis], self.sizes[axis], self.start(axis)
            if axis in self.dimensions.start_index_map:
                start = _start(start, extent - size) if clamps else tosa.clamp(start, -size, extent)
            places = tosa.reshape(start, [start.size, 1, 1]) + counting(size)
            rows = places + tosa.reshape(rows * extent, [*rows.shape, 1])
            fits = (places >= 0) & (places < extent)
            is_inside = tosa.reshape(is_inside, [*is_inside.shape, 1]) & fits
            shape = [rows.shape[0], rows.shape[1] * size]
            rows, is_inside = tosa.reshape(rows, shape), tosa.reshape(is_inside, shape)
        shape = [math.prod(self.batch), rows.shape[1]]
        return expanded(rows, shape), expanded(is_inside, shape)

    def places(self, rank: int) -> list[int]:
        """For each axis of the slices as the rows give them, its place in the op's own tensor."""
        offsets = self.dimensions.offset_dims
        windows = dict(zip(self.dimensions.window_axes(len(self.shape)), offsets, strict=True))
        return [*other_axes(rank, offsets), *(windows[n] for n in self.order if n in windows)]


def _undone(x: Value, permutation: Sequence[int], shape: ir.Shape) -> Value:
    """The tensor of `shape` whose transpose by `permutation` has the elements of `x`."""
    moved = tosa.reshape(x, [shape[axis] for axis in permutation])
    return tosa.transpose(moved, [permutation.index(axis) for axis in range(len(shape))])


@lowers("gather")
def gather(
    x: Moved,
    indices: Wide,
    *,
    dimension_numbers: GatherDimensions,
    slice_sizes: tuple[int, ...],
    op: ir.Op,
) -> Value:
    slices, shape = _Slices(x.shape, indices, dimension_numbers, slice_sizes), op.types[0].shape
    if same(math.prod(slices.batch), 1):
        starts = [slices.start(axis) for axis in range(x.rank)]
        return tosa.reshape(_sliced(x, starts, slice_sizes), shape)
    if (resized := nearest_resize(x, indices, dimension_numbers, shape)) is not None:
        return resized
    rows, _ = slices.rows(clamps=True)
    found = tosa.gather(slices.table(x), tosa.reshape(rows, [1, rows.size]))
    return _undone(found, slices.places(len(shape)), shape)


def _update_once(kind: str, table: Value, rows: Value, updates: Value) -> Value:
    """Combines `updates` into `rows` that differ."""
    rows = tosa.reshape(rows, [1, rows.size])
    new = updates if kind == core.SET else combine(kind, tosa.gather(table, rows), updates)
    return _scatter(table, rows, new)


def _update_by_comparing(kind: str, table: Value, rows: Value, updates: Value) -> Value:
    """Each row of the table finds the updates that are for it. Those for -1 are dropped."""
    (_, height, width), count = table.shape, rows.size
    is_own = tosa.equal(tosa.reshape(counting(height), [height, 1]), tosa.reshape(rows, [count]))
    if kind == core.SET:
        last = tosa.reshape(
            reduced("max", tosa.select(is_own, counting(count), -1), [1]), [1, height]
        )
        is_written = tosa.reshape(last >= 0, [1, height, 1])
        return tosa.select(is_written, tosa.gather(updates, tosa.maximum(last, 0)), table)
    gathering = "add" if kind == "sub" else kind
    nothing = identity(gathering, table.dtype)
    own = tosa.select(tosa.reshape(is_own, [height, count, 1]), updates, nothing)
    return combine(kind, table, tosa.reshape(reduced(gathering, own, [1]), [1, height, width]))


def _update_in_turn(kind: str, table: Value, rows: Value, updates: Value) -> Value:
    """A loop over the slices, in each of which the rows differ."""
    count, each = rows.shape
    blocks = tosa.reshape(updates, [count, each, table.shape[2]])

    def step(number: Value, current: Value) -> list[Value]:
        own = tosa.with_rank(tosa.take(blocks, number), 3)
        return [number + 1, _update_once(kind, current, tosa.take(rows, number), own)]

    initial = [tosa.constant(0, np.int32), table]
    return tosa.while_loop(initial, lambda number, _: number < count, step)[1]


def _update(
    kind: str, table: Value, rows: Value, is_inside: Value, updates: Value, is_unique: bool
) -> Value:
    (_, height, width), known = table.shape, ir.known(is_inside)
    if not is_unique and known is not None and (targets := ir.known(rows)) is not None:
        is_unique = np.unique(targets[known]).size == known.sum()
    if is_unique and known is not None and known.all():
        return _update_once(kind, table, rows, updates)
    pairs = height * rows.size * (1 if kind == core.SET else width)
    if not is_unique and kind != "div" and is_at_most(pairs, _MOST_PAIRS):
        return _update_by_comparing(kind, table, tosa.select(is_inside, rows, -1), updates)
    # Spare rows take the updates that fall outside.
    shape = rows.shape if is_unique else rows.shape[1:]
    spare = tosa.reshape(counting(math.prod(shape)) + height, shape)
    longer = tosa.pad(table, [(0, 0), (0, spare.size), (0, 0)])
    update = _update_once if is_unique else _update_in_turn
    return part(update(kind, longer, tosa.select(is_inside, rows, spare), updates), 1, 0, height)


@lowers("scatter")
def scatter(
    x: Value,
    indices: Wide,
    updates: Value,
    *,
    scatter_dimension_numbers: ScatterDimensions,
    unique_indices: bool = False,
    op: ir.Op,
) -> Value:
    if same(updates.size, 0):
        return x
    kind, dimensions = (
        combiner_of(op.blocks[0], ordered=True),
        scatter_dimension_numbers.as_gather(),
    )
    sizes = [1] * x.rank
    for axis, offset in zip(dimensions.window_axes(x.rank), dimensions.offset_dims, strict=True):
        sizes = list(replaced(sizes, axis, updates.shape[offset]))
    slices = _Slices(x.shape, indices, dimensions, sizes)
    table = slices.table(operand_for(kind, x))
    rows, is_inside = slices.rows(clamps=False)
    moved = tosa.transpose(operand_for(kind, updates), slices.places(updates.rank))
    flat = tosa.reshape(moved, [1, rows.size, table.shape[2]])
    is_unique = unique_indices or same(rows.shape[0], 1)
    return _undone(_update(kind, table, rows, is_inside, flat, is_unique), slices.order, x.shape)
