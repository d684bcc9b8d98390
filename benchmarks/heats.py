"""Races engines on one model after another.

Each engine has a process for each number of threads. They load in parallel, and then take short
turns, so that all see the same machine and no engine's spinning threads slow another.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import cold_start, models, reference, workers
from benchmarks.engines import ENGINES, OURS, OURS_FROM_SAVED_MODEL, PEERS, Setting
from benchmarks.results import Build, Entry, Heat
from benchmarks.workers import Worker

_LEAST_TURNS = 3
_HEAT_SECONDS = 6
"""After `_LEAST_TURNS`, no new round of turns starts later than this."""

_FAR_SLOWER = 3
"""A peer this many times slower than the best stops after two turns."""


def _file(engine: str, name: str, avx2: bool) -> Path:
    return ENGINES[engine].file(name, avx2)


def _reason(error: BaseException) -> str:
    if isinstance(error, BrokenExecutor):
        return "its process crashed"
    return " ".join(str(error).split())[:200] or type(error).__name__


class Track:
    """The workers, which stay from model to model so that each engine is imported once."""

    def __init__(self, thread_counts: Sequence[int], avx2: bool, cores: int) -> None:
        self._thread_counts, self._avx2, self._cores = thread_counts, avx2, cores
        self._converter = Worker(Setting(cores))
        self._workers = {
            (engine, threads): Worker(Setting(threads, avx2))
            for engine in ENGINES
            for threads in thread_counts
        }

    def close(self) -> None:
        for worker in [self._converter, *self._workers.values()]:
            worker.close()

    def prepare(self, name: str, engines: Sequence[str]) -> dict[str, Path | str]:
        """For each engine, the file that it loads or the reason why there is none."""
        self._converter.run(reference.expected_of, name)
        files: dict[str, Path | str] = {}
        for engine in engines:
            if engine == OURS_FROM_SAVED_MODEL and not models.has_saved_model(name):
                continue
            try:
                files[engine] = self._converter.run(_file, engine, name, self._avx2)
            except Exception as error:
                files[engine] = _reason(error)
                if isinstance(error, BrokenExecutor):
                    self._converter.close()
        return files

    def race(
        self, name: str, engines: Sequence[str], on_build: Callable[[Build], None] | None = None
    ) -> list[Heat]:
        """A heat for each thread count. With `on_build`, tflower first compiles cold and alone."""
        files, expected = self.prepare(name, engines), reference.expected_of(name)
        path = models.tflite_file(name)
        inputs = reference.inputs_for(path)
        entries = {(engine, count): Entry() for engine in files for count in self._thread_counts}
        cold = (OURS, self._thread_counts[-1]) if on_build else None

        def first_result(engine: str, threads: int) -> Any:
            worker, file = self._workers[engine, threads], files[engine]
            if isinstance(file, str):
                raise LookupError(file)
            if on_build and (engine, threads) == cold:
                worker.close()
                result, build = worker.run(cold_start.load, file, worker.setting, inputs)
                on_build(build)
            else:
                result = worker.run(workers.load, engine, file, worker.setting, inputs)
            worker.run(workers.settle)
            return result

        def enter(key: tuple[str, int]) -> None:
            entry = entries[key]
            try:
                entry.deviation = expected.deviation(first_result(*key))
            except Exception as error:
                entry.failure = _reason(error)
                self._workers[key].close()
            else:
                tolerance = expected.peer_tolerance if key[0] in PEERS else expected.tolerance
                entry.is_right = entry.deviation <= tolerance

        if cold:
            enter(cold)
        with ThreadPoolExecutor(self._cores) as loaders:
            list(loaders.map(enter, [key for key in entries if key != cold]))
        heats = [
            Heat(path.stem, threads, {engine: entries[engine, threads] for engine in files})
            for threads in self._thread_counts
        ]
        for heat in heats:
            self._take_turns(heat)
        return heats

    def _take_turns(self, heat: Heat) -> None:
        running = [engine for engine, entry in heat.entries.items() if entry.failure is None]
        times: dict[str, list[float]] = {engine: [] for engine in running}
        end = time.perf_counter() + _HEAT_SECONDS
        for turn in range(1, workers.TURNS + 1):
            for engine in running:
                worker, entry = self._workers[engine, heat.threads], heat.entries[engine]
                times[engine] += worker.run(workers.take_turn)
                worker.run(workers.settle)
                entry.milliseconds = statistics.median(times[engine]) * 1e3
                entry.calls = len(times[engine])
            if turn >= _LEAST_TURNS and time.perf_counter() > end:
                break
            if turn >= 2:
                speeds = {name: heat.speed_of(name) or 0 for name in running if name in PEERS}
                running = [name for name in running if speeds.get(name, 1) * _FAR_SLOWER > 1]
