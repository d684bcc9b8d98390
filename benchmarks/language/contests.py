"""Starts each engine alone, checks its logits, and then lets all take turns at each trial."""

from __future__ import annotations

import contextlib
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks import workers
from benchmarks.cold_start import peak_bytes
from benchmarks.engines import OURS, Setting
from benchmarks.language import bandwidth, sessions, starts
from benchmarks.language.programs import Entrant, Program, Trial
from benchmarks.language.results import Accuracy, Contest, Outcome
from benchmarks.language.sessions import Step
from benchmarks.workers import Worker

_TURNS = 5

_session: list[sessions.Session] = []
"""In a worker: its one session."""


def _first_token(
    path: Path, threads: int, disk_cache: Path | None, engine: str, steps: Sequence[Step]
) -> np.ndarray | None:
    _session.append(sessions.ENGINES[engine](path, threads, disk_cache))
    return list(map(_take, steps))[-1]


def _take(step: Step) -> np.ndarray | None:
    return _session[0](step)


def _take_turn(step: Step) -> list[float]:
    workers.loaded["call"] = lambda: _take(step)
    times = workers.take_turn()
    workers.settle()
    return times


def _enter(worker: Worker, entrant: Entrant, program: Program, scratch: Path) -> Outcome:
    """Leaves `worker` with a session that it opened from its disk cache."""
    caches, opening = starts.DiskCaches(scratch), (entrant.engine, program.steps[:2])

    def start(disk_cache: Callable[[], Path | None]) -> tuple[starts.Start, np.ndarray]:
        return starts.measure(worker, _first_token, entrant.path, disk_cache, *opening)

    # Cold is what each engine does by default, when only tflower writes a disk cache.
    if entrant.engine == OURS:
        cold, _ = start(caches.empty)
    else:
        cold, _ = start(caches.off)
        worker.close()
        worker.run(_first_token, entrant.path, worker.setting.threads, caches.empty(), *opening)
    cached, first = start(caches.filled)
    # One by one, so that the logits do not count as the engine's memory.
    logits = np.array([first, *(worker.run(_take, step) for step in program.steps[2:])])
    worker.run(workers.settle)
    real, unquantized = (
        Accuracy.of(logits, np.load(path)) for path in (program.real_logits, program.float_logits)
    )
    same_weights = entrant.path.suffix == ".tflite"
    return Outcome(
        entrant.engine, entrant.variant, cold, cached, real if same_weights else None, unquantized
    )


def _median_seconds(trial: Trial, crew: Sequence[Worker]) -> list[float]:
    times: list[list[float]] = [[] for _ in crew]
    for worker in crew:
        for step in trial.before:
            worker.run(_take, step)
        worker.run(workers.settle)
    for _ in range(_TURNS):
        for worker, own in zip(crew, times):
            own += worker.run(_take_turn, trial.step)
    return list(map(statistics.median, times))


def hold(program: Program, threads: int) -> Contest:
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        *crew, meter = (
            stack.enter_context(contextlib.closing(Worker(Setting(threads))))
            for _ in range(len(program.entrants) + 1)
        )
        outcomes = [_enter(*pair, program, scratch) for pair in zip(crew, program.entrants)]
        bandwidths = []
        for trial in program.trials:
            positions = trial.step.inputs.get("positions", [0])
            medians = _median_seconds(trial, crew)
            for entrant, outcome, seconds in zip(program.entrants, outcomes, medians):
                outcome.rates[trial.title] = len(positions) / seconds
                if trial.step.signature == "decode" and entrant.weight_bytes:
                    read = entrant.weight_bytes + entrant.position_bytes * int(positions[0])
                    outcome.read_rates[trial.title] = read / seconds
            if trial.title in outcomes[0].read_rates:
                bandwidths.append(meter.run(bandwidth.measure, threads))
        for worker, outcome in zip(crew, outcomes):
            outcome.cached = outcome.cached._replace(peak_bytes=worker.run(peak_bytes))
    return Contest(program.title, outcomes, max(bandwidths, default=0))
