"""The ways in which `damage` spoils a model."""

from __future__ import annotations

import contextlib
import random
import re
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import xxhash
from ai_edge_litert import schema_py_generated as schema
from google.protobuf.descriptor import FieldDescriptor as Field

from tflower_runtime import archive
from tflower_tflite.format import extras_writer, litertlm, metadata
from tflower_tflite.format.storage import Span

_EDGES = (0, 1, 2, 0x7F, 0x80, 0xFF)
_UNREAD_FIELDS = (
    "debugMetadataIndex",
    "largeCustomOptionsOffset",
    "largeCustomOptionsSize",
    "stripped_op_list",
    "version",
)
_INTEGER_FIELDS = (Field.CPPTYPE_ENUM, Field.CPPTYPE_INT32, Field.CPPTYPE_INT64)
_INTERCHANGEABLE = (
    rb"\d+",
    rb"(?<![%\d])\d+",
    rb"[a-z_][\w.]*",
    rb"[fisu](1|8|16|32|64)\b",
    rb"%\w+",
    rb'"\w+\.\w+"',
    rb"(?<= = )[^,{}<]+(<[^{}]*?>)?(?=[,}])",
    rb"(?m)^.*\n",
)
"""Numbers, words, element types, values, names of ops, attributes and lines."""
_NUMBERS = (b"0", b"1", b"2", b"3", b"7", b"64", b"-1", b"-2", b"99999", b"4294967297")


def _spoiled(content: bytes, chance: random.Random) -> bytes:
    """Truncated, or with a few bytes changed."""
    if chance.random() < 0.1:
        return content[: chance.randrange(len(content))]
    changed = bytearray(content)
    # Small numbers are counts, indices, sizes and kinds, where a change gets past the parser.
    small = [place for place, byte in enumerate(content) if 0 < byte < 16]
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        place = chance.choice(small if small and chance.random() < 0.5 else range(len(content)))
        old = changed[place]
        nearby = [(old + 1) % 256, (old - 1) % 256, old ^ 1 << chance.randrange(8)]
        changed[place] = chance.choice([*nearby, chance.choice(_EDGES), chance.randrange(256)])
    return bytes(changed)


def _edited(text: bytes, chance: random.Random, keeps_size: bool = False) -> bytes:
    """With a number or a word in the place of another, since few changed bytes still parse."""
    pattern = chance.choice(_INTERCHANGEABLE)
    found = list(re.finditer(pattern, text))
    if not found or chance.random() < 0.2:
        return _spoiled(text, chance).ljust(len(text) * keeps_size)
    old = chance.choice(found)
    others = [*(match[0] for match in found), *(_NUMBERS * 8 if old[0].isdigit() else ())]
    fitting = [new for new in others if len(new) == len(old[0]) or not keeps_size]
    new = chance.choice([new for new in fitting if new != old[0]] or fitting)
    if not keeps_size and chance.random() < 0.3:
        # The parser compares the types of a value's uses, so a type must change everywhere.
        start, end = text.rfind(b"<", 0, old.start()), text.find(b">", old.end())
        whole = text[start : end + 1]
        if whole and start >= 0:
            return text.replace(whole, text[start : old.start()] + new + text[old.end() : end + 1])
    return text[: old.start()] + new + text[old.end() :]


def _numbers_in(table: Any) -> Iterator[tuple[Any, Any]]:
    """Each number under an object of the TFLite schema, as what holds it and its key there."""
    is_list = isinstance(table, list)
    holder = table if is_list else vars(table)
    for key, value in enumerate(table) if is_list else holder.items():
        if isinstance(value, np.ndarray):
            value = holder[key] = value.copy() if value.dtype == np.uint8 else value.tolist()
        if isinstance(value, np.ndarray):
            yield from ((value, place) for place in range(0, min(value.size, 32), 4))
        elif isinstance(value, list) or hasattr(value, "Pack"):
            yield from _numbers_in(value)
        elif isinstance(value, int | float) and key not in _UNREAD_FIELDS:
            yield holder, key


