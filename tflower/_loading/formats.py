"""Tells what a path or bytes hold, by their content first, since a name is often wrong."""

from __future__ import annotations

import io
import itertools
import mmap
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from tflower._loading import near_misses
from tflower_runtime.archive import MAGIC
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.format import litertlm
from tflower_tflite.format.storage import Bundled, Span

KNOWN_SOURCES = (
    "a SavedModel folder, or a .tflite, .litertlm, .keras, .h5, .pb, .mlir or .tflower file"
)

_BY_SUFFIX = {
    ".h5": "tf",
    ".hdf5": "tf",
    ".keras": "tf",
    ".mlir": "mlir",
    ".pb": "tf",
    ".pbtxt": "tf",
    ".tflite": "tflite",
    ".tflower": "tflower",
}
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_TABLE_FOOTER = bytes.fromhex("57fb808b247547db")
"""A checkpoint's index ends with this, as does a whole checkpoint of TensorFlow 0.x."""
_MOST_SEARCHED = 1000
"""How many of a folder's files are looked at for a hint. Someone may pass their home folder.

A judgement: more than a model's repository has, and few enough to list at once.
"""
_MOST_LISTED = 8
"""How many names a message gives. A judgement of what fits on a few lines."""


class Found(NamedTuple):
    """A path, or the bytes of a TFLite model or their place in a bundle, and its format."""

    value: str | bytes | Bundled
    format: str


def in_bytes(content: bytes) -> Found:
    """The TFLite reader reports what is neither a bundle nor a near miss."""
    return _in_file(io.BytesIO(content), content) or Found(content, "tflite")


def at_path(path: Path) -> Found:
    """A path may go on into a bundle as if that were a folder, to name one of its models."""
    try:
        if bundle := next(filter(Path.is_file, path.parents), None):
            with bundle.open("rb") as file:
                if found := _in_bundle(file, str(bundle), str(path.relative_to(bundle))):
                    return found
        if path.is_dir():
            return _in_folder(path)
        if path.is_fifo():
            raise InvalidModelError("a model cannot come from a pipe: save it to a file")
        if not path.exists() and Path(f"{path}.index").exists():
            raise InvalidModelError(f"it names {near_misses.by_names(['.index'])}")
        if path.name in ("fingerprint.pb", "keras_metadata.pb") and _is_model_folder(path.parent):
            raise InvalidModelError("it is one part of a SavedModel: pass its folder")
        with path.open("rb") as file:
            if not file.peek(1):
                raise InvalidModelError("the file is empty")
            if path.name in ("saved_model.pb", "saved_model.pbtxt"):
                _refuse_pointers(path.parent)
                return Found(str(path), "tf")
            found = _in_file(file, str(path))
    except OSError as error:
        raise InvalidModelError(error.strerror) from None
    if found:
        return found
    _refuse(near_misses.by_names([path.name]))
    if path.suffix.lower() in _BY_SUFFIX:
        return Found(str(path), _BY_SUFFIX[path.suffix.lower()])
    raise InvalidModelError(f"not a model: tflower reads {KNOWN_SOURCES}")


def _refuse(near_miss: str | None, subject: str = "it is") -> None:
    if near_miss:
        raise InvalidModelError(f"{subject} {near_miss}")


def _in_file(file: IO[bytes], value: str | bytes) -> Found | None:
    head = file.read(near_misses.HEAD_SIZE)
    # A TFLite model with metadata is also a zip archive, of its labels.
    if head[4:8] == b"TFL3":
        return Found(value, "tflite")
    if isinstance(value, str) and head.startswith(MAGIC):
        return Found(value, "tflower")
    if head.startswith(_HDF5_MAGIC) and _has_keras_model(file, value):
        return Found(value, "tf")
    if found := _in_bundle(file, value):
        return found
    file.seek(max(file.seek(0, io.SEEK_END) - len(_TABLE_FOOTER), 0))
    if file.read(len(_TABLE_FOOTER)) == _TABLE_FOOTER:
        _refuse(near_misses.by_names([".index"]))
    _refuse(near_misses.by_content(head))
    return None


