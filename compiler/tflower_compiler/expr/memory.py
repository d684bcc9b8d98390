"""Remembers results for the length of a compile, whose layers and passes repeat much work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from tflower_compiler.expr.nodes import Expr

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")

_UNKNOWN = object()
_RESULTS: ContextVar[dict[Any, Any] | None] = ContextVar("results", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """Inside, the `remembered` functions keep their results."""
    outer = _RESULTS.get()
    token = _RESULTS.set({} if outer is None else outer)
    try:
        yield
    finally:
        _RESULTS.reset(token)


def remembered(function: _Function) -> _Function:
    """For a function of indices, numbers and tuples of those, whose result never changes.

    It is always called for symbolic sizes, for which it may add a guard, and for loads, which
    seldom come again.
    """

    @functools.wraps(function)
    def recall(*arguments: Any) -> Any:
        return recalled(function, *arguments) if _are_plain(arguments) else function(*arguments)

    return cast(_Function, recall)


def recalled(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """The result of a call that adds no guard, and always gives the same."""
    if (results := _RESULTS.get()) is None:
        return function(*arguments)
    key = function, arguments
    if (result := results.get(key, _UNKNOWN)) is _UNKNOWN:
        result = results[key] = function(*arguments)
    return cast(_Result, result)


def _are_plain(items: tuple[Any, ...]) -> bool:
    for item in items:
        if type(item) is Expr:
            if item.is_sized or item.has_load:
                return False
        elif type(item) is not int and not (type(item) is tuple and _are_plain(item)):
            return False
    return True
