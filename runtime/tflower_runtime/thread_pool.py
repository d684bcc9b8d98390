"""Owns native threads. `thread_pool.ll` says how they share work."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from tflower_runtime.cpu_quota import quota_in_cores
from tflower_runtime.errors import InputError
from tflower_runtime.host import IS_LINUX, at_fork
from tflower_runtime.native import aligned_bytes
from tflower_runtime.support import Support, support

MOST_THREADS = 1024
"""A judgement: as many cores as glibc's `cpu_set_t` names. Far more would use up the threads that
the system allows all of a user's processes."""

# The layout that the head of thread_pool.ll describes.
_LINE_BYTES = 128
_SHARED_LINES = 2

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_pools: weakref.WeakSet[ThreadPool] = weakref.WeakSet()


def available_threads() -> int:
    """The cores that this process may run on, or as many as its quota keeps busy."""
    if not IS_LINUX:
        return min(os.cpu_count() or 1, MOST_THREADS)
    return min(len(os.sched_getaffinity(0)), quota_in_cores() or MOST_THREADS)


def on_all_cores(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """`function` of each item, for work such as hashing that releases the GIL."""
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(available_threads()) as pool:
        return list(pool.map(function, items))


def check_threads(threads: Any) -> None:
    """For what a user gives as `threads`."""
    if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
        raise InputError(f"threads must be a positive integer, not {threads!r}")
    if threads is not None and threads > MOST_THREADS:
        raise InputError(f"threads must be at most {MOST_THREADS}, not {threads}")


def pool_bytes(threads: int) -> int:
    """The memory that `thread_pool.ll` needs."""
    return (_SHARED_LINES + threads) * _LINE_BYTES


class ThreadPool:
    """One call at a time may use a pool. Its workers sleep when idle, and end with it."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._memory = aligned_bytes(pool_bytes(self.threads))
        self.address: int = self._memory.ctypes.data
        self._start()
        _pools.add(self)
        weakref.finalize(self, _stop, support(), self._memory)

    def _start(self) -> None:
        self._memory[:] = 0
        support().start_pool(self.address, self.threads)


def _stop(functions: Support, memory: np.ndarray) -> None:
    functions.stop_pool(memory.ctypes.data)


def _restart_pools() -> None:
    """A forked child has none of its parent's threads."""
    for pool in _pools:
        pool._start()


at_fork(after_in_child=_restart_pools)
