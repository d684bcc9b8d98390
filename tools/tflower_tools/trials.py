"""Runs one function on a backend and on its reference, and says how each output compares."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflower import Error, UnsupportedError
from tflower.internal import Tolerance, compare_arrays
from tflower_compiler import ir, pipeline
from tflower_tools import reports
from tflower_tools.numerics import TOLERANCES, Numerics, has_dynamic_range, numerics_of, real_values
from tflower_tools.subject import Subject

OK, MISMATCH, REFUSED, ERROR = "ok", "MISMATCH", "REFUSED", "ERROR"
REFERENCES = {"tf": "TensorFlow", "tflite": "LiteRT"}

_CALLS_WITH_STATE = 3
_CHANCE = 2
"""A judgement: of two equally fine roundings, one's largest error may be so many times more."""

Calls = list[list[np.ndarray]]
"""The outputs of each call."""


@dataclasses.dataclass(frozen=True)
class Difference:
    """How one output compares, on the call where it did worst. `problem` is empty if it matches."""

    problem: str
    largest_error: float | None
    """None if the values could not be subtracted."""
    relative_error: float | None
    """That, as a fraction of the largest reference value."""
    steps: int | None
    """That, in steps of the quantized values. None if they are not quantized."""
    litert_error: float | None = None
    """For a dynamic-range model, the largest error of LiteRT's default kernels."""

    @property
    def detail(self) -> str:
        if self.litert_error is None:
            return self.problem
        allowance = f"LiteRT's default kernels are off by {self.litert_error:.3g}"
        return f"{self.problem}; {allowance}" if self.problem else allowance

    @property
    def amount(self) -> str:
        return _amount(self.largest_error, self.steps)

    @property
    def severity(self) -> tuple[bool, float]:
        return bool(self.problem), self.relative_error or 0


@dataclasses.dataclass(frozen=True)
class Row:
    """The verdict on one output of one backend, or on a backend that failed."""

    backend: str
    output: str
    largest_error: float | None
    steps: int | None
    verdict: str
    detail: str

    @property
    def amount(self) -> str:
        return _amount(self.largest_error, self.steps)


def _amount(error: float | None, steps: int | None) -> str:
    # Dequantized values can differ by their rounding alone.
    if steps or (steps == 0 and not error):
        return reports.count(steps, "step")
    return "-" if error is None else f"{error:.3g}"


