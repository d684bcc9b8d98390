"""Opens a .tflite file, and checks that it refers only to things that it holds."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflower_compiler.ir import limits
from tflower_runtime.errors import InvalidModelError

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

IDENTIFIER = b"TFL3"
ABSENT = -1
"""The tensor index of an optional operand that is left out."""

_REFERENCE_BYTES = 4
_TABLES_PER_OP = 8

_T = TypeVar("_T")


@dataclass(frozen=True)
class File:
    """The bytes of a model, and its tables in the schema's object API."""

    content: bytes
    model: Any

    def buffer(self, index: int) -> np.ndarray:
        """A view of a buffer's bytes. It is empty for a tensor that is not constant."""
        if index == 0 and not self.model.buffers:
            return np.empty(0, np.uint8)
        buffer = item(self.model.buffers, index, "buffer")
        return self.bytes_at(buffer.offset, buffer.size, buffer.data)

    def bytes_at(self, offset: int, size: int, inline: np.ndarray | None) -> np.ndarray:
        """Data that is stored after the flatbuffer if `offset` is above 1, and else is `inline`."""
        if offset <= 1:
            return np.empty(0, np.uint8) if inline is None else inline
        if offset + size > len(self.content):
            raise InvalidModelError(
                f"the file is truncated: it has {len(self.content)} bytes, "
                f"and a buffer ends at {offset + size}"
            )
        return np.frombuffer(self.content, np.uint8, size, offset)

    def subgraph(self, index: int) -> Any:
        return item(self.model.subgraphs, index, "subgraph")


def item(table: Sequence[_T] | None, index: int, what: str) -> _T:
    """`table[index]`, for an index that comes from the file."""
    if table is None or not 0 <= index < len(table):
        count = 0 if table is None else len(table)
        raise InvalidModelError(f"it refers to {what} {index}, but there are {count}")
    return table[index]


def integers(vector: np.ndarray | None) -> list[int]:
    """A vector of the file as a list. One that is left out is empty."""
    return [] if vector is None else list(map(int, vector))


def describe(source: Source) -> str:
    """What to call `source` in a message."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"


def open_file(source: Source) -> File:
    """Raises InvalidModelError if `source` is missing, truncated or of another format."""
    if isinstance(source, str | os.PathLike):
        try:
            content = Path(source).read_bytes()
        except OSError as error:
            raise InvalidModelError(f"cannot be read: {error.strerror}") from None
    else:
        content = bytes(source)
    if not content:
        raise InvalidModelError("the file is empty")
    if content[4:8] != IDENTIFIER:
        raise InvalidModelError("not a TFLite model: it lacks the identifier TFL3")
    try:
        _check_table_counts(schema.Model.GetRootAs(content), len(content))
        model = schema.ModelT.InitFromPackedBuf(content, 0)
    except (struct.error, IndexError, TypeError, ValueError):
        raise InvalidModelError(
            f"the file is truncated or damaged: it points outside its {len(content)} bytes"
        ) from None
    if not model.subgraphs:
        raise InvalidModelError("the model has no subgraph")
    return File(content, model)


def _check_table_counts(model: Any, size: int) -> None:
    """Unpacking copies a table for each use, so lists that share tables would multiply them."""
    most = min(size // _REFERENCE_BYTES, _TABLES_PER_OP * limits.OPS)
    count = model.SubgraphsLength() + model.BuffersLength() + model.OperatorCodesLength()
    for subgraph in map(model.Subgraphs, range(model.SubgraphsLength())):
        if count > most:
            break
        limits.check_ops(min(subgraph.OperatorsLength(), most), "a subgraph")
        count += subgraph.TensorsLength() + subgraph.OperatorsLength()
    if count > most:
        raise InvalidModelError(
            f"the file is truncated or damaged: it lists {count} tables in {size} bytes"
        )
