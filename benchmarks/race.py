"""Races the cpu backend against LiteRT with XNNPACK, and prints a Markdown table.

    tools/python -m benchmarks.race [MODEL]... [--threads 1 2]

Each engine has a process of its own, and they take turns, so that both see the same machine and
neither's spinning threads slow the other. tflower's result is checked against LiteRT's reference
kernels first: integers must be equal, and floats within 1e-3 of the largest value.
"""

from __future__ import annotations

import argparse
import multiprocessing
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import models

TURNS = 8
TURN_SECONDS = 0.4
PAUSE_SECONDS = 0.1
"""Long enough for the threads of the engine that has just run to go to sleep."""

_Call = Callable[..., Any]
loaded: dict[str, _Call] = {}


def _tflower(path: Path, threads: int) -> _Call:
    import tflower

    return tflower.compile(path, threads=threads)


def _interpreter(path: Path, threads: int = 1, resolver: str = "AUTO") -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType[resolver]
    return Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)


def litert(path: Path, threads: int, resolver: str = "AUTO") -> _Call:
    interpreter = _interpreter(path, threads, resolver)
    interpreter.allocate_tensors()
    inputs = [details["index"] for details in interpreter.get_input_details()]
    outputs = [details["index"] for details in interpreter.get_output_details()]

    def call(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        for index, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return tuple(interpreter.get_tensor(index) for index in outputs)

    return call


ENGINES: dict[str, Callable[[Path, int], _Call]] = {"tflower": _tflower, "LiteRT": litert}


def _load(engine: str, path: Path, threads: int, inputs: Sequence[np.ndarray]) -> tuple[float, Any]:
    """In an engine's process: the seconds from a cold start to the first result, and the result."""
    start = time.perf_counter()
    call = ENGINES[engine](path, threads)
    result = call(*inputs)
    loaded["call"] = lambda: call(*inputs)
    return time.perf_counter() - start, result


def take_turn() -> list[float]:
    call, times = loaded["call"], list[float]()
    call()
    end = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return times


def _peak_megabytes() -> float:
    """`getrusage` would count the parent's peak too."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def inputs_for(path: Path) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    arrays = []
    for details in _interpreter(path).get_input_details():
        shape, dtype = details["shape"], np.dtype(details["dtype"])
        is_bytes = dtype.itemsize == 1
        values = random.integers(0, 256, shape) if is_bytes else random.uniform(-1, 1, shape)
        arrays.append(values.astype(dtype))
    return arrays


def agrees(result: Any, reference: Sequence[np.ndarray]) -> bool:
    pairs = zip(result if isinstance(result, tuple) else [result], reference, strict=True)
    return all(
        np.allclose(ours, theirs, 0, 1e-3 * np.abs(theirs).max() * (theirs.dtype.kind == "f"))
        for ours, theirs in pairs
    )


def race(name: str, thread_counts: Sequence[int]) -> bool:
    """Prints a row for each thread count, and says whether the results were right."""
    path = models.tflite_file(name)
    inputs = inputs_for(path)
    reference = litert(path, 1, "BUILTIN_REF")(*inputs)
    is_right, spawn = True, multiprocessing.get_context("spawn")
    for threads in thread_counts:
        with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as peer:
            seconds, result = ours.submit(_load, "tflower", path, threads, inputs).result()
            peer.submit(_load, "LiteRT", path, threads, inputs).result()
            times: dict[ProcessPoolExecutor, list[float]] = {ours: [], peer: []}
            for process in [ours, peer] * TURNS:
                time.sleep(PAUSE_SECONDS)
                times[process] += process.submit(take_turn).result()
            peak = ours.submit(_peak_megabytes).result()
        our_time, peer_time = (statistics.median(times[process]) * 1e3 for process in times)
        is_right &= (is_close := agrees(result, reference))
        cells = [path.stem, threads, f"{our_time:.4g}", f"{peer_time:.4g}"]
        cells += [f"{peer_time / our_time:.2f}", f"{seconds:.1f}", f"{peak:.0f}"]
        cells += [f"{path.stat().st_size / 2**20:.1f}", "right" if is_close else "WRONG"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description="Races the cpu backend against LiteRT.")
    parser.add_argument(
        "models", nargs="*", default=[*models.MODELS], help="names or .tflite files"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    arguments = parser.parse_args()
    for name in arguments.models:
        models.tflite_file(name)
    print(*re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1], "\n")
    columns = ["model", "threads", "tflower, ms", "LiteRT, ms", "speed-up", "compile, s"]
    columns += ["peak, MiB", "file, MiB", "result"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    verdicts = [race(name, arguments.threads) for name in arguments.models]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
