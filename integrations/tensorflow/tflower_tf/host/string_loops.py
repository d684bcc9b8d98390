"""The routines behind `strings.py`. One that splits gives all tokens, and each text's count."""

from __future__ import annotations

import numpy as np

from tflower_runtime.routines import routine

_Tokens = tuple[list[bytes], list[int]]

_IS_SPACE = bytes(bytes([byte]).isspace() for byte in range(256))


@routine
def join(pieces: np.ndarray, rows: int, width: int, separator: bytes) -> list[bytes]:
    texts: list[bytes] = []
    text: bytearray = bytearray()
    for row in range(rows):
        text.clear()
        for column in range(width):
            if column:
                text.extend(separator)
            text.extend(pieces[row * width + column])
        texts.append(bytes(text))
    return texts


@routine
def single_bytes(texts: np.ndarray) -> list[bytes]:
    tokens: list[bytes] = []
    for text in texts:
        for at in range(len(text)):
            tokens.append(text[at : at + 1])
    return tokens


@routine
def split_at_any(texts: np.ndarray, is_separator: np.ndarray, skips_empty: int) -> _Tokens:
    tokens: list[bytes] = []
    counts: list[int] = []
    for text in texts:
        before, start = len(tokens), 0
        for at in range(len(text) + 1 if text else 0):
            if at == len(text) or is_separator[text[at]]:
                if at > start or not skips_empty:
                    tokens.append(text[start:at])
                start = at + 1
        counts.append(len(tokens) - before)
    return tokens, counts


@routine
def split_at(texts: np.ndarray, separator: bytes, most: int) -> _Tokens:
    """A negative `most` allows any number of splits."""
    tokens: list[bytes] = []
    counts: list[int] = []
    for text in texts:
        splits, start, at = 0, 0, 0
        while splits != most and at + len(separator) <= len(text):
            end = at + len(separator)
            if text[at] == separator[0] and (end == at + 1 or text[at:end] == separator):
                tokens.append(text[start:at])
                splits, start, at = splits + 1, end, end
            else:
                at += 1
        tokens.append(text[start:])
        counts.append(splits + 1)
    return tokens, counts


def _end_of_run(text: bytes, at: int, is_space: int) -> int:
    while at < len(text) and _IS_SPACE[text[at]] == is_space:
        at += 1
    return at


@routine
def split_at_spaces(texts: np.ndarray, most: int) -> _Tokens:
    """Unlike Python, TensorFlow keeps what follows the last split even if that is nothing."""
    tokens: list[bytes] = []
    counts: list[int] = []
    for text in texts:
        count, start = 0, _end_of_run(text, 0, True)
        while count != most and start < len(text):
            end = _end_of_run(text, start, False)
            tokens.append(text[start:end])
            count, start = count + 1, _end_of_run(text, end, True)
        if count == most:
            tokens.append(text[start:])
        counts.append(count + (count == most))
    return tokens, counts


def _add_grams(
    row: np.ndarray, width: int, most: int, fillers: np.ndarray, gram: bytearray, grams: list[bytes]
) -> None:
    """`most` limits the padding, unless it is negative."""
    padding = width - 1 if most < 0 else min(most, width - 1)
    separator = fillers[0]
    for first in range(-padding, len(row) + padding - width + 1):
        gram.clear()
        for at in range(first, first + width):
            if at > first:
                gram.extend(separator)
            gram.extend(fillers[1] if at < 0 else row[at] if at < len(row) else fillers[2])
        grams.append(bytes(gram))


@routine
def n_grams(
    tokens: np.ndarray,
    splits: np.ndarray,
    widths: np.ndarray,
    fillers: np.ndarray,
    padding: int,
    keeps_short: int,
) -> _Tokens:
    """`fillers` are the separator, and what pads to the left and to the right."""
    grams: list[bytes] = []
    counts: list[int] = []
    gram: bytearray = bytearray()
    for number in range(len(splits) - 1):
        row, before = tokens[splits[number] : splits[number + 1]], len(grams)
        for width in widths:
            if width > 0:
                _add_grams(row, width, padding, fillers, gram, grams)
        if keeps_short and len(row) and len(grams) == before:
            _add_grams(row, len(row) + 2 * padding, padding, fillers, gram, grams)
        counts.append(len(grams) - before)
    return grams, counts


def _starts_character(byte: int) -> bool:
    return byte & 0xC0 != 0x80


@routine
def character_counts(texts: np.ndarray) -> list[int]:
    counts: list[int] = []
    for text in texts:
        count = 0
        for byte in text:
            count += _starts_character(byte)
        counts.append(count)
    return counts


@routine
def strip(texts: np.ndarray) -> list[bytes]:
    stripped: list[bytes] = []
    for text in texts:
        start, end = _end_of_run(text, 0, True), len(text)
        while end > start and _IS_SPACE[text[end - 1]]:
            end -= 1
        stripped.append(text[start:end])
    return stripped


def _moved(text: bytes, at: int, characters: int) -> tuple[int, int]:
    """The place so many characters of UTF-8 further on or back, and how many are missing."""
    while characters > 0 and at < len(text):
        at, characters = at + 1, characters - 1
        while at < len(text) and not _starts_character(text[at]):
            at += 1
    while characters < 0 and at > 0:
        at, characters = at - 1, characters + 1
        while at > 0 and not _starts_character(text[at]):
            at -= 1
    return at, characters


@routine
def substrings(
    texts: np.ndarray, starts: np.ndarray, counts: np.ndarray, is_utf8: int
) -> list[bytes]:
    """One start and one count may serve all texts. It ends before a start that is out of range."""
    parts: list[bytes] = []
    for number in range(len(texts)):
        text, own = texts[number], min(number, len(starts) - 1)
        start, count = starts[own], counts[own]
        if is_utf8:
            start, is_outside = _moved(text, len(text) if start < 0 else 0, start)
            end, _ = _moved(text, start, max(count, 0))
        else:
            start += len(text) if start < 0 else 0
            is_outside = start < 0 or start > len(text)
            end = start + count if 0 <= count < len(text) - start else len(text)
        if is_outside:
            break
        parts.append(text[start:end])
    return parts
