"""Reductions and scatters with any region and any number of operands, and cumulative windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.sizes import is_at_most, is_symbolic
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.regions import partwise_combiner, vectorized
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value, Window
from tflower_compiler.stablehlo.hlo.dimensions import other_axes
from tflower_compiler.stablehlo.to_core.reductions import combiner_of, windows_of

_BLOCK = 16
"""How many elements one level of a long reduction or scan combines.

A judgement: a larger block makes each level cost more, and a smaller one makes more levels.
"""


def is_general(op: ir.Op) -> bool:
    """Whether the region is more than one operation that `core` can combine with."""
    try:
        combiner = combiner_of(op.blocks[0], ordered=op.name == "stablehlo.scatter")
    except ir.Declined:
        return partwise_combiner(op.blocks[0]) is None
    dtype = op.types[0].dtype
    is_promoted = dtype != ir.type_of(op.operands[0]).dtype
    return is_promoted or (combiner == "div" and not ir.is_float(dtype))


def _halves(operands: Sequence[Value], op: ir.Op) -> tuple[list[Value], list[Value]]:
    """The inputs and the initial values, in the types of the results."""
    typed = [hlo.convert(x, type_.dtype) for x, type_ in zip(operands, op.types * 2, strict=True)]
    return typed[: len(op.types)], typed[len(op.types) :]


def _windows(op: ir.Op) -> list[Window]:
    sizes = op.get("window_dimensions") or [1] * len(ir.type_of(op.operands[0]).shape)
    return windows_of(op, sizes, "window_dilations", "base_dilations")


def _along_last(x: Value, window: Window) -> list[Window]:
    return [*[Window(1)] * (x.rank - 1), window]


@expands("map")
def map_(*operands: Value, op: ir.Op) -> list[Value]:
    return vectorized(op.blocks[0])(*operands)


@expands("reduce", when=is_general)
def reduce(*operands: Value, dimensions: tuple[int, ...], op: ir.Op) -> list[Value]:
    """A tree that keeps the order of the elements."""
    inputs, initial = _halves(operands, op)
    shape, order = op.types[0].shape, [*other_axes(inputs[0].rank, dimensions), *sorted(dimensions)]
    if inputs[0].size == 0:
        return [hlo.broadcast_to(value, shape) for value in initial]
    rows = [hlo.reshape(hlo.transpose(x, order), [*shape, -1]) for x in inputs]

    def folded(values: list[Value], window: Window) -> list[Value]:
        windows = _along_last(values[0], window)
        return hlo.fold_windows(values, initial, windows, vectorized(op.blocks[0]))

    # The depth of a tree is fixed, so a symbolic length gets two levels.
    while not is_at_most(length := rows[0].shape[-1], _BLOCK):
        rows = folded(rows, Window(_BLOCK, _BLOCK, after=-length % _BLOCK))
        if is_symbolic(length):
            break
    return [hlo.reshape(row, shape) for row in folded(rows, Window(rows[0].shape[-1]))]


def running_axis(op: ir.Op) -> tuple[int, bool] | None:
    """The axis of a long cumulative `reduce_window`, and whether it runs backward."""
    shape, windows = ir.type_of(op.operands[0]).shape, tuple(_windows(op))
    for axis, size in enumerate(shape):
        for reverse in (False, True):
            is_long = not is_at_most(size, 2 * _BLOCK)
            if is_long and windows == hlo.running_windows(shape, axis, reverse):
                return axis, reverse
    return None


def _running_in_order(
    values: list[Value], axis: int, reverse: bool, combine: Callable[..., list[Value]]
) -> list[Value]:
    """A scan as one loop, for a length that does not tell how many levels of blocks it takes."""
    last = values[0].shape[axis] - 1

    def step(number: Value, *current: Value) -> list[Value]:
        first = last - 1 - number if reverse else number
        pair = (hlo.element_at(x, axis, place) for place in (first, first + 1) for x in current)
        target = first if reverse else first + 1
        totals = zip(current, combine(*pair), strict=True)
        return [hlo.with_element_at(x, axis, target, total) for x, total in totals]

    return hlo.for_loop(last, values, step)


@expands("reduce_window", when=lambda op: running_axis(op) is not None)
def scan(*operands: Value, op: ir.Op) -> list[Value]:
    """Scans within blocks, scans the blocks' totals, and carries those into the next blocks."""
    (inputs, initial), combine = _halves(operands, op), vectorized(op.blocks[0])
    axis, reverse = running_axis(op) or (0, False)
    shape = inputs[0].shape
    spare = -shape[axis] % _BLOCK
    count = (shape[axis] + spare) // _BLOCK

    def running(values: list[Value], along: int) -> list[Value]:
        windows = hlo.running_windows(values[0].shape, along, reverse)
        return hlo.fold_windows(values, initial, windows, combine)

    def padded(values: list[Value], before: int, after: int) -> list[Value]:
        pairs = zip(values, initial, strict=True)
        return [hlo.pad_axis(x, filler, axis, before, after) for x, filler in pairs]

    split = (*shape[:axis], count, _BLOCK, *shape[axis + 1 :])
    blocks = running([hlo.reshape(x, split) for x in padded(inputs, 0, spare)], axis + 1)
    end = 0 if reverse else _BLOCK - 1
    totals = [hlo.slice_axis(x, axis + 1, end, end + 1) for x in blocks]
    if is_symbolic(count):
        totals = _running_in_order(totals, axis, reverse, combine)
    else:
        totals = running(totals, axis)
    if reverse:
        results = combine(*blocks, *padded(totals, -1, 1))
    else:
        results = combine(*padded(totals, 1, -1), *blocks)
    joined = replaced(shape, axis, count * _BLOCK)
    return [hlo.slice_axis(hlo.reshape(x, joined), axis, 0, shape[axis]) for x in results]


