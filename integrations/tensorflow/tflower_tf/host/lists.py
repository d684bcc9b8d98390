"""Tensor lists between stages, and those that no one buffer can hold.

These steps run where a list's lowering declines, because it grows or its elements are strings or
differ in shape, and on any list that has left a stage. They only move elements.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.host import Departure, Resident
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InputError
from tflower_runtime.versioned import VersionedDict
from tflower_tf.host.registry import HOST, scalar
from tflower_tf.lowerings.handles import Optional, TensorList

runs = functools.partial(HOST.runs, is_last_resort=True)

_BYTES_PER_ITEM = 4096
"""A judgement: gathering one item in Python takes about as long as copying this many bytes."""


@dataclass(frozen=True, eq=False)
class HostList(Resident):
    """One version of a list. A write makes the next one, and costs only the items that it writes.

    An item is the latest of its `writes`, or else one of the `rows`, or else blank.
    """

    element: ir.Type
    size: int = 0
    limit: int = -1
    """The most that it may grow to, or -1."""
    rows: np.ndarray | None = None
    """The first items as one array, if the list came from one."""
    writes: VersionedDict = field(default_factory=lambda: VersionedDict({}))
    item_shape: ir.Shape | None = None
    """That of the item written last."""
    changes_size: bool = False

    @classmethod
    def of(cls, element: ir.Type, rows: np.ndarray, limit: int = -1) -> HostList:
        _check_has_rows(rows)
        return cls(element, len(rows), limit, rows, item_shape=rows.shape[1:])

    @functools.cached_property
    def _flat(self) -> tuple[Hashable, list[Any]] | None:
        if self.element.dtype == ir.STRING:
            return None
        shapes = {item.shape for item in self.writes.to_dict().values()}
        if self.rows is not None and len(self.rows):
            if not shapes and len(self.rows) == self.size:
                return self.limit, [self.rows]
            if not all(index in self.writes for index in range(len(self.rows))):
                shapes.add(self.rows.shape[1:])
        if not shapes:
            sizes = self.size, *(self.element.shape_if_ranked or ())
            return (self.element.dtype, self.element.is_ranked, self.limit), [sizes]
        return None if len(shapes) > 1 else (self.limit, [np.stack(self.read(range(self.size)))])

    def flatten(self) -> tuple[Hashable, list[Any]] | None:
        return self._flat

    def enter(self, parts: Sequence[Any]) -> TensorList:
        [part] = parts
        if not isinstance(part, tuple):
            return replace(TensorList.of(Value(part.ssa)), limit=self.limit)
        element = self.element.with_shape(part[1:] if self.element.is_ranked else None)
        return TensorList(element, part[0], limit=self.limit)

    def entry_cost(self, is_written: bool) -> float:
        if self.changes_size or self.element.dtype == ir.STRING:
            return math.inf
        item_bytes = math.prod(self.item_shape or ()) * self.element.dtype.itemsize
        return self.size * max(item_bytes, _BYTES_PER_ITEM) if is_written else 0

    def read(self, indices: Sequence[int], hint: np.ndarray | None = None) -> list[Any]:
        items = self.writes.find([*map(self._checked, indices)])
        rows: Any = () if self.rows is None else self.rows
        for number, index in enumerate(indices):
            if items[number] is None:
                items[number] = rows[index, ...] if index < len(rows) else self.blank(hint)
        return items

    def blank(self, hint: np.ndarray | None) -> np.ndarray:
        """An item that was never written. `hint` is an op's `element_shape` operand."""
        types = [self.element, self.element.with_shape(self.item_shape)]
        if hint is not None:
            types.insert(0, _element(hint, self.element.dtype))
        for type_ in types:
            if type_.is_static:
                return np.full(type_.shape, b"" if type_.dtype == ir.STRING else 0, type_.dtype)
        raise InputError("the shape of the list's elements is not known")

    def written(self, indices: Sequence[int], new: Sequence[Any]) -> HostList:
        if len(indices) != len(new):
            raise InputError(f"{len(indices)} indices do not fit {len(new)} elements")
        writes = self.writes.updated(dict(zip(map(self._checked, indices), new)))
        # The items of a list of lists have no shape.
        shape = getattr(new[-1], "shape", None) if new else self.item_shape
        # `replace` would take a third of the step.
        return HostList(
            self.element, self.size, self.limit, self.rows, writes, shape, self.changes_size
        )

    def resized(self, size: int) -> HostList:
        if size < 0:
            raise InputError(f"a list cannot have {size} elements")
        if size == self.size:
            return self
        if size > self.size:
            return replace(self, size=size, changes_size=True)
        rows = None if self.rows is None else self.rows[:size]
        writes = self.writes.updated(dict.fromkeys(range(size, self.size)))
        return replace(self, size=size, rows=rows, writes=writes, changes_size=True)

    def grown_to_hold(self, indices: Sequence[int]) -> HostList:
        return self.resized(max(self.size, max(indices, default=-1) + 1))

    def _checked(self, index: int) -> int:
        if not 0 <= index < self.size:
            raise InputError(f"index {index} is outside a list of {self.size}")
        return index


