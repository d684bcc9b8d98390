"""`tflower compare`."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import tflower
from tflower._building import require_backend
from tflower.testing.comparison import Tolerance, Verdict, compare_arrays
from tflower_compiler import ir
from tflower_tools import inputs, reports
from tflower_tools.numerics import TOLERANCES, Numerics, numerics_of, real_values
from tflower_tools.subject import Subject

_CALLS_WITH_STATE = 3
_REFERENCES = {"tf": "TensorFlow", "tflite": "LiteRT", "mlir": "the interpreter backend"}

_Calls = list[list[np.ndarray]]
"""The outputs of each call."""


@dataclasses.dataclass(frozen=True)
class _Row:
    backend: str
    output: str
    largest_error: float | None
    verdict: str
    detail: str


def main(options: Namespace) -> int:
    for backend in options.backends:
        require_backend(backend)
    subject = Subject(options)
    arrays = inputs.gather(subject.inputs, options)
    numerics = numerics_of(subject.graph.module)
    tolerance = TOLERANCES[numerics] if options.tolerance is None else options.tolerance
    # A quantized output is an integer, and so exact, unless float rounding comes before it.
    as_real = options.tolerance is not None or numerics in (Numerics.MIXED, Numerics.DYNAMIC_RANGE)

    expected: _Calls = []
    rows: list[_Row] = []
    for backend in options.backends:
        try:
            actual = _run(subject, subject.compile(backend, options.threads, arrays), arrays)
        except tflower.Error as error:
            reports.error(f"on {backend}: {error}")
            rows.append(_Row(backend, "", None, "ERROR", str(error).partition("\n")[0]))
            continue
        expected = expected or _run(subject, _reference(subject, arrays), arrays)
        for verdict in _verdicts(subject, expected, actual, tolerance, as_real):
            word = "MISMATCH" if verdict.problem else "ok"
            rows.append(_Row(backend, verdict.output, verdict.largest_error, word, verdict.problem))

    _report(options, _REFERENCES[subject.source.format], numerics, tolerance, rows)
    words = {row.verdict for row in rows}
    if "ERROR" in words:
        return reports.BAD_INPUT
    return reports.MISMATCH if "MISMATCH" in words else reports.SUCCESS


def _reference(subject: Subject, arrays: Sequence[np.ndarray]) -> Callable[..., Any]:
    if subject.source.format == "mlir":
        return subject.compile("interpreter", None, arrays)
    return subject.reference()


def _run(subject: Subject, function: Callable[..., Any], arrays: Sequence[np.ndarray]) -> _Calls:
    args, kwargs = subject.arguments(arrays)
    count = _CALLS_WITH_STATE if ir.declarations(subject.graph.module) else 1
    with reports.progress(f"Running {subject.source.name}"), subject.source.named_in_errors():
        return [subject.outputs(function(*args, **kwargs)) for _ in range(count)]


def _verdicts(
    subject: Subject, expected: _Calls, actual: _Calls, tolerance: float, as_real: bool
) -> Iterator[Verdict]:
    """For each output, the verdict of the call on which it did worst."""
    for position, name in enumerate(subject.output_names):
        type_ = subject.graph.outputs[position].type
        verdicts = []
        for wanted, got in zip(expected, actual, strict=True):
            pair = [wanted[position], got[position]]
            if as_real and pair[0].dtype == pair[1].dtype:
                pair = [real_values(array, type_) for array in pair]
            verdicts.append(compare_arrays(pair[0], pair[1], Tolerance(of_largest=tolerance), name))
        yield max(verdicts, key=lambda verdict: (bool(verdict.problem), verdict.largest_error or 0))


def _report(
    options: Namespace, reference: str, numerics: Numerics, tolerance: float, rows: list[_Row]
) -> None:
    if options.json:
        results = [dataclasses.asdict(row) for row in rows]
        settings = {"reference": reference, "numerics": numerics.value, "tolerance": tolerance}
        reports.print_json({**settings, "results": results})
        return
    demand = f"within {tolerance:g} of each output's largest value" if tolerance else "exact"
    print(f"Against {reference}; {numerics.value} arithmetic, so results must be {demand}.")
    table = [("backend", "output", "largest error", "verdict", "")]
    for row in rows:
        error = "-" if row.largest_error is None else f"{row.largest_error:.3g}"
        table.append((row.backend, row.output or "-", error, row.verdict, row.detail))
    reports.print_table(table)
