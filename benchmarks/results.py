"""What a run has measured, and the ratios that follow from it."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmarks.engines import OURS, PEERS


@dataclass
class Entry:
    """One engine in one heat: either its time or its `failure`."""

    milliseconds: float | None = None
    """The median call."""
    calls: int = 0
    deviation: float | None = None
    """From the reference, as a fraction of the largest value."""
    is_right: bool = False
    failure: str | None = None


@dataclass
class Heat:
    """One model on one number of threads, with an entry for each engine."""

    model: str
    threads: int
    entries: dict[str, Entry]

    @property
    def best_peer(self) -> str | None:
        """A peer whose result is off still counts, so that no fault of a set-up favours tflower."""
        times = {name: time for name in PEERS if (time := self.time_of(name))}
        return min(times, key=times.__getitem__, default=None)

    def time_of(self, engine: str) -> float | None:
        return self.entries[engine].milliseconds if engine in self.entries else None

    def speed_of(self, engine: str) -> float | None:
        """The best peer's time over that of `engine`. A wrong result of tflower's has no speed."""
        own, best = self.time_of(engine), self.best_peer and self.time_of(self.best_peer)
        if not own or not best or not (engine in PEERS or self.entries[engine].is_right):
            return None
        return best / own

    @property
    def is_right(self) -> bool:
        return all(entry.is_right for name, entry in self.entries.items() if name not in PEERS)


@dataclass
class Build:
    """A cold compile, from the start of the imports to the first result."""

    model: str
    seconds: float
    peak_bytes: int
    """The resident size of the whole process."""
    arena_bytes: int
    live_bytes: int
    """Of the largest set of tensors that are live together."""


@dataclass
class Scenario:
    """The mean time of a call when it does not have the cores to itself."""

    name: str
    milliseconds: float
    proportional_slowdown: float
    """What the share of the cores that it gets would explain."""


@dataclass
class Sharing:
    model: str
    scenarios: list[Scenario]
    """The first has every core to itself."""
    idle_cpu_share: float
    default_threads_on_one_core: int
    is_right: bool


@dataclass
class Results:
    processor: str
    versions: dict[str, str]
    avx2: bool
    heats: dict[str, list[Heat]] = field(default_factory=dict)
    """By section."""
    builds: list[Build] = field(default_factory=list)
    sharing: Sharing | None = None

    @property
    def is_right(self) -> bool:
        verdicts = [heat.is_right for heats in self.heats.values() for heat in heats]
        return all(verdicts) and (self.sharing is None or self.sharing.is_right)


def mean_speed(heats: Sequence[Heat]) -> float | None:
    """The geometric mean of tflower's speed. There is none if any heat lacks its own."""
    speeds = [speed for heat in heats if (speed := heat.speed_of(OURS))]
    return statistics.geometric_mean(speeds) if speeds and len(speeds) == len(heats) else None


def by_threads(heats: Sequence[Heat]) -> dict[int, list[Heat]]:
    counts = sorted({heat.threads for heat in heats})
    return {count: [heat for heat in heats if heat.threads == count] for count in counts}


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
