"""Times a new process up to its first result: with and without the disk cache, and after a load.

tools/python -m benchmarks.loading [MODEL...] [--runs N] [--against CHECKOUT]
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.models import tflite_file
from benchmarks.retraining import retrained

_SAVE = """
import json, sys, tflower
module = tflower.compile(sys.argv[1])
module.save(sys.argv[2])
print(json.dumps([(p.recorded_shape or p.type.shape, p.type.dtype.name) for p in module.inputs]))
"""
# The clock starts before any import, so the times include those of NumPy and LLVM.
_START = """
import json, sys, time
start = time.perf_counter()
import numpy, tflower
module = getattr(tflower, sys.argv[1])(sys.argv[2])
module(*(numpy.zeros(shape, dtype) for shape, dtype in json.loads(sys.argv[3])))
print(json.dumps([time.perf_counter() - start, time.process_time()]))
"""


class _Times(NamedTuple):
    seconds: float
    processor_seconds: float


class _Checkout:
    """Runs the tflower of a source tree on one model, with this Python and its packages."""

    def __init__(self, root: Path, model: Path, folder: Path) -> None:
        project = tomllib.loads((root / "pyproject.toml").read_text())
        packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        self._path = os.pathsep.join(str((root / package).parent) for package in packages)
        self._model, self._saved, self._cache = model, folder / "model.tflower", folder / "cache"
        # This also leaves the bytecode that an installation has.
        self._inputs = self._run(_SAVE, "off", model, self._saved)

    def starts(self, other_weights: Path) -> Iterator[tuple[str, _Times]]:
        shutil.rmtree(self._cache, ignore_errors=True)
        steps = {
            "compile, no cache": ("off", "compile", self._model),
            "compile, empty cache": (self._cache, "compile", self._model),
            "compile again": (self._cache, "compile", self._model),
            "compile, retrained": (self._cache, "compile", other_weights),
            "load": ("off", "load", self._saved),
        }
        for label, step in steps.items():
            yield label, _Times(*json.loads(self._run(_START, *step, self._inputs)))

    def _run(self, script: str, cache: Path | str, *arguments: Path | str) -> str:
        environment = os.environ | {"TFLOWER_CACHE": str(cache), "PYTHONPATH": self._path}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, "-P", "-c", script, *map(str, arguments)]
        return subprocess.check_output(command, env=environment, text=True)


def _report(name: str, roots: list[Path], runs: int, folder: Path) -> None:
    model, other_weights = tflite_file(name), folder / "retrained.tflite"
    other_weights.write_bytes(retrained(model.read_bytes()))
    checkouts = [_Checkout(root, model, Path(tempfile.mkdtemp(dir=folder))) for root in roots]
    rows: dict[str, list[list[_Times]]] = {}
    for _ in range(runs):
        # The checkouts take turns at each step, so that a busy spell slows both.
        for turn in zip(*(checkout.starts(other_weights) for checkout in checkouts), strict=True):
            rows.setdefault(turn[0][0], []).append([times for _, times in turn])
    for label, row in rows.items():
        medians = [_Times(*map(statistics.median, zip(*column))) for column in zip(*row)]
        cells = [number for times in medians for number in times]
        cells += [medians[0].seconds / other.seconds for other in medians[1:]]
        print(f"| {name} | {label} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times compiling, the cache and loading.")
    parser.add_argument("models", nargs="*", default=["MobileNetV2", "ResNet50"], metavar="MODEL")
    parser.add_argument("--runs", type=int, default=5, help="processes for each median")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another source tree")
    options = parser.parse_args()
    roots, columns = [Path(__file__).resolve().parents[1]], ["seconds", "CPU seconds"]
    if options.against:
        if not (options.against / "pyproject.toml").is_file():
            parser.error(f"{options.against} is not a checkout of tflower")
        roots.append(options.against.resolve())
        columns += ["the other's seconds", "its CPU seconds", "ratio of seconds"]
    print(f"| model | step | {' | '.join(columns)} |\n|---|---|{'--:|' * len(columns)}")
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            _report(name, roots, options.runs, Path(folder))


if __name__ == "__main__":
    main()
