"""Remembers index arithmetic for the length of a compile, whose layers mostly repeat it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from tflower_compiler.expr.nodes import Expr

_Function = TypeVar("_Function", bound=Callable[..., Any])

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
    would keep their tensors alive.
    """

    @functools.wraps(function)
    def recall(*arguments: Any) -> Any:
        results = _RESULTS.get()
        if results is None or not _are_plain(arguments):
            return function(*arguments)
        key = function, arguments
        if key not in results:
            results[key] = function(*arguments)
        return results[key]

    return cast(_Function, recall)


def _are_plain(items: tuple[Any, ...]) -> bool:
    for item in items:
        if type(item) is Expr:
            if item.is_sized or item.has_load:
                return False
        elif type(item) is not int and not (type(item) is tuple and _are_plain(item)):
            return False
    return True
