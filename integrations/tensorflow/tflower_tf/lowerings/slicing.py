"""Slices and assignments to slices. A slice may move at run time if its size stays the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.size_ranges import Range
from tflower_compiler.expr.sizes import counts_in, maximum, minimum
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.filling import zeros
from tflower_tf.lowerings.linear_forms import linear_forms
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.shapes import Integers, checked_shape


@dataclass(frozen=True)
class _Range:
    """What a slice takes from one axis. `low` is the smallest index, whichever way it steps."""

    low: int | Value
    count: int
    step: int = 1

    @property
    def span(self) -> int:
        return maximum((self.count - 1) * abs(self.step) + 1, 0)


@dataclass(frozen=True)
class _Selection:
    """A range for each axis, and the shape of the result, which may add and drop axes."""

    ranges: Sequence[_Range]
    shape: ir.Shape

    def fits(self, x: Value) -> bool:
        """Whether `x` is large enough. If not, a check has already failed the call."""
        pairs = zip(self.ranges, x.shape, strict=True)
        return all(counts_in([size]) or taken.span <= size for taken, size in pairs)

    def read(self, x: Value) -> Value:
        if not self.fits(x):
            return zeros(self.shape, x.dtype)
        block = self._block(x)
        taken = hlo.slice_(block, [0] * x.rank, block.shape, [abs(r.step) for r in self.ranges])
        return hlo.reshape(self._turned(taken), self.shape)

    def write(self, x: Value, update: Value) -> Value:
        """TensorFlow does not look at the update of an empty slice."""
        if not self.fits(x) or 0 in self.shape:
            return x
        update = hlo.broadcast_to(update, self.shape)
        update = self._turned(hlo.reshape(update, [taken.count for taken in self.ranges]))
        if any(taken.span > taken.count for taken in self.ranges):
            edges, gaps = [0] * x.rank, [abs(taken.step) - 1 for taken in self.ranges]
            is_written = hlo.pad(hlo.full(update.shape, True, bool), False, edges, edges, gaps)
            spread = hlo.pad(update, zeros((), x.dtype), edges, edges, gaps)
            update = hlo.select(is_written, spread, self._block(x))
        return hlo.dynamic_update_slice(x, update, [taken.low for taken in self.ranges])

    def _block(self, x: Value) -> Value:
        lows, spans = [r.low for r in self.ranges], [r.span for r in self.ranges]
        starts = [low for low in lows if not isinstance(low, Value)]
        if len(starts) < len(lows):
            return hlo.dynamic_slice(x, lows, spans)
        return hlo.slice_(x, starts, [start + span for start, span in zip(starts, spans)])

    def _turned(self, x: Value) -> Value:
        return hlo.reverse(x, [axis for axis, taken in enumerate(self.ranges) if taken.step < 0])


class _Bounds:
    """A vector of bounds, of which some may be constant. `omitted` has a bit for each unused."""

    def __init__(self, vector: Value, omitted: int = 0) -> None:
        self.omitted = omitted
        self.vector = hlo.reshape(vector, [vector.size])
        self.forms = linear_forms(self.vector)

    def __getitem__(self, position: int) -> int | Value:
        number = self.forms[position].constant
        if number is not None:
            return number
        element = hlo.reshape(hlo.slice_axis(self.vector, 0, position, position + 1), ())
        return hlo.convert(element, np.result_type(element.dtype, np.int32))


def _from_start(index: Value, size: int) -> Value:
    return hlo.select(index < 0, index + size, index)


def _single(index: int | Value, size: int) -> _Range:
    message = f"an index is out of range for an axis of size {size}"
    if counts_in([size]):
        # A guard would also hold outside the branch that has made sure of the size.
        index = hlo.as_value(index, np.int32)
    if not isinstance(index, Value):
        is_inside = -size <= index < size
        hlo.check(hlo.constant(is_inside), message)
        return _Range(index + size * (index < 0) if is_inside else 0, 1)
    hlo.check((index >= -size) & (index < size), message)
    return _Range(_from_start(index, size), 1)


def _fixed(begin: int | None, end: int | None, step: int, size: int) -> _Range:
    indices = Range.of_slice(size, begin, end, step)
    is_empty = not counts_in([indices.length]) and indices.length == 0
    return _Range(0, 0) if is_empty else _Range(indices.lowest, indices.length, step)


def _moving(begin: Value, end: Value, count: int, step: int, size: int) -> _Range:
    """`count` elements, on the guess that clamping the bounds to the axis leaves that many."""
    lowest = 0 if step > 0 else -1
    begin, end = (hlo.clamp(_from_start(at, size), lowest, lowest + size) for at in (begin, end))
    distance = end - begin if step > 0 else begin - end
    reach = (count - 1) * abs(step)
    message = "a slice whose bounds are known only at run time reaches past the end of its axis"
    hlo.guess((distance > reach) & (distance <= reach + abs(step)), message)
    return _Range(begin if step > 0 else begin - reach, count, step)


def _range(begins: _Bounds, ends: _Bounds, position: int, step: int, size: int) -> _Range:
    begin = None if _is_set(begins.omitted, position) else begins[position]
    end = None if _is_set(ends.omitted, position) else ends[position]
    if not isinstance(begin, Value) and not isinstance(end, Value):
        return _fixed(begin, end, step, size)
    distance = (ends.forms[position] - begins.forms[position]).constant
    count = Range.between(0, 0 if distance is None else distance, step).length
    fits = 0 <= (count - 1) * abs(step) < size
    may_move = fits and hlo.may_guess()
    if may_move and isinstance(begin, Value) and isinstance(end, Value):
        return _moving(begin, end, count, step, size)
    bounds = [(begin, begins.vector), (end, ends.vector)]
    unknown = [vector for bound, vector in bounds if isinstance(bound, Value)]
    raise ir.NotConstant("the size of its result depends on its bounds", unknown)


def _is_set(mask: int, position: int) -> bool:
    return bool(mask >> position & 1)


def _strided(
    shape: ir.Shape, begin: Value, end: Value, steps: Sequence[int], op: ir.Op
) -> _Selection:
    """Reads the bounds and the five masks, which spell out a subscript as Python writes it."""
    if not begin.size == end.size == len(steps) or 0 in steps:
        raise InvalidModelError(f"{begin.type}, {end.type} and the steps {steps} are no slice")
    positions = range(len(steps))
    ellipses = [n for n in positions if _is_set(op.get("ellipsis_mask", 0), n)]
    new_axes = [
        n for n in positions if _is_set(op.get("new_axis_mask", 0), n) and n not in ellipses
    ]
    skipped = len(shape) - (len(steps) - len(ellipses) - len(new_axes))
    if len(ellipses) > 1 or skipped < 0:
        raise InvalidModelError(f"the subscript has too many parts for the shape {shape}")
    begins, ends = _Bounds(begin, op.get("begin_mask", 0)), _Bounds(end, op.get("end_mask", 0))
    ranges: list[_Range] = []
    result: list[int] = []
    for position in range(len(steps) + (not ellipses)):
        if position in ellipses or position == len(steps):
            whole = shape[len(ranges) : len(ranges) + skipped]
            ranges += [_Range(0, size) for size in whole]
            result += whole
        elif position in new_axes:
            result.append(1)
        elif _is_set(op.get("shrink_axis_mask", 0), position):
            ranges.append(_single(begins[position], shape[len(ranges)]))
        else:
            ranges.append(_range(begins, ends, position, steps[position], shape[len(ranges)]))
            result.append(ranges[-1].count)
    return _Selection(ranges, tuple(result))


@lowers("tf.StridedSlice")
def strided_slice(x: Value, begin: Value, end: Value, steps: Integers, *, op: ir.Op) -> Value:
    return _strided(x.shape, begin, end, steps, op).read(x)


@lowers("tf.TensorStridedSliceUpdate")
def update_strided_slice(
    x: Value, begin: Value, end: Value, steps: Integers, update: Value, *, op: ir.Op
) -> Value:
    return _strided(x.shape, begin, end, steps, op).write(x, update)


@lowers("tf.StridedSliceGrad")
def strided_slice_gradient(
    shape: Integers, begin: Value, end: Value, steps: Integers, gradient: Value, *, op: ir.Op
) -> Value:
    nothing = zeros(checked_shape(shape), gradient.dtype)
    return update_strided_slice(nothing, begin, end, steps, gradient, op=op)


@lowers("tf.Slice")
def slice_(x: Value, begin: Value, sizes: Integers) -> Value:
    if not begin.size == len(sizes) == x.rank or any(size < -1 for size in sizes):
        raise InvalidModelError(f"{begin.type} and the sizes {sizes} are no slice of {x.type}")
    begins, ranges = _Bounds(begin), []
    for axis, (count, size) in enumerate(zip(sizes, x.shape, strict=True)):
        low = begins[axis]
        if count == -1:
            if isinstance(low, Value):
                raise ir.NotConstant("the size of its result depends on its begin", [begin])
            count = maximum(size - low, 0)
        is_inside = hlo.as_value(low >= 0, bool) & (low <= size - count)
        hlo.check(is_inside, f"a slice of {count} leaves axis {axis}, whose size is {size}")
        ranges.append(
            _Range(low if isinstance(low, Value) else maximum(minimum(low, size - count), 0), count)
        )
    return _Selection(ranges, tuple(taken.count for taken in ranges)).read(x)


def _starts(x: Value, vector: Value) -> list[int | Value]:
    if vector.size != x.rank:
        raise InvalidModelError(f"{vector.type} does not give a start for each axis of {x.type}")
    bounds = _Bounds(vector)
    return [bounds[axis] for axis in range(x.rank)]


@lowers("tf.XlaDynamicSlice")
def dynamic_slice(x: Value, starts: Value, sizes: Integers) -> Value:
    return hlo.dynamic_slice(x, _starts(x, starts), sizes)


@lowers("tf.XlaDynamicUpdateSlice")
def dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    return hlo.dynamic_update_slice(x, update, _starts(x, starts))