@expands("reduce_window", when=lambda op: is_general(op) and running_axis(op) is None)
def reduce_window(*operands: Value, op: ir.Op) -> list[Value]:
    """One step for each place in the window, for all windows at once."""
    (inputs, initial), windows, shape = _halves(operands, op), _windows(op), op.types[0].shape
    totals = [hlo.broadcast_to(value, shape) for value in initial]
    if 0 in shape:
        return totals
    amounts = [w.before for w in windows], [w.after for w in windows]
    gaps, strides = [w.spread - 1 for w in windows], [w.stride for w in windows]
    padded = [hlo.pad(*pair, *amounts, gaps) for pair in zip(inputs, initial, strict=True)]
    spans = [(count - 1) * stride + 1 for count, stride in zip(shape, strides, strict=True)]
    sizes = [window.size for window in windows]

    def step(tap: Value, *so_far: Value) -> list[Value]:
        starts = [
            hlo.remainder(tap / math.prod(sizes[axis + 1 :]), w.size) * w.dilation
            if not is_at_most(w.size, 1)
            else 0
            for axis, w in enumerate(windows)
        ]
        shifted = [hlo.dynamic_slice(x, starts, spans) for x in padded]
        elements = [hlo.slice_(x, [0] * len(spans), spans, strides) for x in shifted]
        return vectorized(op.blocks[0])(*so_far, *elements)

    return hlo.for_loop(math.prod(sizes), totals, step)


def _positions(x: Value) -> Value:
    return hlo.reshape(hlo.iota([x.size], 0, np.int32), x.shape)


def _update_in_order(
    inputs: Sequence[Value], targets: Value, updates: Sequence[Value], block: ir.Block
) -> list[Value]:
    """Combines each update into its flat position of `targets`. The position -1 drops it."""
    # A spare first element takes the dropped updates.
    flat = [hlo.pad_axis(hlo.reshape(x, [x.size]), 0, 0, 1, 0) for x in inputs]
    places, *news = (hlo.reshape(x, [x.size]) for x in (targets + 1, *updates))

    def step(number: Value, *current: Value) -> list[Value]:
        place = hlo.element_at(places, 0, number)
        olds = [hlo.element_at(x, 0, place) for x in current]
        combined = vectorized(block)(*olds, *(hlo.element_at(x, 0, number) for x in news))
        pairs = zip(current, combined, strict=True)
        return [hlo.with_element_at(x, 0, place, element) for x, element in pairs]

    results = hlo.for_loop(targets.size, flat, step)
    return [hlo.reshape(hlo.pad_axis(x, 0, 0, -1, 0), inputs[0].shape) for x in results]


@expands("scatter", when=is_general)
def scatter(
    *operands: Value, scatter_dimension_numbers: hlo.ScatterDimensions, op: ir.Op
) -> list[Value]:
    count, dimensions = len(op.types), scatter_dimension_numbers.as_gather()
    indices = operands[count]
    inputs, updates = _halves(operands[:count] + operands[count + 1 :], op)
    x = inputs[0]
    if 0 in (x.size, updates[0].size):
        return inputs
    window = dict(zip(dimensions.window_axes(x.rank), dimensions.offset_dims, strict=True))
    sizes = [updates[0].shape[window[axis]] if axis in window else 1 for axis in range(x.rank)]
    # Gathering positions finds the targets. A window that it clamps lands wholly in the margin.
    margin = max((sizes[axis] for axis in dimensions.start_index_map), default=0)
    margins = [margin * (axis in dimensions.start_index_map) for axis in range(x.rank)]
    positions = hlo.pad(_positions(x), -1, margins, margins)
    targets = hlo.gather(positions, hlo.convert(indices, np.int64) + margin, dimensions, sizes)
    return _update_in_order(inputs, targets, updates, op.blocks[0])


@expands("select_and_scatter")
def select_and_scatter(x: Value, source: Value, initial: Value, *, op: ir.Op) -> list[Value]:
    def choose(best: Value, best_place: Value, other: Value, place: Value) -> list[Value]:
        [prefers] = vectorized(op.blocks[0])(best, other)
        stays = (place < 0) | ((best_place >= 0) & prefers)
        return [hlo.select(stays, best, other), hlo.select(stays, best_place, place)]

    nothing = [hlo.full((), 0, x.dtype), hlo.constant(-1, np.int32)]
    _, targets = hlo.fold_windows([x, _positions(x)], nothing, _windows(op), choose)
    base = hlo.broadcast_to(hlo.convert(initial, op.types[0].dtype), x.shape)
    return _update_in_order([base], targets, [source], op.blocks[1])