class Trial:
    """A subject with its inputs. Without a `tolerance`, its arithmetic sets one.

    The reference of a dynamic-range model has real weights. A result then also matches if it is
    no further from that than LiteRT's default kernels are on the file as it is.
    """

    def __init__(
        self,
        subject: Subject,
        arrays: Sequence[np.ndarray],
        tolerance: float | None,
        threads: int | None,
    ) -> None:
        self.subject, self.arrays, self.threads = subject, arrays, threads
        self.numerics = numerics_of(subject.graph.module)
        self.given_tolerance = tolerance
        self.tolerance = TOLERANCES[self.numerics] if tolerance is None else tolerance
        # A quantized output is an integer, and so exact, unless float rounding comes before it.
        is_rounded = self.numerics in (Numerics.MIXED, Numerics.DYNAMIC_RANGE)
        self._as_real = tolerance is not None or is_rounded
        is_tflite = subject.source.format == "tflite"
        self._has_real_weights = is_tflite and has_dynamic_range(subject.graph.module)
        self.allows_litert_error = self._has_real_weights and tolerance is None

    @property
    def has_framework(self) -> bool:
        return self.subject.source.format in REFERENCES

    @property
    def reference_name(self) -> str:
        return REFERENCES.get(self.subject.source.format, "the interpreter backend")

    @property
    def demand(self) -> str:
        within = f"within {self.tolerance:g} of each output's largest value"
        demand = within if self.tolerance else "exact"
        if self._has_real_weights:
            demand += " with real weights"
        if self.allows_litert_error:
            demand += ", or as close to that result as LiteRT's default kernels"
        return f"{self.numerics.value} arithmetic, so results must be {demand}"

    @functools.cached_property
    def expected(self) -> Calls:
        if self.has_framework:
            return self._run(self.subject.reference())
        return self._run(self.subject.compile("interpreter", None, self.arrays))

    @functools.cached_property
    def _on_default_kernels(self) -> Calls | None:
        if not self.allows_litert_error:
            return None
        module, name = self.subject.source.reference(resolver="default"), self.subject.function
        try:
            return self._run(module.functions[name] if name else module)
        except Error:
            # Where LiteRT has no kernel for a layer, it has no error to allow.
            return None

    def differences(self, backend: str | pipeline.Backend) -> list[Difference]:
        return self.compare(self.run(backend))

    def run(self, backend: str | pipeline.Backend) -> Calls:
        if backend == self.subject.source.format:
            return self._run(self.subject.reference())
        if backend in REFERENCES:
            raise UnsupportedError(f"{REFERENCES[backend]} does not run this format")
        return self._run(self.subject.compile(backend, self.threads, self.arrays))

    def compare(self, actual: Calls) -> list[Difference]:
        def worst(place: int, stored: ir.Type) -> Difference:
            allowed = self._litert_error(place, stored)
            calls = zip(self.expected, actual, strict=True)
            found = (
                self._difference(want[place], got[place], stored, allowed) for want, got in calls
            )
            difference = max(found, key=lambda difference: difference.severity)
            if difference.problem and self._is_as_close(difference, actual, place):
                return dataclasses.replace(difference, problem="")
            return difference

        return [worst(place, stored) for place, stored in enumerate(self._stored_types())]

    def _is_as_close(self, difference: Difference, actual: Calls, place: int) -> bool:
        """Whether an output is, as a whole, no further from the reference than LiteRT's."""
        ours, theirs = difference.largest_error, difference.litert_error
        if ours is None or theirs is None or not ours <= _CHANCE * theirs:
            return False

        def distance(calls: Calls) -> float:
            pairs = zip(self.expected, calls, strict=True)
            errors = [np.subtract(a[place], b[place], dtype=np.float64) for a, b in pairs]
            return float(np.linalg.norm(np.nan_to_num(errors)))

        return distance(actual) <= distance(self._on_default_kernels or [])

    def _litert_error(self, place: int, stored: ir.Type) -> float | None:
        """None for plain integers, which must be exact, and for an error without a size."""
        if self._on_default_kernels is None or not (
            stored.quantization or ir.is_float(stored.dtype)
        ):
            return None
        calls = zip(self.expected, self._on_default_kernels, strict=True)
        errors = [
            self._difference(want[place], got[place], stored).largest_error for want, got in calls
        ]
        return max(
            (error for error in errors if error is not None and np.isfinite(error)), default=None
        )

    def _run(self, function: Callable[..., Any]) -> Calls:
        subject = self.subject
        args, kwargs = subject.arguments(self.arrays)
        count = _CALLS_WITH_STATE if ir.declarations(subject.graph.module) else 1
        with reports.progress(f"Running {subject.source.name}"), subject.source.named_in_errors():
            return [subject.outputs(function(*args, **kwargs)) for _ in range(count)]

    def _stored_types(self) -> list[ir.Type]:
        """The type of each output; for one that is dequantized, the type that it had."""
        graph = self.subject.graph
        results = ir.terminator(ir.functions(graph.module)[graph.function].body.block).operands
        types = [port.type for port in graph.outputs]
        for place, result in enumerate(results[: len(types)]):
            producer = ir.Value(result).producer
            if producer and producer.name == "tfl.dequantize":
                types[place] = ir.type_of(producer.operands[0])
        return types

    def _difference(
        self,
        expected: np.ndarray,
        actual: np.ndarray,
        stored: ir.Type,
        allowed: float | None = None,
    ) -> Difference:
        quantization = stored.quantization
        is_quantized = quantization and expected.dtype == actual.dtype == stored.dtype
        real = [real_values(x, stored) if is_quantized else x for x in (expected, actual)]
        judged = real if self._as_real else [expected, actual]
        verdict = compare_arrays(judged[0], judged[1], Tolerance(of_largest=self.tolerance), "")
        if verdict.largest_error is None:
            return Difference(verdict.problem, None, None, None)
        error = verdict.largest_error
        problem = "" if allowed is not None and error <= allowed else verdict.problem
        if is_quantized and not self._as_real:
            error = compare_arrays(real[0], real[1], Tolerance(), "").largest_error or 0
        steps = None
        if is_quantized:
            steps = int(compare_arrays(expected, actual, Tolerance(), "").largest_error or 0)
        elif quantization and quantization.axis is None and np.isfinite(error):
            steps = round(error / quantization.scales[0])
        return Difference(problem, verdict.largest_error, _relative(error, real[0]), steps, allowed)


def _relative(error: float, expected: np.ndarray) -> float:
    sizes = np.abs(expected.astype(np.complex128 if expected.dtype.kind == "c" else np.float64))
    largest = float(sizes.max(initial=0, where=np.isfinite(sizes)))
    return error / largest if largest else np.inf if error else 0.0
