"""A folder of compiled code that processes share.

It needs no locks. An entry appears by a rename and has a checksum, so a reader gets all of it or
a miss, and keeps a copy of its own.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

from tflower_runtime import archive, files
from tflower_runtime.errors import Error, InputError
from tflower_runtime.private_copies import page_out, pieces
from tflower_runtime.thread_pool import on_all_cores

_DEFAULT_MEGABYTES = 2048
"""A judgement: room for dozens of mobile models, and little beside a TensorFlow installation."""
_MOST_ENTRIES = 4096
"""Each write lists the whole folder. A judgement of how long that list may get."""
_KEY_BYTES = 20
"""160 bits, so that finding two models with one key takes about 2^80 tries."""
_OWN_NAME = re.compile(rf"[0-9a-f]{{{2 * _KEY_BYTES}}}\.entry")
"""The folder may hold other files too."""

_writers: weakref.WeakValueDictionary[Path, threading.Thread] = weakref.WeakValueDictionary()


def key_of(*parts: Any) -> str:
    """Names an entry after values that an archive can hold, and the libraries that compile."""
    # A model must not be able to pose as another, so the archive's own checksum will not do.
    digest = hashlib.blake2b(digest_size=_KEY_BYTES)
    for part in archive.encode([llvmlite.__version__, np.__version__, *parts]):
        digest.update(part)
    return digest.hexdigest()


def content_digest(content: np.ndarray) -> bytes:
    """A hash of many bytes, for a key. It uses every core, and SHA-256, which most build in."""

    def digest(piece: np.ndarray) -> bytes:
        found = hashlib.sha256(piece.data).digest()
        page_out(piece)
        return found

    return b"".join(on_all_cores(digest, pieces(content)))


def source_digest(*packages: str) -> str:
    """A hash of the source files of top-level packages, which it does not import."""
    return " ".join(map(_package_digest, packages))


@functools.cache
def _package_digest(package: str) -> str:
    digest, spec = hashlib.sha256(), importlib.util.find_spec(package)
    assert spec and spec.submodule_search_locations
    [root] = spec.submodule_search_locations
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".ll")) and not name.endswith("_test.py"):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    content = file.read()
                digest.update(f"{name} {len(content)}\n".encode() + content)
    return digest.hexdigest()


@dataclass(frozen=True)
class Cache:
    """A folder that cannot be read or written only makes every look-up a miss."""

    folder: Path
    capacity: int
    """In bytes."""

    @classmethod
    def configured(cls) -> Cache | None:
        """The cache that the environment asks for, or None if it is off."""
        setting = os.environ.get("TFLOWER_CACHE", "")
        if setting.lower() == "off":
            return None
        megabytes = os.environ.get("TFLOWER_CACHE_MEGABYTES") or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise InputError(f"TFLOWER_CACHE_MEGABYTES must be a whole number, not {megabytes!r}")
        import platformdirs

        folder = setting or platformdirs.user_cache_path("tflower") / "compiled"
        return cls(Path(os.path.expanduser(folder)).absolute(), int(megabytes) << 20)

    def get(self, key: str) -> Any:
        """What was put under `key`, or None."""
        if writer := _writers.get(self._path(key)):
            writer.join()
        try:
            value = archive.read(self._path(key))
        except (OSError, Error):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path(key))
        return value

    def put(self, key: str, value: Any) -> None:
        self.put_all({key: value})

    def put_meanwhile(self, key: str, value: Any) -> None:
        """As `put`, in a thread that `get` and the end of the process wait for."""
        writer = threading.Thread(target=self.put, args=(key, value), daemon=False)
        writer.start()
        _writers[self._path(key)] = writer

    def put_all(self, values: Mapping[str, Any]) -> None:
        """For entries that are of use only together. It lists the folder once."""
        entries = {key: archive.encode(value) for key, value in values.items()}
        if sum(len(part) for parts in entries.values() for part in parts) > self.capacity:
            return
        with contextlib.suppress(OSError):
            # Entries are run, and hold weights, so they are their owner's alone.
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            for number, (key, parts) in enumerate(entries.items()):
                path, is_first = self._path(key), number == 0
                with files.replacing(path, 0o600, is_durable=False, tidies=is_first) as file:
                    file.writelines(parts)
            self._evict()

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.entry"

    def _evict(self) -> None:
        """Keeps the entries that were used last, as many as fit."""
        entries = []
        for entry in list(os.scandir(self.folder)):
            if _OWN_NAME.fullmatch(entry.name):
                with contextlib.suppress(FileNotFoundError):
                    entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        total = 0
        for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
            total += size
            if total > self.capacity or count > _MOST_ENTRIES:
                Path(path).unlink(missing_ok=True)
