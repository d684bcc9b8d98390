"""Finds the costs whose estimates choose the plans that were measured to be fastest."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchmarks import tables
from tflower_compiler.cpu.plans import Costs, Plan, Product, cycles
from tflower_compiler.cpu.targets import UNITS

_FACTORS = (0.25, 0.5, 0.7, 1.4, 2, 4)
_DOUBT = 0.01
"""Makes the loss smooth, so that a change gains before it turns a choice."""
_LEAST_GAIN = 0.0003
"""Of the mean loss. A smaller one is more likely noise, and a cost then stays as it is."""


class Layer(NamedTuple):
    model: str
    unit: str
    product: Product
    timings: Sequence[tuple[Plan, float]]

    @classmethod
    def from_json(cls, row: Sequence[Any]) -> Layer:
        model, unit, product, timings = row
        return cls(model, unit, Product(*product), [(Plan(*plan), time) for plan, time in timings])


def losses(
    layers: Sequence[Layer], costs: Costs, doubt: float = 1e-9
) -> dict[tuple[str, str], float]:
    """For each model and unit, the time of the plans that `costs` choose over that of the best.

    A plan whose estimate is within about the share `doubt` of the lowest is chosen in part.
    """
    units = {unit.name: unit for unit in UNITS.values()}
    chosen, best = defaultdict[tuple[str, str], float](float), defaultdict[Any, float](float)
    for model, name, product, timings in layers:
        estimates = [cycles(product, plan, units[name], costs) for plan, _ in timings]
        least = min(estimates)
        shares = [math.exp((1 - estimate / least) / doubt) for estimate in estimates]
        chosen[model, name] += statistics.fmean([time for _, time in timings], shares)
        best[model, name] += min(time for _, time in timings)
    return {key: time / best[key] for key, time in chosen.items()}


def fitted(layers: Sequence[Layer], costs: Costs) -> Costs:
    """Takes the best change of one cost, until none gains. Only the choices count."""

    def loss(candidate: Costs) -> float:
        return statistics.fmean(map(math.log, losses(layers, candidate, _DOUBT).values()))

    while True:
        changes = itertools.product(costs._asdict().items(), _FACTORS)
        better = min((costs._replace(**{name: old * by}) for (name, old), by in changes), key=loss)
        if loss(better) > loss(costs) - _LEAST_GAIN:
            return costs
        costs = better


def report(layers: Sequence[Layer]) -> str:
    costs = fitted(layers, Costs())
    before, after = losses(layers, Costs()), losses(layers, costs)
    rows = [[*key, f"{before[key]:.3f}", f"{after[key]:.3f}"] for key in before]
    values = "\n".join(f"{name} = {value:.3g}" for name, value in costs._asdict().items())
    return f"{tables.table(['model', 'unit', 'present costs', 'fitted'], rows)}\n\n{values}"
