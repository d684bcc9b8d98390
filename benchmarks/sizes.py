"""Jobs whose inputs have a new size in each call, against the runtime that each model is for.

tools/python -m benchmarks.sizes [JOB ...] [--threads N] [--calls N]

The exit status is 1 if a result differs from the peer's.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import engines, machine, sized_jobs, tables, workers
from benchmarks.cold_start import peak_bytes
from benchmarks.sized_jobs import JOBS

_CALLS_OF_A_TURN = 10
_FIRST_CALLS = 3
"""These may compile: one for its own shape, one for any, and one for a guard that failed."""
_COMPARED_SIZES = 3
"""The last so many are also compiled on their own."""
_TOLERANCE = 1e-3
"""As a share of a result's largest value."""
_COLUMNS = (
    "job", "peer", "peer, ms", "tflower, ms", "speed-up", "later compiles", "all calls, s",
    "peer, MB", "tflower, MB", "general / fixed",
)  # fmt: skip

_held: dict[str, engines.Call] = {}
"""In a worker: the model's call."""
_compiles: list[None] = []


class Call(NamedTuple):
    seconds: float
    has_compiled: bool
    results: list[np.ndarray]


class Outcome(NamedTuple):
    job: str
    peer: str
    ours: list[Call]
    theirs: list[Call]
    peak_bytes: list[int]
    """Ours, and the peer's."""
    general_over_fixed: float

    @property
    def speed_up(self) -> float:
        return _median(self.theirs) / _median(self.ours)

    @property
    def wrong_calls(self) -> list[int]:
        pairs = enumerate(zip(self.ours, self.theirs, strict=True))
        return [n for n, (a, b) in pairs if not all(map(_agree, a.results, b.results))]

    def cells(self) -> list[str]:
        return [
            self.job,
            self.peer,
            *(f"{_median(calls) * 1e3:.2f}" for calls in (self.theirs, self.ours)),
            tables.ratio(self.speed_up),
            str(sum(call.has_compiled for call in self.ours[_FIRST_CALLS:])),
            f"{sum(call.seconds for call in self.ours):.1f}",
            *(f"{size / tables.MEBIBYTE:.0f}" for size in self.peak_bytes[::-1]),
            tables.ratio(self.general_over_fixed),
        ]


def _median(calls: list[Call]) -> float:
    return statistics.median(call.seconds for call in calls)


def _agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.shape != theirs.shape or theirs.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    return bool(np.all(abs(ours - theirs) <= _TOLERANCE * abs(theirs).max(initial=0)))


def _file(job: str) -> Path:
    return JOBS[job].file()


def _inputs(job: str, number: int) -> list[np.ndarray]:
    return JOBS[job].sample(np.random.default_rng(number))


def _load_ours(path: Path, threads: int) -> None:
    from tflower_compiler.pipeline import CpuBackend

    original = CpuBackend.compile

    def counted(*arguments: Any) -> Any:
        _compiles.append(None)
        return original(*arguments)

    CpuBackend.compile = counted  # type: ignore[assignment]
    _held["call"] = sized_jobs.ours(path, threads)


def _load_peer(path: Path, threads: int) -> None:
    _held["call"] = sized_jobs.peer(path, threads)


def _take_turn(job: str, numbers: range) -> list[Call]:
    calls = []
    for inputs in [_inputs(job, number) for number in numbers]:
        _compiles.clear()
        start = time.perf_counter()
        results = _held["call"](*inputs)
        seconds = time.perf_counter() - start
        if isinstance(results, Mapping):
            results = [results[key] for key in sorted(results)]
        arrays = [results] if isinstance(results, np.ndarray) else list(results)
        calls.append(Call(seconds, bool(_compiles), arrays))
    workers.settle()
    return calls


def _general_over_fixed(job: str, path: Path, threads: int, numbers: range) -> float:
    """A new module compiles its first call for that shape alone."""
    ratios = []
    for number in numbers:
        inputs, calls = _inputs(job, number), [_held["call"], sized_jobs.ours(path, threads)]
        times: list[list[float]] = [[], []]
        for call, own in [*zip(calls, times, strict=True)] * 2:
            workers.hold(call, inputs)
            own += workers.take_turn()
            workers.settle()
        ratios.append(statistics.median(times[0]) / statistics.median(times[1]))
    return statistics.geometric_mean(ratios)


def measure(job: str, threads: int, count: int) -> Outcome:
    path, numbers = workers.apart(_file, job), range(count)
    with contextlib.ExitStack() as stack:
        ours, theirs = both = [workers.Worker(engines.Setting(threads)) for _ in range(2)]
        for worker, load in (ours, _load_ours), (theirs, _load_peer):
            stack.callback(worker.close)
            worker.run(load, path, threads)
        calls: list[list[Call]] = [[], []]
        for first in numbers[::_CALLS_OF_A_TURN]:
            for worker, own in zip(both, calls, strict=True):
                own += worker.run(_take_turn, job, numbers[first : first + _CALLS_OF_A_TURN])
        peaks = [worker.run(peak_bytes) for worker in both]
        ratio = ours.run(_general_over_fixed, job, path, threads, numbers[-_COMPARED_SIZES:])
    return Outcome(job, sized_jobs.peer_name(path), calls[0], calls[1], peaks, ratio)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--calls", type=int, default=40)
    options, announce = parser.parse_args(), machine.announcer()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"there is no job {min(unknown)!r}; choose from {', '.join(JOBS)}")
    # NumPy's own threads spin for a while in each new process.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    outcomes = []
    for job in options.jobs or JOBS:
        if JOBS[job].is_real and not os.environ.get("TFLOWER_MODELS"):
            announce(f"skipping {job}, because TFLOWER_MODELS is not set")
            continue
        announce(job)
        outcomes.append(measure(job, options.threads, options.calls))
    print(f"# {machine.processor()}, {options.threads} threads\n")
    print(tables.table(_COLUMNS, map(Outcome.cells, outcomes)))
    if outcomes:
        mean = statistics.geometric_mean(outcome.speed_up for outcome in outcomes)
        print(f"\nGeometric mean of the speed-ups: {mean:.2f}")
    wrong = {outcome.job: outcome.wrong_calls for outcome in outcomes if outcome.wrong_calls}
    for job, numbers in wrong.items():
        print(f"{job} differs from its peer in the calls {numbers}")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
