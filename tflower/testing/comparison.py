"""Compares a whole result with the reference's: its structure, and each array in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tflower._comparison import Tolerance, Verdict, compare_arrays, parts_of


def compare(expected: Any, actual: Any, tolerance: Tolerance, path: str = "") -> Iterator[Verdict]:
    """A verdict for each array, and for each place where the structures differ."""
    if _outline(expected) != _outline(actual):
        yield Verdict(path, f"expected {_outline(expected)}, but got {_outline(actual)}")
    elif (parts := parts_of(expected)) is not None:
        for key, part in parts.items():
            yield from compare(part, actual[key], tolerance, f"{path}[{key!r}]")
    elif expected is not None:
        yield compare_arrays(_array(expected), _array(actual), tolerance, path)


def _outline(structure: Any) -> str:
    if isinstance(structure, Mapping):
        return f"a dict with the keys {sorted(structure, key=str)}"
    if isinstance(structure, tuple) and hasattr(structure, "_fields"):
        return f"a named tuple with the fields {list(structure._fields)}"
    if isinstance(structure, list | tuple):
        return f"a {'list' if isinstance(structure, list) else 'tuple'} of {len(structure)}"
    return "None" if structure is None else "an array"


def _array(value: Any) -> np.ndarray:
    return np.asarray(value, object if isinstance(value, bytes) else None)
