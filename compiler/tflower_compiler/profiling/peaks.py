"""Measures the most that this machine computes and reads in a second, with generated kernels."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflower_compiler import expr, ir, pipeline
from tflower_compiler.core.kernels import Kernel, domain_of, input_name
from tflower_compiler.cpu.codegen import native_program
from tflower_compiler.cpu.targets import host_target
from tflower_compiler.cpu.weights import WeightStore
from tflower_compiler.expr import Expr
from tflower_compiler.loops import program, statements
from tflower_compiler.profiling.work import Work, dot_length
from tflower_runtime.native import ALIGNMENT, aligned_bytes
from tflower_runtime.native_executable import NativeExecutable
from tflower_runtime.workspaces import Workspaces

_CHAINS = 12
"""Independent sums: enough to hide the latency of two ports, and few enough for 16 registers."""
_ITERATIONS = 50_000
"""Of the arithmetic loop. They take about 0.1 ms, beside which a call's own cost is small."""
_READ_CHAINS = 4
"""Independent sums while reading, so that two loads in a cycle never wait for an addition."""
_WORKING_SETS = [16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20]
"""Steps of four, from within a level 1 cache to beyond most level 3 caches."""
_LARGEST_WORKING_SET = 256 << 20
"""A judgement: no cache of a few cores holds much of this, so more would read no slower."""
_BYTES_READ_BY_A_THREAD = 16 << 20
"""In one try. Even from level 1 they take about 0.1 ms, beside which a call's own cost is small."""
_TRIES = 12
"""The fastest of so many counts. A judgement: some then miss the machine's other work."""


@dataclass(frozen=True)
class Peaks:
    """Rates per second, on all the threads that a call may use."""

    float_operations: float
    int8_operations: float
    bandwidths: Mapping[int, float]
    """Bytes read, by the size of the working set: small ones stay in the caches."""

    def arithmetic(self, work: Work) -> float:
        return self.int8_operations if work.is_integer else self.float_operations

    def bandwidth(self, working_set: int) -> float:
        """The rate for the next smaller size that was measured, which is no lower than its own."""
        smaller = [size for size in self.bandwidths if size <= working_set]
        return self.bandwidths[max(smaller, default=min(self.bandwidths))]


def measure_peaks(workspaces: Workspaces, footprint: int) -> Peaks:
    """Runs kernels that only compute, or only read up to `footprint` bytes, for half a second."""
    largest = min(max(footprint, _WORKING_SETS[0]), _LARGEST_WORKING_SET)
    sizes = [*(size for size in _WORKING_SETS if 2 * size <= largest), largest]
    dot = host_target().unit.dot

    def add_dot(total: Expr, factor: Expr) -> Expr:
        return total + expr.apply(dot, total, factor)

    def add_product(total: Expr, factor: Expr) -> Expr:
        return expr.apply("fma", total, factor, total)

    return Peaks(
        2 * _update_rate(workspaces, expr.F32, add_product),
        2 * dot_length(dot) * _update_rate(workspaces, expr.I32, add_dot),
        {size: _read_rate(workspaces, size) for size in sizes},
    )


def _update_rate(
    workspaces: Workspaces, type_: expr.Scalar, update: Callable[[Expr, Expr], Expr]
) -> float:
    """How many lanes a second go through `update`, in a loop that touches no memory."""
    lanes = host_target().unit.lanes

    def loop(task: Expr, totals: Sequence[Expr]) -> None:
        factor = expr.load(input_name(0), type_, expr.lane(lanes))

        def step() -> None:
            for total in totals:
                statements.assign(total, update(total, factor))

        statements.loop(expr.variable("step", _ITERATIONS), step)

    seconds = _fastest_run(workspaces, type_, _CHAINS, _CHAINS * lanes, loop)
    return workspaces.threads * _ITERATIONS * _CHAINS * lanes / seconds


def _read_rate(workspaces: Workspaces, size: int) -> float:
    """How many bytes a second are read, as each thread goes over its share of `size` bytes."""
    unit = host_target().unit
    parts = max(size // (workspaces.threads * _BYTES_READ_BY_A_THREAD), 1)
    rows = max(size // (parts * workspaces.threads * _READ_CHAINS * unit.bytes), 1)
    share = rows * _READ_CHAINS * unit.lanes
    passes = max(_BYTES_READ_BY_A_THREAD // (share * expr.I32.size), 1)

    def loop(task: Expr, totals: Sequence[Expr]) -> None:
        row = expr.variable("row", rows)

        def step() -> None:
            for chain, total in enumerate(totals):
                start = task * share + (row * _READ_CHAINS + chain) * unit.lanes
                words = expr.load(input_name(0), expr.I32, start + expr.lane(unit.lanes))
                statements.assign(total, total + words)

        statements.loop(expr.variable("again", passes), lambda: statements.loop(row, step))

    elements = workspaces.threads * share
    seconds = _fastest_run(workspaces, expr.I32, _READ_CHAINS, elements, loop, parts)
    return workspaces.threads * passes * share * expr.I32.size / seconds


def _fastest_run(
    workspaces: Workspaces,
    type_: expr.Scalar,
    chains: int,
    elements: int,
    loop: Callable[[Expr, Sequence[Expr]], None],
    parts: int = 1,
) -> float:
    """The seconds in which each thread runs `loop` on sums of its own and `elements` zeros.

    Tries take `parts` such arrays in turn, so that each is too short for other work to disturb.
    """
    target = host_target()
    lanes, task = target.unit.lanes, expr.variable("task", workspaces.threads)

    def body() -> None:
        totals = [expr.local(f"total{chain}", type_, lanes) for chain in range(chains)]
        for chain, total in enumerate(totals):
            start = expr.load(input_name(0), type_, chain * lanes + expr.lane(lanes))
            statements.assign(total, start)
        loop(task, totals)
        statements.store(task * lanes + expr.lane(lanes), functools.reduce(Expr.__add__, totals))

    def build_kernel(kernel: Kernel) -> dict[str, Any]:
        statements.tasks([task], body)
        return {}

    def outline(source: ir.Value) -> list[ir.Value]:
        """A kernel with the right buffers, whose statements `build_kernel` supplies."""
        extents = [workspaces.threads * lanes]
        return [Kernel.dense(extents, expr.load(source.ssa, type_, *domain_of(extents))).emit()]

    zeros = aligned_bytes(parts * elements * type_.size).view(type_.dtype).reshape(parts, elements)
    # Until they are written, all the pages are one page.
    zeros[:] = 0
    with ir.Builder().active():
        block = ir.build_block([ir.Type([elements], zeros.dtype)], outline, "func.return")
    module = ir.make_module([ir.make_function("main", block)])
    module = program.lower_to_loops(module, build_kernel, ALIGNMENT)
    compiled = native_program(module, pipeline.entry_function(module), target, WeightStore())
    executable, fastest = NativeExecutable(compiled, workspaces), np.inf
    for attempt in range(max(_TRIES, 2 * parts)):
        start = time.perf_counter()
        executable.run([zeros[attempt % parts]], {})
        fastest = min(fastest, time.perf_counter() - start)
    return fastest
