"""Joins relocatable objects into one, as `ld -r` does, for which llvmlite has no call.

It reads what LLVM writes for our targets: 64-bit little-endian ELF with explicit addends.
The System V ABI's chapter on object files has the layouts and the numbers.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_HEADER = struct.Struct("<40sQ12sHH")
"""What we keep, where the table of sections is, what we keep, its length, and that of its names."""
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")

_SYMBOLS, _STRINGS, _RELOCATIONS, _ZEROS = 2, 3, 4, 8
"""Types of section."""
_IS_LOADED, _IS_MERGED, _INFO_IS_LINK = 0x2, 0x30, 0x40
"""Flags of a section."""
_UNDEFINED = 0
_OF_SECTION, _FIRST_GLOBAL = 3, 0x10
"""A symbol's `info`: a local one that stands for its section, and the lowest that is not local."""


class _Header(NamedTuple):
    name: int
    type: int
    flags: int = 0
    address: int = 0
    offset: int = 0
    size: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 1
    entry_size: int = 0


@dataclass(eq=False)
class _Symbol:
    name: bytes
    info: int
    other: int
    section: int
    value: int
    size: int


@dataclass
class _Section:
    """The sections of one name in all objects, end to end."""

    number: int
    header: _Header
    content: bytearray = field(default_factory=bytearray)
    relocations: list[tuple[int, int, _Symbol, int]] = field(default_factory=list)


def joined(objects: Sequence[bytes]) -> bytes:
    """One object that defines all that `objects` do, in which they refer to each other."""
    if len(objects) == 1:
        return objects[0]
    joiner = _Joiner()
    for content in objects:
        joiner.add(content)
    return joiner.written(objects[0])


def _string(content: bytes, start: int) -> bytes:
    return content[start : content.index(0, start)]


class _Joiner:
    def __init__(self) -> None:
        self._sections: dict[bytes, _Section] = {}
        self._locals = [_Symbol(b"", 0, 0, _UNDEFINED, 0, 0)]
        self._globals: dict[bytes, _Symbol] = {}

    def add(self, content: bytes) -> None:
        _, start, _, count, names = _HEADER.unpack_from(content)
        table = content[start : start + count * _SECTION.size]
        headers = list(map(_Header._make, _SECTION.iter_unpack(table)))

        def body(header: _Header) -> bytes:
            is_stored = header.type != _ZEROS
            return content[header.offset :][: header.size] if is_stored else bytes(header.size)

        places = {
            number: self._place(_string(content, headers[names].offset + one.name), one, body(one))
            for number, one in enumerate(headers)
            if one.flags & _IS_LOADED
        }
        [listing] = (header for header in headers if header.type == _SYMBOLS)
        symbols = []
        for name, info, other, number, value, size in _SYMBOL.iter_unpack(body(listing)):
            text = _string(content, headers[listing.link].offset + name)
            # What stood for a section's start is now a plain label inside a longer one.
            symbol = _Symbol(text, 0 if info == _OF_SECTION else info, other, _UNDEFINED, 0, size)
            if number in places:
                section, offset = places[number]
                symbol.section, symbol.value = section.number, offset + value
            symbols.append(self._resolved(symbol))
        for header in headers:
            if header.type == _RELOCATIONS and header.info in places:
                section, offset = places[header.info]
                section.relocations += [
                    (offset + at, kind, symbols[symbol], addend)
                    for at, kind, symbol, addend in _RELOCATION.iter_unpack(body(header))
                ]

    def _place(self, name: bytes, header: _Header, body: bytes) -> tuple[_Section, int]:
        section = self._sections.setdefault(name, _Section(len(self._sections) + 1, header))
        section.header = max(section.header, header, key=lambda one: one.alignment)
        section.content += bytes(-len(section.content) % max(header.alignment, 1))
        offset = len(section.content)
        section.content += body
        return section, offset

    def _resolved(self, symbol: _Symbol) -> _Symbol:
        """The one that relocations are to name."""
        if symbol.info < _FIRST_GLOBAL:
            if symbol.section == _UNDEFINED:
                return self._locals[0]
            self._locals.append(symbol)
            return symbol
        known = self._globals.setdefault(symbol.name, symbol)
        if known is not symbol and symbol.section != _UNDEFINED:
            assert known.section == _UNDEFINED, f"{symbol.name!r} is defined twice"
            vars(known).update(vars(symbol))
        return known

    def written(self, first: bytes) -> bytes:
        """`first` is any of the objects, whose header says what machine all are for."""
        strings, content, headers = bytearray(1), bytearray(_HEADER.size), [bytes(_SECTION.size)]

        def string(text: bytes) -> int:
            start = len(strings)
            strings.extend(text + b"\0")
            return start

        def write(name: bytes, header: _Header, body: bytes | bytearray) -> None:
            header = header._replace(name=string(name))
            content.extend(bytes(-len(content) % max(header.alignment, 1)))
            headers.append(_SECTION.pack(*header._replace(offset=len(content), size=len(body))))
            content.extend(body)

        for name, section in self._sections.items():
            flags = section.header.flags & ~_IS_MERGED
            write(name, section.header._replace(flags=flags, entry_size=0), section.content)
        numbers = {one: n for n, one in enumerate([*self._locals, *self._globals.values()])}
        listing = len(headers)
        relocated = {name: one for name, one in self._sections.items() if one.relocations}
        last = listing + len(relocated) + 1
        header = _Header(0, _SYMBOLS, 0, 0, 0, 0, last, len(self._locals), 8, _SYMBOL.size)
        rows = (_SYMBOL.pack(string(one.name), *[*vars(one).values()][1:]) for one in numbers)
        write(b".symtab", header, b"".join(rows))
        for name, section in relocated.items():
            links = listing, section.number
            header = _Header(0, _RELOCATIONS, _INFO_IS_LINK, 0, 0, 0, *links, 8, _RELOCATION.size)
            rows = (
                _RELOCATION.pack(at, kind, numbers[symbol], addend)
                for at, kind, symbol, addend in section.relocations
            )
            write(b".rela" + name, header, b"".join(rows))
        write(b".strtab", _Header(0, _STRINGS), strings)
        content += bytes(-len(content) % 8)
        before, _, between, _, _ = _HEADER.unpack_from(first)
        _HEADER.pack_into(content, 0, before, len(content), between, len(headers), last)
        return b"".join([content, *headers])
