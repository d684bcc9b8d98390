"""From a source or a file to a module.

This file has the way from a `.tflower` file or a pickle, which does not import the compiler.
"""

from __future__ import annotations

import copyreg
from pathlib import Path
from typing import Any

from tflower._module.instance import Instance
from tflower._module.shared_code import SharedCode
from tflower._saved import files
from tflower._saved.contents import SavedModule
from tflower_runtime import archive
from tflower_runtime.support import building_support
from tflower_runtime.thread_pool import check_threads


def load(path: Path, threads: int | None) -> Instance:
    with building_support():
        saved = files.read(path)
    return from_saved(saved, threads)


def from_saved(saved: SavedModule, threads: int | None) -> Instance:
    check_threads(threads)
    return Instance(SharedCode(saved, threads), saved.state)


def from_bytes(content: bytes, threads: int | None) -> Instance:
    """Users' pickles name this function, so it must keep its place and its parameters."""
    return from_saved(SavedModule.from_record(archive.decode(content)), threads)


def to_bytes(instance: Instance) -> bytes:
    return b"".join(archive.encode(instance.snapshot().to_record()))


def _pickled(instance: Instance) -> tuple[Any, ...]:
    return from_bytes, (to_bytes(instance), instance.code.threads)


copyreg.pickle(Instance, _pickled)
