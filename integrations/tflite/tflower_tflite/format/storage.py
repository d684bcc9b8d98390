"""Where the bytes of a model lie: in its own file, in files beside it, or in parts of a bundle.

The disk cache asks this before any model is read, so it does without the schema, which is slow
to import.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tflower_runtime.encoding import Document
from tflower_runtime.errors import InvalidModelError
from tflower_runtime.private_copies import private_copy

IDENTIFIER = b"TFL3"

_GROUPS_FIELD = 8
"""The place of `external_buffer_groups` in the schema's `Model`."""
_LONGEST_NAME = 4096
"""That of a path on Linux."""

Content = bytes | memoryview


@dataclass(frozen=True)
class Span:
    """A run of bytes in a file, which is given by its path or its content."""

    file: str | Content = field(repr=False, hash=False)
    start: int
    size: int

    @classmethod
    def whole(cls, file: str | Content) -> Span:
        return cls(file, 0, Path(file).stat().st_size if isinstance(file, str) else len(file))

    def part(self, start: int, end: int) -> Span:
        if not 0 <= start <= end <= self.size:
            raise InvalidModelError(
                f"the file is truncated or damaged: it points outside its {self.size} bytes"
            )
        return Span(self.file, self.start + start, end - start)

    def read(self) -> Content:
        if not isinstance(self.file, str):
            return self.file[self.start : self.start + self.size]
        with Path(self.file).open("rb") as file:
            file.seek(self.start)
            return file.read(self.size)

    def number(self, position: int, code: str) -> int:
        """`code` is that of `struct`."""
        content = self.part(position, position + struct.calcsize(code)).read()
        return int.from_bytes(content, "little", signed=code.islower())

    def held(self) -> Span:
        """The same bytes, where nothing that is done to the file later can reach them."""
        if not isinstance(self.file, str):
            return self
        with Path(self.file).open("rb") as file:
            return Span.whole(private_copy(file, self.size, self.start).data)


@dataclass(frozen=True)
class Bundled:
    """A model in a bundle, and the part of the bundle that holds its weights, if one does."""

    model: Span
    weights: Span | None = None


@dataclass(frozen=True, eq=False)
class Held:
    """All the bytes of a model as they were at one time, of which large ones are not resident."""

    name: str
    """What to call it in a message."""
    model: Span
    weights: Mapping[str, Span | str]
    """For each group of external buffers, its file or why that cannot be had."""

    @classmethod
    def of(cls, source: Source) -> Held:
        if isinstance(source, Held):
            return source
        try:
            model = model_span(source).held()
            found = dict(_weights_of(source, model))
            copies = {one: one.held() for one in set(found.values()) if isinstance(one, Span)}
        except OSError as error:
            raise InvalidModelError(f"cannot be read: {error.strerror}") from None
        weights = {
            group: one if isinstance(one, str) else copies[one] for group, one in found.items()
        }
        return cls(describe(source), model, weights)

    def metadata(self) -> Document:
        """The record of the model's metadata, or None. Nothing is read until that is asked for."""

        def read() -> object:
            return importlib.import_module("tflower_tflite.format.metadata").extract(self.model)

        return Document(read)


Source = str | os.PathLike[str] | bytes | bytearray | memoryview | Bundled | Held


def describe(source: Source) -> str:
    """What to call `source` in a message."""
    if isinstance(source, Held):
        return source.name
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"


@dataclass(frozen=True)
class Table:
    """A table of a flatbuffer, whose fields are read as they are asked for, by their places."""

    span: Span
    position: int

    @classmethod
    def at(cls, span: Span, reference: int = 0) -> Table:
        """The table that the four bytes at `reference` lead to. The first lead to the root."""
        return cls(span, reference + span.number(reference, "I"))

    def _field(self, place: int) -> int | None:
        layout, entry = self.position - self.span.number(self.position, "i"), 4 + 2 * place
        is_listed = entry < self.span.number(layout, "H")
        offset = self.span.number(layout + entry, "H") if is_listed else 0
        return self.position + offset if offset else None

    def number(self, place: int, code: str) -> int:
        position = self._field(place)
        return 0 if position is None else self.span.number(position, code)

    def table(self, place: int) -> Table | None:
        position = self._field(place)
        return None if position is None else Table.at(self.span, position)

    def _vector(self, place: int) -> tuple[int, int]:
        """Where its items start, and how many there are."""
        vector = self.table(place)
        return (vector.position + 4, self.span.number(vector.position, "I")) if vector else (0, 0)

    def tables(self, place: int) -> Iterator[Table]:
        start, count = self._vector(place)
        return (Table.at(self.span, start + 4 * n) for n in range(count))

    def table_in(self, place: int, index: int) -> Table:
        start, count = self._vector(place)
        if index >= count:
            raise InvalidModelError(f"it refers to entry {index} in a list of {count}")
        return Table.at(self.span, start + 4 * index)

    def items(self, place: int, item_size: int = 1) -> Span:
        """The bytes of a string or of a vector."""
        start, count = self._vector(place)
        return self.span.part(start, start + count * item_size)

    def name(self, place: int) -> str:
        if (size := self._vector(place)[1]) > _LONGEST_NAME:
            raise InvalidModelError(f"it has a name of {size} bytes")
        return bytes(self.items(place).read()).decode(errors="replace")


def model_span(source: Source) -> Span:
    """The flatbuffer, with the buffers that follow it."""
    if isinstance(source, Bundled | Held):
        return source.model
    return Span.whole(os.fspath(source) if isinstance(source, str | os.PathLike) else bytes(source))


def weights_span(source: Source, group: str) -> Span:
    """The file of the external buffers of `group`."""
    if isinstance(source, Held):
        span = source.weights.get(group, "its list of files of weights is damaged")
        if isinstance(span, str):
            raise InvalidModelError(span)
        return span
    if isinstance(source, Bundled):
        if source.weights is None:
            raise InvalidModelError(f"the bundle lacks the model's weights, {group!r}")
        return source.weights
    if not isinstance(source, str | os.PathLike):
        raise InvalidModelError(
            f"its weights are in the file {group!r}: put the two in one folder, and pass the "
            "model's path"
        )
    folder = Path(source).parent
    if "\0" in group or len(group) > _LONGEST_NAME // 4:
        raise InvalidModelError("the name of its file of weights is no path")
    path = Path(os.path.realpath(folder / group))
    # In a hub's cache, the model and its weights are both links into one other folder.
    homes = folder.resolve(), Path(source).resolve().parent
    if not any(map(path.is_relative_to, homes)):
        raise InvalidModelError(f"its file of weights {group!r} lies outside the model's folder")
    if not os.path.isfile(path):
        raise InvalidModelError(f"its file of weights {group!r} is not in the model's folder")
    return Span.whole(str(path))


def spans_of(source: Source) -> list[Span]:
    """All the bytes that the model may be read from. The reader says what is wrong with them."""
    model = model_span(source)
    weights = (one for _, one in _weights_of(source, model) if isinstance(one, Span))
    return list(dict.fromkeys([model, *weights]))


def _weights_of(source: Source, model: Span) -> Iterator[tuple[str, Span | str]]:
    """Each group that `model` lists, with its file or the reason why it has none."""
    with contextlib.suppress(InvalidModelError):
        is_model = model.part(4, 8).read() == IDENTIFIER
        for group in Table.at(model).tables(_GROUPS_FIELD) if is_model else ():
            name = group.name(0)
            try:
                yield name, weights_span(source, name)
            except InvalidModelError as error:
                yield name, str(error)
