"""Routines that read the wire format of tf.Example and tf.SequenceExample.

A *span* is three numbers: which of the strings, and where a message starts and ends in it. That of
a feature which is absent starts at -1. A message that is cut short raises IndexError.
"""

from __future__ import annotations

import numpy as np

from tflower_runtime.routines import routine

ABSENT = -1
BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
"""The numbers of a Feature's fields."""
FEATURES, FEATURE_LISTS = 1, 2
"""The numbers of an example's fields."""

_VARINT, _EIGHT_BYTES, _DELIMITED, _FOUR_BYTES = 0, 1, 2, 5
_FIRST, _SECOND = (number << 3 | _DELIMITED for number in (1, 2))
"""The tags of a message's first two fields, if they have a length."""


class WrongKind(Exception):
    """A feature holds a list of another type."""


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """And where it ends."""
    value = 0
    for shift in range(0, 64, 7):
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise IndexError("a number is too long")


def _field(data: bytes, at: int) -> tuple[int, int, int]:
    """The tag of the field at `at`, and where its value starts and ends."""
    tag, start = _varint(data, at)
    form = tag & 7
    if tag >> 3 == 0:
        raise IndexError("a field has no number")
    if form == _DELIMITED:
        size, start = _varint(data, start)
    elif form == _VARINT:
        _, end = _varint(data, start)
        size = end - start
    elif form == _FOUR_BYTES:
        size = 4
    elif form == _EIGHT_BYTES:
        size = 8
    else:
        raise IndexError("a field has an unknown form")
    return tag, start, start + len(data[start:][:size])


def _position(keys: np.ndarray, key: bytes) -> int:
    """In `keys`, which are in the order of their lengths, then of their bytes."""
    low, high = 0, len(keys)
    while low < high:
        middle = low + high >> 1
        other, at = keys[middle], 0
        difference = len(other) - len(key)
        while not difference and at < len(key):
            difference, at = other[at] - key[at], at + 1
        if not difference:
            return middle
        if difference < 0:
            low = middle + 1
        else:
            high = middle
    return ABSENT


@routine
def find_features(texts: np.ndarray, field: int, keys: np.ndarray, spans: np.ndarray) -> None:
    """Fills in where each key's value is in the map `field`. `spans` go by key, then by text.

    The keys are distinct, and in the order that `_position` needs.
    """
    for row in range(len(texts)):
        text, at = texts[row], 0
        while at < len(text):
            tag, inside, at = _field(text, at)
            while tag == field << 3 | _DELIMITED and inside < at:
                entry_tag, part, inside = _field(text[:at], inside)
                key, start, end = text[:0], inside, inside
                while entry_tag == _FIRST and part < inside:
                    part_tag, first, part = _field(text[:inside], part)
                    if part_tag == _FIRST:
                        key = text[first:part]
                    elif part_tag == _SECOND:
                        start, end = first, part
                number = _position(keys, key) if entry_tag == _FIRST else ABSENT
                if number != ABSENT:
                    place = 3 * (number * len(texts) + row)
                    spans[place], spans[place + 1], spans[place + 2] = row, start, end


@routine
def find_steps(spans: np.ndarray, texts: np.ndarray) -> tuple[list[int], list[int]]:
    """The spans of the features in feature lists, and how many each has."""
    steps: list[int] = []
    counts: list[int] = []
    for place in range(0, len(spans), 3):
        row, at, end, count = spans[place], spans[place + 1], spans[place + 2], 0
        while at < end:
            tag, start, at = _field(texts[row][:end], at)
            if tag == _FIRST:
                steps.append(row)
                steps.append(start)
                steps.append(at)
                count += 1
        counts.append(count)
    return steps, counts


@routine
def read_features(
    spans: np.ndarray, texts: np.ndarray, kind: int
) -> tuple[list[bytes], bytearray, list[int], list[int]]:
    """The values of each kind, floats as bytes, and each feature's count, or -1 for no list."""
    strings: list[bytes] = []
    floats: bytearray = bytearray()
    integers: list[int] = []
    counts: list[int] = []
    for place in range(0, len(spans), 3):
        at, end, has_list = spans[place + 1], spans[place + 2], False
        before = len(strings) + (len(floats) >> 2) + len(integers)
        while at < end:
            text = texts[spans[place]]
            tag, inside, at = _field(text[:end], at)
            if tag & 7 != _DELIMITED or not BYTES_LIST <= tag >> 3 <= INT64_LIST:
                continue
            if tag >> 3 != kind:
                raise WrongKind("it holds another kind of list")
            has_list = True
            while inside < at:
                tag, start, inside = _field(text[:at], inside)
                if kind == BYTES_LIST and tag == _FIRST:
                    strings.append(text[start:inside])
                elif kind == FLOAT_LIST and tag in (_FIRST, 1 << 3 | _FOUR_BYTES):
                    if inside - start & 3:
                        raise IndexError("a float is cut short")
                    floats.extend(text[start:inside])
                elif kind == INT64_LIST and tag in (_FIRST, 1 << 3 | _VARINT):
                    while start < inside:
                        value, start = _varint(text[:inside], start)
                        integers.append(value)
        after = len(strings) + (len(floats) >> 2) + len(integers)
        counts.append(after - before if has_list else ABSENT)
    return strings, floats, integers, counts
