"""A long-lived process for work that may crash or hang."""

from __future__ import annotations

import faulthandler
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, TypeVar

_T = TypeVar("_T")


class WorkerLost(Exception):
    """The message says whether it crashed or hung."""


class Worker:
    """Starts on first use, and again after it is lost. `patience` is in seconds for each item."""

    def __init__(self, patience: int = 120) -> None:
        self._patience = patience
        self._process: Any = None

    def run(self, task: Callable[..., Iterator[_T]], *arguments: Any) -> Iterator[_T]:
        """What `task` yields in the other process. Take it all before the next run."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            with theirs:
                self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
                self._process.start()
        self._connection.send((task, arguments))
        while (item := self._receive()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None

    def _receive(self) -> Any:
        # Many short waits, so that the time for which a run is suspended does not count.
        if not any(self._connection.poll(1) for _ in range(self._patience)):
            self.close()
            raise WorkerLost(f"no answer in {self._patience} s")
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode
            self.close()
            raise WorkerLost(signal.strsignal(-code) if code < 0 else f"exit {code}") from None


def _serve(connection: Connection) -> None:
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        try:
            task, arguments = connection.recv()
        except EOFError:
            return
        try:
            for item in task(*arguments):
                connection.send(item)
        except Exception as error:
            connection.send(RuntimeError(f"{task.__name__} failed in the worker: {error!r}"))
        else:
            connection.send(None)
