"""Opens a .tflite file and checks that it refers only to things that it holds, or writes one."""

from __future__ import annotations

import copy
import functools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflower_runtime.errors import InvalidModelError, UnsupportedError
from tflower_tflite.format.operators import text
from tflower_tflite.format.storage import (
    IDENTIFIER,
    Content,
    Source,
    Span,
    model_span,
    weights_span,
)

ABSENT = -1
"""The tensor index of an optional operand that is left out."""

_REFERENCE_BYTES = 4
_TABLES_PER_OP = 8
_FEW_TABLES = 100_000
"""So many are within all limits, so a usual model opens without the compiler, which has those."""
_ALIGNMENT = 64
"""Enough for any of LiteRT's kernels to read a buffer where it lies."""

_T = TypeVar("_T")


@dataclass(frozen=True)
class File:
    """The bytes of a model, and its tables in the schema's object API.

    In the tables, a buffer from another file has become an ordinary one.
    """

    content: Content
    model: Any

    @functools.cached_property
    def _bytes(self) -> np.ndarray:
        return np.frombuffer(self.content, np.uint8)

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
        return self._bytes[offset : offset + size]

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
    return [] if vector is None else np.asarray(vector, np.int64).tolist()


def open_file(source: Source) -> File:
    """Raises InvalidModelError if `source` is missing, truncated or of another format."""
    try:
        file = _unpack(model_span(source).read())
        _adopt_external_buffers(file.model, source)
    except OSError as error:
        raise InvalidModelError(f"cannot be read: {error.strerror}") from None
    return file


def _unpack(content: Content) -> File:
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
    most = size // _REFERENCE_BYTES
    count = model.SubgraphsLength() + model.BuffersLength() + model.OperatorCodesLength()
    count += model.ExternalBuffersLength() + model.ExternalBufferGroupsLength()
    for subgraph in map(model.Subgraphs, range(model.SubgraphsLength())):
        if count > most:
            break
        count += subgraph.TensorsLength() + subgraph.OperatorsLength()
        if count > _FEW_TABLES:
            from tflower_compiler.ir import limits

            most = min(most, _TABLES_PER_OP * limits.OPS)
            limits.check_ops(min(subgraph.OperatorsLength(), most), "a subgraph")
    if count > most:
        raise InvalidModelError(
            f"the file is truncated or damaged: it lists {count} tables in {size} bytes"
        )


def _adopt_external_buffers(model: Any, source: Source) -> None:
    """Reads each file of weights once, from its first byte that is used to its last."""
    listed = {buffer.id: buffer for buffer in model.externalBuffers or ()}
    users: dict[int, list[Any]] = {}
    for tensor in (one for subgraph in model.subgraphs for one in subgraph.tensors or ()):
        if tensor.externalBuffer:
            users.setdefault(tensor.externalBuffer, []).append(tensor)
    if missing := users.keys() - listed.keys():
        raise InvalidModelError(f"it refers to external buffer {min(missing)}, and lists none such")
    by_file: dict[Span, list[Any]] = {}
    for buffer in map(listed.__getitem__, users):
        if text(buffer.packing) not in ("", "unpacked"):
            raise UnsupportedError(f"its external weights are packed as {text(buffer.packing)!r}")
        group = item(model.externalBufferGroups, buffer.group, "external buffer group")
        by_file.setdefault(weights_span(source, text(group.name)), []).append(buffer)
    for span, buffers in by_file.items():
        start = min(buffer.offset for buffer in buffers)
        end = max(buffer.offset + buffer.length for buffer in buffers)
        if end > span.size:
            raise InvalidModelError(
                f"its file of weights is truncated: it has {span.size} bytes, "
                f"and a buffer ends at {end}"
            )
        content = np.frombuffer(span.part(start, end).read(), np.uint8)
        model.buffers = model.buffers or [schema.BufferT()]
        for buffer in buffers:
            for tensor in users[buffer.id]:
                tensor.buffer, tensor.externalBuffer = len(model.buffers), 0
            model.buffers.append(schema.BufferT(content[buffer.offset - start :][: buffer.length]))


def serialize(file: File, model: Any) -> bytes:
    """The file of `model`, whose tables may point into `file`.

    It needs no other file, and its data lies after the flatbuffer, which holds 2 GB at most.
    """
    data = [file.bytes_at(one.offset, one.size, one.data) for one in model.buffers or ()]
    model = copy.copy(model)
    model.externalBuffers = model.externalBufferGroups = None
    model.subgraphs = list(map(copy.copy, model.subgraphs))
    for subgraph in model.subgraphs:
        subgraph.operators = [_with_options_inside(file, one) for one in subgraph.operators or ()]

    def flatbuffer(offset: int) -> bytes:
        model.buffers = []
        for part in data or [np.empty(0)]:
            model.buffers.append(schema.BufferT(offset=offset * bool(part.size), size=part.size))
            offset += part.size + -part.size % _ALIGNMENT
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), IDENTIFIER)
        return bytes(builder.Output())

    # The length of the flatbuffer does not depend on the offsets in it, unless they are zero.
    head = flatbuffer(_ALIGNMENT)
    head = flatbuffer(len(head) + -len(head) % _ALIGNMENT)
    parts = [memoryview(head), *(part.data for part in data)]
    return b"".join(each for part in parts for each in (part, bytes(-len(part) % _ALIGNMENT)))


def _with_options_inside(file: File, operator: Any) -> Any:
    if not operator.largeCustomOptionsSize:
        return operator
    place = operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize
    new = copy.copy(operator)
    new.customOptions = file.bytes_at(*place, operator.customOptions)
    new.largeCustomOptionsOffset = new.largeCustomOptionsSize = 0
    return new
