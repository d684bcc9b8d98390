"""Lowerings are functions, and their signatures say what they need.

    @lowers("tf.ConcatV2")
    def concat(values: list[Value], axis: Constant[int], *, op: Op) -> Value: ...

Positional parameters take the operands:

| annotation | receives |
|---|---|
| a `Value` class | the converted operand, which has a static shape |
| `Constant[T]` | its value as `int`, `float`, `bool`, `bytes`, `tuple[int, ...]` or `np.ndarray` |
| `SizeArray` | its value as an array that may hold symbolic sizes, as integers and tuples may |
| `list[X]`, or `*args` | as many operands as the other parameters leave |
| a `Handle` class, `Any` | whatever the producer's lowering returned |
| `X | None` | None where the operand is absent or has the type `none` |

Keyword-only parameters take the attributes of the same name; `op` takes the source op itself.
An op whose operands or attributes are not as annotated is refused before the function runs.
The function returns a value for each result, or raises `Declined` with the reason.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import numpy as np

from tflower_compiler.expr.sizes import whole
from tflower_compiler.ir.builder import Value
from tflower_compiler.ir.operations import Op, type_of
from tflower_compiler.ir.signatures import OperandParameter, Signature
from tflower_compiler.ir.types import NONE, Type
from tflower_runtime.errors import InvalidModelError

_T = TypeVar("_T")
_Function = TypeVar("_Function", bound=Callable[..., Any])

Constant = Annotated[_T, "constant"]
"""An operand whose value must be known while compiling."""
SizeArray = Annotated[np.ndarray, "constant", "sizes"]
"""As `Constant[np.ndarray]`, but an array of Python objects if some are symbolic sizes."""

_ConstantReader = Callable[[Value], np.ndarray | None]


class Declined(Exception):
    """A lowering does not apply, for the reason given."""


class NotConstant(Declined):
    """A lowering would apply if these values were known."""

    def __init__(self, reason: str, values: Sequence[Value]) -> None:
        super().__init__(reason)
        self.values = values


class Blocked(Declined):
    """An operand comes from an op that was not converted, so its shape or kind is unknown."""


class Handle:
    """What a lowering returns for a result that is no tensor, such as a variable or a list."""

    def materialize(self) -> Value:
        """Emits source ops that rebuild this handle, for a user that stays unconverted."""
        raise NotImplementedError


@dataclass(frozen=True)
class Pattern:
    """One way to lower an op. `generates` names the source ops that it emits in turn."""

    function: Callable[..., Any]
    generates: tuple[str, ...] = ()
    benefit: int = 1

    @functools.cached_property
    def _signature(self) -> Signature:
        return Signature(self.function, provided=["op"])

    def apply(self, op: Op, operands: Sequence[Any], read: _ConstantReader) -> list[Any]:
        """Calls the function on the converted `operands` of `op`."""
        missing: list[tuple[str, Value]] = []

        def bind(parameter: OperandParameter, operand: tuple[Any, Type]) -> Any:
            value = _operand(parameter, *operand)
            if value is None or not parameter.is_constant:
                return value
            if (array := read(value)) is None:
                missing.append((repr(parameter.name), value))
                return None
            if array.dtype != value.dtype and not parameter.takes_sizes:
                array = array.astype(value.dtype)
            return _constant(parameter, array, value.dtype)

        declared = list(zip(operands, map(type_of, op.inputs), strict=True))
        arguments = self._signature.arguments(op, declared, bind)
        if missing:
            names, values = zip(*missing)
            listed = " and ".join(dict.fromkeys(names))
            raise NotConstant(f"its operand {listed} must be constant", list(values))
        return self._signature.call(arguments, op=op)


def _operand(parameter: OperandParameter, value: Any, declared: Type) -> Any:
    """A converted operand as the class that `parameter` takes. `declared` is its source type."""
    if declared == NONE:
        return parameter.absent()
    if parameter.kind is Any:
        return value
    if issubclass(parameter.kind, Handle):
        if not isinstance(value, parameter.kind):
            raise Blocked(f"its operand {parameter.name!r} is not known")
        return value
    if isinstance(value, Handle):
        raise Declined(f"its operand {parameter.name!r} is not a tensor")
    if not value.type.is_static:
        raise Blocked(f"the shape of its operand {parameter.name!r} is not known")
    return value if parameter.is_constant else parameter.kind.adopt(value, declared)


def _constant(parameter: OperandParameter, array: np.ndarray, dtype: np.dtype) -> Any:
    """The contents of an operand as the `T` of its `Constant[T]`. Only integers stay symbolic."""
    name, kind = parameter.name, parameter.kind
    if kind in (int, tuple) and array.size and dtype.kind not in "biu":
        raise InvalidModelError(f"the operand {name!r} must hold integers, not {dtype}")
    if kind is np.ndarray:
        if dtype.kind in "cO":
            raise InvalidModelError(f"the operand {name!r} must be real, not {Type.of(array)}")
        return array
    if kind is tuple:
        return tuple(array.ravel().tolist())
    if array.size != 1:
        raise InvalidModelError(f"{name!r} must be one value, not of shape {array.shape}")
    return whole(array.item()) if kind is int else kind(array.item())


class Patterns:
    """The lowerings of a set of ops. `a | b` is a new set with the patterns of both."""

    def __init__(self) -> None:
        self._by_op: dict[str, list[Pattern]] = {}
        self._ranked: dict[str, list[Pattern]] = {}

    def lowers(
        self, *names: str, generates: Iterable[str] = (), benefit: int = 1
    ) -> Callable[[_Function], _Function]:
        """Registers the decorated function for the ops `names`."""

        def register(function: _Function) -> _Function:
            for name in names:
                pattern = Pattern(function, tuple(generates), benefit)
                self._by_op.setdefault(name, []).append(pattern)
            self._ranked.clear()
            return function

        return register

    def __contains__(self, name: str) -> bool:
        return name in self._by_op

    def __or__(self, other: Patterns) -> Patterns:
        merged = self.without(())
        for name, patterns in other._by_op.items():
            merged._by_op.setdefault(name, []).extend(patterns)
        return merged

    def without(self, names: Iterable[str]) -> Patterns:
        dropped, rest = set(names), Patterns()
        rest._by_op = {name: [*found] for name, found in self._by_op.items() if name not in dropped}
        return rest

    @property
    def names(self) -> list[str]:
        return sorted(self._by_op)

    def ranked(self, name: str) -> list[Pattern]:
        """The shortest way to legal ops comes first, then the higher benefit, then the earlier."""
        if name not in self._ranked:
            self._ranked[name] = sorted(
                self._by_op.get(name, ()),
                key=lambda pattern: (self._depth(pattern, frozenset([name])), -pattern.benefit),
            )
        return self._ranked[name]

    def _depth(self, pattern: Pattern, visiting: frozenset[str]) -> float:
        depths = [0.0]
        for name in pattern.generates:
            ways = [] if name in visiting else self._by_op.get(name, [])
            depths.append(
                min((self._depth(way, visiting | {name}) for way in ways), default=np.inf)
            )
        return 1 + max(depths)