@dataclass(frozen=True, eq=False)
class _HostOptional(Resident):
    items: tuple[Any, ...] | None

    def flatten(self) -> tuple[Hashable, list[Any]]:
        return self.items is None, list(self.items or ())

    def enter(self, parts: Sequence[Any]) -> Optional:
        return Optional(None if self.items is None else tuple(parts))


def _list_departs(handle: TensorList) -> Departure:
    """The numbers leave as tensors, since a stage may know them only as symbols."""
    dtype, shape = handle.element.dtype, handle.element.shape_if_ranked

    def make(
        size: np.ndarray, most: np.ndarray, sizes: np.ndarray, buffer: np.ndarray | None
    ) -> HostList:
        element, limit = _element(sizes, dtype), int(most)
        if buffer is None:
            return HostList(element, int(size), limit)
        return HostList.of(element, buffer, limit).resized(int(size))

    numbers = handle.limit, ir.UNKNOWN if shape is None else shape
    return [handle.length, *(hlo.constant(x, np.int64) for x in numbers), handle.buffer], make


def _optional_departs(handle: Optional) -> Departure:
    is_empty = handle.items is None
    return handle.items or (), lambda *items: _HostOptional(None if is_empty else items)


HOST.departures.update({TensorList: _list_departs, Optional: _optional_departs})


def _element(shape: np.ndarray, dtype: Any) -> ir.Type:
    """A scalar `shape` says that the rank is unknown. Lists of lists hold objects, like strings."""
    return ir.Type(shape if shape.ndim else None, dtype if isinstance(dtype, np.dtype) else object)


def _check_has_rows(x: np.ndarray) -> None:
    if x.ndim == 0:
        raise InputError("a scalar cannot be taken apart into a list")


def _reserved(element: ir.Type, size: int) -> HostList:
    return replace(HostList(element).resized(size), changes_size=False)


def _rows(x: np.ndarray) -> tuple[np.ndarray, ...]:
    _check_has_rows(x)
    return tuple(x[row, ...] for row in range(len(x)))


@runs("tf.EmptyTensorList")
def empty(shape: np.ndarray, limit: np.ndarray, *, element_dtype: Any) -> HostList:
    return HostList(_element(shape, element_dtype), limit=scalar(limit, "the limit"))


@runs("tf.TensorListReserve")
def reserve(shape: np.ndarray, count: np.ndarray, *, element_dtype: Any) -> HostList:
    return _reserved(_element(shape, element_dtype), scalar(count, "the length"))


@runs("tf.TensorListFromTensor")
def from_tensor(x: np.ndarray, shape: np.ndarray) -> HostList:
    return HostList.of(ir.Type(x.shape[1:], x.dtype), x)


@runs("tf.TensorListLength")
def length(tensors: HostList) -> np.ndarray:
    return np.array(tensors.size, np.int32)


@runs("tf.TensorListElementShape")
def element_shape(tensors: HostList, *, op: ir.Op) -> np.ndarray:
    element = tensors.element
    return np.array(element.shape if element.is_ranked else ir.UNKNOWN, op.types[0].dtype)


