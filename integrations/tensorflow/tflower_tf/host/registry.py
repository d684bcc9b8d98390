"""The table that every host step of a `tf` op joins, and the arrays that the steps share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import ir
from tflower_compiler.host import Host
from tflower_runtime.errors import InputError

HOST = Host()
runs = HOST.runs


def each(
    function: Callable[..., Any], *arrays: np.ndarray, dtype: DTypeLike = ir.STRING
) -> np.ndarray:
    """Applies `function` to the elements of `arrays`, which broadcast, as Python values."""
    try:
        spread = np.broadcast_arrays(*arrays)
    except ValueError:
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise InputError(f"the shapes {shapes} do not broadcast") from None
    results = list(map(function, *(array.ravel().tolist() for array in spread)))
    return np.array(results, dtype).reshape(spread[0].shape)


def scalar(array: np.ndarray, what: str) -> Any:
    if array.size != 1:
        raise InputError(f"{what} must be one value, not of shape {array.shape}")
    return array.item()


def as_bytes(attribute: str | bytes) -> bytes:
    return attribute if isinstance(attribute, bytes) else attribute.encode(errors="surrogateescape")


def ragged(
    rows: Sequence[Sequence[Any]], dtype: DTypeLike, splits_dtype: DTypeLike = np.int64
) -> tuple[np.ndarray, np.ndarray]:
    """The values of all rows in one array, and the positions where it splits into them."""
    splits = np.array([0, *itertools.accumulate(map(len, rows))], splits_dtype)
    return np.fromiter(itertools.chain.from_iterable(rows), dtype, splits[-1]), splits


def sparse(rows: Sequence[Sequence[Any]], dtype: DTypeLike) -> list[np.ndarray]:
    """The indices, values and dense shape of a sparse matrix whose rows start at the left."""
    values, splits = ragged(rows, dtype)
    lengths = np.diff(splits)
    row = np.repeat(np.arange(len(rows)), lengths)
    indices = np.stack([row, np.arange(len(values)) - splits[row]], axis=1)
    return [indices, values, np.array([len(rows), lengths.max(initial=0)], np.int64)]


def rows_of(values: np.ndarray, splits: np.ndarray) -> list[list[Any]]:
    """The inverse of `ragged`."""
    bounds = splits.ravel().tolist()
    if bounds[:1] != [0] or bounds[-1] != values.size or bounds != sorted(bounds):
        raise InputError(f"the row splits must rise from 0 to {values.size}")
    flat = values.ravel().tolist()
    return [flat[start:end] for start, end in itertools.pairwise(bounds)]
