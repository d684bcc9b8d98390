"""Writes what lies around a model, for tests: its metadata, and LiteRT-LM bundles.

Neither schema comes with LiteRT, so a table is a dict of its fields by their places.
"""

from __future__ import annotations

import io
import struct
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflower_tflite.format import litertlm

__all__ = [
    "associated_file",
    "bundle",
    "description",
    "flatbuffer",
    "tensor",
    "with_metadata",
    "zipped",
]

Fields = dict[int, Any]

_FILE_TYPES = {"axis_labels": 2, "value_labels": 3, "calibration": 4}
_CONTENTS = {"image": 2, "boxes": 3, "audio": 4}
_UNITS = {"normalization": 1, "calibration": 2, "threshold": 3}
_SECTIONS_AT = 4096


def flatbuffer(root: Fields, identifier: bytes | None = None) -> bytes:
    """A value is a NumPy scalar or array, a string, a table, or a list of tables.

    A table that is used several times is written once.
    """
    builder, written = flatbuffers.Builder(), dict[int, int]()

    def write(value: Any) -> int:
        if isinstance(value, str):
            return int(builder.CreateString(value))
        if isinstance(value, np.ndarray):
            return int(builder.CreateNumpyVector(value))
        if isinstance(value, list):
            items = list(map(write, value))
            builder.StartVector(4, len(items), 4)
            for offset in reversed(items):
                builder.PrependUOffsetTRelative(offset)
            return int(builder.EndVector())
        if id(value) not in written:
            offsets = {k: write(v) for k, v in value.items() if not isinstance(v, np.generic)}
            builder.StartObject(max(value, default=-1) + 1)
            for place, item in value.items():
                kind = "UOffsetTRelative" if place in offsets else item.dtype.name.capitalize()
                getattr(builder, f"Prepend{kind}Slot")(place, offsets.get(place, item), 0)
            written[id(value)] = builder.EndObject()
        return written[id(value)]

    builder.Finish(write(root), identifier)
    return bytes(builder.Output())


def associated_file(name: str, kind: str = "axis_labels", locale: str = "") -> Fields:
    return {0: name, 2: np.int8(_FILE_TYPES[kind]), 3: locale}


def tensor(name: str = "", files: Sequence[Fields] = (), **options: Sequence[Any]) -> Fields:
    """Each option is a kind of content or of process unit, with the fields of its table."""
    fields: Fields = {0: name, 4: [], 6: list(files)}
    for kind, values in options.items():
        union = {0: np.uint8((_CONTENTS | _UNITS)[kind]), 1: dict(enumerate(values))}
        fields |= {3: union} if kind in _CONTENTS else {4: [*fields[4], union]}
    return fields


def description(inputs: Sequence[Fields], outputs: Sequence[Fields], **texts: str) -> bytes:
    places = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}
    root: Fields = {places[key]: text for key, text in texts.items()}
    return flatbuffer(root | {3: [{2: list(inputs), 3: list(outputs)}]}, b"M001")


def zipped(
    files: Mapping[str, bytes], start: bytes = b"", method: int = zipfile.ZIP_STORED
) -> bytes:
    """An archive after the bytes `start`. Equal arguments give equal bytes."""
    with zipfile.ZipFile(file := io.BytesIO(start), "a") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def with_metadata(
    content: bytes, described: bytes, files: Mapping[str, bytes], method: int = zipfile.ZIP_STORED
) -> bytes:
    """The model `content`, with a `description` and its files."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    model.metadata = [schema.MetadataT("TFLITE_METADATA", len(model.buffers))]
    model.buffers.append(schema.BufferT(np.frombuffer(described, np.uint8)))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), content[4:8])
    return zipped(files, bytes(builder.Output()), method)


def bundle(*sections: tuple[int, str, bytes], version: int = 1) -> bytes:
    """A `.litertlm` file. Each section is a data type, a model type and bytes."""
    objects, body = [], b""
    for kind, name, content in sections:
        begin, end = (np.uint64(_SECTIONS_AT + len(body) + size) for size in (0, len(content)))
        items = [{0: "model_type", 1: np.uint8(9), 2: {0: name}}]
        objects.append({0: items, 1: begin, 2: end, 3: np.uint8(kind)})
        body += content + bytes(-len(content) % 64)
    header = flatbuffer({0: {}, 1: {0: objects}})
    preamble = struct.pack("<8s4IQ", litertlm.MAGIC, version, 7, 0, 0, 32 + len(header))
    return (preamble + header).ljust(_SECTIONS_AT, b"\0") + body
