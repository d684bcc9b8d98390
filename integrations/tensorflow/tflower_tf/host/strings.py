"""Joining, splitting, cutting and matching strings."""

from __future__ import annotations

import functools
import math
import operator
import re
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.host import has_strings
from tflower_runtime.errors import InputError
from tflower_tf.host.registry import as_bytes, each, ragged, rows_of, runs, scalar, sparse

_UTF8_CHARACTER = re.compile(rb"[\x00-\xff][\x80-\xbf]*")


@runs("tf.Add", "tf.AddV2", when=has_strings)
def add(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return each(operator.add, x, y)


@runs("tf.StringJoin")
def join(*parts: np.ndarray, separator: str = "") -> np.ndarray:
    if len({part.shape for part in parts if part.ndim}) > 1:
        raise InputError("the strings to join must be scalars or of one shape")
    between = as_bytes(separator)
    return each(lambda *pieces: between.join(pieces), *parts)


@runs("tf.ReduceJoin")
def reduce_join(
    x: np.ndarray, axes: np.ndarray, *, keep_dims: bool = False, separator: str = ""
) -> np.ndarray:
    given = axes.ravel().tolist()
    joined = [axis % x.ndim for axis in given if -x.ndim <= axis < x.ndim]
    if len(set(joined)) < len(given):
        raise InputError(f"{given} are not distinct axes of a tensor of rank {x.ndim}")
    kept = [axis for axis in range(x.ndim) if axis not in joined]
    shape = [x.shape[axis] for axis in kept]
    # The first axis that is named varies fastest.
    moved = x.transpose([*kept, *reversed(joined)])
    rows = moved.reshape(math.prod(shape), math.prod(x.shape[axis] for axis in joined))
    result = np.array(list(map(as_bytes(separator).join, rows.tolist())), ir.STRING)
    if keep_dims:
        shape = [1 if axis in joined else size for axis, size in enumerate(x.shape)]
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


def _vector(x: np.ndarray) -> list[bytes]:
    if x.ndim != 1:
        raise InputError(f"the strings must be a vector, not of shape {x.shape}")
    return list(x)


@runs("tf.StringSplit")
def split_at_bytes(
    x: np.ndarray, delimiters: np.ndarray, *, skip_empty: bool = True
) -> list[np.ndarray]:
    separators = scalar(delimiters, "the delimiter")

    def split(text: bytes) -> list[bytes]:
        if not separators or not text:
            return list(struct.unpack(f"{len(text)}c", text))
        tokens = re.split(b"[%s]" % re.escape(separators), text)
        return list(filter(None, tokens)) if skip_empty else tokens

    return sparse(list(map(split, _vector(x))), ir.STRING)


@runs("tf.StringSplitV2")
def split_at_string(x: np.ndarray, sep: np.ndarray, *, maxsplit: int = -1) -> list[np.ndarray]:
    separator = scalar(sep, "the separator")

    def split(text: bytes) -> list[bytes]:
        if maxsplit == 0:
            return [text]
        tokens = text.split(separator or None, maxsplit)
        # Unlike Python, TensorFlow keeps what follows the last split even if that is nothing.
        return [*tokens, b""] if not separator and len(tokens) == maxsplit else tokens

    return sparse(list(map(split, _vector(x))), ir.STRING)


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
    between, left, right = map(as_bytes, (separator, left_pad, right_pad))

    def of_width(row: list[bytes], width: int) -> list[bytes]:
        padding = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        padded = [left] * padding + row + [right] * padding
        return list(map(between.join, zip(*(padded[start:] for start in range(width)))))

    def of_row(row: list[bytes]) -> list[bytes]:
        grams: list[bytes] = []
        for width in ngram_widths if tokens.size else ():
            grams += of_width(row, width)
        if row and not grams and preserve_short_sequences:
            return of_width(row, len(row) + 2 * pad_width)
        return grams

    return ragged(list(map(of_row, rows_of(tokens, splits))), ir.STRING, splits.dtype)


@runs("tf.StringLength")
def length(x: np.ndarray, *, unit: str = "BYTE") -> np.ndarray:
    if unit == "BYTE":
        return each(len, x, dtype=np.int32)
    continuations = bytes(range(0x80, 0xC0))
    return each(lambda text: len(text.translate(None, continuations)), x, dtype=np.int32)


@runs("tf.StringLower", "tf.StringUpper")
def change_case(x: np.ndarray, *, encoding: str = "", op: ir.Op) -> np.ndarray:
    change = operator.methodcaller("lower" if op.name == "tf.StringLower" else "upper")
    if not encoding:
        return each(change, x)
    # TensorFlow hands the text to ICU as a C string.
    return each(lambda text: change(text.partition(b"\0")[0].decode(errors="replace")).encode(), x)


@runs("tf.StringStrip")
def strip(x: np.ndarray) -> np.ndarray:
    return each(bytes.strip, x)


@runs("tf.Substr")
def substring(
    x: np.ndarray, starts: np.ndarray, lengths: np.ndarray, *, unit: str = "BYTE"
) -> np.ndarray:
    def cut(text: bytes, start: int, count: int) -> bytes:
        units: Any = text if unit == "BYTE" else _UTF8_CHARACTER.findall(text)
        if abs(start) > len(units):
            raise InputError(f"position {start} is out of range for {text!r}")
        if unit == "BYTE":
            return text[start:] if count < 0 else text[start:][:count]
        return b"".join(units[start:][: max(count, 0)])

    return each(cut, x, starts, lengths)


@functools.lru_cache(maxsize=128)
def _regex(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}") from None


@runs("tf.StaticRegexFullMatch")
def full_match(x: np.ndarray, *, pattern: str | bytes) -> np.ndarray:
    regex = _regex(as_bytes(pattern))
    return each(lambda text: regex.fullmatch(text) is not None, x, dtype=bool)


@runs("tf.RegexFullMatch")
def full_match_of_operand(x: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    return full_match(x, pattern=scalar(pattern, "the pattern"))


@runs("tf.StaticRegexReplace")
def replace(
    x: np.ndarray, *, pattern: str | bytes, rewrite: str | bytes, replace_global: bool = True
) -> np.ndarray:
    regex = _regex(as_bytes(pattern))
    # Literal text and escapes alternate. An escape is the number of a group, or a backslash.
    template = re.split(rb"\\([\d\\])", as_bytes(rewrite))
    if any(escape.isdigit() and int(escape) > regex.groups for escape in template[1::2]):
        return x

    def rewritten(match: Any) -> bytes:
        return b"".join(
            (match[int(part)] or b"") if number % 2 and part.isdigit() else part
            for number, part in enumerate(template)
        )

    def replace_in(text: bytes) -> bytes:
        pieces: list[bytes] = []
        copied = position = 0
        while position <= len(text) and (match := regex.search(text, position)):
            start, end = match.span()
            if pieces and end == copied:
                # An empty match right after another match does not count.
                character = _UTF8_CHARACTER.match(text, position)
                position = character.end() if character else position + 1
                continue
            pieces += [text[copied:start], rewritten(match)]
            copied = position = end
            if not replace_global:
                break
        return b"".join([*pieces, text[copied:]])

    return each(replace_in, x)


@runs("tf.RegexReplace")
def replace_by_operands(
    x: np.ndarray, pattern: np.ndarray, rewrite: np.ndarray, *, replace_global: bool = True
) -> np.ndarray:
    return replace(
        x,
        pattern=scalar(pattern, "the pattern"),
        rewrite=scalar(rewrite, "the rewrite"),
        replace_global=replace_global,
    )
