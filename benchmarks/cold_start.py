"""What a compile costs in a new process, and how tightly it packs the arena."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmarks import engines, workers
from benchmarks.results import Build

if TYPE_CHECKING:
    from tflower_compiler import ir


def load(path: Path, setting: engines.Setting, inputs: Sequence[np.ndarray]) -> tuple[Any, Build]:
    """As `workers.load`, in a worker that has not yet imported tflower."""
    start = time.perf_counter()
    from tflower_compiler.pipeline import entry_function

    arenas, live_sets = [], []

    def observe(level: str, module: ir.Module) -> None:
        if level == "loops":
            arenas.append(_arena_bytes(entry_function(module)))
            live_sets.append(largest_live_set(entry_function(module)))

    result = workers.hold(engines.tflower(path, setting, observe), inputs)
    seconds = time.perf_counter() - start
    return result, Build(path.stem, seconds, peak_bytes(), sum(arenas), sum(live_sets))


def peak_bytes() -> int:
    """`getrusage` would count the parent's peak too."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def _arena_bytes(function: ir.Function) -> int:
    from tflower_compiler import ir

    return int(ir.attributes_of(function)["arena_bytes"])


def largest_live_set(function: ir.Function) -> int:
    """The most bytes of scratch that any step of a `loops` program needs to be kept.

    It follows from the uses of each buffer alone, and so owes nothing to the arena's planner.
    """
    from tflower_compiler import ir
    from tflower_compiler.loops import program

    steps = {op: number for number, op in enumerate(ir.walk(function))}
    loops = [
        (number, max(steps[inner] for inner in ir.walk(op)))
        for op, number in steps.items()
        if op.name == program.WHILE
    ]
    live = np.zeros(len(steps), np.int64)
    for buffer in (op for op in steps if op.name == program.SCRATCH):
        readers = {use.operation for use in buffer.results[0].uses}
        uses = [number for op, number in steps.items() if op in readers]
        for first, last in loops:
            inside = [first <= number <= last for number in uses]
            # What crosses the edge of a loop must last through all its turns.
            if any(inside) and not all(inside):
                uses += [first, last]
        if uses:
            live[min(uses) : max(uses) + 1] += buffer.types[0].nbytes
    return int(live.max(initial=0))
