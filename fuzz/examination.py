"""Runs one program on the backends, and compares them with its reference."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import random
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzz import kinds
from fuzz.programs import FuzzedProgram
from fuzz.thresholds import lowered_thresholds
from fuzz.worker import WorkerLost
from tflower.internal import Source, build_module, compare_arrays, leaves
from tflower_compiler import pipeline
from tflower_compiler.cpu import targets
from tflower_compiler.vulkan.targets import PROCESSORS, SOFTWARE

UNITS = {unit.name: unit for unit in targets.UNITS.values()}
VULKAN_PROCESSORS = PROCESSORS | {"tuned": dataclasses.replace(SOFTWARE, least_tuned_steps=0)}

Runner = Callable[..., Iterator[Any]]
"""`Worker.run`, or `in_this_process`."""


def in_this_process(task: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
    return task(*arguments)


@dataclass(frozen=True)
class Finding:
    backend: str
    symptom: str
    """`mismatch`, `lost`, or the type of an exception. Shrinking keeps it."""
    detail: str

    def __str__(self) -> str:
        return f"{self.backend}: {self.symptom}: {self.detail}"


@dataclass
class Outcome:
    refusal: str | None = "the reference gave no answer"
    """Why the program is not valid, or None if it is."""
    stand_ins: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def generate(kind: str, seed: int, run: Runner = in_this_process) -> FuzzedProgram:
    [program] = run(_generation, kind, seed)
    return program


def examine(
    program: FuzzedProgram, backends: Sequence[str], run: Runner = in_this_process
) -> Outcome:
    """The backends after one that takes the worker down get their turn in a new worker."""
    outcome, waiting = Outcome(), list(backends)
    while waiting:
        is_built = False
        try:
            for report in run(_examination, program, tuple(waiting)):
                if isinstance(report, Outcome):
                    outcome.refusal, outcome.stand_ins = report.refusal, report.stand_ins
                    is_built = report.refusal is None
                else:
                    outcome.findings += report
                    del waiting[0]
        except WorkerLost as error:
            if is_built and waiting:
                outcome.findings.append(Finding(waiting.pop(0), "lost", str(error)))
        if not is_built:
            break
    return outcome


def _generation(kind: str, seed: int) -> Iterator[FuzzedProgram]:
    choose = random.Random(f"settings {seed}").choice
    settings = choose([1, 2, 3]), choose(list(UNITS)), choose(list(VULKAN_PROCESSORS))
    yield FuzzedProgram(kind, kinds.load(kind).generate(seed), *settings, choose([False, True]))


def _examination(
    program: FuzzedProgram, backends: Sequence[str]
) -> Iterator[Outcome | list[Finding]]:
    """Whether the reference takes the program, and then the findings on each backend."""
    build = kinds.load(program.kind).build
    try:
        trial = build(program.main)
    except Exception as error:
        yield Outcome(refusal=f"{type(error).__name__}: {error}")
        return
    yield Outcome(None, trial.stand_ins)
    for backend in backends:
        try:
            with lowered_thresholds() if program.counts_as_large else contextlib.nullcontext():
                problem = next(_problems(trial, _open(backend, program)), None)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            yield [Finding(backend, type(error).__name__, f"{error} (in {place.name})")]
        else:
            yield [Finding(backend, "mismatch", problem)] if problem else []


def _open(name: str, program: FuzzedProgram) -> pipeline.Backend:
    if name == "cpu":
        return _cpu(program.threads, program.unit)
    backend = pipeline.BACKENDS[name](program.threads)
    if isinstance(backend, pipeline.VulkanBackend):
        processor = VULKAN_PROCESSORS[program.processor]
        backend.device.target = dataclasses.replace(backend.device.target, processor=processor)
    return backend


@functools.cache
def _cpu(threads: int, unit: str) -> pipeline.Backend:
    target = dataclasses.replace(targets.host_target(), unit=UNITS[unit])
    return pipeline.CpuBackend(threads, target)


def _problems(trial: kinds.Trial, backend: pipeline.Backend) -> Iterator[str]:
    """Makes all calls before it looks, which shows results that a later call writes over."""
    module = build_module(Source.of(trial.source), backend)
    copies = [[np.array(argument) for argument in call.arguments] for call in trial.calls]
    results = [module(*arguments) for arguments in copies]
    for number, (call, arguments, result) in enumerate(zip(trial.calls, copies, results)):
        if any(old.tobytes() != new.tobytes() for old, new in zip(call.arguments, arguments)):
            yield f"call {number} changed an argument"
        outputs = zip(call.expected, leaves(result), call.tolerances, strict=True)
        for index, (expected, (_, actual), tolerance) in enumerate(outputs):
            if problem := compare_arrays(expected, actual, tolerance, "").problem:
                yield f"call {number}, output {index}: {problem}"