def _contradicting(content: bytes, chance: random.Random) -> bytes:
    """A well-formed .tflite file with one number changed, since most changed bytes are offsets."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    holder, key = chance.choice(list(_numbers_in(model)))
    old = float(holder[key]) if isinstance(holder[key], float) else int(holder[key])
    far = [np.nan, np.inf, 1e-30, 1e30] if isinstance(old, float) else [-1, 127, 40000, 2**31 - 1]
    builder = flatbuffers.Builder()
    try:
        holder[key] = chance.choice([old + 1, old - 1, 0, chance.randrange(20), chance.choice(far)])
        builder.Finish(model.Pack(builder), content[4:8])
    except (OverflowError, TypeError):
        # The field cannot hold that number.
        return _contradicting(content, chance)
    return bytes(builder.Output())


def _fields_in(message: Any) -> Iterator[tuple[Any, Any]]:
    """Each field that is set under a protocol buffer, with the message that has it."""
    for field, value in message.ListFields():
        if field.name in _UNREAD_FIELDS:
            continue
        yield message, field
        if field.message_type is None:
            continue
        is_map = field.message_type.GetOptions().map_entry
        items = [value[key] for key in sorted(value)] if is_map else value
        for item in items if field.is_repeated else [value]:
            if hasattr(item, "ListFields"):
                yield from _fields_in(item)


def _inconsistent(content: bytes, is_saved_model: bool, chance: random.Random) -> bytes:
    """A well-formed protocol buffer with one field changed, dropped or taken from elsewhere."""
    from tensorflow.core.framework.graph_pb2 import GraphDef
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    root = (SavedModel if is_saved_model else GraphDef).FromString(content)
    fields = list(_fields_in(root))
    # Integers are the types, sizes and indices, which TensorFlow's native code takes on trust.
    integers = [pair for pair in fields if pair[1].cpp_type in _INTEGER_FIELDS]
    message, field = chance.choice(chance.choice([fields, integers, integers]))
    old = getattr(message, field.name)
    other = getattr(chance.choice([owner for owner, found in fields if found is field]), field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        del old[chance.choice(sorted(old))]
    elif field.is_repeated and (field.message_type or chance.random() < 0.3):
        del old[chance.randrange(len(old))]
    elif field.message_type:
        message.ClearField(field.name)
    else:
        value = chance.choice(other) if field.is_repeated else other
        if type(value) is int:
            value = chance.choice(
                [value, value + 1, value - 1, 0, -1, 7, 20, 101, 40000, 2**31 - 1]
            )
        with contextlib.suppress(ValueError):
            if field.is_repeated:
                old[chance.randrange(len(old))] = value
            else:
                setattr(message, field.name, value)
    return bytes(root.SerializeToString(deterministic=True))


def _resealed(content: bytes, chance: random.Random) -> bytes:
    """A .tflower file with its header, its index or its IR changed, and a checksum to match."""
    offset, size = struct.unpack_from("<QQ", content, 40)
    documents = re.findall(rb'"\$document":\[(\d+),(\d+)\]', content[offset:])
    pieces = [(offset, size), *((int(start), int(count)) for start, count in documents)]
    offset, size = chance.choice([(32, 24), *pieces * 4])
    piece = _edited(content[offset : offset + size], chance, keeps_size=True)
    body = content[32:offset] + piece + content[offset + size :]
    return content[:16] + xxhash.xxh3_128_digest(body) + body


def _misdescribed(content: bytes, chance: random.Random) -> bytes:
    """A sound model with damage in its metadata, in one of its files, or in their archive."""
    record = metadata.extract(Span.whole(content)) or {}
    described, start = record["flatbuffer"].tobytes(), content.index(b"PK\x03\x04")
    files = {name: data.tobytes() for name, data in record["files"].items()}
    if (kind := chance.random()) < 0.25:
        return content[:start] + _spoiled(content[start:], chance)
    if kind < 0.45:
        name = chance.choice(sorted(files))
        files[name] = _edited(files[name], chance)
    else:
        described = _spoiled(described, chance)
    return extras_writer.with_metadata(content, described, files)


def _misbundled(content: bytes, chance: random.Random) -> bytes:
    """Mostly with damage in its lists, which are a small part of a bundle."""
    if chance.random() < 0.25:
        return _spoiled(content, chance)
    if content.startswith(litertlm.MAGIC):
        start, end = 0, struct.unpack_from("<Q", content, 24)[0]
    else:
        start, end = chance.choice([(0, 48), (content.rindex(b"PK\x01\x02") - 64, len(content))])
    return content[:start] + _spoiled(content[start:end], chance) + content[end:]


def spoil(sample: Path, target: Path, chance: random.Random) -> None:
    """Writes a damaged copy of a file, or of a folder with one file damaged."""
    if sample.is_dir():
        shutil.copytree(sample, target)
        files = sorted(path for path in target.rglob("*") if path.is_file() and path.stat().st_size)
        sample = target = chance.choice([*files, *[target / "saved_model.pb"] * 12])
    content = sample.read_bytes()
    if content.startswith(archive.MAGIC) and chance.random() < 0.9:
        target.write_bytes(_resealed(content, chance))
    elif sample.suffix == ".pb" and sample.name != "fingerprint.pb" and chance.random() < 0.6:
        target.write_bytes(_inconsistent(content, sample.name == "saved_model.pb", chance))
    elif sample.suffix == ".metadata":
        target.write_bytes(_misdescribed(content, chance))
    elif sample.suffix in (".task", ".litertlm"):
        target.write_bytes(_misbundled(content, chance))
    elif sample.suffix == ".tflite" and chance.random() < 0.5:
        target.write_bytes(_contradicting(content, chance))
    else:
        target.write_bytes((_edited if sample.suffix == ".mlir" else _spoiled)(content, chance))
