"""Matches many texts whole in one call, where RE2's binding takes a call for each.

This is Glushkov's automaton, whose state is one word with a bit for each place in the pattern that
takes a character. It knows only how places follow each other: RE2 says what each of them takes.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tflower_runtime.routines import routine

_FLAGS = re.compile(rb"(\(\?[imsU]+\))?\^?")
_TOKEN = re.compile(
    rb"""
      (?P<character>
          \[ \^?+ \]?+ (?: \[:\^?\w+:\] | \\. | (?!\[:)[^]\\] )*+ \]
        | \\ (?: [pPx]\{\^?\w+\} | [pP]\w | x\w\w | [dswDSWafnrtv] | [^\w\x80-\xff] )
        | [^\\^$*+?()|[{] [\x80-\xbf]* )
    | (?P<open> \( (?: \?: | \?P?<\w+> | (?!\?) ) )
    | (?P<repeat> (?: [*+?] | \{ (?:0|[1-9]\d{0,3}) (?: , (?:0|[1-9]\d{0,3})? )? \} ) \?? )
    | (?P<close> \) ) | (?P<bar> \| ) | (?P<end> \$? \Z ) | (?P<other> . )
    """,
    re.VERBOSE | re.DOTALL,
)
_REPEATS = {b"*": b"0,", b"+": b"1,", b"?": b"0,1"}

_MOST_PLACES = 63
"""The bits of an int64 without its sign. The first stands for the start of a text."""
_MOST_TOKENS = 256
"""Keeps nested groups within Python's stack."""
_CHARACTERS = 1 << 16
"""RE2 gets the texts that have a higher code point."""
_UNDECIDED = 2


class _Beyond(Exception):
    """The pattern has too many places, or something such as `\\b` that takes no character."""


class _Part(NamedTuple):
    """The places at which a match of some part of the pattern may start and end, as bits."""

    first: int = 0
    last: int = 0
    may_be_empty: bool = True


class _Parser:
    """Reads a pattern that RE2 has accepted."""

    def __init__(self, pattern: bytes, start: int) -> None:
        self._tokens = [(x.lastgroup, x[0]) for x in _TOKEN.finditer(pattern, start)]
        self._at = 0
        self.follows = [0]
        """For each place, those that may come next."""
        self.characters: dict[bytes, int] = {}
        """The places of each pattern for one character."""
        if len(self._tokens) > _MOST_TOKENS:
            raise _Beyond
        self.last = self._then(_Part(1, 1, False), self._alternatives()).last

    def _takes(self, kind: str) -> bytes | None:
        found, text = self._tokens[self._at]
        self._at += found == kind
        return text if found == kind else None

    def _link(self, last: int, first: int) -> None:
        self.follows = [x | first * (last >> n & 1) for n, x in enumerate(self.follows)]

    def _then(self, a: _Part, b: _Part) -> _Part:
        self._link(a.last, b.first)
        first, last = a.first | b.first * a.may_be_empty, b.last | a.last * b.may_be_empty
        return _Part(first, last, a.may_be_empty and b.may_be_empty)

    def _alternatives(self) -> _Part:
        a = _Part()
        while self._tokens[self._at][0] not in ("bar", "close", "end"):
            a = self._then(a, self._repeated())
        if not self._takes("bar"):
            return a
        b = self._alternatives()
        return _Part(a.first | b.first, a.last | b.last, a.may_be_empty or b.may_be_empty)

    def _repeated(self) -> _Part:
        """A counted part is read again for each of its copies."""
        start, copies = self._at, [self._single()]
        if not (sign := self._takes("repeat")):
            return copies[0]
        counts, end = _REPEATS.get(sign[:1], sign.strip(b"{}?")).split(b","), self._at
        least, whole = int(counts[0]), _Part()
        most = int(counts[-1]) if counts[-1] else max(least, 1)
        while len(copies) < most:
            self._at = start
            copies.append(self._single())
        if not counts[-1]:
            self._link(copies[-1].last, copies[-1].first)
        for number, copy in enumerate(copies[:most]):
            whole = self._then(whole, copy if number < least else copy._replace(may_be_empty=True))
        self._at = end
        return whole

    def _single(self) -> _Part:
        if self._takes("open"):
            inside = self._alternatives()
            self._at += 1
            return inside
        if not (character := self._takes("character")) or len(self.follows) == _MOST_PLACES:
            raise _Beyond
        place = 1 << len(self.follows)
        self.follows.append(0)
        self.characters[character] = self.characters.get(character, 0) | place
        return _Part(place, place, False)


def _character_at(text: bytes, at: int) -> tuple[int, int]:
    """One of two or three bytes, and its end. Anything else is a surrogate, which none learns."""
    size = 2 + (text[at] >= 0xE0)
    if not 0xC2 <= text[at] < 0xF0 or at + size > len(text):
        return 0xD800, at
    code = text[at] & 0x1F
    for byte in text[at + 1 : at + size]:
        if byte >> 6 != 2:
            return 0xD800, at
        code = code << 6 | byte & 0x3F
    return (0xD800 if size == 3 and code < 0x800 else code), at + size


@routine
def _verdicts(texts: np.ndarray, follows: np.ndarray, takers: np.ndarray, last: int) -> bytearray:
    verdicts: bytearray = bytearray()
    for text in texts:
        state, at, is_known = 1, 0, 1
        while state and is_known and at < len(text):
            code, at = text[at], at + 1
            if code >= 0x80:
                code, at = _character_at(text, at - 1)
            following, table = 0, 0
            while state:
                following |= follows[table + (state & 0xFF)]
                state, table = state >> 8, table + 0x100
            state, is_known = following & takers[code], takers[code] & 1
        verdicts.append((state & last != 0) if is_known else _UNDECIDED)
    return verdicts


class Automaton:
    """`matches(pattern, texts)` asks RE2."""

    def __init__(self, pattern: bytes, matches: Callable[[bytes, list[bytes]], np.ndarray]) -> None:
        start = _FLAGS.match(pattern)
        assert start is not None
        self._pattern, self._flags, self._matches = pattern, start[1] or b"", matches
        try:
            self._parsed: _Parser | None = _Parser(pattern, start.end())
        except _Beyond:
            self._parsed = None
            return
        places = np.zeros(_MOST_PLACES + 1, np.int64)
        places[: len(self._parsed.follows)] = self._parsed.follows
        bits = np.arange(256)[:, None] >> np.arange(8) & 1
        self._follows = np.bitwise_or.reduce(places.reshape(-1, 1, 8) * bits, 2)
        """For each byte of a state and each value of that, the places that may come next."""
        self._takers = np.zeros(_CHARACTERS, np.int64)
        """The places that take each code point. The first bit says that RE2 has been asked."""

    def matches(self, texts: np.ndarray) -> np.ndarray:
        """For a vector."""
        if (parsed := self._parsed) is None:
            return self._matches(self._pattern, texts.tolist())
        tables = self._follows, self._takers, parsed.last
        verdicts: np.ndarray = _verdicts(texts, *tables)
        if (open_ := np.flatnonzero(verdicts == _UNDECIDED)).size:
            self._learn(parsed, b" ".join(texts[open_]).decode(errors="ignore"))
            verdicts[open_] = _verdicts(texts[open_], *tables)
            open_ = open_[verdicts[open_] == _UNDECIDED]
            verdicts[open_] = self._matches(self._pattern, texts[open_].tolist())
        return verdicts.astype(bool)

    def _learn(self, parsed: _Parser, text: str) -> None:
        codes = [x for x in map(ord, set(text)) if x < _CHARACTERS and not self._takers[x]]
        takers, letters = np.ones(len(codes), np.int64), [chr(code).encode() for code in codes]
        for character, places in parsed.characters.items():
            takers |= self._matches(self._flags + character, letters) * places
        self._takers[codes] = takers