def _has_keras_model(file: IO[bytes], value: str | bytes) -> bool:
    """Finds the attribute's name, which needs no HDF5 library."""
    if isinstance(value, bytes):
        raise InvalidModelError("it is an HDF5 file: write it to disk, and pass the path")
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"model_config") >= 0


def _in_bundle(file: IO[bytes], value: str | bytes, member: str | None = None) -> Found | None:
    file.seek(0)
    if file.read(len(litertlm.MAGIC)) == litertlm.MAGIC:
        models = litertlm.models_in(Span.whole(value))
        if not models:
            raise InvalidModelError("it is a LiteRT-LM bundle with no TFLite model")
        return Found(models[_chosen(models, value, member)], "tflite")

    # The modules for archives are slow to import, and a TFLite model gets by without them.
    from tflower._loading import bundles

    if isinstance(value, str) and not member and bundles.is_keras_archive(file):
        return Found(value, "tf")
    with bundles.opened(file) as bundle:
        if bundle is None:
            return None
        if not bundle.models:
            _refuse(near_misses.by_names(bundle.names), "it holds")
            raise InvalidModelError(f"an archive with no model, only: {_listed(bundle.names)}")
        model = bundle.models[_chosen(bundle.models, value, member)]()
    if isinstance(model, bytes):
        return Found(model, "tflite")
    return Found(model, at_path(Path(model)).format)


def _chosen(names: Collection[str], bundle: str | bytes, member: str | None) -> str:
    """`member`, or else the only model of the bundle."""
    if member in names or (member is None and len(names) == 1):
        return member or next(iter(names))
    problem = f"it is a bundle of {len(names)} models"
    if isinstance(bundle, bytes):
        raise InvalidModelError(
            f"{problem}, {_listed(list(names))}: write it to disk, and pass PATH/NAME"
        )
    if member:
        problem = "the bundle has no such model"
    paths = [str(Path(bundle, name)) for name in names]
    raise InvalidModelError(f"{problem}: pass one of {_listed(paths)}")


def _listed(names: Sequence[str]) -> str:
    more = [f"and {len(names) - _MOST_LISTED} more"] * (len(names) > _MOST_LISTED)
    return ", ".join([*map(repr, names[:_MOST_LISTED]), *more]) or "empty folders"


def _is_model_folder(folder: Path) -> bool:
    from tflower._loading.bundles import MODEL_FOLDERS

    return any(all((folder / name).exists() for name in names) for names in MODEL_FOLDERS)


def _in_folder(folder: Path) -> Found:
    if _is_model_folder(folder):
        _refuse_pointers(folder)
        return Found(str(folder), "tf")
    inside = sorted(itertools.islice(_descendants(folder), _MOST_SEARCHED))
    headline = "not a SavedModel, as it has no saved_model.pb"
    if models := [str(path) for path in inside if _looks_like_model(path)]:
        raise InvalidModelError(f"{headline}, but it holds models: pass one of {_listed(models)}")
    _refuse(near_misses.by_names([path.name for path in inside]), f"{headline}. It holds")
    raise InvalidModelError(headline)


def _descendants(folder: Path) -> Iterator[Path]:
    """The nearest first, and none from inside a model."""
    pending = [folder]
    for parent in pending:
        for path in parent.glob("[!.]*"):
            yield path
            if path.is_dir() and not path.is_symlink() and not _is_model_folder(path):
                pending.append(path)


def _looks_like_model(path: Path) -> bool:
    if path.is_dir():
        return _is_model_folder(path)
    is_weights = path.name.endswith("weights.h5")
    return not is_weights and path.suffix.lower() in {*_BY_SUFFIX, ".litertlm", ".task"} - {
        ".pbtxt"
    }


def _refuse_pointers(folder: Path) -> None:
    """A clone without Git LFS has the small files of a model, and pointers for the others."""
    for pattern in ("saved_model.pb", "model.weights.h5", "variables/*", "assets/*"):
        for path in folder.glob(pattern):
            if path.is_file() and path.stat().st_size < near_misses.HEAD_SIZE:
                subject = f"its {str(path.relative_to(folder))!r} is"
                _refuse(near_misses.as_pointer(path.read_bytes()), subject)
