"""The table that every host step of a `tf` op joins, and the arrays that the steps share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import ir
from tflower_compiler.host import Host
from tflower_runtime.errors import InputError, InvalidModelError
from tflower_runtime.routines import routine

HOST = Host()
runs = HOST.runs


def broadcast(*arrays: np.ndarray) -> Sequence[np.ndarray]:
    try:
        return np.broadcast_arrays(*arrays)
    except ValueError:
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise InputError(f"the shapes {shapes} do not broadcast") from None


def mapped(function: Callable[..., Any], x: np.ndarray, dtype: DTypeLike = ir.STRING) -> np.ndarray:
    """Applies `function` to the elements of `x`, as Python values."""
    return np.fromiter(map(function, x.ravel().tolist()), dtype, x.size).reshape(x.shape)


def each(function: Callable[..., Any], x: np.ndarray, dtype: DTypeLike = ir.STRING) -> np.ndarray:
    """As `mapped`, for an `x` that must hold strings."""
    require_strings(x)
    return mapped(function, x, dtype)


def require_strings(x: np.ndarray) -> None:
    if x.dtype != ir.STRING:
        raise InvalidModelError(f"it takes strings, not {x.dtype}")


def scalar(array: np.ndarray, what: str) -> Any:
    if array.size != 1:
        raise InputError(f"{what} must be one value, not of shape {array.shape}")
    return array.item()


def as_bytes(attribute: str | bytes) -> bytes:
    return attribute if isinstance(attribute, bytes) else attribute.encode(errors="surrogateescape")


def splits_of(counts: np.ndarray, dtype: DTypeLike = np.int64) -> np.ndarray:
    """The positions where values split into rows of so many."""
    splits = np.zeros(len(counts) + 1, dtype)
    np.cumsum(counts, out=splits[1:])
    return splits


def checked_splits(values: np.ndarray, splits: np.ndarray) -> np.ndarray:
    bounds = splits.ravel()
    if (
        not bounds.size
        or bounds[0]
        or bounds[-1] != values.size
        or (bounds[1:] < bounds[:-1]).any()
    ):
        raise InputError(f"the row splits must rise from 0 to {values.size}")
    return bounds


@routine
def _places(counts: np.ndarray) -> list[int]:
    places: list[int] = []
    for row in range(len(counts)):
        for column in range(counts[row]):
            places.append(row)
            places.append(column)
    return places


def sparse(values: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """The indices, values and dense shape of a sparse matrix whose rows start at the left."""
    shape = np.array([len(counts), counts[counts.argmax()] if len(counts) else 0], np.int64)
    return [_places(counts).reshape(-1, 2), values, shape]
