"""The passes that `tflower opt` can run by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tflower_compiler.ir.operations import Module

Pass = Callable[..., Module]
"""Takes a module, which it may change, and returns the result.

Its keyword-only parameters are its options, and its docstring's first line is its help.
"""

_Pass = TypeVar("_Pass", bound=Pass)

PASSES: dict[str, Pass] = {}


def register_pass(*names: str) -> Callable[[_Pass], _Pass]:
    """Lists the decorated function under `names`, the usual one first."""

    def register(function: _Pass) -> _Pass:
        PASSES.update(dict.fromkeys(names, function))
        return function

    return register
