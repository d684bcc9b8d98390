"""Lays out bar charts, in the coordinates of the SVG that `report.html` draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

WIDTH, HEIGHT = 100, 200
"""Of the plot, in percent and in pixels, so that labels keep their size on any screen.

Heights count up from its floor.
"""

_TICKS_UP, _TICKS_ACROSS = 4, 10
_MOST_DECADES = 10
_WIDEST_BAR = 8
_LOWEST_BAR = 1.5


@dataclass(frozen=True)
class Mark:
    """A value with its text. `kind` chooses the colour of its bar."""

    value: float
    text: str
    kind: str = ""


@dataclass(frozen=True)
class Scale:
    height_of: Callable[[float], float]
    ticks: Sequence[Mark]


@dataclass(frozen=True)
class Chart:
    """A bar for each mark, and perhaps a line across them."""

    bars: Sequence[Mark]
    scale: Scale
    rule: Mark | None = None

    @property
    def pitch(self) -> float:
        return min(WIDTH / len(self.bars), _WIDEST_BAR)

    @property
    def numbered(self) -> range:
        """The bars that have their number under them."""
        step = _round_step(WIDTH / self.pitch / _TICKS_ACROSS)
        return range(0, len(self.bars), max(round(step), 1))

    def height(self, mark: Mark) -> float:
        """Any value above zero shows, and none leaves the plot."""
        if mark.value <= 0:
            return 0
        return round(float(np.clip(self.scale.height_of(mark.value), _LOWEST_BAR, HEIGHT)), 2)


def linear_scale(largest: float, units: Sequence[tuple[float, str]], least_step: float) -> Scale:
    """From zero, in the last of `units` that is no more than `largest`, or else the first."""
    size, name = next((unit for unit in reversed(units) if unit[0] <= largest), units[0])
    step = size * _round_step(max(largest / _TICKS_UP, least_step) / size)
    count = max(math.ceil(largest / step), 1)
    ticks = [Mark(n * step, f"{n * step / size:g} {name}") for n in range(count + 1)]
    return Scale(lambda value: HEIGHT * value / (count * step), ticks)


def logarithmic_scale(values: Sequence[float]) -> Scale:
    """Whole decades around those of `values` that are positive and finite."""
    decades = [math.log10(value) for value in values if 0 < value < math.inf] or [0]
    top = math.floor(max(decades)) + 1
    bottom = max(math.ceil(min(decades)) - 1, top - _MOST_DECADES)
    ticks = [Mark(10.0**decade, f"1e{decade}") for decade in range(bottom, top + 1)]
    return Scale(lambda value: HEIGHT * (math.log10(value) - bottom) / (top - bottom), ticks)


def _round_step(least: float) -> float:
    """The smallest of 1, 2 and 5 times a power of ten that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
