"""What the engines did on one model, and the ratios that follow from it."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from benchmarks.engines import OURS
from benchmarks.language.starts import Start


class Accuracy(NamedTuple):
    agreed: int
    """In how many steps the best token is the reference's."""
    steps: int
    error: float
    """The root mean square of the logits' error, as a fraction of their standard deviation."""

    @classmethod
    def of(cls, logits: np.ndarray, expected: np.ndarray) -> Accuracy:
        agreed = int((logits.argmax(1) == expected.argmax(1)).sum())
        # Adding one number to all of a step's logits changes nothing.
        error = np.sqrt((logits - expected).var(1).mean() / expected.var(1).mean())
        return cls(agreed, len(expected), float(error))


@dataclass
class Outcome:
    """Of one engine on one file."""

    engine: str
    variant: str
    cold: Start
    cached: Start
    """Its peak is that of the whole contest."""
    against_real: Accuracy | None
    """There is none for an engine whose weights are quantized in another way."""
    against_float: Accuracy
    rates: dict[str, float] = field(default_factory=dict)
    """Tokens a second in each trial, or calls for a step without tokens."""
    read_rates: dict[str, float] = field(default_factory=dict)
    """Bytes a second, in the trials where it is known what must be read."""


@dataclass
class Contest:
    title: str
    outcomes: list[Outcome]
    bandwidth: float
    """Bytes a second."""

    @property
    def ours(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.engine == OURS]

    @property
    def peers(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.engine != OURS]

    def best_rate(self, trial: str) -> float:
        return max(peer.rates[trial] for peer in self.peers)

    def is_right(self, outcome: Outcome) -> bool:
        """Whether it is as close to the real-valued result as LiteRT is on the same file."""
        [peer] = [peer for peer in self.peers if peer.variant == outcome.variant]
        assert outcome.against_real and peer.against_real
        return outcome.against_real.error <= peer.against_real.error

    def speeds(self, outcome: Outcome) -> list[float]:
        """Over the best peer of each trial, whichever file it ran. The last is their mean."""
        speeds = [rate / self.best_rate(trial) for trial, rate in outcome.rates.items()]
        return [*speeds, statistics.geometric_mean(speeds)]
