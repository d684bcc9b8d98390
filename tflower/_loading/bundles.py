"""Finds the models in a zip or tar archive, such as a `.task` file or a hub's download."""

from __future__ import annotations

import contextlib
import functools
import io
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, NamedTuple

from tflower_runtime.errors import InvalidModelError

_KERAS_FILES = {"config.json", "model.weights.h5"}
MODEL_FOLDERS = ({"saved_model.pb"}, {"saved_model.pbtxt"}, _KERAS_FILES)
"""The files that make a folder a SavedModel or an unzipped `.keras` file."""

_MOST_EXPANSION = 100
"""Weights hardly shrink, and Keras refuses an archive that expands by more than this too."""
_ALWAYS_UNPACKED = 2**28
"""A small model may be all zeros, so this many bytes are unpacked from any archive.

A judgement of what any machine can spare.
"""
_MOST_NESTING = 4
"""MediaPipe's bundles go two deep, and a download adds one."""
_BOUNDED_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
"""Python sets a zip file's other methods no limit on what they make of one block."""
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


class Unpacked(str):
    """The path of a model in a temporary folder, which lasts for as long as this does."""

    folder: tempfile.TemporaryDirectory[str]


class _Member(NamedTuple):
    path: PurePosixPath
    size: int
    open: Callable[[], IO[bytes]]


@dataclass
class Bundle:
    """What an archive holds, with the archives inside it."""

    budget: int
    """How many more bytes may be unpacked."""
    closing: contextlib.ExitStack
    names: list[str] = field(default_factory=list)
    models: dict[str, Callable[[], bytes | Unpacked]] = field(default_factory=dict)
    """What unpacks each model, by its name. A TFLite model stays in memory."""

    def add(self, file: IO[bytes], prefix: str = "", depth: int = 0) -> bool:
        """Says whether `file` is an archive."""
        members = self._zipped(file) if zipfile.is_zipfile(file) else self._tarred(file)
        if members is None:
            return False
        members = [member for member in members if _is_content(member.path)]
        self.names += [f"{prefix}{member.path}" for member in members]
        folders: dict[PurePosixPath, set[str]] = {}
        for member in members:
            folders.setdefault(member.path.parent, set()).add(member.path.name)
        roots = {
            folder for folder, names in folders.items() if any(map(names.issuperset, MODEL_FOLDERS))
        }
        for root in sorted(roots):
            name = str(PurePosixPath(prefix, root))
            self.models[name] = functools.partial(self._unpack, members, root)
        for member in members:
            if roots.isdisjoint(member.path.parents):
                self._add_file(member, prefix, depth)
        return True

    def _add_file(self, member: _Member, prefix: str, depth: int) -> None:
        name = f"{prefix}{member.path}"
        with member.open() as file:
            head = file.read(8)
        if head[4:] == b"TFL3":
            self.models[name] = functools.partial(self._read, member)
        elif member.path.suffix == ".pb" or (
            head.startswith(b"\x89HDF") and b"model_config" in self._read(member)
        ):
            self.models[name] = functools.partial(self._unpack, [member], member.path)
        elif b"PK\x03\x04" in head and depth < _MOST_NESTING:
            self.add(io.BytesIO(self._read(member)), f"{name}/", depth + 1)

    def _zipped(self, file: IO[bytes]) -> list[_Member]:
        archive = self.closing.enter_context(zipfile.ZipFile(file))
        entries = [e for e in archive.infolist() if not e.filename.endswith(("/", "\\"))]
        if {entry.compress_type for entry in entries} - _BOUNDED_METHODS:
            raise InvalidModelError("a zip archive with an unusual compression: unpack it first")
        return [
            _Member(_path_of(e.filename), e.file_size, functools.partial(archive.open, e))
            for e in entries
        ]

    def _tarred(self, file: IO[bytes]) -> list[_Member] | None:
        file.seek(0)
        head = file.read(tarfile.BLOCKSIZE)
        file.seek(0)
        if not head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) and head[257:262] != b"ustar":
            return None
        try:
            archive = self.closing.enter_context(tarfile.open(fileobj=file))  # noqa: SIM115
        except tarfile.ReadError:
            return None
        members = []
        # Listing the members unpacks them all.
        for entry in archive:
            self._require(entry.offset_data + entry.size)
            if entry.isfile():
                opener = functools.partial(archive.fileobject, archive, entry)
                members.append(_Member(_path_of(entry.name), entry.size, opener))
        return members

    def _require(self, size: int) -> None:
        if size > self.budget:
            raise InvalidModelError(
                f"it unpacks to over {_MOST_EXPANSION} times its size, like a decompression bomb: "
                "unpack it yourself if you trust it, and pass the model"
            )

    def _spend(self, size: int) -> None:
        self._require(size)
        self.budget -= size

    def _read(self, member: _Member) -> bytes:
        self._spend(member.size)
        with member.open() as file:
            return file.read(member.size)

    def _unpack(self, members: list[_Member], root: PurePosixPath) -> Unpacked:
        chosen = [member for member in members if member.path.is_relative_to(root)]
        self._spend(sum(member.size for member in chosen))
        folder = tempfile.TemporaryDirectory(prefix="tflower-")
        for member in chosen:
            path = Path(folder.name, member.path)
            path.parent.mkdir(parents=True, exist_ok=True)
            with member.open() as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)
        unpacked = Unpacked(Path(folder.name, root))
        unpacked.folder = folder
        return unpacked


def _path_of(name: str) -> PurePosixPath:
    """Some tools on Windows, such as PowerShell 5, write backslashes into an archive."""
    return PurePosixPath(name.replace("\\", "/"))


def _is_content(path: PurePosixPath) -> bool:
    """Leaves out what would land outside the folder, and the notes that macOS adds to each file."""
    # Windows also takes a letter with a colon for a drive.
    is_inside = not PureWindowsPath(*path.parts).anchor and ".." not in path.parts
    return is_inside and bool(path.name) and not path.name.startswith("._")


def is_keras_archive(file: IO[bytes]) -> bool:
    """Whether it is a `.keras` file, which can be left to Keras to unpack."""
    with contextlib.suppress(*_DAMAGE), zipfile.ZipFile(file) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        is_plain = {entry.compress_type for entry in archive.infolist()} <= _BOUNDED_METHODS
        return _KERAS_FILES.issubset(archive.namelist()) and is_plain and size <= _budget(file)
    return False


def _budget(file: IO[bytes]) -> int:
    return max(_ALWAYS_UNPACKED, _MOST_EXPANSION * file.seek(0, io.SEEK_END))


@contextlib.contextmanager
def opened(file: IO[bytes]) -> Iterator[Bundle | None]:
    """None if `file` is no archive."""
    with contextlib.ExitStack() as closing:
        bundle = Bundle(_budget(file), closing)
        try:
            yield bundle if bundle.add(file) else None
        except _DAMAGE as error:
            raise InvalidModelError(f"the archive cannot be unpacked: {error}") from None
