"""Bounds how far two correct results can differ, which tells the fuzzer what to compare and how.

Inputs are small multiples of a power of two, so most sums and products are exact in any order, and
must be equal. An op that may round makes its result inexact, with a bound that later ops carry on.
An op with a jump, such as `floor` or `<`, takes only exact operands.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property

import ml_dtypes
import numpy as np

from fuzz.kinds import InvalidProgram
from tflower_compiler import ir

_LOOSEST = {2: 5e-2, 4: 1e-3, 8: 1e-3}
"""By the bytes of a type: the share of its largest element above which a bound proves little."""
_FUNCTION_ULPS = 4
_WINOGRAD_ULPS = 4
_FEWEST_WINOGRAD_PRODUCTS = 10_000_000
_FEWEST_WINOGRAD_WEIGHTS = 3 * 3 * 16 * 16

_has_general_code = ContextVar("has_general_code", default=False)


@contextlib.contextmanager
def in_general_code() -> Iterator[None]:
    """Code for any size that chose Winograd's algorithm for a large image has it for small ones."""
    token = _has_general_code.set(True)
    try:
        yield
    finally:
        _has_general_code.reset(token)


@dataclass(frozen=True, eq=False)
class Value:
    """The reference's array, and what is known of its floats."""

    array: np.ndarray
    error: float = 0.0
    grid: float = 1.0
    """If it is exact, a power of two that divides its elements and the terms that made them."""
    terms: float = 0.0
    """A bound on those terms and their partial sums, which may have cancelled."""

    @property
    def is_float(self) -> bool:
        return ir.is_float(self.array.dtype)

    @cached_property
    def magnitudes(self) -> np.ndarray:
        return np.abs(self.array.astype(np.float64))

    @cached_property
    def largest(self) -> float:
        return float(self.magnitudes.max(initial=0))

    @property
    def size(self) -> float:
        return max(self.terms, self.largest)


Rule = Callable[[Sequence[Value], Value, Callable[[], float]], Value]
"""Takes an op's float operands, its result, and a way to count the most terms in one element."""


def bounded(
    rule: Rule, operands: Sequence[Value], array: np.ndarray, count: Callable[[], float]
) -> Value:
    """The result of an op with its bound, if it has one that is worth comparing with."""
    floats, result = [operand for operand in operands if operand.is_float], Value(array)
    if not all(math.isfinite(operand.largest) for operand in floats):
        raise InvalidProgram("an operand is not finite")
    if not floats:
        return converting(operands, result, count) if result.is_float else result
    result = rule(floats, result, count)
    if result.is_float and array.size:
        if result.terms > float(ml_dtypes.finfo(array.dtype).max) / 4:
            raise InvalidProgram("a partial sum may overflow")
        if (
            result.error
            and not result.error <= _LOOSEST[array.itemsize] * result.largest < math.inf
        ):
            raise InvalidProgram("the result may be mostly rounding errors")
    return result


def _rounded(value: Value, ulps: float = 1) -> Value:
    limits = ml_dtypes.finfo(value.array.dtype)
    error = ulps * float(limits.eps) * value.size + float(limits.tiny)
    return replace(value, error=value.error + error)


def _rounded_unless_exact(value: Value, ulps: float = 1) -> Value:
    limits = ml_dtypes.finfo(value.array.dtype)
    fits = value.size / value.grid <= 2.0**limits.nmant and value.grid >= float(limits.tiny)
    return value if fits and not value.error else _rounded(value, ulps)


def moving(operands: Sequence[Value], result: Value, count: Callable[[], float]) -> Value:
    """Each element is one of the operands', up to its sign, or a whole number."""
    error, terms = max(x.error for x in operands), max(x.terms for x in operands)
    return replace(result, error=error, grid=min(x.grid for x in operands), terms=terms)


def jumping(operands: Sequence[Value], result: Value, count: Callable[[], float]) -> Value:
    if any(operand.error for operand in operands):
        raise InvalidProgram("a rounding error could change the result by a whole step")
    return replace(result, grid=min(operand.grid for operand in operands))


