"""Reads what a lowering or a host step takes from its signature, and holds an op to that.

The function can then trust its annotations, and a `TypeError` in it is a fault of our own.
"""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import numpy as np

from tflower_compiler.ir.definitions import verify_operand_count
from tflower_compiler.ir.kinds import Kind, kind_of
from tflower_compiler.ir.operations import Op
from tflower_runtime.errors import InvalidModelError

_T = TypeVar("_T")


@dataclass(frozen=True)
class OperandParameter:
    """A positional parameter. `kind` is its class, once lists, None and `Constant` are off."""

    name: str
    kind: Any
    is_constant: bool
    is_optional: bool
    is_list: bool
    is_starred: bool
    takes_sizes: bool

    @classmethod
    def of(cls, parameter: inspect.Parameter, hint: Any) -> OperandParameter:
        is_list = typing.get_origin(hint) is list
        if is_list:
            [hint] = typing.get_args(hint)
        is_optional = typing.get_origin(hint) in (typing.Union, types.UnionType)
        if is_optional:
            [hint] = [member for member in typing.get_args(hint) if member is not type(None)]
        is_constant = typing.get_origin(hint) is Annotated
        hint, *notes = typing.get_args(hint) if is_constant else [hint]
        is_starred = parameter.kind is parameter.VAR_POSITIONAL
        kind = typing.get_origin(hint) or hint
        takes_sizes = kind in (int, tuple) or "sizes" in notes
        return cls(parameter.name, kind, is_constant, is_optional, is_list, is_starred, takes_sizes)

    def absent(self) -> Any:
        """What it takes where the op has no operand for it, if it can do without."""
        if not self.is_optional and self.kind is not Any:
            raise InvalidModelError(f"the operand {self.name!r} is missing")
        return None


@dataclass(frozen=True)
class _AttributeParameter:
    name: str
    kind: Kind
    is_required: bool
    class_: Any

    @classmethod
    def of(cls, parameter: inspect.Parameter, hint: Any) -> _AttributeParameter:
        is_required = parameter.default is parameter.empty
        return cls(parameter.name, kind_of(hint), is_required, typing.get_origin(hint) or hint)

    def read(self, op: Op) -> Any:
        """Its value in `op`, as the annotated class where files have several for one kind."""
        value = op[self.name]
        self.kind.require(self.name, value)
        if isinstance(value, np.ndarray) and self.class_ in (tuple, list, Sequence):
            value = value.ravel().tolist()
        if isinstance(value, list) and self.class_ is tuple:
            return tuple(value)
        if isinstance(value, bytes) and self.class_ is str:
            return value.decode(errors="surrogateescape")
        return value


class Signature:
    """Calls one function on the parts of an op."""

    def __init__(self, function: Callable[..., Any], provided: Collection[str]) -> None:
        """`provided` names the keywords that are no attributes, and that `call` is given."""
        parameters = inspect.signature(function).parameters
        hints = _hints(function, parameters.keys() - provided)
        self._function = function
        self.provided = [name for name in provided if name in parameters]
        self._operands: list[OperandParameter] = []
        self._attributes: list[_AttributeParameter] = []
        for name, parameter in parameters.items():
            if name in provided or parameter.kind is parameter.VAR_KEYWORD:
                continue
            if parameter.kind is parameter.KEYWORD_ONLY:
                self._attributes.append(_AttributeParameter.of(parameter, hints.get(name, Any)))
            else:
                self._operands.append(OperandParameter.of(parameter, hints[name]))

    def arguments(
        self, op: Op, operands: Sequence[_T], bind: Callable[[OperandParameter, _T], Any]
    ) -> list[Any]:
        """Deals `operands` out to the parameters. `bind` gives what one takes for its operand."""
        arguments: list[Any] = []
        start = 0
        for position, parameter in enumerate(self._operands, 1):
            if parameter.is_list or parameter.is_starred:
                verify_operand_count(op)
                end = max(len(operands) - (len(self._operands) - position), start)
                bound = [bind(parameter, operand) for operand in operands[start:end]]
                arguments += [bound] if parameter.is_list else bound
                start = end
            elif start < len(operands):
                arguments.append(bind(parameter, operands[start]))
                start += 1
            else:
                arguments.append(parameter.absent())
        if start < len(operands):
            raise InvalidModelError(f"{len(operands)} operands are too many")
        return arguments

    def call(self, arguments: Sequence[Any], **provided: Any) -> list[Any]:
        """Returns a list of results. The attributes are those of `provided["op"]`."""
        keywords = self.attributes(provided["op"]) | {x: provided[x] for x in self.provided}
        return results_of(self._function(*arguments, **keywords))

    def attributes(self, op: Op) -> dict[str, Any]:
        return {
            attribute.name: attribute.read(op)
            for attribute in self._attributes
            if attribute.is_required or attribute.name in op.attributes
        }


def results_of(returned: Any) -> list[Any]:
    if returned is None:
        return []
    return list(returned) if isinstance(returned, (list, tuple)) else [returned]


def _hints(function: Callable[..., Any], names: Collection[str]) -> dict[str, Any]:
    """The annotations of `names` alone, since the others may use what only mypy imports."""
    plain = inspect.unwrap(function)
    wanted = {name: hint for name, hint in plain.__annotations__.items() if name in names}
    holder = types.SimpleNamespace(__annotations__=wanted)
    return typing.get_type_hints(holder, plain.__globals__, include_extras=True)
