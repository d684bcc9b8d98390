"""Joining, splitting and cutting strings."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.host import has_strings
from tflower_runtime.errors import InputError
from tflower_runtime.routines import lengths
from tflower_tf.host import string_loops as loops
from tflower_tf.host.registry import (
    as_bytes,
    broadcast,
    checked_splits,
    each,
    runs,
    scalar,
    sparse,
    splits_of,
)


def joined(rows: np.ndarray, separator: bytes) -> np.ndarray:
    """Along the last axis."""
    *shape, width = rows.shape
    texts: np.ndarray = loops.join(rows, math.prod(shape), width, separator)
    return texts.reshape(shape)


@runs("tf.Add", "tf.AddV2", when=has_strings)
def add(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return joined(np.stack(broadcast(x, y), -1), b"")


@runs("tf.StringJoin")
def join(*parts: np.ndarray, separator: str = "") -> np.ndarray:
    if len({part.shape for part in parts if part.ndim}) > 1:
        raise InputError("the strings to join must be scalars or of one shape")
    return joined(np.stack(broadcast(*parts), -1), as_bytes(separator))


@runs("tf.ReduceJoin")
def reduce_join(
    x: np.ndarray, axes: np.ndarray, *, keep_dims: bool = False, separator: str = ""
) -> np.ndarray:
    given = axes.ravel().tolist()
    reduced = [axis % x.ndim for axis in given if -x.ndim <= axis < x.ndim]
    if len(set(reduced)) < len(given):
        raise InputError(f"{given} are not distinct axes of a tensor of rank {x.ndim}")
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    shape = [x.shape[axis] for axis in kept]
    # The first axis that is named varies fastest.
    moved = x.transpose([*kept, *reversed(reduced)])
    rows = moved.reshape(math.prod(shape), math.prod(x.shape[axis] for axis in reduced))
    result = joined(rows, as_bytes(separator))
    if keep_dims:
        shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
    return result.reshape(shape)


@runs("tf.UnsortedSegmentJoin")
def segment_join(
    x: np.ndarray, segments: np.ndarray, num_segments: np.ndarray, *, separator: str = ""
) -> np.ndarray:
    count = scalar(num_segments, "the number of segments")
    if x.shape[: segments.ndim] != segments.shape:
        raise InputError(f"segment ids of shape {segments.shape} do not fit the shape {x.shape}")
    if count < 0 or ((segments < 0) | (segments >= count)).any():
        raise InputError(f"a segment id is not in [0, {count})")
    shape = x.shape[segments.ndim :]
    width = math.prod(shape)
    groups: list[list[bytes]] = [[] for _ in range(count * width)]
    for segment, row in zip(segments.ravel().tolist(), x.reshape(segments.size, width).tolist()):
        for column, text in enumerate(row):
            # TensorFlow puts no separator after a start that is still empty.
            if text or groups[segment * width + column]:
                groups[segment * width + column].append(text)
    return np.array(list(map(as_bytes(separator).join, groups)), ir.STRING).reshape(count, *shape)


def _vector(x: np.ndarray) -> np.ndarray:
    if x.ndim != 1:
        raise InputError(f"the strings must be a vector, not of shape {x.shape}")
    return x


@runs("tf.StringSplit")
def split_at_bytes(
    x: np.ndarray, delimiters: np.ndarray, *, skip_empty: bool = True
) -> list[np.ndarray]:
    if not (separators := scalar(delimiters, "the delimiter")):
        return sparse(loops.single_bytes(_vector(x)), lengths(x))
    members = np.zeros(256, np.uint8)
    members[list(separators)] = 1
    return sparse(*loops.split_at_any(_vector(x), members, skip_empty))


@runs("tf.StringSplitV2")
def split_at_string(x: np.ndarray, sep: np.ndarray, *, maxsplit: int = -1) -> list[np.ndarray]:
    separator = scalar(sep, "the separator")
    if separator or maxsplit == 0:
        return sparse(*loops.split_at(_vector(x), separator, maxsplit))
    return sparse(*loops.split_at_spaces(_vector(x), maxsplit))


@runs("tf.StringNGrams")
def n_grams(
    tokens: np.ndarray,
    splits: np.ndarray,
    *,
    separator: str,
    ngram_widths: Sequence[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[np.ndarray, np.ndarray]:
    widths = np.array(ngram_widths if tokens.size else [], np.int64)
    fillers = np.array([*map(as_bytes, (separator, left_pad, right_pad))], ir.STRING)
    grams, counts = loops.n_grams(
        tokens, checked_splits(tokens, splits), widths, fillers, pad_width, preserve_short_sequences
    )
    return grams, splits_of(counts, splits.dtype)


@runs("tf.StringLength")
def length(x: np.ndarray, *, unit: str = "BYTE") -> np.ndarray:
    if unit == "BYTE" and not x.ndim and x.dtype == ir.STRING:
        # As in a loop over strings, where calling a routine would be a tenth of each step.
        return np.array(len(x.item()), np.int32)
    counts: np.ndarray = (lengths if unit == "BYTE" else loops.character_counts)(x)
    return counts.astype(np.int32).reshape(x.shape)


@runs("tf.StringLower", "tf.StringUpper")
def change_case(x: np.ndarray, *, encoding: str = "", op: ir.Op) -> np.ndarray:
    name = "lower" if op.name == "tf.StringLower" else "upper"
    if not encoding:
        return each(getattr(bytes, name), x)
    change = operator.methodcaller(name)
    # TensorFlow hands the text to ICU as a C string.
    return each(lambda text: change(text.partition(b"\0")[0].decode(errors="replace")).encode(), x)


@runs("tf.StringStrip")
def strip(x: np.ndarray) -> np.ndarray:
    stripped: np.ndarray = loops.strip(x)
    return stripped.reshape(x.shape)


@runs("tf.Substr")
def substring(
    x: np.ndarray, starts: np.ndarray, counts: np.ndarray, *, unit: str = "BYTE"
) -> np.ndarray:
    if starts.ndim or counts.ndim:
        x, starts, counts = broadcast(x, starts, counts)
    parts: np.ndarray = loops.substrings(x, starts, counts, unit != "BYTE")
    if (failed := len(parts)) < x.size:
        start = starts.flat[failed if starts.ndim else 0]
        raise InputError(f"position {start} is out of range for {x.flat[failed]!r}")
    return parts.reshape(x.shape)
