"""A process that holds one engine with one model, and times its calls when its turn comes."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from benchmarks import engines

TURNS = 8
TURN_SECONDS = 0.15
PAUSE_SECONDS = 0.1
"""Long enough for the threads of an engine that has just run to go to sleep."""

_GLANCE_SECONDS = 0.012
"""A few of the kernel's ticks, since it accounts for a running thread only at those."""

_Result = TypeVar("_Result")

loaded: dict[str, Callable[[], Any]] = {}
"""In a worker: the model's call, with its inputs."""


class Worker:
    """The process starts when it is first needed, and again after `close`."""

    def __init__(self, setting: engines.Setting) -> None:
        self.setting = setting
        self._process: ProcessPoolExecutor | None = None

    def submit(self, function: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        if self._process is None:
            spawn = multiprocessing.get_context("spawn")
            self._process = ProcessPoolExecutor(1, spawn, engines.set_environment, (self.setting,))
        return self._process.submit(function, *arguments)

    def run(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        return self.submit(function, *arguments).result()

    def close(self) -> None:
        if self._process is not None:
            self._process.shutdown()
        self._process = None


def apart(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls `function` in a new process, which takes its imports and its memory with it."""
    with contextlib.closing(Worker(engines.Setting(1))) as worker:
        return worker.run(function, *arguments)


def load(engine: str, path: Path, setting: engines.Setting, inputs: Sequence[np.ndarray]) -> Any:
    """Replaces the worker's model, and returns the result of its first call."""
    loaded.clear()
    return hold(engines.ENGINES[engine].load(path, setting), inputs)


def hold(call: engines.Call, inputs: Sequence[np.ndarray]) -> Any:
    loaded["call"] = functools.partial(call, *inputs)
    return loaded["call"]()


def take_turn(seconds: float = TURN_SECONDS) -> list[float]:
    """The seconds of each call, but for a first one that only warmed the caches for many more."""
    call, times = loaded["call"], list[float]()
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return times[1:] if len(times) > 2 else times


def cpu_share(seconds: float) -> float:
    """The share of a core that the process uses while its main thread sleeps."""
    before = time.process_time()
    time.sleep(seconds)
    return (time.process_time() - before) / seconds


def settle() -> None:
    """Waits, for a second at most, until no thread of the engine still spins."""
    end = time.perf_counter() + 1
    while cpu_share(_GLANCE_SECONDS) > 0.1 and time.perf_counter() < end:
        pass
