"""Regular expressions, in RE2's syntax."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np

from tflower_runtime.errors import InputError
from tflower_runtime.routines import routine
from tflower_tf.host.automata import Automaton
from tflower_tf.host.registry import as_bytes, each, require_strings, runs, scalar

_UTF8_CHARACTER = re.compile(rb"[\x00-\xff][\x80-\xbf]*")
_ONE_CHARACTER = re.compile(
    rb"(\[\^?(?:\[:\^?\w+:\]|\\.|[^]\\])++\]|\\[dswDSWnrt\W]|[\w ,;:!'\"#%&/<=>@`~-])(\+?)"
)
"""A pattern that matches one character out of some, or a run of those."""
_MAY_PASS_ASCII = re.compile(rb"\[:?\^|\\[pPDSWx0-7]|[\x80-\xff]")
_OTHER, _MEMBER, _UNDECIDED = range(3)
"""What a byte is to such a pattern."""
_FEWEST_FOR_AN_AUTOMATON = 64
"""RE2 matches fewer texts in less time than a call of TensorFlow takes. A judgement."""


@functools.lru_cache(maxsize=128)
def _regex(pattern: bytes) -> Any:
    """The binding itself, since the package's match objects take longer than matching does."""
    import re2

    options = re2.Options()
    options.log_errors = False
    regex = re2._re2.RE2(pattern, options)
    if not regex.ok():
        raise InputError(f"{pattern!r} is not a regular expression: {regex.error().decode()}")
    return regex


def _matches(pattern: bytes, texts: list[bytes]) -> np.ndarray:
    regex = _regex(pattern)
    match, whole = regex.Match, regex.Anchor.ANCHOR_BOTH
    return np.array([match(whole, text, 0, len(text))[0][0] == 0 for text in texts], bool)


@functools.lru_cache(maxsize=32)
def _automaton(pattern: bytes) -> Automaton:
    _regex(pattern)
    return Automaton(pattern, _matches)


@runs("tf.StaticRegexFullMatch")
def full_match(x: np.ndarray, *, pattern: str | bytes) -> np.ndarray:
    require_strings(x)
    if x.size < _FEWEST_FOR_AN_AUTOMATON:
        return _matches(as_bytes(pattern), x.ravel().tolist()).reshape(x.shape)
    return _automaton(as_bytes(pattern)).matches(x.ravel()).reshape(x.shape)


@runs("tf.RegexFullMatch")
def full_match_of_operand(x: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    return full_match(x, pattern=scalar(pattern, "the pattern"))


@functools.lru_cache(maxsize=128)
def _byte_classes(pattern: bytes) -> bytes:
    """For a pattern of one character. RE2 decides what it holds of ASCII."""
    ascii_ = [bytes([byte]) for byte in range(128)]
    others = _UNDECIDED if _MAY_PASS_ASCII.search(pattern) else _OTHER
    return _matches(pattern, ascii_).tobytes() + bytes([others] * 128)


@routine
def _replace_characters(
    texts: np.ndarray, classes: bytes, takes_runs: int, new: bytes
) -> tuple[list[bytes], list[int]]:
    """Also gives the positions of the texts that it cannot judge."""
    results: list[bytes] = []
    undecided: list[int] = []
    result: bytearray = bytearray()
    for text in texts:
        result.clear()
        last = _OTHER
        for byte in text:
            class_ = classes[byte]
            if class_ == _OTHER:
                result.append(byte)
            elif class_ == _UNDECIDED:
                undecided.append(len(results))
                break
            elif last == _OTHER or not takes_runs:
                result.extend(new)
            last = class_
        results.append(bytes(result))
    return results, undecided


@runs("tf.StaticRegexReplace")
def replace(
    x: np.ndarray, *, pattern: str | bytes, rewrite: str | bytes, replace_global: bool = True
) -> np.ndarray:
    regex = _regex(pattern := as_bytes(pattern))
    # Literal text and escapes alternate. An escape is the number of a group, or a backslash.
    template = re.split(rb"\\([\d\\])", as_bytes(rewrite))
    groups = {n: int(part) for n, part in enumerate(template) if n % 2 and part.isdigit()}
    if max(groups.values(), default=0) > regex.NumberOfCapturingGroups():
        return x
    match, anywhere, literal = regex.Match, regex.Anchor.UNANCHORED, b"".join(template)

    def rewritten(text: bytes, spans: list[tuple[int, int]]) -> bytes:
        parts = template.copy()
        for place, group in groups.items():
            parts[place] = text[slice(*spans[group])]
        return b"".join(parts)

    def replace_in(text: bytes) -> bytes:
        pieces: list[bytes] = []
        copied = position = 0
        while position <= len(text):
            spans = match(anywhere, text, position, len(text))
            start, end = spans[0]
            if start < 0:
                break
            if pieces and end == copied:
                # An empty match right after another match does not count.
                character = _UTF8_CHARACTER.match(text, position)
                position = character.end() if character else position + 1
                continue
            pieces += text[copied:start], rewritten(text, spans) if groups else literal
            copied = position = end
            if not replace_global:
                break
        return b"".join([*pieces, text[copied:]]) if pieces else text

    if groups or not replace_global or not (simple := _ONE_CHARACTER.fullmatch(pattern)):
        return each(replace_in, x)
    results, undecided = _replace_characters(x, _byte_classes(simple[1]), bool(simple[2]), literal)
    results[undecided] = each(replace_in, x.ravel()[undecided])
    return np.reshape(results, x.shape)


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
