"""The timings of cases, and the report on them."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks import tables

FACTOR = 10
"""Between a case's two sizes."""
_CLIFF = 3
"""Times the framework's time."""
_COLUMNS = (
    "case", "peer, ms", "tflower, ms", "time / peer's", "×10: peer, ms", "tflower, ms",
    "time / peer's", "growth", "peer's growth", "peak, MB", "first call, s",
)  # fmt: skip
_SUMMARY = ("family", "cases", "time / peer's, geometric mean", "×10", "worst")


class Timing(NamedTuple):
    """In CPU seconds."""

    ours: float
    theirs: float
    first_call: float
    """Ours, which compiles."""
    peak_bytes: int
    """What compiling and calling added to the process."""
    is_right: bool

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


class Outcome(NamedTuple):
    name: str
    sizes: Sequence[Timing | str]
    """A string says why a size has no timing."""

    @property
    def timings(self) -> list[Timing]:
        return [size for size in self.sizes if isinstance(size, Timing)]

    @property
    def faults(self) -> list[str]:
        reasons = [size for size in self.sizes if isinstance(size, str)]
        wrong = ["differs from its peer" for timing in self.timings if not timing.is_right]
        return list(dict.fromkeys(reasons + wrong))

    @property
    def worst(self) -> float:
        return max((timing.ratio for timing in self.timings), default=0)

    def cells(self) -> list[str]:
        cells = [self.name]
        for size in self.sizes:
            if isinstance(size, str):
                cells += [tables.NOTHING] * 3
            else:
                cells += [f"{size.theirs * 1e3:.2f}", f"{size.ours * 1e3:.2f}", f"{size.ratio:.2f}"]
        if len(self.timings) < len(self.sizes):
            return cells + [tables.NOTHING] * 4
        small, large = self.timings
        growths = [f"{large.ours / small.ours:.0f}", f"{large.theirs / small.theirs:.0f}"]
        peak = f"{large.peak_bytes / tables.MEBIBYTE:.0f}"
        return [*cells, *growths, peak, f"{small.first_call:.1f}"]


def _mean(outcomes: Sequence[Outcome], size: int) -> str:
    timings = [outcome.sizes[size] for outcome in outcomes]
    ratios = [timing.ratio for timing in timings if isinstance(timing, Timing)]
    return tables.ratio(statistics.geometric_mean(ratios) if ratios else None)


def _worst(outcomes: Sequence[Outcome]) -> str:
    outcome = max(outcomes, key=lambda outcome: outcome.worst)
    return f"{outcome.name}, {outcome.worst:.1f}"


def report(families: dict[str, list[Outcome]]) -> str:
    outcomes = [outcome for family in families.values() for outcome in family]
    summary = [
        [name, str(len(family)), _mean(family, 0), _mean(family, 1), _worst(family)]
        for name, family in {**families, "all": outcomes}.items()
    ]
    cliffs = sorted((o for o in outcomes if o.worst > _CLIFF), key=lambda o: -o.worst)
    listed = ", ".join(f"{outcome.name} ({outcome.worst:.1f})" for outcome in cliffs)
    return "\n\n".join(
        [
            tables.table(_COLUMNS, map(Outcome.cells, outcomes)),
            tables.table(_SUMMARY, summary),
            f"Over {_CLIFF} times the peer's time: {listed or 'none'}.",
            *(f"{outcome.name}: {fault}" for outcome in outcomes for fault in outcome.faults),
        ]
    )
