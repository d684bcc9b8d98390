"""Lookup tables. A write puts a new version of the contents in the module's state."""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.host import Resident
from tflower_runtime.errors import InputError, InvalidModelError
from tflower_runtime.executable import State
from tflower_runtime.versioned import VersionedDict
from tflower_tf.host.key_index import KeyIndex
from tflower_tf.host.registry import runs


def _both_versions(name: str) -> tuple[str, str]:
    return f"tf.{name}", f"tf.{name}V2"


ir.declare_effects(
    *(name for op in ("Find", "Size", "Export") for name in _both_versions(f"LookupTable{op}"))
)


@dataclass(frozen=True, eq=False)
class Table(Resident):
    """A table's name, and the keys and values that it starts with."""

    name: str
    keys: np.ndarray
    values: np.ndarray

    @property
    def value_shape(self) -> ir.Shape:
        return self.values.shape[1:]

    def entries(self, keys: np.ndarray, values: np.ndarray) -> dict[Any, Any]:
        if values.shape != keys.shape + self.value_shape:
            raise InputError(f"values of shape {values.shape} do not fit keys of {keys.shape}")
        rows = values.reshape(keys.size, *self.value_shape)
        return dict(zip(keys.ravel().tolist(), rows.tolist()))

    @functools.cached_property
    def index(self) -> KeyIndex | None:
        """Finds keys for as long as no call has written the table."""
        fits = self.keys.ndim == 1 and 0 < len(self.keys) == len(self.values)
        return KeyIndex(self.keys) if fits and self.keys.dtype.kind in "iO" else None

    @functools.cached_property
    def _initial(self) -> VersionedDict:
        return VersionedDict(self.entries(self.keys, self.values))

    def read(self, state: State) -> VersionedDict:
        """`state` lacks a table that no call has written, and has one from a file as a dict."""
        contents = state.get(self.name)
        if contents is None:
            return self._initial
        return contents if isinstance(contents, VersionedDict) else VersionedDict(contents)

    def update(self, state: State, changes: dict[Any, Any]) -> None:
        state[self.name] = self.read(state).updated(changes)

    def export(self, state: State) -> list[np.ndarray]:
        contents = self.read(state).to_dict()
        return [np.array(list(contents), self.keys.dtype), self.array(list(contents.values()))]

    def array(self, values: list[Any]) -> np.ndarray:
        return np.array(values, self.values.dtype).reshape(len(values), *self.value_shape)


_TABLES = [
    *_both_versions("HashTable"),
    *_both_versions("MutableHashTable"),
    *_both_versions("MutableHashTableOfTensors"),
]

# Indexing a table's initial contents takes time and memory, so all calls, functions and copies of
# a module share one `Table`, which lasts as long as an op that has given it.
_by_op: weakref.WeakKeyDictionary[ir.Op, Table] = weakref.WeakKeyDictionary()
_by_contents: weakref.WeakValueDictionary[Any, Table] = weakref.WeakValueDictionary()


def start_from(state: State, module: ir.Module) -> None:
    """Makes the tables of `module` start with what they hold in `state`."""
    for op in ir.walk(module):
        if op.name in _TABLES and (found := _declared(op)).name in state:
            keys, values = found.export(state)
            ir.set_attribute(op, "table_keys", keys)
            ir.set_attribute(op, "table_values", values)


@runs(*_TABLES)
def table(*, op: ir.Op) -> Table:
    if op not in _by_op:
        new = _declared(op)
        _by_op[op] = _by_contents.setdefault((new.name, id(new.keys), id(new.values)), new)
    return _by_op[op]


def _declared(op: ir.Op) -> Table:
    """The reader puts what a table held at load time in `table_keys` and `table_values`."""
    name, value_shape = f"table {op.get('shared_name', '') or op.node}", op.get("value_shape")
    if "table_keys" in op.attributes:
        keys, values = op["table_keys"], op["table_values"]
        if not all(isinstance(part, np.ndarray) and part.ndim for part in (keys, values)):
            raise InvalidModelError("a table's keys and values must be rows of TensorFlow's types")
        return Table(name, keys, values)
    shape = () if value_shape is None else value_shape.shape
    return Table(name, np.empty(0, op["key_dtype"]), np.empty((0, *shape), op["value_dtype"]))


@runs(*_both_versions("LookupTableFind"), only_reads_state=True)
def find(table: Table, keys: np.ndarray, default: np.ndarray, *, state: State) -> np.ndarray:
    shape = keys.shape + table.value_shape
    if default.shape not in ((), table.value_shape, shape):
        raise InputError(f"a default of shape {default.shape} does not fit values of {shape}")
    if table.name not in state and table.index:
        places = table.index.find(keys).reshape(keys.shape)
        is_found = (places >= 0).reshape(keys.shape + (1,) * len(table.value_shape))
        return np.where(is_found, table.values[places, ...], default)
    found = table.read(state).find(keys.ravel().tolist())
    is_found = np.array([value is not None for value in found], bool).reshape(keys.shape)
    result = np.broadcast_to(default, shape).copy()
    result[is_found] = table.array([value for value in found if value is not None])
    return result


@runs(*_both_versions("LookupTableInsert"))
def insert(table: Table, keys: np.ndarray, values: np.ndarray, *, state: State) -> None:
    table.update(state, table.entries(keys, values))


@runs(*_both_versions("LookupTableImport"), *_both_versions("InitializeTable"))
def fill(table: Table, keys: np.ndarray, values: np.ndarray, *, state: State) -> None:
    state[table.name] = VersionedDict(table.entries(keys, values))


@runs("tf.LookupTableRemoveV2")
def remove(table: Table, keys: np.ndarray, *, state: State) -> None:
    table.update(state, dict.fromkeys(keys.ravel().tolist()))


@runs(*_both_versions("LookupTableSize"), only_reads_state=True)
def size(table: Table, *, state: State) -> np.ndarray:
    if table.name not in state and table.index:
        return np.array(table.index.size, np.int64)
    return np.array(len(table.read(state)), np.int64)


@runs(*_both_versions("LookupTableExport"), only_reads_state=True)
def export(table: Table, *, state: State) -> list[np.ndarray]:
    return table.export(state)