@runs("tf.TensorListResize")
def resize(tensors: HostList, size: np.ndarray) -> HostList:
    return tensors.resized(scalar(size, "the length"))


@runs("tf.TensorListGetItem")
def get_item(tensors: HostList, index: np.ndarray, shape: np.ndarray) -> list[Any]:
    return tensors.read([scalar(index, "the index")], shape)


@runs("tf.TensorListSetItem")
def set_item(
    tensors: HostList, index: np.ndarray, item: Any, *, resize_if_index_out_of_bounds: bool = False
) -> HostList:
    indices = [scalar(index, "the index")]
    if resize_if_index_out_of_bounds:
        tensors = tensors.grown_to_hold(indices)
    return tensors.written(indices, [item])


@runs("tf.TensorListPushBack")
def push_back(tensors: HostList, item: Any) -> HostList:
    if 0 <= tensors.limit <= tensors.size:
        raise InputError("the list is full")
    return tensors.resized(tensors.size + 1).written([tensors.size], [item])


@runs("tf.TensorListPopBack")
def pop_back(tensors: HostList, shape: np.ndarray) -> list[Any]:
    if not tensors.size:
        raise InputError("the list is empty")
    last = tensors.size - 1
    return [tensors.resized(last), *tensors.read([last], shape)]


@runs("tf.TensorListGather")
def gather(tensors: HostList, indices: np.ndarray, shape: np.ndarray) -> np.ndarray:
    items = tensors.read(indices.ravel().tolist(), shape)
    if not items:
        return tensors.blank(shape)[np.newaxis][:0]
    if len({item.shape for item in items}) > 1:
        raise InputError("the elements of the list differ in shape")
    return np.stack(items)


@runs("tf.TensorListStack")
def stack(tensors: HostList, shape: np.ndarray, *, num_elements: int = -1) -> np.ndarray:
    if num_elements not in (-1, tensors.size):
        raise InputError(f"the list needs {num_elements} elements")
    return gather(tensors, np.arange(tensors.size), shape)


@runs("tf.TensorListScatterIntoExistingList")
def scatter_into(tensors: HostList, x: np.ndarray, indices: np.ndarray) -> HostList:
    places = indices.ravel().tolist()
    return tensors.grown_to_hold(places).written(places, _rows(x))


@runs("tf.TensorListScatter", "tf.TensorListScatterV2")
def scatter(
    x: np.ndarray, indices: np.ndarray, shape: np.ndarray, count: np.ndarray | None = None
) -> HostList:
    places = indices.ravel().tolist()
    size = max([-1, *places]) + 1 if count is None or count < 0 else int(count)
    return _reserved(ir.Type(x.shape[1:], x.dtype), size).written(places, _rows(x))


@runs("tf.TensorListConcat", "tf.TensorListConcatV2")
def concat(
    tensors: HostList,
    shape: np.ndarray | None = None,
    *_: np.ndarray,
    element_shape: ir.Type | None = None,
) -> list[np.ndarray]:
    if element_shape is not None and element_shape.is_ranked:
        shape = np.array(element_shape.shape)
    items = tensors.read(range(tensors.size), shape)
    lengths = np.array([len(item) if item.ndim else -1 for item in items], np.int64)
    if not items:
        # Only the first size of the elements may be unknown.
        own = np.array(tensors.element.shape_if_ranked or ir.UNKNOWN)
        told = shape if shape is not None and shape.ndim else own
        hint = np.append(0, told[1:]) if told.ndim else told
        return [tensors.blank(hint)[:0], lengths]
    if lengths.min() < 0 or len({item.shape[1:] for item in items}) > 1:
        raise InputError("the elements of the list cannot be concatenated")
    return [np.concatenate(items), lengths]


@runs("tf.TensorListSplit")
def split(x: np.ndarray, shape: np.ndarray, lengths: np.ndarray) -> HostList:
    if x.ndim == 0 or lengths.min(initial=0) < 0 or lengths.sum() != len(x):
        raise InputError(f"the lengths {lengths.tolist()} do not fit the shape {x.shape}")
    parts = np.split(x, np.cumsum(lengths))[:-1]
    return _reserved(_element(shape, x.dtype), len(parts)).written(range(len(parts)), parts)
