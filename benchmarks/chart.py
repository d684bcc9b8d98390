"""Draws each engine's speed against the best peer's, with a panel for each number of threads."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks.engines import OURS
from benchmarks.results import Heat, by_threads, mean_speed, plural

_BAR_COLOUR = "#f6b46b"
_MARKS = {
    "LiteRT": ("o", "#0072b2"),
    "OpenVINO": ("s", "#7b3294"),
    "ONNXRuntime": ("D", "#008060"),
    "IREE": ("^", "#444444"),
    "TensorFlow": ("v", "#b2182b"),
}
"""The shapes tell the peers apart where the colours do not."""

_STYLE: Any = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    # So that the same results give the same file.
    "svg.hashsalt": "tflower",
}


def draw(heats: Sequence[Heat], title: str, destination: Path) -> None:
    """The suffix of `destination`, such as .svg or .png, chooses the format."""
    groups = by_threads(heats)
    rows = max(map(len, groups.values()))
    limit = 1.18 * max(1, *(heat.speed_of(OURS) or 0 for heat in heats))
    with matplotlib.rc_context(_STYLE):
        figure = Figure((2 + 3.8 * len(groups), 1.7 + 0.38 * rows), layout="constrained")
        panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
        for panel, (threads, group) in zip(panels, groups.items(), strict=True):
            _draw_panel(panel, threads, group)
            panel.set_xlim(0, limit)
        panels[0].invert_yaxis()
        handles, labels = panels[0].get_legend_handles_labels()
        order = sorted(range(len(labels)), key=lambda number: labels[number] != OURS)
        figure.legend(
            [handles[number] for number in order],
            [labels[number] for number in order],
            loc="outside lower center",
            ncols=len(labels),
            frameon=False,
            handletextpad=0.4,
            columnspacing=1.2,
        )
        figure.suptitle(title)
        figure.savefig(destination, metadata={"Date": None})


def _draw_panel(panel: Any, threads: int, heats: Sequence[Heat]) -> None:
    speeds = [heat.speed_of(OURS) for heat in heats]
    lengths = [speed or 0 for speed in speeds]
    panel.barh([heat.model for heat in heats], lengths, 0.66, color=_BAR_COLOUR, label=OURS)
    for row, speed in enumerate(speeds):
        text, place = f"{speed:.2f}×" if speed else "no result", (max(speed or 0, 1), row)
        panel.annotate(text, place, (7, 0), textcoords="offset points", va="center", weight="bold")
    for peer, (marker, colour) in _MARKS.items():
        points = [(speed, row) for row, heat in enumerate(heats) if (speed := heat.speed_of(peer))]
        if points:
            style = {"marker": marker, "color": colour, "edgecolors": "white", "linewidths": 0.6}
            panel.scatter(*zip(*points), s=46, label=peer, zorder=3, clip_on=False, **style)
    panel.axvline(1, color="#555555", linewidth=0.8)
    mean = mean_speed(heats)
    summary = f": geometric mean {mean:.2f}×" if mean else ""
    panel.set_title(plural(threads, "thread") + summary, fontsize="medium", loc="left")
    panel.set_xlabel("speed, where the best peer is 1")
    panel.tick_params(axis="y", length=0)
