"""The results as Markdown."""

from __future__ import annotations

from collections.abc import Sequence

from benchmarks.language.layers import Load
from benchmarks.language.results import Accuracy, Contest, Outcome
from benchmarks.language.starts import Start
from benchmarks.tables import NOTHING, ratio, table


def _name(outcome: Outcome) -> str:
    return f"{outcome.engine}, {outcome.variant}"


def _rate(value: float, is_best: bool) -> str:
    text = f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
    return f"**{text}**" if is_best else text


def _start(start: Start) -> list[str]:
    return [f"{start.seconds:.2f}", f"{start.peak_bytes / 1e6:,.0f}"]


def _accuracy(accuracy: Accuracy | None) -> list[str]:
    if accuracy is None:
        return [NOTHING] * 2
    return [f"{accuracy.agreed} of {accuracy.steps}", f"{accuracy.error:.2g}"]


def _speeds(contest: Contest) -> str:
    trials = list(contest.outcomes[0].rates)
    rows = [
        [
            _name(outcome),
            *(
                _rate(rate, rate == contest.best_rate(trial))
                for trial, rate in outcome.rates.items()
            ),
            "",
        ]
        for outcome in contest.outcomes
    ]
    for outcome in contest.ours:
        *speeds, mean = map(ratio, contest.speeds(outcome))
        verdict = f"**{mean}**" if contest.is_right(outcome) else "WRONG"
        rows.append([f"speed-up, {outcome.variant}", *speeds, verdict])
    return table(["per second", *trials, "geometric mean"], rows)


def _shares(contest: Contest) -> str:
    if not (trials := list(contest.outcomes[0].read_rates)):
        return ""
    rows = [
        [
            _name(outcome),
            *(f"{rate / contest.bandwidth:.0%}" for rate in outcome.read_rates.values()),
        ]
        for outcome in contest.outcomes
    ]
    return table([f"share of {contest.bandwidth / 1e9:.1f} GB/s", *trials], rows)


def _costs(contest: Contest) -> str:
    columns = ["first token", "cold, s", "peak MB", "cached, s", "peak MB"]
    rows = [[_name(each), *_start(each.cold), *_start(each.cached)] for each in contest.outcomes]
    return table(columns, rows)


def _accuracies(contest: Contest) -> str:
    columns = ["accuracy", "top tokens, real values", "error", "top tokens, float model", "error"]
    rows = [
        [_name(each), *_accuracy(each.against_real), *_accuracy(each.against_float)]
        for each in contest.outcomes
    ]
    return table(columns, rows)


def contest(measured: Contest) -> str:
    parts = (part(measured) for part in (_speeds, _shares, _costs, _accuracies))
    return "\n\n".join([f"## {measured.title}", *filter(None, parts)])


def loads(measured: Sequence[Load]) -> str:
    columns = ["engine", "disk cache", "rows", "first result, s", "peak MB", "error"]
    rows = [
        [load.engine, load.disk_cache, str(load.rows), *_start(load.start), f"{load.deviation:.2g}"]
        for load in measured
    ]
    return f"## 1 GB of dynamic-range layers\n\n{table(columns, rows)}"
