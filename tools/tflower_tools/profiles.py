"""The time of each kernel of a model on the `cpu` backend, beside what the machine could do."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tflower_compiler.cpu.targets import host_target
from tflower_compiler.profiling.peaks import Peaks, measure_peaks
from tflower_compiler.profiling.timing import Dispatch, TimingBackend
from tflower_compiler.profiling.work import Work
from tflower_runtime.inputs import describe
from tflower_tools import op_kinds, reports
from tflower_tools.subject import Subject

_SECONDS = 1.0
_FEWEST_CALLS, _MOST_CALLS = 5, 1000
_GIGA = 1e9
_MOSTLY = 3 / 4
"""A kernel is held to the rate for the call's whole footprint if so much of its bytes is lasting.

A judgement: the rest, which is still in a cache, then adds at most a third to its share.
"""
_MOST_ROWS = 30
"""Of kernels that are printed. A judgement of what fits on a screen."""


@dataclasses.dataclass(frozen=True)
class KernelTime:
    """A step of the program, in one call of the model. In a loop, it has several `runs`."""

    step: int
    nodes: Sequence[str]
    ops: Sequence[str]
    kind: str
    """The one of its ops that most of its work is for."""
    result: str
    runs: int
    seconds: float
    operations: int
    bytes: int
    gflops: float | None
    """None, as are the next two, where a mask lets the kernel skip an unknown part of its work."""
    gigabytes_per_second: float | None
    share_of_peak: float | None
    limit: str
    """Which peak that is a share of, `arithmetic` or `memory`: the one that it comes closer to."""
    peak: float
    """That peak, in the unit of `gflops` or of `gigabytes_per_second`."""
    live_bytes: int


@dataclasses.dataclass(frozen=True)
class Total:
    """Several kernels together. Their rates are means over their time, if each has one."""

    kernels: int
    seconds: float
    gflops: float | None
    gigabytes_per_second: float | None
    share_of_peak: float | None

    @classmethod
    def of(cls, kernels: Sequence[KernelTime]) -> Total:
        seconds = sum(kernel.seconds for kernel in kernels)

        def mean(rate: str) -> float | None:
            rates = [getattr(kernel, rate) for kernel in kernels]
            times = [kernel.seconds for kernel in kernels]
            return None if None in rates else float(np.average(rates, weights=times))

        rates = map(mean, ("gflops", "gigabytes_per_second", "share_of_peak"))
        return cls(len(kernels), seconds, *rates)


@dataclasses.dataclass(frozen=True)
class Profile:
    """The kernels that ran, in the order of the program. Times are medians over the calls."""

    processor: str
    threads: int
    peaks: Peaks
    call_seconds: float
    arena_bytes: int
    kernels: Sequence[KernelTime]
    kinds: Mapping[str, Total]
    """The slowest first."""

    @property
    def kernel_seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def peak_summary(self) -> str:
        peaks = self.peaks
        rates = [
            f"{rate / _GIGA:.0f} GB/s over {reports.size(size)}"
            for size, rate in peaks.bandwidths.items()
        ]
        return (
            f"{peaks.float_operations / _GIGA:.0f} GFLOP/s in float32, "
            f"{peaks.int8_operations / _GIGA:.0f} in int8, and {', '.join(rates)}"
        )


def measure_profile(
    subject: Subject, arrays: Sequence[np.ndarray], threads: int | None, calls: int | None = None
) -> Profile:
    """Compiles the model again, with timers, and calls it `calls` times or for about a second."""
    backend = TimingBackend(threads)
    module = subject.compile(backend, threads, arrays)
    args, kwargs = subject.arguments(arrays)
    call_times: list[float] = []
    samples: list[np.ndarray] = []

    def call() -> None:
        start = time.perf_counter()
        module(*args, **kwargs)
        call_times.append(time.perf_counter() - start)
        counts = [executable.take_counts() for executable in backend.executables]
        samples.append(np.concatenate([np.empty((0, 2), np.int64), *counts]))

    with reports.progress(f"Profiling {subject.source.name}"), subject.source.named_in_errors():
        call()
        end = time.perf_counter() + (0 if calls else _SECONDS)
        while len(samples) <= (calls or _FEWEST_CALLS) or (
            time.perf_counter() < end and len(samples) <= _MOST_CALLS
        ):
            call()

    dispatches = [step for executable in backend.executables for step in executable.dispatches]
    # A stage that was compiled late has no counts from the calls before it.
    padded = [np.pad(counts, [(0, len(dispatches) - len(counts)), (0, 0)]) for counts in samples]
    medians = np.quantile(padded[1:], 0.5, axis=0, method="higher").tolist()
    ran = [(step, spent, runs) for step, (spent, runs) in zip(dispatches, medians) if runs]
    arena = max((executable.arena_bytes for executable in backend.executables), default=0)
    footprint = arena + _lasting_bytes([dispatch for dispatch, _, _ in ran])
    with reports.progress("Measuring this machine"):
        peaks = measure_peaks(backend.workspaces, footprint)
    ops = {node: name.partition(".")[2] for node, name in subject.source_ops.items()}
    kernels = [
        _kernel_time(step, dispatch, max(nanoseconds, 1) / _GIGA, runs, peaks, footprint, ops)
        for step, (dispatch, nanoseconds, runs) in enumerate(ran)
    ]
    kinds = _groups(kernels, lambda kernel: kernel.kind)
    return Profile(
        processor=f"{host_target().cpu} ({host_target().unit.name})",
        threads=backend.workspaces.threads,
        peaks=peaks,
        call_seconds=float(np.median(call_times[1:])),
        arena_bytes=arena,
        kernels=kernels,
        kinds={group[0].kind: Total.of(group) for group in kinds},
    )


def _lasting_bytes(dispatches: Sequence[Dispatch]) -> int:
    """A buffer that several kernels use counts once."""
    most: dict[Hashable, int] = {}
    for dispatch in dispatches:
        for buffer, used in dispatch.lasting_bytes.items():
            most[buffer] = max(used, most.get(buffer, 0))
    return sum(most.values())


def _kernel_time(
    step: int,
    dispatch: Dispatch,
    seconds: float,
    runs: int,
    peaks: Peaks,
    footprint: int,
    source_ops: Mapping[str, str],
) -> KernelTime:
    work = dispatch.work
    # However small a weight is, all that a call uses has passed through the caches since it was
    # last read. The arena's tensors have just been written, and a loop has just read its own.
    is_cold = runs == 1 and _lasting_bytes([dispatch]) >= _MOSTLY * work.bytes
    operations, moved = runs * work.operations, runs * work.bytes
    limits = {
        "arithmetic": (operations, peaks.arithmetic(work)),
        "memory": (moved, peaks.bandwidth(footprint if is_cold else work.bytes)),
    }
    shares = {name: amount / seconds / peak for name, (amount, peak) in limits.items()}
    limit = max(shares, key=shares.__getitem__)
    ops = [source_ops[node] for node in dispatch.nodes if node in source_ops]
    return KernelTime(
        step=step,
        nodes=dispatch.nodes,
        ops=ops,
        kind=_kind(work, ops),
        result=describe(dispatch.result),
        runs=runs,
        seconds=seconds,
        operations=operations,
        bytes=moved,
        gflops=None if work.may_skip else operations / seconds / _GIGA,
        gigabytes_per_second=None if work.may_skip else moved / seconds / _GIGA,
        share_of_peak=None if work.may_skip else shares[limit],
        limit=limit,
        peak=limits[limit][1] / _GIGA,
        live_bytes=dispatch.live_bytes,
    )


def _kind(work: Work, ops: Sequence[str]) -> str:
    if work.is_attention:
        return "attention"
    return op_kinds.principal(ops) if ops else "(unnamed)" if work.operations else "(copies)"


def _groups(
    kernels: Sequence[KernelTime], key: Callable[[KernelTime], Hashable]
) -> list[list[KernelTime]]:
    """The slowest first."""
    groups: dict[Hashable, list[KernelTime]] = {}
    for kernel in kernels:
        groups.setdefault(key(kernel), []).append(kernel)
    return sorted(groups.values(), key=lambda group: -sum(kernel.seconds for kernel in group))


def print_profile(profile: Profile) -> None:
    """The totals for each kind of op, and then the slowest kernels, with equal ones in one row."""
    threads = reports.count(profile.threads, "thread")
    print(f"\nThe peaks of this {profile.processor} on {threads} are {profile.peak_summary}.")
    spent = profile.kernel_seconds
    kernels, call = (reports.duration(seconds) for seconds in (spent, profile.call_seconds))
    print(f"With timers, a call takes {call}, and its kernels {kernels}.\n")

    def cells(total: Total) -> list[Any]:
        times = reports.duration(total.seconds), f"{total.seconds / spent:.1%}"
        rates = map(reports.figure, (total.gflops, total.gigabytes_per_second))
        return [total.kernels, *times, *rates, reports.figure(total.share_of_peak, ".0%")]

    columns = "kernels", "time", "share", "GFLOP/s", "GB/s", "of peak"
    kinds = [(kind, *cells(total)) for kind, total in profile.kinds.items()]
    reports.print_table([("kind of op", *columns), *kinds])

    equals = _groups(
        profile.kernels, lambda k: (*k.ops, k.result, k.runs, k.operations, k.bytes, k.peak)
    )
    rows: list[Sequence[Any]] = [("step", *columns, "peak", "runs", "result", "source nodes")]
    for group in equals[:_MOST_ROWS]:
        first = group[0]
        peak = f"{first.peak:.0f} {'GB/s' if first.limit == 'memory' else 'GFLOP/s'}"
        peak = "-" if first.share_of_peak is None else peak
        totals = cells(Total.of(group))
        rows.append((first.step, *totals, peak, first.runs, first.result, _origin(first)))
    print()
    reports.print_table(rows)
    if rest := [kernel for group in equals[_MOST_ROWS:] for kernel in group]:
        share = Total.of(rest).seconds / spent
        print(f"{reports.count(len(rest), 'other kernel')}: {share:.1%}. --json lists them all.")


def _origin(kernel: KernelTime) -> str:
    parts = "+".join(dict.fromkeys(kernel.ops)), reports.some_of(kernel.nodes)
    return ": ".join(filter(None, parts)) or "(a copy)"
