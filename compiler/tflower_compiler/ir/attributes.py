"""Attributes are plain Python values that print in MLIR's syntax.

| Python | MLIR |
|---|---|
| `bool`, `int`, `float`, `None` | `true`, `1 : i64`, `1.0 : f32`, `unit` |
| NumPy scalar | `1 : i32`, `1.0 : f64` |
| `str`, `bytes` | a string |
| tuple of integers (or of booleans) | `array<i64: 1, 2>` |
| `Int32s` | `array<i32: 1, 2>` |
| `list`, `dict` | `[...]`, `{...}` |
| `np.ndarray`, `Dense`, `Weight` | `dense<...> : tensor<...>` |
| `np.dtype`, `Type` | `f32`, `tensor<2xf32>` |
| `Symbol` | `@name` |
| `DialectAttribute` | `#dialect.name<...>` |
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tflower_compiler.ir.quick_nodes import Plain
from tflower_compiler.ir.types import ELEMENT_NAMES, STRING, Type, is_float
from tflower_compiler.ir.weights import Weight

if TYPE_CHECKING:
    from xdsl.printer import Printer

_LARGEST_LISTED_TENSOR = 100
"""A tensor with more elements prints as hexadecimal bytes. This is MLIR's own default."""
_SPLAT_SAMPLE = 64
_BARE_NAME = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)


class Symbol(str):
    """The name of a function or a global."""

    __slots__ = ()


