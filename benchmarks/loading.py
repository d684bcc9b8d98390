"""Times what a new process needs to get a module: a compile, a cached one, and a load.

tools/python -m benchmarks.loading [MODEL...] [--runs N]
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import tflower
from benchmarks.models import tflite_file

# The clock starts before any import, so the times include those of NumPy and LLVM.
_PROCESS = """
import json, sys, time
start = time.perf_counter()
import numpy
imported = time.perf_counter()
import tflower
module = getattr(tflower, sys.argv[1])(sys.argv[2])
ready = time.perf_counter()
module(*(numpy.zeros(shape, dtype) for shape, dtype in json.loads(sys.argv[3])))
print(json.dumps([ready - start, imported - start, time.perf_counter() - ready]))
"""


def _median_times(runs: int, cache: Path | str, *arguments: str | Path) -> list[float]:
    command = [sys.executable, "-c", _PROCESS, *map(str, arguments)]
    environment = os.environ | {"TFLOWER_CACHE": str(cache)}
    times = [json.loads(subprocess.check_output(command, env=environment)) for _ in range(runs)]
    return [statistics.median(column) for column in zip(*times)]


def _report(name: str, runs: int, folder: Path) -> None:
    source, saved, cache = tflite_file(name), folder / "model.tflower", folder / "cache"
    module = tflower.compile(source)
    module.save(saved)
    ports = module.inputs
    inputs = json.dumps([(p.recorded_shape or p.type.shape, p.type.dtype.name) for p in ports])
    rows = {
        "first compile": _median_times(1, cache, "compile", source, inputs),
        "second compile": _median_times(runs, cache, "compile", source, inputs),
        f"load of {saved.stat().st_size / 1e6:.0f} MB": _median_times(
            runs, "off", "load", saved, inputs
        ),
    }
    for label, times in rows.items():
        print(f"| {name} | {label} | {' | '.join(f'{time:.3f}' for time in times)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times compiling, the cache and loading.")
    parser.add_argument("models", nargs="*", default=["MobileNetV2", "ResNet50"], metavar="MODEL")
    parser.add_argument("--runs", type=int, default=5, help="processes for each median")
    options = parser.parse_args()
    os.environ["TFLOWER_CACHE"] = "off"
    print("| model | step | seconds | of those, importing NumPy | then the first call |")
    print("|---|---|--:|--:|--:|")
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            _report(name, options.runs, Path(folder))


if __name__ == "__main__":
    main()
