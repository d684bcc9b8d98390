"""Races the cpu backend on models with compressed weights, and prints Markdown tables.

    python3 build_tools/environment.py install language quantizer
    tools/python -m benchmarks.language [SECTION...]

The sections are `int8` and `int4` (SmolLM2, against LiteRT and llama.cpp), `gpt2` and `whisper`
(models that nothing is tuned on), `files` (the dynamic-range files of $TFLOWER_MODELS) and `layers`
(1 GB of them). The first run downloads 1 GB, and keeps 4.4 GB in ~/.cache/tflower/benchmarks.
The exit status is 1 if tflower is further from the real-valued result than LiteRT.
"""

from __future__ import annotations

import argparse
import contextlib
import csv
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import machine
from benchmarks import tables as race_tables
from benchmarks.engines import OURS
from benchmarks.heats import Track
from benchmarks.language import contests, layers, programs, tables
from benchmarks.results import Results, plural
from benchmarks.workers import apart

_PACKAGES = ["ai-edge-litert", "llama_cpp_python"]
_FILE_ENGINES = [OURS, "LiteRT"]


class Report(NamedTuple):
    text: str
    is_right: bool = True


Section = Callable[[int], Report]
"""Measures, on a number of threads, what is already prepared."""


def _model(name: str) -> Section:
    program = apart(programs.prepare, name)

    def run(threads: int) -> Report:
        contest = contests.hold(program, threads)
        return Report(tables.contest(contest), all(map(contest.is_right, contest.ours)))

    return run


def _files(_: str) -> Section:
    if not (folder := os.environ.get("TFLOWER_MODELS")):
        return lambda threads: Report("The files are skipped, because TFLOWER_MODELS is not set.")
    with Path(folder, "manifest.tsv").open(encoding="utf-8") as manifest:
        rows = list(csv.DictReader(manifest, delimiter="\t"))
    # The manifest counts blockwise weights among these.
    names = [str(Path(folder, row["path"])) for row in rows if row["numerics"] == "dynamic-range"]

    def run(threads: int) -> Report:
        with contextlib.closing(Track(sorted({1, threads}), False, threads)) as track:
            heats = [heat for name in names for heat in track.race(name, _FILE_ENGINES)]
        text = race_tables.heats("Dynamic-range and blockwise files", heats)
        return Report(text, all(heat.is_right for heat in heats))

    return run


def _layers(_: str) -> Section:
    for rows in layers.ROWS:
        apart(layers.prepare, rows)

    def run(threads: int) -> Report:
        groups = [layers.measure(rows, threads) for rows in layers.ROWS]
        is_right = all(load.deviation <= group[-1].deviation for group in groups for load in group)
        return Report(tables.loads([load for group in groups for load in group]), is_right)

    return run


_SECTIONS: dict[str, Callable[[str], Section]] = {
    **dict.fromkeys(["int8", "int4", "gpt2", "whisper"], _model),
    "files": _files,
    "layers": _layers,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="by default, all")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prepare", action="store_true", help="make the models' files, and stop")
    options, announce = parser.parse_args(), machine.announcer()
    if unknown := [name for name in options.sections if name not in _SECTIONS]:
        parser.error(f"{unknown[0]!r} is none of {', '.join(_SECTIONS)}")
    if options.threads < 1:
        parser.error("--threads takes a positive number")
    # NumPy's own threads spin for a while in each new process.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    sections = {}
    for name in options.sections or _SECTIONS:
        announce(f"preparing {name}")
        sections[name] = _SECTIONS[name](name)
    if options.prepare:
        return 0
    processor = f"{machine.processor()}, {plural(options.threads, 'thread')}"
    print(race_tables.heading(Results(processor, machine.versions(_PACKAGES), False)), end="\n\n")
    is_right = True
    for name, section in sections.items():
        announce(name)
        report = section(options.threads)
        print(report.text, end="\n\n", flush=True)
        is_right &= report.is_right
    announce("done")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
