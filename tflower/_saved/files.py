"""Reads and writes `.tflower` files. This does not import the compiler."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from tflower._saved.contents import SavedModule
from tflower_runtime import archive
from tflower_runtime.errors import InputError, InvalidModelError, named_in_errors
from tflower_runtime.files import require_name


def read(path: Path) -> SavedModule:
    require_name(path)
    with named_in_errors(str(path)):
        try:
            return SavedModule.from_record(archive.read(path))
        except OSError as error:
            raise InvalidModelError(error.strerror or str(error)) from None


def write(path: Path, contents: Callable[[], SavedModule]) -> None:
    """Asks for the `contents`, which take long to gather, only if `path` may be a file."""
    require_name(path)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: cannot be written: it is not a regular file")
        archive.write(path, archive.encode(contents().to_record()))
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
