"""Finds the backends that installed packages offer, and imports only the one that is asked for."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from importlib import metadata
from typing import Any, Protocol

from tflower_runtime.errors import UnsupportedError, is_users

GROUP = "tflower.backends"
LEVELS = ("stablehlo", "tosa")

_LONGEST_MESSAGE = 300
"""In characters, by judgement. A backend's message may quote an op with all its weights."""


class Entry(Protocol):
    """What an entry point names."""

    @property
    def level(self) -> str: ...

    def compile(self, text: str) -> Callable[..., Any]: ...


def offered() -> dict[str, list[str]]:
    """For each name, the objects that packages offer under it, as `module:attribute`."""
    found: dict[str, list[str]] = {}
    for distribution in metadata.distributions():
        # `metadata.entry_points` would fail for all if one package's list is damaged.
        with contextlib.suppress(OSError, TypeError, ValueError):
            for point in distribution.entry_points.select(group=GROUP):
                if point.value not in found.setdefault(point.name, []):
                    found[point.name].append(point.value)
    return found


def load(name: str, places: list[str]) -> Entry:
    """`places` are those that are `offered` under the name."""
    if len(places) > 1:
        raise UnsupportedError(
            f"several packages offer the backend {name!r}: {' and '.join(sorted(places))}. "
            "Uninstall all but one"
        )
    [place] = places
    what = f"the backend {name!r} ({place})"
    try:
        entry = metadata.EntryPoint(name, place, GROUP).load()
        entry = _instance_of(entry) if issubclass(type(entry), type) else entry
        level, compile_ = getattr(entry, "level", None), getattr(entry, "compile", None)
    except (Exception, SystemExit) as error:
        if isinstance(error, Exception) and is_users(error):
            raise
        raise UnsupportedError(f"{what} cannot be loaded: {described(error)}") from error
    if level not in LEVELS:
        raise UnsupportedError(f"{what} needs a `level` of 'stablehlo' or 'tosa', not {level!r}")
    if not callable(compile_):
        raise UnsupportedError(f"{what} needs a function `compile`")
    found: Entry = entry
    return found


@functools.cache
def _instance_of(kind: Any) -> Any:
    """One for the process, since making it may open a device."""
    return kind()


def described(error: BaseException) -> str:
    """An exception of a backend's, in one line. Of a compiler's log, that is the first error."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    message = " ".join([line for line in lines if "error: " in line][:1] or lines[:2])
    if len(message) > _LONGEST_MESSAGE:
        message = message[:_LONGEST_MESSAGE] + "..."
    return ": ".join(filter(None, [type(error).__name__, message]))
