"""Tensor lists whose elements have one shape. The others decline."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import is_capacity, is_symbolic, maximum, same
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.handles import TensorList, fixed_contents
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.scattering import scatter_rows


def element_type(shape: Any, dtype: Any) -> ir.Type:
    """What an `element_shape` operand tells: nothing if it is a scalar or not constant."""
    if not isinstance(dtype, np.dtype) or dtype == ir.STRING:
        raise ir.Declined("its elements are not numbers")
    dimensions = ir.known_sizes(shape) if isinstance(shape, ir.Value) else None
    if dimensions is not None and (dimensions.ndim > 1 or shape.dtype.kind != "i"):
        raise InvalidModelError(f"a {shape.type} is no shape for a list's elements")
    return ir.Type(None if dimensions is None or dimensions.ndim == 0 else dimensions, dtype)


def _list_of(rows: Value) -> TensorList:
    if rows.dtype == ir.STRING:
        raise ir.Declined("its elements are not numbers")
    if rows.rank == 0:
        raise InvalidModelError("a scalar cannot be taken apart into a list")
    return TensorList.of(rows)


def _static_size(items: TensorList) -> int:
    if not isinstance(items.size, Value):
        return items.size
    return ir.require_size(items.size, "the length of the list")


def _trimmed(items: TensorList, element: ir.Type | None = None) -> Value:
    return hlo.first_rows(items.rows(element), _static_size(items))


def _check_inside(indices: Value, items: TensorList) -> None:
    hlo.check((indices >= 0) & (indices < items.length), "an index is outside the list")


def _resized(items: TensorList, size: int) -> TensorList:
    if items.buffer is None:
        return replace(items, size=size)
    rows = _trimmed(items)
    return items.with_rows(hlo.pad_axis(rows, 0, 0, 0, size - rows.shape[0]), size)


def _grown_to_hold(items: TensorList, indices: Value) -> TensorList:
    if _counts_up(indices):
        return _resized(items, maximum(_static_size(items), indices.size))
    largest = ir.require_constant(indices, "an index of a list that grows").max(initial=-1)
    return _resized(items, maximum(_static_size(items), int(largest) + 1))


def _with_room(items: TensorList, index: Value, item: Value, counts: hlo.Counts) -> TensorList:
    """The list, one longer if `index` is its length. That costs nothing while it has room."""
    capacity = items.capacity if is_capacity(items.capacity) else counts.capacity()
    items = items.in_capacity(capacity, item.type)
    hlo.guess(index <= items.length, "a write leaves a gap in the list")
    size = hlo.maximum(items.length, index + 1)
    hlo.reserve(counts.measure(size), capacity)
    return replace(items, size=size)


def _counts_up(indices: Value) -> bool:
    """Whether `indices` is a range from 0, which does not fold if its length is symbolic."""
    producer = indices.producer
    return indices.rank == 1 and producer is not None and producer.name == "stablehlo.iota"


def _row(rows: Value, index: Any) -> Value:
    shape = rows.shape[1:]
    if same(rows.shape[0], 0):
        return hlo.full(shape, 0, rows.dtype)
    return hlo.reshape(hlo.element_at(rows, 0, index), shape)


def _with_row(rows: Value, index: Value, item: Value) -> Value:
    if same(rows.shape[0], 0):
        return rows
    return hlo.with_element_at(rows, 0, index, hlo.expand_dims(item, 0))


@lowers("tf.TensorListReserve")
def reserve(element_shape: Any, count: Constant[int], *, element_dtype: Any) -> TensorList:
    if count < 0:
        raise InvalidModelError(f"a list cannot have {count} elements")
    return TensorList(element_type(element_shape, element_dtype), count)


@lowers("tf.EmptyTensorList")
def empty(element_shape: Any, limit: Constant[int], *, element_dtype: Any) -> TensorList:
    return TensorList(element_type(element_shape, element_dtype), 0, limit=limit)


@lowers("tf.TensorListFromTensor")
def from_tensor(rows: Value, element_shape: Any) -> TensorList:
    return _list_of(rows)


@lowers("tf.TensorListLength")
def length(items: TensorList) -> Value:
    return items.length


@lowers("tf.TensorListElementShape")
def shape_of_elements(items: TensorList, *, op: ir.Op) -> Value:
    shape = items.element.shape if items.element.is_ranked else ir.UNKNOWN
    return hlo.constant(shape, op.types[0].dtype)


@lowers("tf.TensorListResize")
def resize(items: TensorList, size: Constant[int]) -> TensorList:
    if size < 0:
        raise InvalidModelError(f"a list cannot have {size} elements")
    return _resized(items, size)


@lowers("tf.TensorListGetItem")
def get_item(items: TensorList, index: Value, element_shape: Any) -> Value:
    _check_inside(index, items)
    return _row(items.rows(element_type(element_shape, items.element.dtype)), index)


@lowers("tf.TensorListSetItem")
def set_item(
    items: TensorList, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    counts, is_open = hlo.Counts.current(), index.constant is None
    if resize_if_index_out_of_bounds and counts and (is_open or isinstance(items.size, Value)):
        items = _with_room(items, index, item, counts)
    elif resize_if_index_out_of_bounds:
        items = _grown_to_hold(items, index)
    _check_inside(index, items)
    return items.with_rows(_with_row(items.rows(item.type), index, item))


@lowers("tf.TensorListPushBack")
def push_back(items: TensorList, item: Value) -> TensorList:
    if items.limit >= 0:
        hlo.check(items.length < items.limit, "the list is full")
    rows = items.rows(item.type)
    if not isinstance(items.size, Value):
        rows = hlo.concatenate([rows, hlo.expand_dims(item, 0)], 0)
    elif 0 <= items.limit <= items.capacity:
        rows = _with_row(rows, items.size, item)
    elif counts := hlo.Counts.current():
        rows = _with_row(_with_room(items, items.size, item, counts).rows(), items.size, item)
    else:
        raise ir.NotConstant("a list grows without a limit", [items.size])
    pushed = items.with_rows(rows, items.size + 1)
    if item.dtype.kind == "i" and item.rank <= 1 and (array := fixed_contents(item)) is not None:
        integers = tuple(array.ravel().tolist())
        if same(items.size, 0) or same(integers, items.repeated or ()):
            return replace(pushed, repeated=integers)
    return pushed


@lowers("tf.TensorListPopBack")
def pop_back(items: TensorList, element_shape: Any) -> tuple[TensorList, Value]:
    hlo.check(items.length > 0, "the list is empty")
    rows = items.rows(element_type(element_shape, items.element.dtype))
    if items.repeated is None:
        last = _row(rows, items.length - 1)
    else:
        last = hlo.reshape(hlo.constant(items.repeated, rows.dtype), rows.shape[1:])
    if not isinstance(items.size, Value):
        rest = _resized(items, maximum(items.size - 1, 0))
    else:
        rest = items.with_rows(rows, items.size - 1)
    return replace(rest, repeated=items.repeated), last


@lowers("tf.TensorListStack")
def stack(items: TensorList, element_shape: Any, *, num_elements: int = -1) -> Value:
    element = element_type(element_shape, items.element.dtype)
    if is_capacity(items.capacity) or not 0 <= num_elements <= items.capacity:
        return _trimmed(items, element)
    hlo.check(hlo.equal(items.length, num_elements), f"the list needs {num_elements} elements")
    return hlo.slice_axis(items.rows(element), 0, 0, num_elements)


@lowers("tf.TensorListGather")
def gather(items: TensorList, indices: Value, element_shape: Any) -> Value:
    _check_inside(indices, items)
    rows = items.rows(element_type(element_shape, items.element.dtype))
    if rows.is_empty:
        return hlo.full(indices.shape + rows.shape[1:], 0, rows.dtype)
    return rows if _is_every_row(indices, rows) else hlo.take(rows, indices)


def _is_every_row(indices: Value, rows: Value) -> bool:
    if is_symbolic(rows.shape[0]):
        return _counts_up(indices) and same(indices.size, rows.shape[0])
    known = ir.known(indices)
    return known is not None and np.array_equal(known, np.arange(rows.shape[0]))


@lowers("tf.TensorListScatterIntoExistingList")
def scatter_into(items: TensorList, updates: Value, indices: Value) -> TensorList:
    items = _grown_to_hold(items, indices)
    rows = items.rows(_list_of(updates).element)
    if _is_every_row(indices, rows) and updates.type == rows.type:
        return items.with_rows(updates)
    return items.with_rows(scatter_rows(rows, indices, updates, "set"))


@lowers("tf.TensorListScatter", "tf.TensorListScatterV2")
def scatter(
    updates: Value, indices: Value, element_shape: Any, count: Constant[int] | None
) -> TensorList:
    if count is None or count < 0:
        return scatter_into(TensorList(_list_of(updates).element, 0), updates, indices)
    rows = TensorList(_list_of(updates).element, count).rows()
    return TensorList.of(scatter_rows(rows, indices, updates, "set"))


@lowers("tf.TensorListConcat", "tf.TensorListConcatV2")
def concat(
    items: TensorList, *shapes: Any, element_shape: ir.Type | None = None
) -> tuple[Value, Value]:
    """The first version has the shape of the elements as an attribute."""
    told = None if element_shape is None else element_shape.shape_if_ranked
    rows = _trimmed(items, items.element.with_shape(told))
    if rows.rank < 2:
        raise InvalidModelError("scalars cannot be concatenated")
    count, each, *rest = rows.shape
    return hlo.reshape(rows, (count * each, *rest)), hlo.full([count], each, np.int64)


@lowers("tf.TensorListSplit")
def split(x: Value, element_shape: Any, lengths: Constant[tuple[int, ...]]) -> TensorList:
    if not lengths or any(length != lengths[0] for length in lengths):
        raise ir.Declined("the elements of the list differ in shape")
    return _list_of(hlo.reshape(x, (len(lengths), lengths[0], *x.shape[1:])))


# The gradient of a list is a list. These rank after the lowerings for tensors.


@lowers("tf.ZerosLike", benefit=0)
def zeros_like(items: TensorList) -> TensorList:
    return items if items.buffer is None else items.with_rows(hlo.full_like(items.buffer, 0))


@lowers("tf.AddN", benefit=0)
def add_n(first: TensorList, *others: TensorList) -> TensorList:
    for other in others:
        if other.capacity != first.capacity:
            raise ir.Declined("the lists differ in length")
        if other.buffer is not None:
            first = first.with_rows(first.rows(other.element) + other.buffer)
    return first