def integral(operands: Sequence[Value], result: Value, count: Callable[[], float]) -> Value:
    raise InvalidProgram("the op has no bound for floats")


def converting(operands: Sequence[Value], result: Value, count: Callable[[], float]) -> Value:
    x, dtype = operands[0], result.array.dtype
    if result.is_float:
        result = moving([x], result, count)
        return _rounded_unless_exact(replace(result, terms=x.size))
    if dtype.kind in "iu" and np.any(np.trunc(x.array.astype(np.float64)) != result.array):
        raise InvalidProgram("a float is outside the integer type's range")
    return jumping(operands, result, count)


def adding(operands: Sequence[Value], result: Value, count: Callable[[], float]) -> Value:
    """Each element is a sum or difference of one element of each operand."""
    error, terms = sum(x.error for x in operands), sum(x.size for x in operands)
    result = replace(moving(operands, result, count), error=error, terms=terms)
    return _rounded_unless_exact(result, len(operands) - 1)


def summing(operands: Sequence[Value], result: Value, count: Callable[[], float]) -> Value:
    result, n = moving(operands, result, count), count()
    result = replace(result, error=n * result.error, terms=n * max(x.largest for x in operands))
    # The roundings of a long sum add up like a random walk.
    return _rounded_unless_exact(result, math.sqrt(n))


def averaging(operands: Sequence[Value], result: Value, count: Callable[[], float]) -> Value:
    [x] = operands
    if not x.array.size:
        return result
    return _rounded(replace(result, error=x.error, terms=x.size), 1 + math.sqrt(x.array.size))


def _product(x: Value, y: Value, result: Value, n: float) -> Value:
    error = n * (x.largest * y.error + y.largest * x.error + x.error * y.error)
    return replace(result, error=error, grid=x.grid * y.grid, terms=n * x.largest * y.largest)


def multiplying(operands: Sequence[Value], result: Value, count: Callable[[], float]) -> Value:
    """A factor may be folded into the weights of a contraction, and so meet its terms."""
    x, y = operands[0], operands[-1]
    return _rounded_unless_exact(replace(_product(x, y, result, 1), terms=x.size * y.size))


def contracting(operands: Sequence[Value], result: Value, count: Callable[[], float]) -> Value:
    (x, y), n = operands, count()
    result = _product(x, y, result, n)
    is_large = n * result.array.size >= _FEWEST_WINOGRAD_PRODUCTS
    is_large |= _has_general_code.get() and y.array.size >= _FEWEST_WINOGRAD_WEIGHTS
    if y.array.shape[:2] == (3, 3) and is_large:
        return _rounded(result, _WINOGRAD_ULPS * math.sqrt(n))
    return _rounded_unless_exact(result, math.sqrt(n))


def _smallest(x: Value) -> float:
    smallest = float(x.magnitudes.min(initial=math.inf)) - x.error
    if smallest <= 0:
        raise InvalidProgram("an operand may be zero")
    return smallest


def dividing(operands: Sequence[Value], result: Value, count: Callable[[], float]) -> Value:
    x, y = operands
    error = (x.error + result.largest * y.error) / _smallest(y)
    return _rounded(replace(result, error=error, terms=x.size / _smallest(y)), 2)


def smooth(slope: Callable[[Value], float]) -> Rule:
    """For a function that is no steeper than `slope` says, near the elements of its operand."""

    def rule(operands: Sequence[Value], result: Value, count: Callable[[], float]) -> Value:
        [x] = operands
        error = slope(x) * _rounded(replace(x, terms=0)).error
        return _rounded(replace(result, error=error, terms=1), _FUNCTION_ULPS)

    return rule


gentle = smooth(lambda x: 2)
exponential = smooth(lambda x: math.exp(min(x.largest + x.error, 100)))
singular = smooth(lambda x: max(_smallest(x) ** -1.5, 1))
