"""How a module behaves when it is idle, and when it does not have the cores to itself."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Collection

from benchmarks import models, reference, workers
from benchmarks.engines import OURS, Setting
from benchmarks.results import Scenario, Sharing, plural
from benchmarks.workers import Worker

_ROUNDS = 4
_SECONDS = 0.5
_THREADS_PER_CORE = 4


def _confine(cores: Collection[int]) -> None:
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)


def _spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def _default_threads() -> int:
    from tflower_runtime.thread_pool import ThreadPool

    return ThreadPool().threads


def _idle_share() -> float:
    """Of the second that follows a call, so that the wait for the next one counts."""
    workers.loaded["call"]()
    return workers.cpu_share(1)


def measure(name: str, avx2: bool) -> Sharing:
    """Times are means, because a median would hide the calls that wait for a lost thread."""
    cores = os.sched_getaffinity(0)
    count, one_core = len(cores), {min(cores)}
    first, second = Worker(Setting(count, avx2)), Worker(Setting(count, avx2))
    crowded = Worker(Setting(count * _THREADS_PER_CORE, avx2))

    def turn(*together: Worker) -> list[float]:
        turns = [worker.submit(workers.take_turn, _SECONDS) for worker in together]
        return [seconds for future in turns for seconds in future.result()]

    def on_one_core() -> list[float]:
        first.run(_confine, one_core)
        times = turn(first)
        first.run(_confine, cores)
        return times

    def beside_busy_process() -> list[float]:
        spinning = second.submit(_spin, _SECONDS)
        times = turn(first)
        spinning.result()
        return times

    threads = plural(count, "thread")
    scenarios = [
        (f"{threads}, alone", lambda: turn(first), 1),
        (f"{crowded.setting.threads} threads on {plural(count, 'core')}", lambda: turn(crowded), 1),
        (f"{threads} on 1 core", on_one_core, count),
        (f"{threads} beside a busy process", beside_busy_process, count / max(count - 1, 0.5)),
        (f"two modules of {threads} at once", lambda: turn(first, second), 2),
    ]
    path, everyone = models.tflite_file(name), [first, second, crowded]
    inputs, expected = reference.inputs_for(path), reference.expected_of(name)
    try:
        loads = [each.submit(workers.load, OURS, path, each.setting, inputs) for each in everyone]
        deviation = max(expected.deviation(load.result()) for load in loads)
        times: dict[str, list[float]] = {title: [] for title, _, _ in scenarios}
        for title, run, _ in scenarios * _ROUNDS:
            time.sleep(workers.PAUSE_SECONDS)
            times[title] += run()
        idle_share = first.run(_idle_share)
        first.run(_confine, one_core)
        default_threads = first.run(_default_threads)
    finally:
        for worker in everyone:
            worker.close()
    rows = [
        Scenario(title, statistics.mean(times[title]) * 1e3, slowdown)
        for title, _, slowdown in scenarios
    ]
    return Sharing(path.stem, rows, idle_share, default_threads, deviation <= expected.tolerance)
