"""The files that a command writes. A mistake or a failed write must cost nothing that was there."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tflower import InputError
from tflower_runtime.files import replacing as replacing_file
from tflower_tflite.format.storage import spans_of

_SAVED_MODEL_FILES = ("saved_model.pb*", "variables/*", "assets/*")


def require_writable(path: Path, sources: Iterable[Path | str | None] = ()) -> None:
    """Fails now, and not after the work. `sources` are the files that the command reads."""
    files = (file for source in sources if source for file in _files_of(Path(source)))
    if path.is_file() and any(map(path.samefile, files)):
        raise InputError(f"{path}: the command reads this file, so it will not write over it")
    if path.is_dir():
        raise _refusal(path, errno.EISDIR)
    if not path.parent.is_dir():
        raise _refusal(path, errno.ENOTDIR if path.parent.exists() else errno.ENOENT)
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise _refusal(path, errno.EACCES)


def _files_of(source: Path) -> Iterator[Path]:
    """A model's path may go on into a bundle, and a TFLite model may name files of weights."""
    yield from filter(os.path.isfile, source.parents)
    if os.path.isfile(source):
        yield from (Path(str(span.file)) for span in spans_of(source))
    elif os.path.isdir(source):
        for pattern in _SAVED_MODEL_FILES:
            yield from source.glob(pattern)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Where to write what `path` is to hold. The old file stays until the new one is whole."""
    try:
        with replacing_file(path) if _can_be_replaced(path) else path.open("wb") as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _refusal(path, error.errno or errno.EIO) from None


def _can_be_replaced(path: Path) -> bool:
    """A pipe, a device and an open descriptor, such as /dev/stdout, take writes in place."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return False
    except FileNotFoundError:
        return True
    while path.is_symlink():
        if path.parent.resolve().is_relative_to("/proc"):
            return False
        path = path.parent / path.readlink()
    return os.access(path.parent, os.W_OK)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _refusal(path: Path, code: int) -> InputError:
    return InputError(f"{path}: cannot be written: {os.strerror(code)}")
