"""Runs random programs on the backends, and writes a small case for each that goes wrong."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import textwrap
import time
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from build_tools import lavapipe
from fuzz.examination import examine, generate
from fuzz.kinds import KINDS
from fuzz.programs import FuzzedProgram
from fuzz.seeds import seed_range
from fuzz.shrinking import shrink
from fuzz.worker import Worker, WorkerLost
from tflower_compiler.pipeline import BACKENDS


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", type=Path, help="case files to run in place of new programs")
    add("--kind", choices=KINDS, default="tensorflow")
    add("--seeds", type=seed_range, default="0:100", metavar="START[:STOP]")
    add("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    add("--output", type=Path, default=Path("fuzz-findings"), help="the folder for new cases")
    add("--attempts", type=int, default=300, help="how many smaller programs to try for a finding")
    return parser


def _judge(name: str, program: FuzzedProgram, worker: Worker, options: argparse.Namespace) -> str:
    outcome = examine(program, options.backends, worker.run)
    if outcome.refusal is not None:
        tqdm.write(f"{name}: not run: {outcome.refusal}")
        return "not run"
    if not outcome.findings:
        return "passed"
    for finding in outcome.findings:
        tqdm.write(f"{name}: {finding}")
    finding = outcome.findings[0]
    if options.attempts:
        program, finding = shrink(program, finding, worker.run, options.attempts)
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / f"{name}.txt"
    path.write_text(f"{textwrap.indent(str(finding), '# ')}\n{program}")
    tqdm.write(f"{name}: wrote {path}")
    return "failed"


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    # oneDNN's kernels, the default on some processors, give an empty image the wrong shape.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    if "vulkan" in options.backends:
        lavapipe.prepare()
    verdicts, start = [], time.monotonic()
    with contextlib.closing(Worker()) as worker:
        for item in tqdm(options.cases or options.seeds, unit="program", disable=None):
            name = item.stem if options.cases else f"{options.kind}_{item}"
            try:
                if options.cases:
                    program = FuzzedProgram.parse(item.read_text())
                else:
                    program = generate(options.kind, item, worker.run)
            except WorkerLost as error:
                tqdm.write(f"{name}: not run: the reference took the worker down: {error}")
                verdicts.append("not run")
            else:
                verdicts.append(_judge(name, program, worker, options))
    counts = (f"{verdicts.count(verdict)} {verdict}" for verdict in ("passed", "failed", "not run"))
    print(f"{', '.join(counts)} in {time.monotonic() - start:.0f} s")
    return int("failed" in verdicts or "passed" not in verdicts)


if __name__ == "__main__":
    sys.exit(main())
