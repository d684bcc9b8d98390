"""Scalar expressions. Equal expressions are one object, so `is` compares them whole.

| op | args | data |
|---|---|---|
| `const` | | the number |
| `var` | | name and extent: an index in `range(extent)` |
| `lane` | | name and extent: as `var`, but across the lanes of a vector |
| `local` | its lane, if it is a vector | the name of a variable of the `loops` level |
| `load` | flat index, validity | the tensor or buffer. An invalid load may give anything |
| `affine` | indices | a coefficient for each, then a constant |
| `floordiv`, `mod` | an index | the positive divisor |
| `reduce` | body, then the variables that it binds | one of `REDUCTIONS` |
| `select`, `cast`, `bitcast`, and `OPERATIONS` | operands | |

An extent, a coefficient, a constant term or a divisor may be a `sizes.Size`. One that stands alone
is an `affine` without indices.
"""

from __future__ import annotations

import functools
import weakref
import zlib
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tflower_compiler.expr import sizes
from tflower_compiler.expr.scalars import BOOL, INDEX, Scalar

_LARGEST_SIZED = 2**56
"""Sizes multiply to bounds that no call reaches, since `Layout` refuses tensors past the limit."""
_LARGEST_HALF = 65504
_NO_VARIABLES: frozenset[Expr] = frozenset()


class _Entry(weakref.ref["Expr"]):
    """A `WeakValueDictionary` of nodes would take a tenth of a compile."""

    __slots__ = ("key",)
    key: tuple[Any, ...]


_INTERNED: dict[tuple[Any, ...], _Entry] = {}


def _forget(entry: _Entry, table: dict[tuple[Any, ...], _Entry] = _INTERNED) -> None:
    """Nodes also die while Python shuts down, when this module's names are gone."""
    if table.get(entry.key) is entry:
        table.pop(entry.key, None)


class Expr:
    """A node of an expression. Its operators simplify as they build."""

    __slots__ = (
        "__weakref__",
        "args",
        "data",
        "depth",
        "digest",
        "has_load",
        "high",
        "is_sized",
        "lane",
        "low",
        "nesting",
        "op",
        "type",
        "variables",
    )
    __array_ufunc__ = None

    op: str
    type: Scalar
    args: tuple[Expr, ...]
    data: Any
    low: int
    high: int
    """Inclusive bounds on the value, for all types but floats."""
    variables: frozenset[Expr]
    """The free `var` and `lane` nodes."""
    lane: Expr | None
    """The lane variable, if this expression is a vector."""
    is_sized: bool
    """Whether a symbolic size is in it. `low` and `high` are then far apart: see `size_bounds`."""
    has_load: bool
    depth: int
    nesting: int
    """How many reductions deep the expression goes."""
    digest: int
    """A hash that is the same in every process, to put terms in a stable order."""

    # Simplifying makes nodes, so it stands above this module: `operators.py` fills these in.
    __add__: ClassVar[_Binary]
    __radd__: ClassVar[_Binary]
    __sub__: ClassVar[_Binary]
    __rsub__: ClassVar[_Binary]
    __mul__: ClassVar[_Binary]
    __rmul__: ClassVar[_Binary]
    __truediv__: ClassVar[_Binary]
    __rtruediv__: ClassVar[_Binary]
    __and__: ClassVar[_Binary]
    __or__: ClassVar[_Binary]
    __xor__: ClassVar[_Binary]
    __lshift__: ClassVar[_Binary]
    __rshift__: ClassVar[_Binary]
    __lt__: ClassVar[_Binary]
    __le__: ClassVar[_Binary]
    __gt__: ClassVar[_Binary]
    __ge__: ClassVar[_Binary]
    eq: ClassVar[_Binary]
    ne: ClassVar[_Binary]
    __floordiv__: ClassVar[Callable[[Expr, int], Expr]]
    __mod__: ClassVar[Callable[[Expr, int], Expr]]
    __neg__: ClassVar[Callable[[Expr], Expr]]
    __abs__: ClassVar[Callable[[Expr], Expr]]
    __invert__: ClassVar[Callable[[Expr], Expr]]

    @property
    def is_const(self) -> bool:
        return self.op == "const"

    @property
    def extent(self) -> int:
        """The number of values that a variable takes."""
        extent: int = self.data[1] if self.op == "var" else self.high + 1
        return extent

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value; use select, & and |")

    def __repr__(self) -> str:
        parts = [*map(repr, self.args), *([] if self.data is None else [repr(self.data)])]
        return f"{self.op}({', '.join(parts)})"


Terms = dict[Expr, int]
Operand = Expr | int | float
_Binary = Callable[[Expr, Operand], Expr]


@functools.cache
def _name_digest(name: str) -> int:
    return zlib.crc32(name.encode())


