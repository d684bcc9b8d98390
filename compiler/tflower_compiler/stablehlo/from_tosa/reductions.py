"""TOSA's reductions and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.from_tosa.table import lowers
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.tosa.to_core.elementwise import ignores_nan

_COMBINERS = {
    "tosa.reduce_all": "and",
    "tosa.reduce_any": "or",
    "tosa.reduce_max": "maximum",
    "tosa.reduce_min": "minimum",
    "tosa.reduce_product": "multiply",
    "tosa.reduce_sum": "add",
}


def in_nan_mode(
    op: ir.Op, combiner: str, x: Value, reduced: Callable[[str, Value], Value]
) -> Value:
    """`reduced(combiner, x)`. If `op` ignores NaN, that is NaN only where there is no number."""
    if not ignores_nan(op):
        return reduced(combiner, x)
    is_number = hlo.equal(x, x)
    best = reduced(combiner, hlo.select(is_number, x, hlo.identity(combiner, x.dtype)))
    return hlo.select(reduced("maximum", hlo.convert(is_number, x.dtype)) > 0, best, math.nan)


@lowers(*_COMBINERS)
def reduce(x: Value, *, axis: int, op: ir.Op) -> Value:
    def along_axis(combiner: str, values: Value) -> Value:
        return hlo.reduce(combiner, values, [axis], keep_dims=True)

    return in_nan_mode(op, _COMBINERS[op.name], x, along_axis)


@lowers("tosa.argmax")
def argmax(x: Value, *, axis: int, op: ir.Op) -> Value:
    numbers = hlo.select(hlo.is_nan(x), -math.inf, x) if ignores_nan(op) else x
    is_chosen = hlo.equal(x, hlo.reduce_max(numbers, [axis], keep_dims=True))
    if ir.is_float(x.dtype) and not ignores_nan(op):
        is_chosen |= hlo.is_nan(x)
    none = np.iinfo(np.int32).max
    first = hlo.reduce_min(hlo.select(is_chosen, hlo.iota(x.shape, axis, np.int32), none), [axis])
    # Nothing is chosen where every element is a NaN that is left out.
    return hlo.select(first < none, first, 0) if ignores_nan(op) else first


@lowers("tosa.rfft2d")
def rfft2d(x: Value) -> list[Value]:
    spectrum = hlo.fft(x, "RFFT", x.shape[1:])
    return [hlo.real(spectrum), hlo.imag(spectrum)]


@lowers("tosa.fft2d")
def fft2d(real: Value, imaginary: Value, *, inverse: bool = False) -> list[Value]:
    """TOSA's inverse does not divide by the size. It is the transform with the parts swapped."""
    order = -1 if inverse else 1
    spectrum = hlo.fft(hlo.complex_(*[real, imaginary][::order]), "FFT", real.shape[1:])
    return [hlo.real(spectrum), hlo.imag(spectrum)][::order]
