"""Lists that a loop fills in order with elements of different lengths, as a detector's boxes.

Only code that counts can hold them. A write out of order is a wrong guess, and stages take over.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings.compaction import positions
from tflower_tf.lowerings.handles import JoinedList, TensorList, refine
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.tensor_lists import element_type


def _joined(items: TensorList | JoinedList, item: Value) -> JoinedList:
    if isinstance(items, JoinedList):
        return items
    counts = hlo.Counts.current()
    if not (counts and item.rank and counts.changes(item.shape[0]) and items.buffer is None):
        raise ir.Declined("")
    capacities = counts.capacity(), counts.capacity()
    return JoinedList.empty(item.type.with_shape(item.shape[1:]), *capacities, items.length)


def _end_of(items: JoinedList, count: Value) -> Value:
    """How many rows the first `count` elements have."""
    return hlo.select(count > 0, hlo.take(items.ends, count - 1), 0)


def _appended(items: JoinedList, index: Value, item: Value) -> JoinedList:
    if item.type != items.rows.type.with_shape((*item.shape[:1], *items.rows.shape[1:])):
        raise ir.Declined("the elements of the list differ in more than their length")
    hlo.guess(hlo.equal(index, items.written), "a list is not written in order")
    start, written = _end_of(items, items.written), items.written + 1
    end = hlo.convert(start, np.int64) + item.shape[0]
    hlo.reserve(ir.require_size(end, "the rows of the list"), items.rows.shape[0])
    hlo.reserve(ir.require_size(written, "the length of the list"), items.ends.size)
    rows = hlo.dynamic_update_slice(items.rows, item, [start, *[0] * (item.rank - 1)])
    ends = hlo.with_element_at(items.ends, 0, index, hlo.reshape(hlo.convert(end, np.int32), [1]))
    return replace(items, rows=rows, ends=ends, written=written)


@lowers("tf.TensorListSetItem", benefit=2)
def set_item(
    items: Any, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool = False
) -> JoinedList:
    if not isinstance(items, TensorList | JoinedList):
        raise ir.Declined("")
    joined = _joined(items, item)
    if resize_if_index_out_of_bounds:
        joined = replace(joined, length=hlo.maximum(joined.length, index + 1))
    hlo.check((index >= 0) & (index < joined.length), "an index is outside the list")
    return _appended(joined, index, item)


@lowers("tf.TensorListLength", benefit=0)
def length(items: JoinedList) -> Value:
    return items.length


@lowers("tf.TensorListGetItem", benefit=0)
def get_item(items: JoinedList, index: Value, element_shape: Any) -> Value:
    hlo.guess((index >= 0) & (index < items.written), "an element was not written")
    start = _end_of(items, index)
    count = ir.require_size(_end_of(items, index + 1) - start, "the length of the element")
    return hlo.take(items.rows, positions(count) + start)


def _complete(items: JoinedList, may_be_empty: bool = False) -> tuple[Value, Value]:
    """All rows, and how many each element has."""
    hlo.guess(hlo.equal(items.written, items.length), "an element was not written")
    if not may_be_empty:
        hlo.guess(items.length > 0, "the list is empty")
    numbers = positions(ir.require_size(items.written, "the length of the list"))
    rows = hlo.first_rows(
        items.rows, ir.require_size(_end_of(items, items.written), "the rows of the list")
    )
    return rows, _end_of(items, numbers + 1) - _end_of(items, numbers)


@lowers("tf.TensorListConcat", "tf.TensorListConcatV2", benefit=0)
def concat(
    items: JoinedList, *shapes: Any, element_shape: ir.Type | None = None
) -> tuple[Value, Value]:
    """An empty list has the shape that the op tells, in an operand or else in an attribute."""
    element = items.rows.type.with_shape((ir.UNKNOWN, *items.rows.shape[1:]))
    told = element_type(shapes[0] if shapes else None, element.dtype)
    if element_shape is not None:
        told = told.with_shape(element_shape.shape_if_ranked)
    refine(element, told)
    rows, lengths = _complete(items, told.is_ranked and ir.UNKNOWN not in told.shape[1:])
    return rows, hlo.convert(lengths, np.int64)


@lowers("tf.TensorListStack", benefit=0)
def stack(items: JoinedList, element_shape: Any, *, num_elements: int = -1) -> Value:
    rows, lengths = _complete(items)
    first = _end_of(items, hlo.constant(1, np.int32))
    hlo.guess(hlo.equal(lengths, first), "the elements differ in length")
    if num_elements >= 0:
        hlo.check(hlo.equal(items.length, num_elements), f"the list needs {num_elements} elements")
    return hlo.resize(
        rows, (lengths.size, ir.require_size(first, "an element's length"), *rows.shape[1:])
    )
