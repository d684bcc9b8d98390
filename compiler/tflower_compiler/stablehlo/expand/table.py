"""The table of expansions, each with the condition under which an op needs it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tflower_compiler import ir

Condition = Callable[[ir.Op], bool]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_EXPANSIONS: dict[str, list[tuple[Condition, ir.Patterns]]] = {}


def expands(*names: str, when: Condition = lambda op: True) -> Callable[[_Function], _Function]:
    """Registers a lowering for StableHLO's ops `names`, or ours. The first that applies wins."""

    def register(function: _Function) -> _Function:
        for name in (name if "." in name else f"stablehlo.{name}" for name in names):
            patterns = ir.Patterns()
            patterns.lowers(name)(function)
            _EXPANSIONS.setdefault(name, []).append((when, patterns))
        return function

    return register


def expansions(names: Iterable[str]) -> ir.Patterns:
    """As lowerings, for ops that always need theirs."""
    found = (patterns for name in names for _, patterns in _EXPANSIONS.get(name, ()))
    return functools.reduce(operator.or_, found)


def expansion_of(op: ir.Op) -> ir.Patterns | None:
    """The one pattern that expands `op`, if it needs that."""
    try:
        return next((found for when, found in _EXPANSIONS.get(op.name, ()) if when(op)), None)
    except Exception as error:
        ir.blame(op, error, list(op.operand_types))
