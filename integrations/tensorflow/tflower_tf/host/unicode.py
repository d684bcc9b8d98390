"""Between encoded strings and code points."""

from __future__ import annotations

import codecs
from dataclasses import dataclass

import numpy as np

from tflower_compiler import ir
from tflower_runtime.errors import InputError, UnsupportedError
from tflower_tf.host.registry import each, ragged, rows_of, runs

_SURROGATES = range(0xD800, 0xE000)
_LAST_CONTROL_CHARACTER = 0x1F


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

    def substitute(self) -> list[int]:
        return [] if self.errors == "ignore" else [self.replacement]

    def repair(self, what: object) -> list[int]:
        if self.errors == "strict":
            raise InputError(f"{what!r} is not valid Unicode")
        return self.substitute()

    def decode(self, text: bytes, encoding: str) -> tuple[list[int], list[int]]:
        """The code points of `text`, and the byte at which each starts."""
        points: list[int] = []
        starts: list[int] = []
        position = 0
        while position < len(text):
            try:
                valid, resume = text[position:].decode(encoding), None
            except UnicodeDecodeError as error:
                valid = text[position : position + error.start].decode(encoding)
                resume = position + error.end
            for character in valid:
                is_replaced = self.replaces_controls and ord(character) <= _LAST_CONTROL_CHARACTER
                found = self.substitute() if is_replaced else [ord(character)]
                points += found
                starts += [position] * len(found)
                position += len(character.encode(encoding))
            if resume is None:
                break
            found = self.repair(text)
            points += found
            starts += [position] * len(found)
            position = resume
        return points, starts

    def encode(self, points: list[int], encoding: str) -> bytes:
        valid: list[int] = []
        for point in points:
            is_valid = 0 <= point <= 0x10FFFF and point not in _SURROGATES
            valid += [point] if is_valid else self.repair(point)
        return "".join(map(chr, valid)).encode(encoding)


@runs("tf.UnicodeDecode", "tf.UnicodeDecodeWithOffsets")
def decode(x: np.ndarray, *, input_encoding: str, op: ir.Op) -> list[np.ndarray]:
    policy, encoding = _Policy.of(op), _codec(input_encoding)
    decoded = [policy.decode(text, encoding) for text in x.flat]
    points, splits = ragged([points for points, _ in decoded], np.int32, op.types[0].dtype)
    starts, _ = ragged([starts for _, starts in decoded], np.int64)
    return [splits, points, starts][: len(op.results)]


@runs("tf.UnicodeEncode")
def encode(
    points: np.ndarray, splits: np.ndarray, *, output_encoding: str, op: ir.Op
) -> np.ndarray:
    policy, encoding = _Policy.of(op), _codec(output_encoding)
    return np.array([policy.encode(row, encoding) for row in rows_of(points, splits)], ir.STRING)


@runs("tf.UnicodeTranscode")
def transcode(x: np.ndarray, *, input_encoding: str, output_encoding: str, op: ir.Op) -> np.ndarray:
    policy, source, target = _Policy.of(op), _codec(input_encoding), _codec(output_encoding)
    return each(lambda text: policy.encode(policy.decode(text, source)[0], target), x)
