"""Puts a backend through the e2e suites case by case, and prints what passes."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tflower
from e2e.conformance import outcomes
from e2e.conformance.outcomes import Outcome
from tflower_compiler import pipeline

_SUITES = ("tensorflow", "tflite")
_OWN_BACKENDS_ONLY = "sizes_test.py"
"""It counts the compiles of code for symbolic sizes, which no other package's backend gets."""
_BAZEL_OUTPUTS = "TEST_UNDECLARED_OUTPUTS_DIR"
_USERS_FOLDER = "BUILD_WORKING_DIRECTORY"
"""Where `bazel run` was called, which starts its program elsewhere."""


def families() -> dict[str, str]:
    """The module of each family."""
    root = Path(__file__).parent.parent
    return {
        f"{suite}/{file.stem.removesuffix('_test')}": f"e2e.{suite}.{file.stem}"
        for suite in _SUITES
        for file in sorted((root / suite).glob("*_test.py"))
        if file.name != _OWN_BACKENDS_ONLY
    }


def run_family(family: str, module: str, options: argparse.Namespace) -> list[Outcome]:
    """Runs it in a process of its own, and in another after each case that ends that process."""
    log = options.output / "logs" / f"{family}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    artifacts = options.output / "artifacts" / family if options.artifacts else ""
    found: list[Outcome] = []
    with log.open("wb") as output:
        while True:
            with tempfile.NamedTemporaryFile("r", encoding="utf-8") as journal:
                order = {
                    "family": family,
                    "module_name": module,
                    "backend": options.backend,
                    "patterns": options.patterns,
                    "start": len(found),
                    "seconds": options.case_timeout,
                    "journal": journal.name,
                }
                status = subprocess.run(
                    [sys.executable, "-m", "e2e.conformance.worker", json.dumps(order)],
                    env=os.environ | {_BAZEL_OUTPUTS: str(artifacts)},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                ).returncode
                entries = [json.loads(line) for line in journal]
            found += [Outcome(**entry) for entry in entries if "verdict" in entry]
            if entries and "verdict" in entries[-1]:
                return found
            case = entries[-1]["case"] if entries else ""
            if status or case:
                found.append(Outcome(family, case, "wrong", _ending(status, options.case_timeout)))
            if not case:
                return found


def _ending(status: int, seconds: int) -> str:
    if status == -signal.SIGALRM:
        return f"it took more than {seconds} s"
    if status < 0:
        return f"the process died: {signal.strsignal(-status)}"
    return f"the process exited with status {status}"


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="FAMILY[:CASE]", help="what to run, with wildcards")
    add("--backend", help="its name")
    add("--settings", type=Path, help="a JSON file of defaults, which the Bazel macro writes")
    add("--output", type=Path, metavar="DIR", help="for the report and the logs")
    add("--artifacts", action="store_true", help="also keep each case's IR, inputs and outputs")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="families at a time")
    add("--case_timeout", type=int, default=300, metavar="SECONDS")
    parser.set_defaults(patterns=["*"], known_failures={}, allow_refusals=True)
    if settings := parser.parse_args(arguments).settings:
        parser.set_defaults(**json.loads(settings.read_text("utf-8")))
    options = parser.parse_args(arguments)
    options.output = options.output or os.environ.get(_BAZEL_OUTPUTS)
    if not options.backend or not options.output:
        parser.error("--backend and --output are required")
    if options.jobs < 1 or options.case_timeout < 1:
        parser.error("--jobs and --case_timeout must be positive")
    options.output = Path(os.environ.get(_USERS_FOLDER, ""), options.output).absolute()
    for pattern in [*options.patterns, *options.known_failures]:
        if not any(outcomes.covers_family(pattern, family) for family in families()):
            parser.error(f"{pattern!r} names no family. There are {', '.join(families())}")
    if options.backend in pipeline.BACKENDS:
        parser.error(f"{options.backend} is one of tflower's own backends, not another package's")
    try:
        pipeline.open_backend(options.backend, 1)
    except tflower.Error as error:
        parser.error(str(error))
    return options


def main(arguments: list[str] | None = None) -> int:
    options = _options(arguments)
    chosen = {
        family: module
        for family, module in families().items()
        if any(outcomes.covers_family(pattern, family) for pattern in options.patterns)
    }
    found: list[Outcome] = []
    pool = ThreadPoolExecutor(options.jobs)
    try:
        results = pool.map(lambda family: run_family(family, chosen[family], options), chosen)
        for number, (family, result) in enumerate(zip(chosen, results), 1):
            print(f"[{number}/{len(chosen)}] {family}", file=sys.stderr, flush=True)
            found += result
    finally:
        pool.shutdown(cancel_futures=True)

    report = options.output / "conformance.md"
    report.write_text(outcomes.page(options.backend, found, options.known_failures), "utf-8")
    records = json.dumps([dataclasses.asdict(each) for each in found], indent=1)
    report.with_suffix(".json").write_text(records + "\n", "utf-8")
    print(outcomes.table(found))
    # Under `bazel test`, the folder is that of a sandbox.
    is_moved = _BAZEL_OUTPUTS in os.environ and _USERS_FOLDER not in os.environ
    place = "this test's outputs, under bazel-testlogs" if is_moved else options.output
    print(f"The reasons and the logs are in {place}")
    complaints = outcomes.complaints(found, options.known_failures, options.allow_refusals)
    complaints += [
        f"{pattern} names no case"
        for pattern in options.patterns
        if not any(outcomes.covers(pattern, each.family, each.case) for each in found)
    ]
    for complaint in complaints:
        print("FAILED", complaint)
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
