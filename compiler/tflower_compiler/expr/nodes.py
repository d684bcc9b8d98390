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
"""

from __future__ import annotations

import functools
import weakref
import zlib
from typing import Any

import numpy as np

from tflower_compiler.expr import algebra
from tflower_compiler.expr.scalars import BOOL, INDEX, Scalar

_NO_VARIABLES: frozenset[Expr] = frozenset()
_INTERNED: weakref.WeakValueDictionary[tuple[Any, ...], Expr] = weakref.WeakValueDictionary()


class Expr:
    """A node of an expression. Its operators simplify as they build."""

    __slots__ = (
        "__weakref__",
        "args",
        "data",
        "depth",
        "digest",
        "high",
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
    depth: int
    nesting: int
    """How many reductions deep the expression goes."""
    digest: int
    """A hash that is the same in every process, to put terms in a stable order."""

    @property
    def is_const(self) -> bool:
        return self.op == "const"

    @property
    def extent(self) -> int:
        """The number of values that a variable takes."""
        return self.high + 1

    def __add__(self, other: Operand) -> Expr:
        return algebra.apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return algebra.apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return algebra.apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return algebra.apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return algebra.apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return algebra.apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return algebra.apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return algebra.apply("div", other, self)

    def __floordiv__(self, divisor: int) -> Expr:
        return algebra.floor_divide(self, divisor)

    def __mod__(self, divisor: int) -> Expr:
        return algebra.modulo(self, divisor)

    def __neg__(self) -> Expr:
        return algebra.apply("neg", self)

    def __abs__(self) -> Expr:
        return algebra.apply("abs", self)

    def __and__(self, other: Operand) -> Expr:
        return algebra.apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return algebra.apply("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return algebra.apply("xor", self, other)

    def __invert__(self) -> Expr:
        return self ^ (-1 if self.type.is_signed else self.type.high)

    def __lshift__(self, other: Operand) -> Expr:
        return algebra.apply("shl", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return algebra.apply("shr", self, other)

    def __lt__(self, other: Operand) -> Expr:
        return algebra.apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return algebra.apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return algebra.apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return algebra.apply("le", other, self)

    def eq(self, other: Operand) -> Expr:
        return algebra.apply("eq", self, other)

    def ne(self, other: Operand) -> Expr:
        return algebra.apply("ne", self, other)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value; use select, & and |")

    def __repr__(self) -> str:
        parts = [*map(repr, self.args), *([] if self.data is None else [repr(self.data)])]
        return f"{self.op}({', '.join(parts)})"


Operand = Expr | int | float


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
    found = _INTERNED.get(key)
    if found is not None:
        return found
    made = Expr()
    made.op, made.type, made.args, made.data = op, type_, args, data
    if bounds is None or bounds[0] < type_.low or bounds[1] > type_.high:
        bounds = type_.low, type_.high
    made.low, made.high = bounds
    variables, depth, nesting, digest = _NO_VARIABLES, 0, 0, _name_digest(op)
    lane = made if op == "lane" else None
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
        digest = hash((digest, arg.digest))
    if op in ("var", "lane"):
        variables, digest = frozenset([made]), _name_digest(data[0])
    elif op == "reduce":
        variables, nesting = variables.difference(args[1:]), nesting + 1
        lane = lane if lane in variables else None
    elif isinstance(data, (int, tuple)):
        digest = hash((digest, data))
    made.variables, made.depth, made.nesting, made.digest = variables, depth + 1, nesting, digest
    made.lane = lane
    _INTERNED[key] = made
    return made


def const(value: Any, type_: Scalar = INDEX) -> Expr:
    """`value` rounded or wrapped to `type_`."""
    if type_.is_float:
        with np.errstate(over="ignore"):
            return node("const", type_, data=float(type_.dtype.type(value)))
    number = (int(value) - type_.low) % (type_.high - type_.low + 1) + type_.low
    return node("const", type_, data=number, bounds=(number, number))


def variable(name: str, extent: int) -> Expr:
    """An index in `range(extent)`, which is just 0 when there is no other."""
    return node("var", INDEX, data=(name, extent), bounds=(0, extent - 1)) if extent != 1 else ZERO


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
