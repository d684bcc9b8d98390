"""Finds the arrays in a result, and compares each with the reference's: shape, type and values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflower_compiler import ir


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `atol + rtol * |expected| + of_largest * max|expected|`."""

    rtol: float = 0.0
    atol: float = 0.0
    of_largest: float = 0.0


@dataclass(frozen=True)
class Verdict:
    """How one output compares. `problem` is empty if it matches."""

    output: str
    problem: str = ""
    largest_error: float | None = None
    """None if the values could not be subtracted."""


def leaves(structure: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The values in nested dicts, lists and tuples, each with a path such as `['boxes'][0]`."""
    if (parts := parts_of(structure)) is None:
        yield path, structure
    else:
        for key, part in parts.items():
            yield from leaves(part, f"{path}[{key!r}]")


def compare_arrays(
    expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance, output: str
) -> Verdict:
    """NaN equals NaN. Integers, booleans and strings must be equal, whatever the tolerance."""
    if expected.dtype != actual.dtype:
        return Verdict(output, f"expected the type {expected.dtype}, but got {actual.dtype}")
    if expected.shape != actual.shape:
        return Verdict(output, f"expected the shape {expected.shape}, but got {actual.shape}")
    shape, expected, actual = expected.shape, expected.ravel(), actual.ravel()
    errors, excess = _errors(expected, actual, tolerance)
    largest = None if expected.dtype == object else float(errors.max(initial=0))
    count = np.count_nonzero(excess > 0)
    if not count:
        return Verdict(output, "", largest)
    worst = int(np.argmax(excess))
    index = [int(position) for position in np.unravel_index(worst, shape)]
    show = repr if expected.dtype == object else str
    problem = (
        f"{count} of {expected.size} elements differ; the worst is at {index}: "
        f"expected {show(expected[worst])}, but got {show(actual[worst])}"
    )
    return Verdict(output, problem, largest)


def _errors(
    expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance
) -> tuple[np.ndarray, np.ndarray]:
    """The error of each element, and by how much it exceeds what is allowed."""
    if expected.dtype.kind in "iu":
        # The distance between two integers always fits the unsigned type of their width.
        distance = np.maximum(expected, actual) - np.minimum(expected, actual)
        errors = distance.view(f"u{expected.itemsize}").astype(np.float64)
        return errors, errors
    if expected.dtype.kind != "c" and not ir.is_float(expected.dtype):
        errors = (expected != actual).astype(np.float64)
        return errors, errors
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        want, got = expected.astype(wide), actual.astype(wide)
        is_same = (want == got) | (np.isnan(want) & np.isnan(got))
        errors = np.where(is_same, 0, np.abs(want - got))
        errors[np.isnan(errors)] = np.inf
        size = np.where(np.isfinite(want), np.abs(want), 0)
    allowed = tolerance.atol + tolerance.rtol * size + tolerance.of_largest * size.max(initial=0)
    return errors, errors - allowed


def parts_of(structure: Any) -> Mapping[Any, Any] | None:
    if isinstance(structure, Mapping):
        return structure
    return dict(enumerate(structure)) if isinstance(structure, list | tuple) else None