def node(
    op: str,
    type_: Scalar,
    args: tuple[Expr, ...] = (),
    data: Any = None,
    bounds: tuple[int, int] | None = None,
) -> Expr:
    """The node as given, unsimplified. `bounds` that the type cannot hold are dropped."""
    key = (op, type_, args, data.hex() if isinstance(data, float) else data)
    entry = _INTERNED.get(key)
    if entry is not None and (found := entry()) is not None:
        return found
    made = Expr()
    made.op, made.type, made.args, made.data = op, type_, args, data
    kind = type(data)
    is_sized = kind is sizes.Size or (kind is tuple and sizes.Size in map(type, data))
    variables, depth, nesting, digest = _NO_VARIABLES, 0, 0, _name_digest(op)
    lane, has_load = None, op == "load"
    # Compile time goes here more than anywhere else, and comparing is quicker than calling `max`.
    for arg in args:
        if not arg.variables <= variables:
            variables = variables | arg.variables if variables else arg.variables
        if arg.depth > depth:
            depth = arg.depth
        if arg.nesting > nesting:
            nesting = arg.nesting
        if lane is None:
            lane = arg.lane
        if arg.is_sized:
            is_sized = True
        if arg.has_load:
            has_load = True
        digest = hash((digest, arg.digest))
    if bounds is not None and is_sized and type_ is INDEX:
        bounds = max(bounds[0], -_LARGEST_SIZED), min(bounds[1], _LARGEST_SIZED)
    if bounds is None or bounds[0] < type_.low or bounds[1] > type_.high:
        made.low, made.high = type_.low, type_.high
    else:
        made.low, made.high = bounds
    if op == "var" or op == "lane":
        variables, digest = frozenset([made]), _name_digest(data[0])
        lane = made if op == "lane" else None
    elif op == "reduce":
        variables, nesting = variables.difference(args[1:]), nesting + 1
        lane = lane if lane in variables else None
    elif data is not None and isinstance(data, (int, tuple)):
        digest = hash((digest, data))
    made.variables, made.depth, made.nesting = variables, depth + 1, nesting
    made.lane, made.is_sized, made.has_load = lane, is_sized, has_load
    made.digest = digest
    entry = _Entry(made, _forget)
    entry.key = key
    # Threads that pack weights make nodes too, and all must get the same one.
    if (found := _INTERNED.setdefault(key, entry)()) is not None:
        return found
    _INTERNED[key] = entry
    return made


def const(value: Any, type_: Scalar = INDEX) -> Expr:
    """`value` rounded or wrapped to `type_`."""
    if type(value) is sizes.Size:
        index = node("affine", INDEX, data=(value,), bounds=sizes.bounds(value))
        ends = None if type_.is_float else (index.low, index.high)
        return index if type_ is INDEX else node("cast", type_, (index,), bounds=ends)
    if type_.is_float:
        # Silencing NumPy takes longer than the rest, and every float type holds so much.
        if type(value) in (int, float) and abs(value) <= _LARGEST_HALF:
            return node("const", type_, (), float(type_.dtype.type(value)))
        with np.errstate(over="ignore"):
            return node("const", type_, data=float(type_.dtype.type(value)))
    number = (int(value) - type_.low) % (type_.high - type_.low + 1) + type_.low
    return node("const", type_, data=number, bounds=(number, number))


def variable(name: str, extent: int) -> Expr:
    """An index in `range(extent)`, which is just 0 when there is no other."""
    if type(extent) is sizes.Size:
        return node("var", INDEX, (), (name, extent), (0, sizes.bounds(extent)[1] - 1))
    return ZERO if extent == 1 else node("var", INDEX, (), (name, extent), (0, extent - 1))


def lane(count: int) -> Expr:
    """The vector (0, 1, ..., count - 1). Whatever depends on it is a vector too."""
    if count == 1:
        return ZERO
    return node("lane", INDEX, data=(f"lane{count}", count), bounds=(0, count - 1))


def local(name: str, type_: Scalar, lanes: int = 1) -> Expr:
    return node("local", type_, (lane(lanes),) if lanes > 1 else (), name)


ZERO = const(0)
TRUE = const(True, BOOL)
FALSE = const(False, BOOL)


def load(source: Any, type_: Scalar, index: Expr, valid: Expr = TRUE) -> Expr:
    return const(0, type_) if valid is FALSE else node("load", type_, (index, valid), source)


def terms_of(index: Expr) -> tuple[Terms, int]:
    """`index` as a coefficient for each of its atoms, and a constant."""
    if index.op == "affine":
        return dict(zip(index.args, index.data)), index.data[-1]
    return ({}, index.data) if index.op == "const" else ({index: 1}, 0)
