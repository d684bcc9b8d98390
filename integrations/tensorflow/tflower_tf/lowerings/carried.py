"""How tensors and handles cross the border of a loop or a branch.

A layout says which tensors stand for an item there, and what about it stays known. The layouts of
all that may arrive at one place are merged into one that fits each.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import counts_in, is_capacity, same
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings.handles import (
    JoinedList,
    Optional,
    TensorList,
    Variable,
    fixed_contents,
    refine,
)


@dataclass(frozen=True)
class _ListLayout:
    """`size` is None where it is carried as a tensor."""

    element: ir.Type
    capacity: int
    size: int | None
    limit: int
    repeated: tuple[int, ...] | None

    @property
    def has_buffer(self) -> bool:
        return self.element.is_static and self.repeated is None


@dataclass(frozen=True)
class _OptionalLayout:
    items: tuple[Layout, ...] | None


@dataclass(frozen=True)
class _Changing:
    """A tensor that is carried as a flat buffer, and the size of each axis that is None."""

    shape: tuple[int | None, ...]
    dtype: np.dtype
    capacity: int


@dataclass(frozen=True)
class _JoinedLayout:
    rows: ir.Type
    ends: ir.Type

    def is_same(self, other: _JoinedLayout) -> bool:
        return same(self.rows.shape, other.rows.shape)


Layout = ir.Type | Variable | _ListLayout | _JoinedLayout | _OptionalLayout | _Changing


def layout_of(item: Any) -> Layout:
    match item:
        case Variable():
            return item
        case TensorList():
            size = None if isinstance(item.size, Value) else item.size
            return _ListLayout(item.element, item.capacity, size, item.limit, item.repeated)
        case JoinedList():
            return _JoinedLayout(item.rows.type, item.ends.type)
        case Optional(items):
            return _OptionalLayout(None if items is None else tuple(map(layout_of, items)))
        case ir.Value() if item.type.is_static and not item.type.special:
            if item.dtype == ir.STRING:
                raise ir.Declined("it carries strings")
            return item.type
    raise ir.Blocked("it carries a value that is not known")


def merge(first: Layout, second: Layout) -> Layout:
    counts = hlo.Counts.current()
    if counts and isinstance(first, ir.Type | _Changing) and isinstance(second, ir.Type):
        return _merge_tensors(first, second, counts)
    for one, other in (first, second), (second, first):
        if isinstance(one, _JoinedLayout):
            return _merge_joined(one, other)
    if counts and isinstance(first, _ListLayout) and isinstance(second, _ListLayout):
        return _merge_growing(first, second, counts)
    if first == second:
        return first
    if isinstance(first, Variable) and isinstance(second, Variable) and first.name == second.name:
        return first
    if isinstance(first, _ListLayout) and isinstance(second, _ListLayout):
        return _merge_lists(first, second)
    if isinstance(first, _OptionalLayout) and isinstance(second, _OptionalLayout):
        if first.items is None or second.items is None:
            return second if first.items is None else first
        return _OptionalLayout(tuple(map(merge, first.items, second.items)))
    if isinstance(first, ir.Type) and isinstance(second, ir.Type):
        raise ir.Declined(f"a value changes from {first} to {second}")
    raise ir.Declined("which variable it works on is known only when it runs")


def _merge_tensors(first: ir.Type | _Changing, second: ir.Type, counts: hlo.Counts) -> Layout:
    def common(size: int | None, other: int) -> int | None:
        """The hints of counts say nothing of whether they are equal."""
        if size is None or same(size, other):
            return size
        return None if counts_in([size, other]) or size != other else size

    if first.dtype != second.dtype or len(first.shape) != len(second.shape):
        raise ir.Declined(f"a value changes its type or its rank to {second}")
    shape = tuple(map(common, first.shape, second.shape))
    if all(map(operator.is_, shape, first.shape)):
        return first
    return _Changing(shape, first.dtype, counts.capacity())


def is_unchanged(layout: Layout, merged: Layout) -> bool:
    """As `==`, without asking whether a capacity happens to equal another size."""
    if isinstance(layout, _ListLayout) and isinstance(merged, _ListLayout):
        return same(layout.capacity, merged.capacity) and layout == merged
    return layout is merged or (not isinstance(merged, _Changing) and layout == merged)


def common_layout(items: Sequence[Any]) -> Layout:
    """One layout that holds a result of every branch. The longest list bounds the others."""
    if not any(is_capacity(getattr(item, "capacity", 0)) for item in items):
        items = sorted(items, key=lambda item: -getattr(item, "capacity", 0))
    return functools.reduce(merge, map(layout_of, items))


def _merge_lists(first: _ListLayout, second: _ListLayout) -> _ListLayout:
    element, repeated = refine(first.element, second.element), _repeated(first, second)
    if first.size == second.size and first.capacity == second.capacity:
        return replace(first, element=element, repeated=repeated)
    capacity = max(first.capacity, first.limit)
    if second.capacity > capacity:
        raise ir.Declined("a list grows without a limit")
    return _ListLayout(element, capacity, None, first.limit, repeated)


def _merge_growing(first: _ListLayout, second: _ListLayout, counts: hlo.Counts) -> _ListLayout:
    """As `_merge_lists`, where a list that grows without a limit can have a capacity."""
    capacities = [x.capacity for x in (first, second) if is_capacity(x.capacity)]
    if not capacities:
        with contextlib.suppress(ir.Declined):
            return _merge_lists(first, second)
    capacity = capacities[0] if capacities else counts.capacity()
    element, repeated = refine(first.element, second.element), _repeated(first, second)
    return _ListLayout(element, capacity, None, first.limit, repeated)


def _merge_joined(first: _JoinedLayout, second: Layout) -> Layout:
    """A list that has had no write yet can become the `first`."""
    is_unwritten = isinstance(second, _ListLayout) and not second.element.is_static
    if not is_unwritten and not (isinstance(second, _JoinedLayout) and first.is_same(second)):
        raise ir.Declined("the elements of the list differ in shape")
    return first


def _repeated(*layouts: _ListLayout) -> tuple[int, ...] | None:
    contents = {layout.repeated for layout in layouts if not same(layout.size, 0)}
    return contents.pop() if len(contents) == 1 else None


def flatten(items: Sequence[Any], layouts: Sequence[Layout]) -> list[ir.Value]:
    """An item that is None stands for one that will not be read."""
    return [tensor for pair in zip(items, layouts, strict=True) for tensor in _tensors(*pair)]


def _tensors(item: Any, layout: Layout) -> Iterator[ir.Value]:
    match layout:
        case ir.Type():
            yield hlo.full(layout.shape, 0, layout.dtype) if item is None else item
        case _Changing(shape, dtype, capacity):
            item = item if item is not None else hlo.full([0] * len(shape), 0, dtype)
            hlo.reserve(item.size, capacity)
            yield hlo.resize(item, [capacity])
            yield from (hlo.constant(n, np.int64) for n, x in zip(item.shape, shape) if x is None)
        case _JoinedLayout(rows, ends):
            if not isinstance(item, JoinedList):
                length = item.length if item else hlo.constant(0, np.int32)
                row = rows.with_shape(rows.shape[1:])
                item = JoinedList.empty(row, rows.shape[0], ends.size, length)
            yield from (item.rows, item.ends, item.written, item.length)
        case _ListLayout():
            item = item or TensorList(layout.element, 0)
            if layout.has_buffer and is_capacity(layout.capacity):
                yield item.in_capacity(layout.capacity, layout.element).rows()
            elif layout.has_buffer:
                rows = item.rows(layout.element)
                yield hlo.pad_axis(rows, 0, 0, 0, layout.capacity - rows.shape[0])
            if layout.size is None:
                yield item.length
        case _OptionalLayout(layouts) if layouts:
            yield from flatten((item and item.items) or [None] * len(layouts), layouts)


def rebuild(tensors: Sequence[ir.Value], layouts: Sequence[Layout]) -> list[Any]:
    remaining = (Value(tensor.ssa) for tensor in tensors)
    return [_item(remaining, layout) for layout in layouts]


def _item(tensors: Iterator[Value], layout: Layout) -> Any:
    match layout:
        case ir.Type():
            return next(tensors)
        case _Changing(shape):
            flat, counts = next(tensors), cast(hlo.Counts, hlo.Counts.current())
            return hlo.resize(
                flat, [counts.measure(next(tensors)) if n is None else n for n in shape]
            )
        case _JoinedLayout():
            return JoinedList(*itertools.islice(tensors, 4))
        case _ListLayout():
            buffer = next(tensors) if layout.has_buffer else None
            if layout.repeated is not None:
                row = hlo.constant(layout.repeated, layout.element.dtype)
                shape = layout.element.shape
                buffer = hlo.broadcast_to(hlo.reshape(row, shape), (layout.capacity, *shape))
            size = next(tensors) if layout.size is None else layout.size
            return TensorList(layout.element, size, buffer, layout.limit, layout.repeated)
        case _OptionalLayout(layouts):
            items = None if layouts is None else tuple(_item(tensors, part) for part in layouts)
            return Optional(items)
    return layout


def same_constant(items: Sequence[Any]) -> Value | None:
    """A copy of the items, if each is a constant with the same bits or the same sizes."""
    arrays = [fixed_contents(item) if isinstance(item, ir.Value) else None for item in items]
    if (array := arrays[0]) is None or any(other is None for other in arrays):
        return None
    if len({(item.type, _bits(item, other)) for item, other in zip(items, arrays)}) > 1:
        return None
    if array.dtype == items[0].dtype:
        return hlo.constant(array)
    return hlo.reshape(hlo.constant(array.ravel().tolist(), items[0].dtype), array.shape)


def _bits(item: ir.Value, array: Any) -> Hashable:
    return array.tobytes() if array.dtype == item.dtype else tuple(array.flat)