class Int32s(tuple[int, ...]):
    """Integers for an attribute that a dialect wants in 32 bits."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Dense:
    """A tensor literal whose type says more than its array does, such as `i48` or `index`."""

    array: np.ndarray
    type: Type


class DialectAttribute:
    """An attribute with its own syntax. A subclass that sets `name` is found by the parser."""

    __slots__ = ()
    name: ClassVar[str]
    parsers: ClassVar[dict[str, Callable[[str], DialectAttribute]]] = {}

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            DialectAttribute.parsers[cls.name] = cls.parse

    @classmethod
    def parse(cls, body: str) -> Self:
        """Reads what stands between the angle brackets. Raises ValueError on bad text."""
        raise NotImplementedError

    def body(self) -> str:
        raise NotImplementedError

    def text(self) -> str:
        return f"#{self.name}<{self.body()}>"


@dataclass(frozen=True)
class Case(DialectAttribute):
    """A case of an enumeration, or any dialect attribute that we only pass along.

    It prints as `#tosa.nan_mode<IGNORE>`, or when `spaced` as `#stablehlo<precision HIGH>`.
    """

    enumeration: str
    value: str
    spaced: bool = False

    def text(self) -> str:
        if self.spaced:
            return f"#{self.enumeration.replace('.', '<', 1)} {self.value}>"
        return f"#{self.enumeration}<{self.value}>"


@dataclass(frozen=True)
class Spelled(DialectAttribute):
    """An attribute whose type has no Python counterpart, as its MLIR text."""

    spelling: str

    def text(self) -> str:
        return self.spelling


@dataclass(frozen=True)
class Elided(DialectAttribute):
    """A tensor whose elements a tool has left out of its text, to keep that short."""

    type: Type

    def text(self) -> str:
        return f"dense_resource<__elided__> : {self.type}"


class Literal(Plain[Any]):
    """Carries a Python value through xDSL, which is far cheaper than its own attributes."""

    name = "literal"

    def __init__(self, value: Any) -> None:
        object.__setattr__(self, "data", value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and identity(self.data) == identity(other.data)

    def __hash__(self) -> int:
        return hash(identity(self.data))

    def print_builtin(self, printer: Printer) -> None:
        printer.print_string(attribute_text(self.data), indent=0)


def identity(value: Any) -> Hashable:
    """A key that only equal values share. Large arrays count as equal only to themselves."""
    match value:
        case np.ndarray() if value.nbytes > 4096:
            return id(value)
        case np.ndarray():
            content = tuple(value.flat) if value.dtype == STRING else value.tobytes()
            return value.shape, value.dtype, content
        case Dense():
            return identity(value.array), value.type
        case list():
            return tuple(map(identity, value))
        case dict():
            return tuple((key, identity(item)) for key, item in value.items())
        case float() | np.generic():
            return repr(value)
    return type(value).__name__, value


def attribute_text(value: Any) -> str:
    """The MLIR spelling of `value`."""
    match value:
        case None:
            return "unit"
        case bool() | np.bool_():
            return "true" if value else "false"
        case np.generic() if not isinstance(value, str | bytes):
            return f"{_element_text(value)} : {ELEMENT_NAMES[value.dtype]}"
        case int():
            return f"{value} : i64"
        case float():
            return attribute_text(np.float32(value))
        case Symbol():
            return f"@{_name_text(value)}"
        case str():
            return _string_text(value.encode(errors="surrogateescape"))
        case bytes():
            return _string_text(value)
        case tuple() if value and isinstance(value[0], bool):
            return f"array<i1: {', '.join(map(attribute_text, value))}>"
        case tuple():
            element = "i32" if isinstance(value, Int32s) else "i64"
            return f"array<{element}{': ' * bool(value)}{', '.join(map(str, value))}>"
        case list():
            return f"[{', '.join(map(attribute_text, value))}]"
        case dict():
            items = (f"{_name_text(key)} = {attribute_text(item)}" for key, item in value.items())
            return f"{{{', '.join(items)}}}"
        case np.ndarray():
            return _dense_text(value, Type.of(value))
        case Dense():
            return _dense_text(value.array, value.type)
        case Weight():
            return attribute_text(value.contents())
        case np.dtype():
            return ELEMENT_NAMES[value]
        case DialectAttribute():
            return value.text()
    return str(value)


def symbols_in(attributes: Mapping[str, Any]) -> list[Symbol]:
    """The functions and globals that attributes name, alone or in lists."""
    lists = (value if isinstance(value, list) else [value] for value in attributes.values())
    return [item for items in lists for item in items if isinstance(item, Symbol)]


def is_splat(array: np.ndarray) -> bool:
    """Whether `array` repeats one element, bit for bit."""
    if array.size == 0 or array.dtype == STRING:
        return array.size == 1
    if not any(array.strides):
        return True
    first = array.flat[:1].tobytes()
    # A few elements from all over settle it for most weights, without a pass over them.
    sample = array.flat[:: -(array.size // _SPLAT_SAMPLE + 1)]
    if sample.tobytes() != first * sample.size:
        return False
    return array.tobytes() == first * array.size


def _name_text(name: str) -> str:
    return name if _BARE_NAME.fullmatch(name) else _string_text(name.encode())


def _string_text(content: bytes) -> str:
    escaped = re.sub(rb"[^ !#-\[\]-~]", lambda match: b"\\%02X" % match[0][0], content)
    return f'"{escaped.decode()}"'


def _element_text(element: Any) -> str:
    if isinstance(element, bytes):
        return _string_text(element)
    if isinstance(element, np.bool_):
        return attribute_text(element)
    if element.dtype.kind == "c":
        return f"({_element_text(element.real)},{_element_text(element.imag)})"
    if not is_float(element.dtype):
        return str(element)
    if not np.isfinite(element):
        return f"0x{element.tobytes()[::-1].hex().upper()}"
    # A parser reads a float64 and rounds again, which not every shortest decimal survives.
    texts = (f"{float(element):.{digits}e}" for digits in range(6, 17))
    return next(text for text in texts if element.dtype.type(float(text)) == element)


def _nested_text(array: Any) -> str:
    if not isinstance(array, np.ndarray):
        return _element_text(array)
    return f"[{', '.join(map(_nested_text, array))}]"


def _dense_text(array: np.ndarray, type_: Type) -> str:
    # MLIR packs booleans and odd widths in ways that differ between its versions.
    has_raw_form = array.dtype not in (STRING, bool) and type_.special is None
    if array.size == 0:
        content = ""
    elif is_splat(array):
        content = _element_text(array.flat[0])
    elif array.size > _LARGEST_LISTED_TENSOR and has_raw_form:
        content = f'"0x{array.tobytes().hex().upper()}"'
    else:
        content = _nested_text(array)
    return f"dense<{content}> : {type_}"
