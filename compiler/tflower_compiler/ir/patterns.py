"""Lowerings are functions, and their signatures say what they need.

    @lowers("tf.ConcatV2")
    def concat(values: list[Value], axis: Constant[int], *, op: Op) -> Value: ...

Positional parameters take the operands:

| annotation | receives |
|---|---|
| a `Value` class | the converted operand, which has a static shape |
| `Constant[T]` | its value as `int`, `float`, `bool`, `bytes`, `tuple[int, ...]` or `np.ndarray` |
| `list[X]`, or `*args` | as many operands as the other parameters leave |
| a `Handle` class, `Any` | whatever the producer's lowering returned |
| `X | None` | None where the operand is absent or has the type `none` |

Keyword-only parameters take the attributes of the same name; `op` takes the source op itself.
The function returns a value for each result, or raises `Declined` with the reason.
"""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import numpy as np

from tflower_compiler.ir.builder import Value
from tflower_compiler.ir.operations import Op, type_of
from tflower_compiler.ir.types import NONE, Type
from tflower_runtime.errors import InvalidModelError

_T = TypeVar("_T")
_Function = TypeVar("_Function", bound=Callable[..., Any])

Constant = Annotated[_T, "constant"]
"""An operand whose value must be known while compiling."""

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
class _Operand:
    name: str
    kind: Any
    is_constant: bool
    is_optional: bool
    is_list: bool
    is_starred: bool

    @classmethod
    def of(cls, parameter: inspect.Parameter, hint: Any) -> _Operand:
        is_list = typing.get_origin(hint) is list
        if is_list:
            [hint] = typing.get_args(hint)
        is_optional = typing.get_origin(hint) in (typing.Union, types.UnionType)
        if is_optional:
            [hint] = [member for member in typing.get_args(hint) if member is not type(None)]
        is_constant = typing.get_origin(hint) is Annotated
        if is_constant:
            hint = typing.get_args(hint)[0]
        is_starred = parameter.kind is parameter.VAR_POSITIONAL
        kind = typing.get_origin(hint) or hint
        return cls(parameter.name, kind, is_constant, is_optional, is_list, is_starred)

    def bind(self, value: Any, declared: Type, read: _ConstantReader, missing: list[Value]) -> Any:
        if declared == NONE:
            if not self.is_optional and self.kind is not Any:
                raise InvalidModelError(f"the operand {self.name!r} is missing")
            return None
        if self.kind is Any:
            return value
        if issubclass(self.kind, Handle):
            if not isinstance(value, self.kind):
                raise Blocked(f"its operand {self.name!r} is not known")
            return value
        if isinstance(value, Handle):
            raise Declined(f"its operand {self.name!r} is not a tensor")
        if not value.type.is_static:
            raise Blocked(f"the shape of its operand {self.name!r} is not known")
        if not self.is_constant:
            return self.kind.adopt(value, declared)
        array = read(value)
        if array is None:
            missing.append(value)
            return None
        if self.kind is np.ndarray:
            return array
        if self.kind is tuple:
            return tuple(array.ravel().tolist())
        if array.size != 1:
            raise InvalidModelError(f"{self.name!r} must be one value, not of shape {array.shape}")
        return self.kind(array.item())


@dataclass(frozen=True)
class Pattern:
    """One way to lower an op. `generates` names the source ops that it emits in turn."""

    function: Callable[..., Any]
    generates: tuple[str, ...] = ()
    benefit: int = 1

    @functools.cached_property
    def _signature(self) -> tuple[list[_Operand], list[inspect.Parameter]]:
        hints = typing.get_type_hints(inspect.unwrap(self.function), include_extras=True)
        operands, keywords = [], []
        for parameter in inspect.signature(self.function).parameters.values():
            if parameter.kind is parameter.KEYWORD_ONLY:
                keywords.append(parameter)
            elif parameter.kind is not parameter.VAR_KEYWORD:
                operands.append(_Operand.of(parameter, hints[parameter.name]))
        return operands, keywords

    def apply(self, op: Op, operands: Sequence[Any], read: _ConstantReader) -> list[Any]:
        """Calls the function on the converted `operands` of `op`."""
        parameters, keywords = self._signature
        pending = [(value, type_of(old)) for value, old in zip(operands, op.operands, strict=True)]
        arguments: list[Any] = []
        missing: list[Value] = []
        names = []
        for position, parameter in enumerate(parameters):
            is_many = parameter.is_list or parameter.is_starred
            count = max(len(pending) - (len(parameters) - position - 1), 0) if is_many else 1
            taken = pending[:count] if pending or is_many else [(None, NONE)]
            del pending[:count]
            already_missing = len(missing)
            bound = [parameter.bind(value, declared, read, missing) for value, declared in taken]
            arguments += [bound] if parameter.is_list else bound
            if len(missing) > already_missing:
                names.append(repr(parameter.name))
        if pending:
            raise InvalidModelError(f"{len(op.operands)} operands are too many")
        if missing:
            raise NotConstant(f"its operand {' and '.join(names)} must be constant", missing)
        return call_with_attributes(self.function, arguments, keywords, op=op)


def call_with_attributes(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Sequence[inspect.Parameter],
    **given: Any,
) -> list[Any]:
    """Returns a list of results. Each of `keywords` is `given`, or an attribute of its `op`."""
    op = given["op"]
    options = {
        keyword.name: given[keyword.name] if keyword.name in given else op[keyword.name]
        for keyword in keywords
        if keyword.name in given
        or keyword.name in op.attributes
        or keyword.default is keyword.empty
    }
    results = function(*arguments, **options)
    if results is None:
        return []
    return list(results) if isinstance(results, list | tuple) else [results]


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
