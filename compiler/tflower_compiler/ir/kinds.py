"""Tells whether an attribute's value is of the kind that a type annotation stands for."""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tflower_compiler.expr.sizes import Size
from tflower_compiler.ir.attributes import Case, Dense, DialectAttribute, attribute_text
from tflower_compiler.ir.types import Type, is_float
from tflower_runtime.errors import InvalidModelError

_LONGEST_SHOWN = 60
"""Characters of a value in a message. A judgement, which keeps that to about one line."""


class Kind(NamedTuple):
    """A set of values, and what a message calls one of them and several."""

    one: str
    several: str
    accepts: Callable[[Any], bool]

    def require(self, name: str, value: Any) -> None:
        """Raises InvalidModelError unless the attribute `name` may have `value`."""
        if not self.accepts(value):
            text = f"a {Type.of(value)}" if isinstance(value, np.ndarray) else attribute_text(value)
            shown = text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
            raise InvalidModelError(f"its attribute {name!r} must be {self.one}, not {shown}")


def _instances(*classes: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, classes)


_is_integer = _instances(int, np.integer, np.bool_, Size)


def _is_number(value: Any) -> bool:
    if isinstance(value, np.generic) and is_float(value.dtype):
        return True
    return isinstance(value, float) or _is_integer(value)


_NAMED = {
    Any: Kind("anything", "anything", lambda value: True),
    bool: Kind("true or false", "booleans", lambda value: _is_integer(value) and value in (0, 1)),
    int: Kind("an integer", "integers", _is_integer),
    float: Kind("a number", "numbers", _is_number),
    # MLIR text has bytes for a string that is not UTF-8.
    str: Kind("a string", "strings", _instances(str, bytes)),
    bytes: Kind("bytes", "bytes", _instances(bytes)),
    types.NoneType: Kind("unit", "units", _instances(types.NoneType)),
    np.ndarray: Kind("a tensor", "tensors", _instances(np.ndarray)),
    Dense: Kind("a tensor", "tensors", _instances(Dense)),
    np.dtype: Kind("an element type", "element types", _instances(np.dtype)),
    Type: Kind("a tensor type", "tensor types", _instances(Type)),
    Case: Kind("a case of an enumeration", "cases of an enumeration", _instances(Case)),
}


@functools.cache
def kind_of(annotation: Any) -> Kind:
    """Files do not agree on how to write a list, so any sequence accepts all of the ways."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return _any_of(list(map(kind_of, arguments)))
    if origin in (tuple, list, Sequence, Iterable):
        return _list_of(kind_of(arguments[0]))
    if annotation in _NAMED:
        return _NAMED[annotation]
    class_ = origin or annotation
    name = f"#{class_.name}" if issubclass(class_, DialectAttribute) else class_.__name__
    return Kind(f"a {name}", name, _instances(class_))


def _any_of(kinds: Sequence[Kind]) -> Kind:
    return Kind(
        " or ".join(dict.fromkeys(kind.one for kind in kinds)),
        " or ".join(dict.fromkeys(kind.several for kind in kinds)),
        lambda value: any(kind.accepts(value) for kind in kinds),
    )


def _list_of(item: Kind) -> Kind:
    def accepts(value: Any) -> bool:
        is_vector = isinstance(value, np.ndarray) and value.ndim <= 1
        items = value.flat if is_vector else value
        return (is_vector or isinstance(value, tuple | list)) and all(map(item.accepts, items))

    return Kind(f"a list of {item.several}", f"lists of {item.several}", accepts)
