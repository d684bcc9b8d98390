"""Races the cpu backend against the other CPU runtimes, and prints Markdown tables.

    tools/python -m benchmarks.race --json race.json --chart race.svg
    tools/python -m benchmarks.race ResNet50 --engines OpenVINO ONNXRuntime --threads 2

The sections are `models` (the seven), `files` (real files from $TFLOWER_MODELS), `untuned` (other
architectures, and batch 8) and `sharing` (idle, short of cores, and two modules at once). The first
run converts the models for the peers, and keeps those files in ~/.cache/tflower/benchmarks.
The exit status is 1 if a result of tflower's is wrong.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import machine, models, sharing, tables
from benchmarks.engines import ENGINES, OURS
from benchmarks.heats import Track
from benchmarks.results import Results

_SECTIONS = ["models", "files", "untuned", "sharing"]
_SHARED_MODEL = "MobileNetV2"
_PACKAGES = ["ai-edge-litert", "openvino", "onnxruntime", "iree-base-runtime", "tensorflow"]


class Section(NamedTuple):
    title: str
    names: Sequence[str]
    engines: Sequence[str]


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("models", nargs="*", help=f"only these: .tflite files or {', '.join(models.RECIPES)}")
    add("--sections", nargs="+", choices=_SECTIONS, help="by default, all that have such models")
    add("--engines", nargs="+", choices=ENGINES, help="these beside tflower, in every section")
    add("--threads", nargs="+", type=int, default=[1, 2])
    add("--avx2", action="store_true", help="hold every engine to AVX2; needs a C compiler")
    add("--prepare", action="store_true", help="convert the models, and stop")
    add("--json", type=Path, help="also write the results to this file")
    add("--chart", type=Path, nargs="+", default=[], help="draw the first section: .svg or .png")
    options = parser.parse_args()
    for name in options.models:
        if name not in models.RECIPES and not Path(name).is_file():
            parser.error(f"{name!r} is neither a file nor one of {', '.join(models.RECIPES)}")
    if min(options.threads) < 1:
        parser.error("--threads takes positive numbers")
    if options.sections is None:
        options.sections = [name for name in _SECTIONS if name != "sharing" or not options.models]
    return options


def _real_files() -> list[str]:
    if folder := os.environ.get("TFLOWER_MODELS"):
        return [str(Path(folder, name)) for name in models.REAL_FILES]
    print("Skipping the real files, because TFLOWER_MODELS is not set.", file=sys.stderr)
    return []


def _sections(options: argparse.Namespace) -> dict[str, Section]:
    names = options.models or [*models.RECIPES, *_real_files()]
    sections = {
        "models": Section("Models", [name for name in names if name in models.MODELS], [*ENGINES]),
        "files": Section(
            "Real files", [name for name in names if name not in models.RECIPES], ["LiteRT"]
        ),
        # IREE and TensorFlow are slow to prepare, and far from the best on convolutions.
        "untuned": Section(
            "Untuned models",
            [name for name in names if name in models.UNTUNED],
            ["LiteRT", "OpenVINO", "ONNXRuntime"],
        ),
    }
    return {
        key: section._replace(
            engines=[*dict.fromkeys([OURS, *(options.engines or section.engines)])]
        )
        for key, section in sections.items()
        if key in options.sections and section.names
    }


def _publish(text: str, results: Results, json_file: Path | None) -> None:
    """After each section, so that an interrupted run keeps what it has measured."""
    print(text, end="\n\n", flush=True)
    if json_file:
        json_file.write_text(json.dumps(dataclasses.asdict(results), indent=2) + "\n")


def main() -> int:
    options, announce = _parse_arguments(), machine.announcer()
    sections = _sections(options)

    # NumPy's own threads spin for a while in each new process.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    results = Results(machine.processor(), machine.versions(_PACKAGES), options.avx2)
    track = Track(sorted(set(options.threads)), options.avx2, len(os.sched_getaffinity(0)))
    with contextlib.closing(track):
        announce(f"converting whatever {models.FOLDER} lacks")
        for section in sections.values():
            for name in section.names:
                track.prepare(name, section.engines)
    if options.prepare:
        return 0
    _publish(tables.heading(results), results, options.json)
    with contextlib.closing(track):
        for key, section in sections.items():
            heats = results.heats[key] = []
            on_build = results.builds.append if key == "models" else None
            for name in section.names:
                announce(Path(name).stem)
                heats += track.race(name, section.engines, on_build)
            _publish(tables.heats(section.title, heats), results, options.json)
            if on_build:
                _publish(tables.builds(results.builds), results, options.json)
            if options.chart and len(results.heats) == 1:
                from benchmarks import chart

                for path in options.chart:
                    chart.draw(heats, results.processor + ", held to AVX2" * options.avx2, path)
    if "sharing" in options.sections:
        announce("sharing")
        results.sharing = sharing.measure([*options.models, _SHARED_MODEL][0], options.avx2)
        _publish(tables.sharing(results.sharing), results, options.json)
    announce("done")
    return 0 if results.is_right else 1


if __name__ == "__main__":
    sys.exit(main())
