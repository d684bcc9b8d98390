"""Slices with constant bounds."""

from __future__ import annotations

import math

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.size_ranges import Range
from tflower_compiler.expr.sizes import bounds, minimum
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.lowerings.operands import Operand
from tflower_tflite.lowerings.registry import lowers
from tflower_tflite.lowerings.shapes import Sizes


@lowers("tfl.slice")
def slice_(x: Operand, begin: Sizes, sizes: Sizes) -> Value:
    if not len(begin) == len(sizes) == x.rank:
        raise InvalidModelError(f"a slice of {sizes} at {begin} does not fit {x.type}")
    axes = zip(x.shape, begin, sizes, strict=True)
    return tosa.slice_(x, begin, [whole - at if size == -1 else size for whole, at, size in axes])


def _stepped(x: Value, axis: int, step: int, count: int) -> Value:
    """Every `step`th element, as the first column of `count` rows that are `step` long."""
    filled = tosa.pad(x, replaced([(0, 0)] * x.rank, axis, (0, count * step - x.shape[axis])))
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    column = tosa.slice_along(tosa.reshape(filled, [outer, count, step, inner]), 2, 0, 1)
    return tosa.reshape(column, replaced(x.shape, axis, count))


def _select(x: Value, ranges: list[Range]) -> Value:
    if not all(indices.length for indices in ranges):
        raise ir.Declined("TOSA has no empty tensors")
    starts = [indices.lowest for indices in ranges]
    # Whole steps, where the tensor has them, need no padding.
    sizes = [
        minimum(indices.length * abs(indices.step), size - start)
        for indices, start, size in zip(ranges, starts, x.shape, strict=True)
    ]
    x = tosa.slice_(x, starts, sizes)
    for axis, indices in enumerate(ranges):
        if abs(indices.step) > 1:
            step = min(abs(indices.step), bounds(x.shape[axis])[1])
            x = _stepped(x, axis, step, indices.length)
        if indices.step < 0:
            x = tosa.reverse(x, axis)
    return x


@lowers("tfl.strided_slice")
def strided_slice(
    x: Operand, begin: Sizes, end: Sizes, strides: Sizes, *, offset: bool = False, op: ir.Op
) -> Value:
    def is_set(mask: str, position: int) -> bool:
        return bool(int(op.get(f"{mask}_mask", 0)) >> position & 1)

    if not len(begin) == len(end) == len(strides) or 0 in strides:
        raise InvalidModelError(f"it cannot go from {begin} to {end} in steps of {strides}")
    named = [n for n in range(len(begin)) if not (is_set("ellipsis", n) or is_set("new_axis", n))]
    if len(named) > x.rank:
        raise InvalidModelError(f"{len(named)} indices are too many for {x.type}")
    whole, skipped = [Range(0, size) for size in x.shape], x.rank - len(named)
    ranges: list[Range] = []
    shape: list[int] = []
    for position, (first, last, step) in enumerate(zip(begin, end, strides, strict=True)):
        axis = len(ranges)
        if is_set("ellipsis", position):
            ranges += whole[axis : axis + skipped]
            shape += x.shape[axis : axis + skipped]
            skipped = 0
        elif is_set("new_axis", position):
            shape.append(1)
        elif is_set("shrink_axis", position):
            onward = Range.of_slice(x.shape[axis], 0 if is_set("begin", position) else first, None)
            ranges.append(Range(onward.start, minimum(onward.length, 1)))
        else:
            start = None if is_set("begin", position) else first
            stop = None if is_set("end", position) else last
            if offset and stop is not None:
                stop += Range.of_slice(x.shape[axis], start, None, step).start
            ranges.append(Range.of_slice(x.shape[axis], start, stop, step))
            shape.append(ranges[-1].length)
    rest = len(ranges)
    return tosa.reshape(_select(x, ranges + whole[rest:]), [*shape, *x.shape[rest:]])


@lowers("tfl.strided_slice")
def masked_slice(x: Operand, begin: Value, end: Value, strides: Sizes, *, op: ir.Op) -> Value:
    """Where masks hide all of the bounds, those need not be constant."""
    every = 2 ** len(strides) - 1
    is_hidden = [int(op.get(f"{mask}_mask", 0)) & every == every for mask in ("begin", "end")]
    if not any(is_hidden) or not begin.size == end.size == len(strides):
        raise ir.Declined("")
    first, last = (
        (0,) * len(strides) if hides else tuple(ir.require_sizes(value, "a bound").ravel().tolist())
        for hides, value in zip(is_hidden, (begin, end), strict=True)
    )
    return strided_slice(x, first, last, strides, offset=op.get("offset", False), op=op)
