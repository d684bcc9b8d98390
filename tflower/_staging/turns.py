"""Lets a call with state give up its turn while it compiles, so that no other call waits for that.

A call changes the state only as it ends. If another has done so meanwhile, it starts again, and
then finds the code. This does not import the compiler.
"""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

_current: ContextVar[Turn | None] = ContextVar("turn", default=None)


class Overtaken(BaseException):
    """The call must start again. It is no `Exception`, so that nothing takes it for a fault."""


class Turn:
    """Holds `lock` for one attempt at a call. `contents` lists all that other calls may replace."""

    def __init__(
        self, lock: threading.RLock, contents: Callable[[], Sequence[object]], is_kept: bool
    ) -> None:
        self._lock, self._contents, self.is_kept = lock, contents, is_kept
        self.is_held = False

    def __enter__(self) -> None:
        self._take()
        self._token = _current.set(self)

    def __exit__(self, *failure: object) -> None:
        _current.reset(self._token)
        if self.is_held:
            self._lock.release()

    def _take(self) -> None:
        self.is_held = self._lock.acquire()

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        before = self._contents()
        self.is_held = False
        self._lock.release()
        try:
            yield
        finally:
            self._take()
        after = self._contents()
        if len(before) != len(after) or not all(map(operator.is_, before, after)):
            raise Overtaken


def turn_aside() -> contextlib.AbstractContextManager[None]:
    """For a compile in the middle of a call, which must not touch the state."""
    turn = _current.get()
    return turn.aside() if turn and turn.is_held and not turn.is_kept else contextlib.nullcontext()


def keep_turn() -> None:
    """Tells that the call is about to do what must not happen twice."""
    if turn := _current.get():
        turn.is_kept = True
