"""`tflower compare`."""

from __future__ import annotations

import contextlib
import tempfile
from argparse import Namespace
from pathlib import Path

import tflower
from tflower_compiler import pipeline
from tflower_runtime.errors import BackendRefusal
from tflower_tools import inputs, outputs, reports
from tflower_tools.diagnosis import LEVELS, Diagnosis, Investigator
from tflower_tools.report_page import write_report
from tflower_tools.subject import Subject
from tflower_tools.trials import ERROR, MISMATCH, OK, REFERENCES, REFUSED, Difference, Row, Trial


def main(options: Namespace) -> int:
    for backend in options.backends:
        if backend not in REFERENCES:
            pipeline.require_backend(backend)
    if options.report:
        outputs.require_writable(options.report, [options.model, *inputs.possible_files(options)])
    subject = Subject(options)
    trial = Trial(
        subject,
        inputs.gather(subject.inputs, options, subject.spans),
        options.tolerance,
        options.threads,
    )
    rows: list[Row] = []
    mismatches: dict[str, list[Difference]] = {}
    for backend in options.backends:
        try:
            actual = trial.run(backend)
        except tflower.InternalError:
            raise
        except tflower.Error as error:
            reports.error(f"on {backend}: {error}")
            rows += _failure_rows(backend, error)
            continue
        differences = trial.compare(actual)
        for name, found in zip(subject.output_names, differences, strict=True):
            verdict = MISMATCH if found.problem else OK
            rows.append(Row(backend, name, found.largest_error, found.steps, verdict, found.detail))
            if found.problem:
                mismatches[backend] = differences
    if not options.json:
        _print_verdicts(trial, rows)

    with contextlib.closing(Investigator(trial, options)) as investigator:
        folder = options.reproducer
        if mismatches and folder is None:
            folder = Path(tempfile.mkdtemp(prefix="tflower-reproducer-"))
        diagnoses = [investigator.diagnose(*found, folder) for found in mismatches.items()]
        if options.json:
            settings = {"numerics": trial.numerics.value, "tolerance": trial.tolerance}
            findings = {"results": rows, "diagnoses": diagnoses}
            reports.print_json({"reference": trial.reference_name, **settings, **findings})
        else:
            for diagnosis in diagnoses:
                _print_diagnosis(diagnosis)
        if options.report:
            write_report(options.report, trial, rows, diagnoses, investigator)

    if any(row.verdict in (REFUSED, ERROR) for row in rows):
        return reports.BAD_INPUT
    return reports.MISMATCH if mismatches else reports.SUCCESS


def _failure_rows(backend: str, error: tflower.Error) -> list[Row]:
    """A refusal has a line for each kind of op, and so a row."""
    lines = [line.strip() for line in str(error).split("\n")]
    if isinstance(error, BackendRefusal):
        return [Row(backend, "", None, None, REFUSED, line) for line in lines]
    return [Row(backend, "", None, None, ERROR, lines[0])]


def _print_verdicts(trial: Trial, rows: list[Row]) -> None:
    print(f"Against {trial.reference_name}; {trial.demand}.")
    table = [(row.backend, row.output or "-", row.amount, row.verdict, row.detail) for row in rows]
    reports.print_table([("backend", "output", "largest error", "verdict", ""), *table])


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    print(f"\nThe mismatch on {diagnosis.backend}:")
    if diagnosis.node is None:
        rows = [("first node", f"not known: {diagnosis.note}")]
    else:
        rows = [("first node", f"{diagnosis.node} ({diagnosis.op})")]
        rows += [("off by", f"{diagnosis.difference.amount}; {diagnosis.difference.detail}")]
    if diagnosis.together_with:
        rows += [("together with", reports.some_of(diagnosis.together_with))]
    rows += [("level", f"{diagnosis.level}: {LEVELS[diagnosis.level]}")]
    reports.print_table([*rows, ("reproducer", diagnosis.reproducer)], "  ")
