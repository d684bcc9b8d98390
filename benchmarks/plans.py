"""Times the plans that each contraction of a model could have, beside the one that it gets.

    tools/python -m benchmarks.plans --json plans.json
    tools/python -m benchmarks.plans --avx2 MobileNetV2 model.tflite
    tools/python -m benchmarks.plans --fit plans.json other_machine.json

A model is compiled once for each trial, so that its layers are timed with the caches as they are
in use. `--fit` times nothing. It prints the `Costs` of cpu/plans.py that suit the timings best.
"""

from __future__ import annotations

import argparse
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import engines, machine, models, plan_fitting, reference, tables
from benchmarks.plan_fitting import Layer
from tflower.internal import Source, build_module
from tflower_compiler.core.axes import merge_axes
from tflower_compiler.core.contractions import Contraction
from tflower_compiler.cpu.plans import MOST_ROWS, Plan, Product
from tflower_compiler.cpu.targets import Target, Trial, VectorUnit
from tflower_compiler.cpu.tiles import plan_of, product_of
from tflower_compiler.cpu.weights import WeightStore
from tflower_compiler.profiling.timing import Dispatch, TimingBackend

_ROUNDS = 12
_TURN_SECONDS = 0.01
_QUIET = 0.25
"""The quantile of the rounds that counts. A busy neighbour only ever adds time."""
_HEIGHTS = (7, 8)
"""Tried besides the tallest tile, since they divide the usual images and sequences."""
_MOST_VECTORS = 6


class _Run(NamedTuple):
    unit: VectorUnit
    dispatches: Sequence[Dispatch]
    take_turn: Callable[[], np.ndarray]
    """Gives each dispatch's nanoseconds in one call."""


def trials_for(unit: VectorUnit) -> Iterator[Trial]:
    for vectors in range(1, _MOST_VECTORS * unit.registers // 32 + 1):
        tallest = min((unit.registers - 1) // vectors - 1, MOST_ROWS)
        for rows in sorted({tallest, *(n for n in _HEIGHTS if vectors > 1 and n < tallest)}):
            yield from (Trial(rows, vectors, order) for order in (False, True))


def _compiled(path: Path, target: Target, threads: int, store: WeightStore) -> _Run:
    backend, inputs = TimingBackend(threads, target, store), reference.inputs_for(path)
    module = build_module(Source.of(path), backend)
    module(*inputs)
    [executable] = backend.executables

    def take_turn() -> np.ndarray:
        end = time.perf_counter() + _TURN_SECONDS
        module(*inputs)
        while True:
            executable.take_counts()
            module(*inputs)
            if time.perf_counter() > end:
                # Its threads go to sleep before the next one's start.
                time.sleep(0.002 * (threads > 1))
                return executable.take_counts()[:, 0]

    return _Run(target.unit, executable.dispatches, take_turn)


def _planned(dispatch: Dispatch, unit: VectorUnit) -> tuple[Product, Plan] | None:
    if dispatch.kernel is None or dispatch.work.is_attention:
        return None
    contraction = Contraction.of(merge_axes(dispatch.kernel))
    if contraction is None or contraction.is_depthwise or contraction.kernel.valid.variables:
        return None
    return product_of(contraction, unit), plan_of(contraction, unit)


def _quiet(rounds: np.ndarray) -> Any:
    return np.quantile(rounds, _QUIET, axis=0)


def _best(rounds: np.ndarray) -> float:
    """From [round, trial]. Half of the rounds choose and the others measure, so luck cannot win."""
    first, second = _quiet(rounds[::2]), _quiet(rounds[1::2])
    return float(first[second.argmin()] + second[first.argmin()]) / 2


def measure(path: Path, target: Target, threads: int) -> tuple[float, float, list[Layer]]:
    """The contractions' nanoseconds as they are and at best, and each one's timings."""
    store, unit = WeightStore(), target.unit

    def run(trial: Trial | None) -> _Run:
        return _compiled(path, replace(target, unit=replace(unit, trial=trial)), threads, store)

    runs = [run(None), *map(run, trials_for(unit))]
    tiled = len(runs)
    others = (run(Trial(patch=patch)) for patch in (1, 2, 4))
    runs += [other for other in others if len(other.dispatches) != len(runs[0].dispatches)]
    rounds = [[each.take_turn() for each in runs] for _ in range(_ROUNDS)]

    # Another algorithm has other kernels, so a layer is all those of the same source nodes.
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((_ROUNDS, len(runs))))
    for number, each in enumerate(runs):
        times = np.array([turns[number] for turns in rounds])
        for step, dispatch in enumerate(each.dispatches):
            if dispatch.nodes:
                totals[dispatch.nodes[0]][:, number] += times[:, step]
    layers, names = [], set()
    for step, dispatch in enumerate(runs[0].dispatches):
        if (own := _planned(dispatch, unit)) is None:
            continue
        names.add(dispatch.nodes[0])
        timings = defaultdict(list)
        for number, each in enumerate(runs[:tiled]):
            if planned := _planned(each.dispatches[step], each.unit):
                timings[planned[1]].append(
                    _quiet(np.array([turns[number][step] for turns in rounds]))
                )
        means = [(plan, float(np.mean(times))) for plan, times in timings.items()]
        layers.append(Layer(path.stem, unit.name, own[0], means))
    # Fusion may give a kernel to a neighbour in one trial, which would then look faster than it is.
    comparable = [totals[name][:, totals[name].all(axis=0)] for name in names]
    default = sum(_best(times[:, :1]) for times in comparable)
    return default, sum(map(_best, comparable)), layers


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("models", nargs="*", default=[*models.MODELS], help=".tflite files, or benchmarks' names")
    add("--avx2", action="store_true", help="plan for AVX2")
    add("--threads", type=int, default=1)
    add("--json", type=Path, help="write the timings to this file")
    add("--fit", type=Path, nargs="+", metavar="JSON", help="fit the costs to such files")
    options = parser.parse_args()
    if options.fit:
        rows = (row for path in options.fit for row in json.loads(path.read_text()))
        print(plan_fitting.report([Layer.from_json(row) for row in rows]))
        return
    announce, target = machine.announcer(), engines.target(options.avx2)
    lines, layers = [], list[Layer]()
    for name in options.models:
        announce(name)
        default, best, own = measure(models.tflite_file(name), target, options.threads)
        lines.append([Path(name).stem, f"{default / 1e6:.2f}", f"{default / best:.3f}"])
        layers += own
        if options.json:
            options.json.write_text(json.dumps(layers))
    print(f"# {machine.processor()}, planned for {target.unit.name}\n")
    print(tables.table(["model", "contractions, ms", "default / best"], lines))


if __name__ == "__main__":
    main()
