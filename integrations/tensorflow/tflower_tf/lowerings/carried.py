"""How tensors and handles cross the border of a loop or a branch.

A layout says which tensors stand for an item there, and what about it stays known. The layouts of
all that may arrive at one place are merged into one that fits each.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings.handles import Optional, TensorList, Variable, fixed_contents, refine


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


Layout = ir.Type | Variable | _ListLayout | _OptionalLayout


def layout_of(item: Any) -> Layout:
    match item:
        case Variable():
            return item
        case TensorList():
            size = None if isinstance(item.size, Value) else item.size
            return _ListLayout(item.element, item.capacity, size, item.limit, item.repeated)
        case Optional(items):
            return _OptionalLayout(None if items is None else tuple(map(layout_of, items)))
        case ir.Value() if item.type.is_static and not item.type.special:
            if item.dtype == ir.STRING:
                raise ir.Declined("it carries strings")
            return item.type
    raise ir.Blocked("it carries a value that is not known")


def merge(first: Layout, second: Layout) -> Layout:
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


def common_layout(items: Sequence[Any]) -> Layout:
    """One layout that holds a result of every branch. The longest list bounds the others."""
    longest_first = sorted(items, key=lambda item: -getattr(item, "capacity", 0))
    return functools.reduce(merge, map(layout_of, longest_first))


def _merge_lists(first: _ListLayout, second: _ListLayout) -> _ListLayout:
    element = refine(first.element, second.element)
    contents = {layout.repeated for layout in (first, second) if layout.size != 0}
    repeated = contents.pop() if len(contents) == 1 else None
    if first.size == second.size and first.capacity == second.capacity:
        return replace(first, element=element, repeated=repeated)
    capacity = max(first.capacity, first.limit)
    if second.capacity > capacity:
        raise ir.Declined("a list grows without a limit")
    return _ListLayout(element, capacity, None, first.limit, repeated)


def flatten(items: Sequence[Any], layouts: Sequence[Layout]) -> list[ir.Value]:
    """An item that is None stands for one that will not be read."""
    return [tensor for pair in zip(items, layouts, strict=True) for tensor in _tensors(*pair)]


def _tensors(item: Any, layout: Layout) -> Iterator[ir.Value]:
    match layout:
        case ir.Type():
            yield hlo.full(layout.shape, 0, layout.dtype) if item is None else item
        case _ListLayout():
            item = item or TensorList(layout.element, 0)
            if layout.has_buffer:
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
