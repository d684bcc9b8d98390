"""Races cases in a child process, which a case that takes too long ends."""

from __future__ import annotations

import ctypes
import gc
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tflower
from benchmarks.cold_start import peak_bytes
from benchmarks.ops.cases import Case, reseed
from benchmarks.ops.results import FACTOR, Timing

_TIMED_SECONDS = 0.04
"""Each side is called until it has used so much CPU time."""
_LONG_CALL_SECONDS = 1
_POLL_SECONDS = 0.25


class _Task(NamedTuple):
    name: str
    case: Case
    n: int


def race(cases: dict[str, Case], limit: float) -> Iterator[tuple[str, Timing | str]]:
    """Each case's name twice: with its timing at each size, or with the reason that it has none.

    `limit` is the CPU seconds that one size may take, compiling included.
    """
    tasks = [
        _Task(name, case, case.n * factor) for name, case in cases.items() for factor in (1, FACTOR)
    ]
    # TensorFlow has run nothing in this process, so a fork is safe, and spares the imports.
    fork = multiprocessing.get_context("fork")
    while tasks:
        receiver, sender = fork.Pipe(duplex=False)
        child = fork.Process(target=_work, args=(tasks, sender), daemon=True)
        child.start()
        sender.close()
        try:
            while tasks:
                outcome = _receive(receiver, child.pid, limit)
                yield tasks.pop(0).name, outcome
        except (EOFError, TimeoutError) as error:
            reason = f"over {limit:g} s" if isinstance(error, TimeoutError) else "crashed"
            name = tasks[0].name
            while tasks and tasks[0].name == name:
                yield tasks.pop(0).name, reason
        finally:
            child.kill()
            child.join()


def _receive(receiver: Connection, process: int, limit: float) -> Timing | str:
    """A timer in the child would be simpler, but Linux then counts its CPU time only in ticks."""

    def seconds() -> float:
        user, system = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    end = seconds() + limit
    while not receiver.poll(_POLL_SECONDS):
        if seconds() > end:
            raise TimeoutError
    return receiver.recv()


def _work(tasks: Sequence[_Task], sender: Connection) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    # The first compile imports the compiler, which is no case's memory.
    tflower.compile(tf.function(tf.exp, [tf.TensorSpec([1])], autograph=False))(np.ones(1, "f"))
    gc.freeze()
    for task in tasks:
        try:
            sender.send(_measure(task.case, task.n))
        except (tflower.Error, tf.errors.OpError, RuntimeError, MemoryError) as error:
            sender.send(f"{type(error).__name__}: {str(error).splitlines()[0]}")


def _measure(case: Case, n: int) -> Timing:
    reseed()
    source, inputs, peer = case.contest(n)
    before, start = _forget_peak(), time.process_time()
    # The module takes its copy of any variables before the peer changes them.
    module = tflower.compile(source, threads=1)
    results, compiling = module(*inputs), time.process_time() - start
    ours, peak = _mean_seconds(lambda: module(*inputs)), peak_bytes() - before
    is_right = _agree(case, results, peer())
    return Timing(ours, _mean_seconds(peer), compiling, peak, is_right)


def _timed(call: Callable[[], Any]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def _mean_seconds(call: Callable[[], Any]) -> float:
    """A best time would be too low: another thread's time may be booked to the next call."""
    first = _timed(call)
    if first > _LONG_CALL_SECONDS:
        return first
    # That call may still have compiled a stage, or grown its memory.
    times = [_timed(call)]
    while sum(times) < _TIMED_SECONDS:
        times.append(_timed(call))
    return sum(times) / len(times)


def _forget_peak() -> int:
    """Gives free memory back, makes what is left the peak, and returns that."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return peak_bytes()


def _agree(case: Case, ours: Any, theirs: Any) -> bool:
    def arrays(results: Any) -> list[np.ndarray]:
        flat = [np.asarray(x) for x in tf.nest.flatten(results)]
        return [np.asarray(x) for x in tf.nest.flatten(case.view(*flat))] if case.view else flat

    def close(a: np.ndarray, b: np.ndarray) -> bool:
        if a.shape != b.shape:
            return False
        if b.dtype.kind in "fc":
            largest = abs(b[np.isfinite(b)]).max(initial=0)
            return np.allclose(a, b, rtol=0, atol=case.tolerance * largest, equal_nan=True)
        if case.steps:
            return bool(np.all(abs(a.astype(np.int64) - b) <= case.steps))
        return a.tolist() == b.tolist() if b.dtype.kind in "OS" else np.array_equal(a, b)

    ours, theirs = arrays(ours), arrays(theirs)
    return len(ours) == len(theirs) and all(map(close, ours, theirs))
