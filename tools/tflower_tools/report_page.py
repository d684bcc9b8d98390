"""`tflower compare --report`: gathers what `report.html` shows, and writes the page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

import tflower
from tflower_tools import charts, outputs, reports
from tflower_tools.charts import Chart, Mark
from tflower_tools.diagnosis import LEVELS, Diagnosis, Investigator, Layer
from tflower_tools.profiles import KernelTime, Profile, measure_profile
from tflower_tools.trials import MISMATCH, OK, Row, Trial

_TIME_UNITS = [(1e-9, "ns"), (1e-6, "us"), (1e-3, "ms"), (1.0, "s")]


@dataclass(frozen=True)
class _LayerErrors:
    """One backend's. Without `layers`, `note` says why there are none."""

    backend: str
    layers: Sequence[Layer] = ()
    chart: Chart | None = None
    is_in_steps: bool = False
    note: str = ""


def write_report(
    path: Path,
    trial: Trial,
    rows: Sequence[Row],
    diagnoses: Sequence[Diagnosis],
    investigator: Investigator,
) -> None:
    backends = list(dict.fromkeys(row.backend for row in rows if row.verdict in (OK, MISMATCH)))
    profile = None
    if "cpu" in backends:
        profile = measure_profile(trial.subject, trial.arrays, trial.threads)
    has_kernels = profile and profile.kernels
    page = _template().render(
        trial=trial,
        rows=rows,
        diagnoses=diagnoses,
        errors=[_layer_errors(investigator, backend, trial) for backend in backends],
        profile=profile,
        time_chart=profile and has_kernels and _time_chart(profile),
        memory_chart=profile and has_kernels and _memory_chart(profile),
    )
    outputs.write_text(path, page)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": reports.duration,
        "size": reports.size,
        "counted": reports.count,
    }
    environment.filters["figure"] = reports.figure
    environment.globals |= {"LEVELS": LEVELS, "HEIGHT": charts.HEIGHT}
    return environment.from_string(
        resources.files("tflower_tools").joinpath("report.html").read_text("utf-8")
    )


def _printable(value: Any) -> Any:
    """Markup, which only the template's own macros make, is a subclass of `str`."""
    return reports.printable(value) if type(value) is str else value


def _layer_errors(investigator: Investigator, backend: str, trial: Trial) -> _LayerErrors:
    try:
        layers = investigator.layers(backend)
    except tflower.InternalError:
        raise
    except tflower.Error as error:
        return _LayerErrors(backend, note=str(error))
    differences = [layer.difference for layer in layers]
    if not any(found.problem or found.largest_error for found in differences):
        return _LayerErrors(backend, layers)
    in_steps = all(found.steps is not None for found in differences)
    bars = []
    for number, (layer, found) in enumerate(zip(layers, differences, strict=True)):
        value = found.steps if in_steps else found.relative_error
        if value is None:
            value = float("inf") if found.problem else 0
        text = f"{number}. {layer.op} {layer.node}: {found.amount}"
        bars.append(Mark(value, text, "bad" if found.problem else ""))
    values = [bar.value for bar in bars]
    if in_steps:
        chart = Chart(bars, charts.linear_scale(max(values), [(1, "")], least_step=1))
    else:
        # What LiteRT's error allows differs from layer to layer, so no one line shows it.
        tolerance = 0 if trial.allows_litert_error else trial.tolerance
        rule = Mark(tolerance, f"tolerance {tolerance:g}") if tolerance else None
        chart = Chart(bars, charts.logarithmic_scale([*values, tolerance]), rule)
    return _LayerErrors(backend, layers, chart, in_steps)


def _label(kernel: KernelTime, amount: str) -> str:
    return f"{kernel.step}. {', '.join(kernel.nodes) or 'a copy'}: {amount}"


def _time_chart(profile: Profile) -> Chart:
    bars = [
        Mark(kernel.seconds, _label(kernel, reports.duration(kernel.seconds)), kernel.limit)
        for kernel in profile.kernels
    ]
    longest = max(bar.value for bar in bars)
    return Chart(bars, charts.linear_scale(longest, _TIME_UNITS, least_step=_TIME_UNITS[0][0]))


def _memory_chart(profile: Profile) -> Chart:
    bars = [
        Mark(kernel.live_bytes, _label(kernel, reports.size(kernel.live_bytes)), "live")
        for kernel in profile.kernels
    ]
    arena = Mark(profile.arena_bytes, f"arena {reports.size(profile.arena_bytes)}")
    return Chart(bars, charts.linear_scale(arena.value, reports.BYTE_UNITS, least_step=1), arena)
