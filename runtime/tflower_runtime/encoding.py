"""Python values as JSON, with the bytes of their arrays apart, so that those can be mapped.

Decoding builds only the types that are named here, and runs no code from the data.
docs/file_format.md specifies the encoding.
"""

from __future__ import annotations

import base64
import collections
import functools
import itertools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from tflower_runtime import elements
from tflower_runtime.errors import UnsupportedError
from tflower_runtime.native import ALIGNMENT

_END = np.dtype("<u8")
"""Of where each string of an array ends."""


@dataclass(frozen=True)
class Tagged:
    """A value whose meaning is up to whoever knows the tag."""

    tag: str
    value: Any = None


class Document:
    """A value that is decoded only when it is asked for."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self.read = read


def record(name: str, fields: Sequence[str], items: Sequence[Any]) -> tuple[Any, ...]:
    """A named tuple that stands in for one whose class is not at hand."""
    return _record_class(name, tuple(fields))(*items)


@functools.lru_cache
def _record_class(name: str, fields: tuple[str, ...]) -> Callable[..., tuple[Any, ...]]:
    def reduce(self: tuple[Any, ...]) -> tuple[Any, ...]:
        return record, (name, fields, tuple(self))

    named = collections.namedtuple(name, fields, rename=True)  # type: ignore[misc]
    return type(name, (named,), {"__slots__": (), "__reduce__": reduce})


class Encoder:
    """`parts` are the bytes that its JSON refers to, to be put end to end at `start`."""

    def __init__(self, start: int) -> None:
        self.parts: list[memoryview] = []
        self.end = start
        self._known: dict[bytes, tuple[int, np.ndarray]] = {}
        self._offsets: dict[tuple[int, int], int] = {}
        """By address and size, for memory that `parts` keeps alive. Many programs name the same."""

    def json(self, value: Any) -> bytes:
        return json.dumps(self._plain(value), separators=(",", ":"), allow_nan=False).encode()

    def _plain(self, value: Any) -> Any:
        match value:
            case None | int() | str():
                return value
            case list():
                return [self._plain(item) for item in value]
            case dict() if all(isinstance(key, str) and key[:1] != "$" for key in value):
                return {key: self._plain(item) for key, item in value.items()}
            case dict():
                return {"$map": [self._plain(list(pair)) for pair in value.items()]}
            case tuple():
                items = self._plain(list(value))
                if fields := getattr(value, "_fields", None):
                    return {"$record": [type(value).__name__, fields, items]}
                return {"$tuple": items}
            case bytes():
                return {"$bytes": base64.b64encode(value).decode()}
            case np.ndarray():
                return {"$array": self._array(value)}
            case np.generic():
                return {"$scalar": self._array(np.asarray(value))}
            case np.dtype():
                return {"$dtype": elements.name_of(value)}
            case float():
                return value if math.isfinite(value) else {"$float": repr(value)}
            case complex():
                return {"$complex": self._plain([value.real, value.imag])}
            case Tagged():
                return {f"${value.tag}": self._plain(value.value)}
            case Document():
                return {"$document": self._place(np.frombuffer(self.json(value.read()), np.uint8))}
        raise UnsupportedError(f"a {type(value).__name__} cannot be saved")

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        name = elements.name_of(array.dtype)
        if name not in elements.BY_NAME:
            raise UnsupportedError(f"an array of {name} cannot be saved")
        described: dict[str, Any] = {"dtype": name, "shape": array.shape}
        if array.size > 1 and 0 in array.strides:
            once = array[tuple(slice(None if stride else 1) for stride in array.strides)]
            if once.size < array.size:
                array, described["stored_shape"] = once, once.shape
        if array.dtype == elements.STRING:
            strings = array.ravel().tolist()
            ends = np.fromiter(itertools.accumulate(map(len, strings)), _END)
            content = np.frombuffer(b"".join([ends.tobytes(), *strings]), np.uint8)
        else:
            content = np.ascontiguousarray(array, elements.BY_NAME[name]).reshape(-1).view(np.uint8)
        return described | {"range": self._place(content)}

    def _place(self, content: np.ndarray) -> list[int]:
        """The offset and size of `content`. Equal contents are stored once."""
        memory = content.ctypes.data, content.size
        if memory in self._offsets:
            return [self._offsets[memory], content.size]
        digest = xxhash.xxh3_128_digest(content.data)
        if digest not in self._known or not np.array_equal(self._known[digest][1], content):
            padding = -content.size % ALIGNMENT
            self._known[digest], self._offsets[memory] = (self.end, content), self.end
            self.parts += [content.data, memoryview(bytes(padding))]
            self.end += content.size + padding
        return [self._known[digest][0], content.size]


MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What decoding, and then taking apart, raises for data that does not follow its format."""


class Decoder:
    """Its arrays are read-only views of `content`, which must be aligned."""

    def __init__(self, content: np.ndarray) -> None:
        self._content = content

    def value(self, offset: int, size: int) -> Any:
        """Decodes the JSON in a range."""
        return json.loads(self._range(offset, size).tobytes(), object_hook=self._object)

    def _range(self, offset: int, size: int) -> np.ndarray:
        if offset % ALIGNMENT or not 0 <= offset <= offset + size <= self._content.size:
            raise ValueError(f"it has no range of {size} bytes at {offset}")
        return self._content[offset : offset + size]

    def _object(self, members: dict[str, Any]) -> Any:
        if len(members) != 1:
            return members
        [(key, value)] = members.items()
        match key:
            case "$map":
                return dict(value)
            case "$tuple":
                return tuple(value)
            case "$record":
                return record(*value)
            case "$bytes":
                return base64.b64decode(value, validate=True)
            case "$array":
                return self._array(value)
            case "$scalar":
                return self._array(value)[()]
            case "$dtype":
                return elements.BY_NAME[value]
            case "$float":
                return float(value)
            case "$complex":
                return complex(*value)
            case "$document":
                return Document(functools.partial(self.value, *value))
        return Tagged(key[1:], value) if key[:1] == "$" else members

    def _array(self, described: dict[str, Any]) -> np.ndarray:
        dtype, shape = elements.BY_NAME[described["dtype"]], described["shape"]
        stored_shape = described.get("stored_shape", shape)
        content = self._range(*described["range"])
        if dtype == elements.STRING:
            table_size = math.prod(stored_shape) * _END.itemsize
            ends, text = content[:table_size].view(_END).tolist(), content[table_size:].tobytes()
            flat = np.array([text[start:end] for start, end in zip([0, *ends], ends)], dtype)
        else:
            flat = content.view(dtype)
        array = flat.reshape(stored_shape)
        return array if stored_shape is shape else np.broadcast_to(array, shape)
