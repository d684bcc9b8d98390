"""Fourier transforms of any length in O(n log n), made of small dense matrix products."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import need_numbers
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value

_LONGEST_DENSE = 64
"""A transform up to this length is one matrix product.

A judgement, not a measurement: its complex matrix takes 32 KiB, which a first-level cache holds.
"""
_LARGEST_RADIX = 32
"""A longer one is split into the fewest factors of about this size or less.

A judgement: a larger factor costs more multiplies, and a smaller one more passes over the data.
"""


def _roots(turns: np.ndarray, period: int, sign: int) -> np.ndarray:
    """exp(±2πi turns / period), exact at the quarter turns."""
    roots = np.exp(sign * 2j * np.pi * (turns % period) / period)
    return np.where(4 * turns % period == 0, roots.round(), roots)


def _dense(x: Value, sign: int, is_inner: bool = False) -> Value:
    """Transforms the last axis of `x`, or else the one before it, which becomes the first."""
    steps = np.arange(length := x.shape[-1 - is_inner])
    matrix = _roots(np.outer(steps, steps), length, sign)

    def times(weights: np.ndarray) -> Value:
        roots = hlo.constant(weights, x.dtype)
        if is_inner:
            return hlo.dot_general(roots, x, hlo.DotDimensions((), (), [1], [x.rank - 2]))
        return hlo.dot_general(x, roots, hlo.DotDimensions((), (), [x.rank - 1], [0]))

    if x.dtype.kind == "c":
        return times(matrix)
    return hlo.complex_(times(matrix.real), times(matrix.imag))


def _radix(length: int) -> int | None:
    """A factor of `length` that is cheap to transform, and leaves parts of about its size."""
    factors = [factor for factor in range(2, _LONGEST_DENSE + 1) if length % factor == 0]
    levels = math.ceil(math.log2(length) / math.log2(_LARGEST_RADIX))
    return min(factors, key=lambda factor: abs(factor - length ** (1 / levels)), default=None)


def _transform(x: Value, sign: int) -> Value:
    """Cooley and Tukey's split of the last axis, without the 1/n of an inverse."""
    *batch, length = x.shape
    if length <= _LONGEST_DENSE:
        return _dense(x, sign)
    radix = _radix(length)
    if radix is None:
        return _by_convolution(x, sign)
    rest = length // radix
    # The new digit goes in front, so that every product runs along memory.
    columns = _dense(hlo.reshape(x, [*batch, radix, rest]), sign, is_inner=True)
    twiddles = _roots(np.outer(np.arange(radix), np.arange(rest)), length, sign)
    rows = _transform(columns * twiddles.reshape(radix, *[1] * len(batch), rest), sign)
    return hlo.reshape(hlo.move_axis(rows, 0, -1), x.shape)


def _by_convolution(x: Value, sign: int) -> Value:
    """Bluestein's way, for a length with no small factor: a convolution with a chirp."""
    length = x.shape[-1]
    size = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length, sign)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    weighted = hlo.convert(x, np.result_type(x.dtype, np.complex64)) * chirp
    spectrum = _transform(hlo.pad_axis(weighted, 0, -1, 0, size - length), -1)
    convolved = _transform(spectrum * (np.fft.fft(kernel) / size), 1)
    return hlo.slice_axis(convolved, -1, 0, length) * chirp


def whole_spectrum(half: Value, length: int) -> Value:
    mirrored = hlo.reverse(hlo.slice_axis(half, -1, 1, (length + 1) // 2), [-1])
    return hlo.concatenate([half, hlo.conjugate(mirrored)], -1)


@expands("fft")
def fft(x: Value, *, fft_type: ir.Case, fft_length: tuple[int, ...], op: ir.Op) -> Value:
    [result], kind = op.types, fft_type.value
    if 0 in (x.size, result.size):
        return hlo.full(result.shape, 0, result.dtype)
    need_numbers(fft_length)
    sign = 1 if kind.startswith("I") else -1
    if kind != "IRFFT":
        x = hlo.slice_axis(_transform(x, sign), -1, 0, result.shape[-1])
    for axis in range(-len(fft_length), -1):
        x = hlo.move_axis(_transform(hlo.move_axis(x, axis, -1), sign), -1, axis)
    scale = 1 / math.prod(fft_length)
    if kind == "IRFFT":
        return hlo.real(_transform(whole_spectrum(x, fft_length[-1]), sign)) * scale
    return hlo.complex_(hlo.real(x) * scale, hlo.imag(x) * scale) if kind == "IFFT" else x
