"""Label files, and the classes that their lines stand for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tflower import InputError
from tflower_tflite.format.metadata import text_lines

_NUMBERED = re.compile(r"(\d+)(?:\s*[:,;]\s*|\s+)(\S.*)")
_PLACEHOLDERS = ("background", "dummy", "???")
"""First labels that stand for no class. Case and underscores around them do not count."""


@dataclass(frozen=True)
class Labels:
    """The lines of a label file. `numbered` has its names by index, if every line gives one."""

    path: Path | None
    """None for those from a model's metadata."""
    lines: Sequence[str]
    numbered: Mapping[int, str] | None

    @classmethod
    def read(cls, path: Path) -> Labels:
        """A name on each line, or an index and a name on each line."""
        try:
            lines = [" ".join(line.split()) for line in text_lines(path.read_bytes())]
        except UnicodeDecodeError:
            raise InputError(f"{path}: labels must be text in UTF-8") from None
        if not any(lines):
            raise InputError(f"{path}: it has no labels")
        matches = [_NUMBERED.fullmatch(line) for line in lines if line]
        numbered = {int(match[1]): match[2] for match in matches if match}
        return cls(path, lines, numbered if len(numbered) == len(matches) else None)

    @property
    def names(self) -> Mapping[int, str]:
        return self.numbered or dict(enumerate(self.lines))

    @property
    def without_background(self) -> Mapping[int, str]:
        """The names for a model that has no class for a first label such as `background`."""
        if self.names.get(0, "").strip("_").lower() not in _PLACEHOLDERS:
            return self.names
        return {index - 1: name for index, name in self.names.items() if index}

    def for_classes(self, count: int) -> Mapping[int, str] | None:
        """The names for a model with `count` classes, if they fit it."""
        if max(self.names) == count and count not in self.without_background:
            return self.without_background
        if self.numbered and max(self.numbered) < count:
            return self.numbered
        # Numbers that do not fit as indices belong to the names, as in `30 km/h`.
        # Empty lines stand for classes without a name only if the count needs them.
        for names in (self.lines, list(filter(None, self.lines))):
            if len(names) == count:
                return dict(enumerate(names))
        return None
