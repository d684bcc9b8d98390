"""The container of `.tflower` files and cache entries: a header, aligned data, and an index.

docs/file_format.md specifies it.
"""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tflower_runtime import encoding, files
from tflower_runtime.errors import InvalidModelError, UnsupportedError
from tflower_runtime.native import aligned_bytes
from tflower_runtime.private_copies import page_out, pieces, private_copy

MAGIC = b"\x89TFLOWER"
VERSION = 2

_PREFIX = struct.Struct("<8sQ16s")
"""The magic, the version, and the checksum of all that follows."""
_EXTENTS = struct.Struct("<QQQ8x")
"""The size of the file, and the offset and the size of the index."""
_HEADER_SIZE = _PREFIX.size + _EXTENTS.size

Parts = Sequence[bytes | memoryview]


def encode(index: Any) -> Parts:
    """The bytes of an archive, in pieces that share the memory of the arrays in `index`."""
    encoder = encoding.Encoder(_HEADER_SIZE)
    text = encoder.json(index)
    extents = _EXTENTS.pack(encoder.end + len(text), encoder.end, len(text))
    body: Parts = [extents, *encoder.parts, text]
    checksum = xxhash.xxh3_128()
    for part in body:
        checksum.update(part)
    return [_PREFIX.pack(MAGIC, VERSION, checksum.digest()), *body]


def write(path: Path, parts: Parts) -> None:
    with files.replacing(path) as file:
        file.writelines(parts)


def read(path: Path) -> Any:
    """The index of a file. Its arrays are views of a private copy, which lasts as they do."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        _verified_header(file.read(min(size, _HEADER_SIZE)), size)
        content = private_copy(file, size)
    return _decoded(content, _verified_index(content))


def decode(archive: bytes) -> Any:
    """The index of an archive in memory."""
    content = aligned_bytes(len(archive))
    content[:] = np.frombuffer(archive, np.uint8)
    content.flags.writeable = False
    return _decoded(content, _verified_index(content))


@contextlib.contextmanager
def checked_structure() -> Iterator[None]:
    """Blames the file for what goes wrong while its index is taken apart."""
    try:
        yield
    except encoding.MALFORMED as error:
        fault = f"{type(error).__name__}: {error}"
        raise InvalidModelError(f"the file does not follow the format ({fault})") from error


def _verified_header(header: bytes, length: int) -> list[int]:
    """The range of the index, if an archive of `length` bytes may start with `header`."""
    if not header:
        raise InvalidModelError("the file is empty")
    if not MAGIC.startswith(header[: len(MAGIC)]):
        raise InvalidModelError("not a .tflower file; tflower.compile reads other models")
    if len(header) < _HEADER_SIZE:
        raise InvalidModelError(f"the file is truncated: it has only {len(header)} bytes")
    _, version, _ = _PREFIX.unpack_from(header)
    if version > VERSION:
        raise UnsupportedError(
            f"the file has format version {version}, and this tflower reads up to {VERSION}: "
            "a newer tflower wrote it, or it is damaged"
        )
    size, *index = _EXTENTS.unpack_from(header, _PREFIX.size)
    if length < size:
        raise InvalidModelError(f"the file is truncated or damaged: {length} of {size} bytes")
    return index


def _verified_index(content: np.ndarray) -> list[int]:
    """The range of the index of a sound archive."""
    header = content[:_HEADER_SIZE].tobytes()
    index = _verified_header(header, content.size)
    _, version, checksum = _PREFIX.unpack_from(header)
    found = xxhash.xxh3_128()
    for piece in pieces(content[_PREFIX.size :]):
        found.update(piece.data)
        # A call needs only some of the pages.
        page_out(piece)
    if version == 0 or found.digest() != checksum:
        raise InvalidModelError("the file is damaged: its checksum does not match")
    return index


def _decoded(content: np.ndarray, index: Sequence[int]) -> Any:
    with checked_structure():
        return encoding.Decoder(content).value(*index)
