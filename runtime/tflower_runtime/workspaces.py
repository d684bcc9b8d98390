"""The memory and the threads that native code needs only while a call lasts."""

from __future__ import annotations

import weakref
from collections.abc import Iterator

import numpy as np

from tflower_runtime import native
from tflower_runtime.host import at_fork
from tflower_runtime.thread_pool import ThreadPool, available_threads

_RECORD_BYTES = 2 * native.ALIGNMENT
"""Room for the `%Call` of `python_calls.ll`, away from the lines that other threads write to."""

_all_workspaces: weakref.WeakSet[Workspace] = weakref.WeakSet()


class Workspace:
    """An arena and a thread pool, which serve one call at a time, of any program.

    Native code marks the `record` as busy for the length of a call. It does so while it holds the
    GIL, so that taking a workspace needs no lock, and no interrupt can leave one taken.
    """

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPool(threads)
        self.clear()
        _all_workspaces.add(self)

    def clear(self) -> None:
        """Makes it free and empty. A call that is under way keeps what it was given."""
        context = bytes(native.Context(self._pool.address))
        self.record = native.aligned_bytes(_RECORD_BYTES)
        self.record[: len(context)] = np.frombuffer(context, np.uint8)
        self.arena = native.aligned_bytes(native.ALIGNMENT)

    def arena_of(self, size: int) -> np.ndarray:
        """The arena, which grows to at least `size` bytes."""
        arena = self.arena
        if arena.size < size:
            arena = self.arena = native.aligned_bytes(size)
        return arena


class Workspaces:
    """One workspace for each call that has run beside others. All of a module's code uses them."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or available_threads()
        self._made: list[Workspace] = []

    def __iter__(self) -> Iterator[Workspace]:
        """Those that there are, the one with most threads first, and then new ones without end."""
        yield from self._made
        while True:
            # The n-th of the calls that run together gets an n-th of the cores. With a full pool
            # each, a server's threads would multiply by its cores.
            earlier = len(self._made)
            share = max(available_threads() // (earlier + 1), 1) if earlier else self.threads
            self._made.append(workspace := Workspace(min(share, self.threads)))
            yield workspace

    def free_spares(self) -> None:
        """Keeps only the first. The others end as soon as no call is using them."""
        del self._made[1:]


def _after_fork() -> None:
    """The calls of other threads never end in a forked child."""
    for workspace in _all_workspaces:
        workspace.clear()


at_fork(after_in_child=_after_fork)
