"""Writes the LLVM IR of a routine: its variables, checked reads, and lists that grow."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

ENTRY, RESIZE = "routine", "resize"
"""The function's name, and that of Python's `resize(array, length)`, which it imports."""

_DECLARATIONS = f"""
@{RESIZE} = external global i8
@resize_format = private constant [3 x i8] c"On\\00"
declare i32 @PyBytes_AsStringAndSize(ptr, ptr, ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_DecRef(ptr)
declare i32 @memcmp(ptr, ptr, i64)
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
"""


class Kind(enum.Enum):
    """Of a value. A sequence's kind has the LLVM type of its elements."""

    INT = None
    BYTES = "i8"
    INTS = "i64"
    STRINGS = "ptr"

    # Each call of a routine hashes its kinds, which Enum would do in Python.
    __hash__ = object.__hash__


class Value(NamedTuple):
    """An integer, or a sequence's length and address. A variable has the addresses of those."""

    kind: Kind
    number: str
    data: str = "null"


@dataclass(frozen=True)
class Growing:
    """An array that grows. All but `array` are addresses."""

    array: str
    contents: Value
    capacity: str


def integer(number: Any) -> Value:
    return Value(Kind.INT, str(number))


class Builder:
    """The function takes each argument's array, if it is a sequence, and its number. Then it takes
    an array and its length for each of `lists`, and cuts those of `results` to what they hold.

    It returns 0, or the number from 1 of one of `errors`, or leaves an error with Python.
    """

    def __init__(self) -> None:
        self.lists: list[Growing] = []
        self.results: list[int] = []
        self.errors: list[tuple[type[Exception], str]] = [(IndexError, "a routine left a sequence")]
        self.text = ""
        self._names = itertools.count()
        self._parameters: list[str] = []
        self._globals: list[str] = []
        self._entry: list[str] = []
        self._lines: list[str] = []

    def finish(self, results: Sequence[Growing]) -> None:
        self.results = [*map(self.lists.index, results)]
        for result in results:
            self._resize(result, self.read(result.contents).number)
        head = f"define i32 @{ENTRY}({', '.join(self._parameters)}) nounwind {{"
        ends = "ret i32 0", "outside:", "ret i32 1", "raised:", "ret i32 -1", "}"
        parts = [_DECLARATIONS, *self._globals, head, *self._entry, *self._lines, *ends]
        self.text = "\n".join(parts)

    def name(self) -> str:
        return f"%v{next(self._names)}"

    def let(self, instruction: str) -> str:
        self._lines.append(f"{(name := self.name())} = {instruction}")
        return name

    def _place(self, type_: str) -> str:
        self._entry.append(f"{(name := self.name())} = alloca {type_}")
        return name

    def _parameter(self, type_: str) -> str:
        self._parameters.append(f"{type_} {(name := self.name())}")
        return name

    def leave(self, instruction: str, following: str | None = None) -> None:
        """Ends a block, and starts the one that has the label `following`."""
        self._lines += [instruction, f"{(following or self.name())[1:]}:"]

    def require(self, condition: str, otherwise: str) -> None:
        following = self.name()
        self.leave(f"br i1 {condition}, label {following}, label {otherwise}", following)

    def _data_of(self, array: str) -> str:
        """NumPy's C interface has it right after the header of every object."""
        place = self.let(f"getelementptr i8, ptr {array}, i64 {object.__basicsize__}")
        return self.let(f"load ptr, ptr {place}")

    def argument(self, kind: Kind) -> Value:
        data = "null" if kind is Kind.INT else self._data_of(self._parameter("ptr"))
        return Value(kind, self._parameter("i64"), data)

    def variable_for(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self.variable_for, value)]
        if isinstance(value, Value):
            return Value(value.kind, self._place("i64"), self._place("ptr"))
        return value

    def write(self, variable: Any, value: Any) -> None:
        if isinstance(variable, list):
            for part in zip(variable, value, strict=True):
                self.write(*part)
        elif isinstance(variable, Value) and variable.kind is value.kind:
            self._lines.append(f"store i64 {value.number}, ptr {variable.number}")
            self._lines.append(f"store ptr {value.data}, ptr {variable.data}")
        elif variable is not value:
            raise TypeError("a variable of a routine cannot change its kind, or its list")

    def read(self, variable: Any) -> Any:
        if isinstance(variable, list):
            return [*map(self.read, variable)]
        if not isinstance(variable, Value):
            return variable
        number = self.let(f"load i64, ptr {variable.number}")
        return Value(variable.kind, number, self.let(f"load ptr, ptr {variable.data}"))

    def choose(self, condition: str, *sides: Callable[[], None]) -> None:
        first, second, end = self.name(), self.name(), self.name()
        self.leave(f"br i1 {condition}, label {first}, label {second}", first)
        for side, following in zip(sides, (second, end), strict=True):
            side()
            self.leave(f"br label {end}", following)

    def either(self, condition: str, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
        places, kinds = self.variable_for(integer(0)), set()

        def side(value: Value) -> None:
            kinds.add(value.kind)
            self.write(places._replace(kind=value.kind), value)

        self.choose(condition, lambda: side(yes()), lambda: side(no()))
        [kind] = kinds
        chosen: Value = self.read(places._replace(kind=kind))
        return chosen

    def store(self, view: Value, index: str, value: Value) -> None:
        self._lines.append(f"store i64 {value.number}, ptr {self._checked_place(view, index)}")

    def overwrite(self, view: Value, text: Value) -> None:
        if not view.kind is text.kind is Kind.BYTES:
            raise TypeError("a routine writes slices only of bytes")
        self.require(self.let(f"icmp eq i64 {view.number}, {text.number}"), "%outside")
        self._copy(text, view.data)

    def fail(self, class_: type[Exception], message: str) -> None:
        self.errors.append((class_, message))
        self.leave(f"ret i32 {len(self.errors)}")

    def flag(self, condition: str) -> Value:
        return integer(self.let(f"zext i1 {condition} to i64"))

    def constant(self, value: Any) -> Any:
        if isinstance(value, int):
            return integer(int(value))
        if not isinstance(value, bytes):
            return value
        name, text = f"@{self.name()[1:]}", "".join(f"\\{byte:02x}" for byte in value)
        self._globals.append(f'{name} = private constant [{len(value)} x i8] c"{text}"')
        return Value(Kind.BYTES, str(len(value)), name)

    def compare(self, left: Value, relation: str, right: Value) -> Value:
        holds = self.let(f"icmp {relation} i64 {left.number}, {right.number}")
        if left.kind is right.kind is Kind.INT:
            return self.flag(holds)
        if not left.kind is right.kind is Kind.BYTES or relation not in ("eq", "ne"):
            raise TypeError("a routine orders only integers")
        if relation == "ne":
            return self.flag(self.let(f"icmp eq i64 {self.compare(left, 'eq', right).number}, 0"))

        def contents() -> Value:
            order = self.let(
                f"call i32 @memcmp(ptr {left.data}, ptr {right.data}, i64 {left.number})"
            )
            return self.flag(self.let(f"icmp eq i32 {order}, 0"))

        return self.either(holds, contents, lambda: integer(0))

    def _address(self, view: Value, index: str) -> str:
        return self.let(f"getelementptr {view.kind.value}, ptr {view.data}, i64 {index}")

    def _checked_place(self, view: Value, index: str) -> str:
        self.require(self.let(f"icmp ult i64 {index}, {view.number}"), "%outside")
        return self._address(view, index)

    def slice(self, view: Value, start: str, end: str) -> Value:
        for low, high in (start, end), (end, view.number):
            self.require(self.let(f"icmp ule i64 {low}, {high}"), "%outside")
        return Value(view.kind, self.let(f"sub i64 {end}, {start}"), self._address(view, start))

    def element(self, view: Value, index: str) -> Value:
        element = self.let(f"load {view.kind.value}, ptr {self._checked_place(view, index)}")
        if view.kind is not Kind.STRINGS:
            is_byte = view.kind is Kind.BYTES
            return integer(self.let(f"zext i8 {element} to i64") if is_byte else element)
        text = Value(Kind.BYTES, self._place("i64"), self._place("ptr"))
        operands = f"ptr {element}, ptr {text.data}, ptr {text.number}"
        status = self.let(f"call i32 @PyBytes_AsStringAndSize({operands})")
        self.require(self.let(f"icmp eq i32 {status}, 0"), "%raised")
        found: Value = self.read(text)
        return found

    def _copy(self, text: Value, destination: str) -> None:
        operands = f"ptr {destination}, ptr {text.data}, i64 {text.number}, i1 false"
        self._lines.append(f"call void @llvm.memmove.p0.p0.i64({operands})")

    def word(self, text: Value) -> Value:
        self.require(self.let(f"icmp ule i64 {text.number}, 8"), "%outside")
        self._lines.append(f"store i64 0, ptr {(word := self._place('i64'))}")
        self._copy(text, word)
        return integer(self.let(f"load i64, ptr {word}"))

    def new_list(self, kind: Kind) -> Growing:
        array, length = self._parameter("ptr"), self._parameter("i64")
        empty = Value(kind, "0", self._data_of(array))
        new = Growing(array, self.variable_for(empty), self._place("i64"))
        self.write(new.contents, empty)
        self._lines.append(f"store i64 {length}, ptr {new.capacity}")
        self.lists.append(new)
        return new

    def clear(self, owner: Growing) -> None:
        self._lines.append(f"store i64 0, ptr {owner.contents.number}")

    def _resize(self, owner: Growing, length: str) -> None:
        operands = f"ptr @{RESIZE}, ptr @resize_format, ptr {owner.array}, i64 {length}"
        answer = self.let(f"call ptr (ptr, ptr, ...) @PyObject_CallFunction({operands})")
        self.require(self.let(f"icmp ne ptr {answer}, null"), "%raised")
        self._lines.append(f"call void @Py_DecRef(ptr {answer})")
        self._lines.append(f"store ptr {self._data_of(owner.array)}, ptr {owner.contents.data}")
        self._lines.append(f"store i64 {length}, ptr {owner.capacity}")

    def _room(self, owner: Growing, count: str) -> str:
        """Lengthens a list by `count`, and gives the address of the first new element."""
        start = self.read(owner.contents).number
        end = self.let(f"add i64 {start}, {count}")
        fits = self.let(f"icmp ule i64 {end}, {self.let(f'load i64, ptr {owner.capacity}')}")
        self.choose(fits, lambda: None, lambda: self._resize(owner, self.let(f"mul i64 {end}, 2")))
        self._lines.append(f"store i64 {end}, ptr {owner.contents.number}")
        return self._address(self.read(owner.contents), start)

    def append(self, owner: Growing, item: Value) -> None:
        kind, place, element = owner.contents.kind, self._room(owner, "1"), item.number
        if item.kind is not (Kind.BYTES if kind is Kind.STRINGS else Kind.INT):
            raise TypeError(f"a list of {kind.name} cannot take {item.kind.name}")
        if kind is Kind.BYTES:
            element = self.let(f"trunc i64 {element} to i8")
        elif kind is Kind.STRINGS:
            element = self.let(
                f"call ptr @PyBytes_FromStringAndSize(ptr {item.data}, i64 {element})"
            )
            self.require(self.let(f"icmp ne ptr {element}, null"), "%raised")
            self._lines.append(f"call void @Py_DecRef(ptr {self.let(f'load ptr, ptr {place}')})")
        self._lines.append(f"store {kind.value} {element}, ptr {place}")

    def extend(self, owner: Growing, text: Value) -> None:
        if not owner.contents.kind is text.kind is Kind.BYTES:
            raise TypeError("a routine extends only a bytearray, by bytes")
        self._copy(text, self._room(owner, text.number))
