"""Writes the instructions of one LLVM function as text.

Each pure instruction goes into the outermost loop that its operands allow, and only once. That is
all the optimization that kernels need above the code generator, so LLVM's passes are never run.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple


class Register(NamedTuple):
    """An SSA value or a constant. `level` is the depth of the scope that defines it."""

    type: str
    name: str
    level: int = 0

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def lanes(self) -> int:
        return _parts(self.type)[0]

    @property
    def element(self) -> str:
        return _parts(self.type)[1]


@functools.cache
def _parts(type_: str) -> tuple[int, str]:
    if type_[0] != "<":
        return 1, type_
    lanes, _, element = type_[1:-1].partition(" x ")
    return int(lanes), element


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def integer(value: int, type_: str = "i64") -> Register:
    return Register(type_, f"splat ({_parts(type_)[1]} {value})" if type_[0] == "<" else str(value))


def _mangled(type_: str) -> str:
    lanes, element = _parts(type_)
    element = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}.get(element, element)
    return element if lanes == 1 else f"v{lanes}{element}"


@dataclass
class Scope:
    """A loop body or a branch. Nothing leaves a scope below `floor`."""

    label: str
    """The basic block that is being written."""
    floor: int = 0
    lines: list[str] = field(default_factory=list)
    known: dict[object, Register] = field(default_factory=dict)


class FunctionBuilder:
    def __init__(self, declarations: set[str]) -> None:
        self.scopes = [Scope("entry")]
        self._declarations = declarations
        self._numbers = itertools.count()

    def prologue(self) -> FunctionBuilder:
        """A builder for instructions that go before all of this one's."""
        builder = FunctionBuilder(self._declarations)
        builder._numbers = self._numbers
        return builder

    @property
    def level(self) -> int:
        return len(self.scopes) - 1

    def name(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    def start_block(self, label: str) -> None:
        self.line(f"{label}:")
        self.scopes[-1].label = label

    @contextmanager
    def apart(self) -> Iterator[None]:
        """What is computed inside is not shared with later code, which it may not come before."""
        known = self.scopes[-1].known
        self.scopes[-1].known = dict(known)
        yield
        self.scopes[-1].known = known

    def recall(self, key: object) -> Register | None:
        for scope in self.scopes:
            if key in scope.known:
                return scope.known[key]
        return None

    def pure(self, type_: str, text: str, *operands: Register) -> Register:
        scopes = self.scopes
        for scope in scopes:
            if text in scope.known:
                return scope.known[text]
        level = scopes[-1].floor
        for operand in operands:
            if operand.level > level:
                level = operand.level
        name, scope = f"%v{next(self._numbers)}", scopes[level]
        scope.lines.append(f"{name} = {text}")
        result = scope.known[text] = Register(type_, name, level)
        return result

    def pinned(self, type_: str, text: str) -> Register:
        """An instruction that must run right here."""
        result = Register(type_, self.name(), self.level)
        self.line(f"{result.name} = {text}")
        return result

    def binary(self, op: str, left: Register, right: Register | int) -> Register:
        other = integer(right, left.type) if isinstance(right, int) else right
        type_ = vector_type("i1", left.lanes) if op[1:4] == "cmp" else left.type
        return self.pure(type_, f"{op} {left.type} {left.name}, {other.name}", left, other)

    def convert(self, op: str, value: Register, type_: str) -> Register:
        return value if value.type == type_ else self.pure(type_, f"{op} {value} to {type_}", value)

    def select(self, condition: Register, if_true: Register, if_false: Register) -> Register:
        text = f"select {condition}, {if_true}, {if_false}"
        return self.pure(if_true.type, text, condition, if_true, if_false)

    def call_text(self, function: str, type_: str, operands: Sequence[Register]) -> str:
        types = ", ".join([operand.type for operand in operands])
        self._declarations.add(f"declare {type_} @{function}({types})")
        listed = ", ".join([f"{operand.type} {operand.name}" for operand in operands])
        return f"call {type_} @{function}({listed})"

    def call(self, function: str, type_: str, *operands: Register) -> Register:
        return self.pure(type_, self.call_text(function, type_, operands), *operands)

    def intrinsic(self, name: str, *operands: Register) -> Register:
        """One that is overloaded on the type of its first operand, and returns that type."""
        return self.call(overloaded(name, operands[0].type), operands[0].type, *operands)

    def shuffle(
        self, first: Register, lanes: Sequence[int], second: Register | None = None
    ) -> Register:
        second = second or Register(first.type, "zeroinitializer")
        mask = ", ".join(f"i32 {lane}" for lane in lanes)
        text = f"shufflevector {first}, {second}, <{len(lanes)} x i32> <{mask}>"
        return self.pure(f"<{len(lanes)} x {first.element}>", text, first, second)

    def resize(self, vector: Register, lanes: int) -> Register:
        """Drops lanes from the end of `vector`, or adds zeros."""
        if vector.lanes == lanes:
            return vector
        return self.shuffle(vector, [min(lane, vector.lanes) for lane in range(lanes)])

    def extract(self, vector: Register, lane: int) -> Register:
        if vector.lanes == 1:
            return vector
        return self.pure(vector.element, f"extractelement {vector}, i32 {lane}", vector)

    def gather_lanes(self, scalars: Sequence[Register]) -> Register:
        if len(scalars) == 1:
            return scalars[0]
        vector = Register(vector_type(scalars[0].type, len(scalars)), "poison")
        for lane, scalar in enumerate(scalars):
            text = f"insertelement {vector}, {scalar}, i32 {lane}"
            vector = self.pure(vector.type, text, vector, scalar)
        return vector

    def splat(self, value: Register, lanes: int) -> Register:
        if _parts(value.type)[0] == lanes:
            return value
        type_ = vector_type(value.type, lanes)
        if not value.name.startswith("%"):
            return Register(type_, f"splat ({value.type} {value.name})")
        one = self.pure(type_, f"insertelement {type_} poison, {value}, i32 0", value)
        text = f"shufflevector {one}, {type_} poison, <{lanes} x i32> zeroinitializer"
        return self.pure(type_, text, one)


@functools.cache
def overloaded(name: str, *types: str) -> str:
    return ".".join([f"llvm.{name}", *map(_mangled, types)])
