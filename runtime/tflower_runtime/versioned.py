"""A mapping that never changes, and whose next version costs only the entries that differ."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_LAYER_RATIO = 32
"""Each layer is more than this many times smaller than the one below it.

A judgement: a lookup among a million entries then asks at most five layers, and a write copies
some dozens of entries on average, which takes less time than the host step around it.
"""

_is_none = functools.partial(operator.is_, None)


class VersionedDict(Mapping[Any, Any]):
    """A stack of dicts, the newest on top, which versions share. No value may be None.

    Nothing is written in place, so a failure leaves nothing to undo, and readers need no lock.
    """

    __slots__ = ("_layers", "_size")

    def __init__(self, entries: dict[Any, Any]) -> None:
        """Nothing may change `entries` afterwards."""
        self._layers, self._size = [entries], len(entries)

    def find(self, keys: Sequence[Any]) -> list[Any]:
        """The value of each key, or None where it has none."""
        found = [None] * len(keys)
        for layer in self._layers:
            found = list(map(layer.get, keys, found))
        return found

    def updated(self, changes: dict[Any, Any]) -> VersionedDict:
        """The version with `changes`, which it keeps. A value of None removes its key."""
        added = sum(map(_is_none, self.find(list(changes))))
        removed = sum(map(_is_none, changes.values()))
        layers = [*self._layers, changes]
        while len(layers) > 1 and len(layers[-1]) * _LAYER_RATIO >= len(layers[-2]):
            layers[-2:] = [layers[-2] | layers[-1]]
        size = self._size + added - removed
        if len(layers) == 1 and len(layers[0]) > size:
            layers = [_merged(layers)]
        version = VersionedDict({})
        version._layers, version._size = layers, size
        return version

    def to_dict(self) -> dict[Any, Any]:
        return _merged(self._layers)

    def __getitem__(self, key: Any) -> Any:
        [value] = self.find([key])
        if value is None:
            raise KeyError(key)
        return value

    def __iter__(self) -> Iterator[Any]:
        return iter(self.to_dict())

    def __len__(self) -> int:
        return self._size


def _merged(layers: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    entries: dict[Any, Any] = {}
    for layer in layers:
        entries |= layer
    return {key: value for key, value in entries.items() if value is not None}
