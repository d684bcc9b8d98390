"""A file's bytes as they are now, which nothing that is later done to the file can change.

A mapping of the file itself would follow each write to it, and raise SIGBUS once it is cut short.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import tempfile
import weakref
from typing import Any, BinaryIO

import numpy as np

from tflower_runtime.host import IS_LINUX
from tflower_runtime.native import aligned_bytes

_SMALLEST_MAPPED = 1 << 20
"""Smaller files are read into memory: Linux allows a process 65,530 mappings, and it may load
thousands of small cache entries. The size is a judgement."""
_PIECE_BYTES = 8 << 20
"""A judgement: little beside a model that needs pieces, and milliseconds of work for a thread."""

if IS_LINUX:
    # Python's own mapping holds a file descriptor for as long as it lasts.
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
    _libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
    _libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_MAP_FAILED = ctypes.c_void_p(-1).value


class _Mapping:
    """Marks the pages of a copy, which the system can bring back once they are dropped."""


def private_copy(file: BinaryIO, size: int, start: int = 0) -> np.ndarray:
    """The `size` bytes of `file` from `start`, or as many as it has, aligned and read-only.

    On Linux a large copy is an unnamed temporary file, so that the parts that nothing reads, such
    as the source's weights beside those of the code, take no memory that the system cannot reclaim.
    """
    if size >= _SMALLEST_MAPPED and IS_LINUX:
        # The temporary folder may be full or read-only, as in many containers.
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as copy:
            copied = 0
            while count := os.sendfile(copy.fileno(), file.fileno(), start + copied, size - copied):
                copied += count
            return _mapped(copy.fileno(), copied)
    content = aligned_bytes(size)
    file.seek(start)
    content = content[: file.readinto(content.data)]  # type: ignore[attr-defined]
    content.flags.writeable = False
    return content


def page_out(part: np.ndarray) -> None:
    """If `part` is of a mapped copy, takes it out of memory until it is read again."""
    owner: object = part
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _Mapping) and part.flags.c_contiguous:
        before = part.ctypes.data % mmap.PAGESIZE
        _libc.madvise(part.ctypes.data - before, before + part.nbytes, mmap.MADV_DONTNEED)


def pieces(content: np.ndarray) -> list[np.ndarray]:
    """For a reader of all the bytes, which pages each piece out when it is through."""
    return [content[start : start + _PIECE_BYTES] for start in range(0, content.size, _PIECE_BYTES)]


def _mapped(descriptor: int, size: int) -> np.ndarray:
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == _MAP_FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    kind: Any = type(
        "Pages", (ctypes.Array, _Mapping), {"_type_": ctypes.c_uint8, "_length_": size}
    )
    pages = kind.from_address(address)
    # A daemon thread may still be in a call when the process exits.
    weakref.finalize(pages, _libc.munmap, address, size).atexit = False
    return np.frombuffer(memoryview(pages).toreadonly(), np.uint8)
