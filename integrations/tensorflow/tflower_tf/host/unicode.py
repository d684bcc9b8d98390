"""Between encoded strings and code points."""

from __future__ import annotations

import codecs
from dataclasses import dataclass

import numpy as np

from tflower_compiler import ir
from tflower_runtime.errors import InputError, UnsupportedError
from tflower_runtime.routines import routine
from tflower_tf.host.registry import checked_splits, each, runs, splits_of

_SURROGATES = range(0xD800, 0xE000)
_LAST_CONTROL_CHARACTER = 0x1F
_LAST_POINT = 0x10FFFF


def _codec(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise UnsupportedError(f"the encoding {name!r} is not known") from None


@dataclass(frozen=True)
class _Policy:
    """What an op does about bad input."""

    errors: str
    replacement: int
    replaces_controls: bool

    @classmethod
    def of(cls, op: ir.Op) -> _Policy:
        return cls(
            op.get("errors", "replace"),
            op.get("replacement_char", 0xFFFD),
            op.get("replace_control_characters", False),
        )

    def repaired(
        self, points: np.ndarray, is_bad: np.ndarray, splits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if not is_bad.any():
            return points, splits
        if self.errors == "ignore":
            return points[~is_bad], splits_of(~is_bad)[splits]
        return np.where(is_bad, self.replacement, points), splits


def _lead(byte: int) -> tuple[int, int, int]:
    """How many bytes follow this one in UTF-8, or -1, and the range of the next."""
    if byte < 0xC2 or byte > 0xF4:
        return -1, 0, 0
    low = 0xA0 if byte == 0xE0 else 0x90 if byte == 0xF0 else 0x80
    high = 0x9F if byte == 0xED else 0x8F if byte == 0xF4 else 0xBF
    return 1 + (byte >= 0xE0) + (byte >= 0xF0), low, high


@routine
def _from_utf8(texts: np.ndarray) -> tuple[list[int], list[int], list[int]]:
    """The code points, the byte at which each starts, and each text's count.

    The longest start of a character that then fails counts as one, and is -1.
    """
    points: list[int] = []
    starts: list[int] = []
    counts: list[int] = []
    for text in texts:
        before, at = len(points), 0
        while at < len(text):
            starts.append(at)
            point, at = text[at], at + 1
            if point >= 0x80:
                missing, low, high = _lead(point)
                point &= 0x7F >> missing + 1
                while missing > 0 and at < len(text) and low <= text[at] <= high:
                    point = point << 6 | text[at] & 0x3F
                    missing, at, low, high = missing - 1, at + 1, 0x80, 0xBF
                point = -1 if missing else point
            points.append(point)
        counts.append(len(points) - before)
    return points, starts, counts


@routine
def _to_utf8(splits: np.ndarray, points: np.ndarray) -> list[bytes]:
    texts: list[bytes] = []
    text: bytearray = bytearray()
    for row in range(len(splits) - 1):
        text.clear()
        for point in points[splits[row] : splits[row + 1]]:
            more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
            text.append(0xFF80 >> more & 0xFF | point >> 6 * more if more else point)
            while more:
                more -= 1
                text.append(0x80 | point >> 6 * more & 0x3F)
        texts.append(bytes(text))
    return texts


def _is_invalid(points: np.ndarray) -> np.ndarray:
    is_surrogate = (points >= _SURROGATES.start) & (points < _SURROGATES.stop)
    return is_surrogate | (points < 0) | (points > _LAST_POINT)


def _from_other(texts: np.ndarray, encoding: str) -> list[np.ndarray]:
    """As `_from_utf8`, through Python's codecs."""
    points: list[int] = []
    starts: list[int] = []
    counts: list[int] = []
    for text in texts.flat:
        before, position = len(points), 0
        while position < len(text):
            try:
                valid, resume = text[position:].decode(encoding), None
            except UnicodeDecodeError as error:
                valid = text[position : position + error.start].decode(encoding)
                resume = position + error.end
            for character in valid:
                points.append(ord(character))
                starts.append(position)
                position += len(character.encode(encoding))
            if resume is None:
                break
            points.append(-1)
            starts.append(position)
            position = resume
        counts.append(len(points) - before)
    return [np.array(numbers, np.int64) for numbers in (points, starts, counts)]


def _decoded(texts: np.ndarray, encoding: str, policy: _Policy) -> list[np.ndarray]:
    """The code points, the byte at which each starts, and where they split into the texts."""
    points, starts, counts = (
        _from_utf8(texts) if encoding == "utf-8" else _from_other(texts, encoding)
    )
    splits = splits_of(counts)
    if policy.errors == "strict" and (bad := np.flatnonzero(points < 0)).size:
        text = texts.flat[np.searchsorted(splits, bad[0], "right") - 1]
        raise InputError(f"{text!r} is not valid Unicode")
    is_bad = points <= (_LAST_CONTROL_CHARACTER if policy.replaces_controls else -1)
    if policy.errors == "ignore":
        starts = starts[~is_bad]
    points, splits = policy.repaired(points, is_bad, splits)
    return [points, starts, splits]


def _encoded(points: np.ndarray, splits: np.ndarray, encoding: str, policy: _Policy) -> np.ndarray:
    is_bad = _is_invalid(points)
    if policy.errors == "strict" and is_bad.any():
        raise InputError(f"{points[is_bad][0]} is not valid Unicode")
    points, splits = policy.repaired(points, is_bad, splits)
    if is_bad.any() and _is_invalid(points).any():
        raise InputError(f"the replacement {policy.replacement} is not valid Unicode")
    texts: np.ndarray = _to_utf8(splits, points)
    return (
        texts if encoding == "utf-8" else each(lambda text: text.decode().encode(encoding), texts)
    )


@runs("tf.UnicodeDecode", "tf.UnicodeDecodeWithOffsets")
def decode(x: np.ndarray, *, input_encoding: str, op: ir.Op) -> list[np.ndarray]:
    points, starts, splits = _decoded(x, _codec(input_encoding), _Policy.of(op))
    return [splits.astype(op.types[0].dtype), points.astype(np.int32), starts][: len(op.results)]


@runs("tf.UnicodeEncode")
def encode(
    points: np.ndarray, splits: np.ndarray, *, output_encoding: str, op: ir.Op
) -> np.ndarray:
    splits = checked_splits(points, splits)
    return _encoded(points.ravel(), splits, _codec(output_encoding), _Policy.of(op))


@runs("tf.UnicodeTranscode")
def transcode(x: np.ndarray, *, input_encoding: str, output_encoding: str, op: ir.Op) -> np.ndarray:
    policy = _Policy.of(op)
    points, _, splits = _decoded(x, _codec(input_encoding), policy)
    return _encoded(points, splits, _codec(output_encoding), policy).reshape(x.shape)
