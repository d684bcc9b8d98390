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

A judgement, not a measurement: its matrix takes 64 KiB, and a panel of that fits the cache.
"""
_LARGEST_RADIX = 32
"""A longer one is split into the fewest factors of about this size or less.

A judgement: a larger factor costs more multiplies, and a smaller one more passes over the data.
"""


def _roots(turns: np.ndarray, period: int, sign: int) -> np.ndarray:
    """exp(±2πi turns / period), exact at the quarter turns."""
    roots = np.exp(sign * 2j * np.pi * (turns % period) / period)
    return np.where(4 * turns % period == 0, roots.round(), roots)


def _dense(x: Value, sign: int) -> Value:
    """Takes [rows, n, rest, planes, done] along n, to [rows, rest, 2, n, done].

    The planes are the real parts, and any imaginary ones. All go through one real product, which
    runs along memory: along what is done, or else along the new digit.
    """
    rows, length, rest, planes, done = x.shape
    roots = _roots(np.outer(np.arange(length), np.arange(length)), length, sign)
    factors = np.array([[roots.real, -roots.imag], [roots.imag, roots.real]])[:, :planes]
    matrix = hlo.constant(factors.transpose(0, 2, 3, 1), x.dtype)
    if done > 1:
        each = hlo.broadcast_to(matrix, [rows, rest, *matrix.shape])
        return hlo.dot_general(each, x, hlo.DotDimensions([0, 1], [0, 2], [4, 5], [1, 3]))
    columns = hlo.reshape(hlo.transpose(matrix, [3, 2, 0, 1]), [planes, length, 2 * length])
    product = hlo.dot_general(x, columns, hlo.DotDimensions((), (), [3, 1], [0, 1]))
    return hlo.reshape(product, [rows, rest, 2, length, 1])


def _turned(x: Value, sign: int) -> Value:
    """Multiplies a result of `_dense` by its twiddle factors."""
    _, rest, _, radix, _ = x.shape
    turns = np.outer(np.arange(rest), np.arange(radix))[:, None, :, None]
    roots = _roots(turns, rest * radix, sign)
    return x * roots.real + hlo.reverse(x, [2]) * np.hstack([-roots.imag, roots.imag])


def _radices(length: int) -> list[int]:
    """Factors of `length` of about one size, which are cheap to transform. Large primes remain."""
    if length <= _LONGEST_DENSE:
        return [length]
    factors = [factor for factor in range(2, _LONGEST_DENSE + 1) if length % factor == 0]
    levels = math.ceil(math.log2(length) / math.log2(_LARGEST_RADIX))
    radix = min(factors, key=lambda factor: abs(factor - length ** (1 / levels)), default=None)
    return [radix, *_radices(length // radix)] if radix else []


def _transform(x: Value, sign: int) -> Value:
    """Cooley and Tukey's split of the last axis, without the 1/n of an inverse.

    The digits come in Stockham's order, so that none has to be moved at the end.
    """
    *batch, rest = shape = x.shape
    if not (radices := _radices(rest)):
        return _by_convolution(x, sign)
    parts = [hlo.real(x), hlo.imag(x)] if x.dtype.kind == "c" else [x]
    rows, planes, done = math.prod(batch), len(parts), 1
    x = hlo.transpose_matrices(hlo.stack(parts, -2))
    # The largest comes first, since the later products run along it.
    for radix in sorted(radices, reverse=True):
        x = _dense(hlo.reshape(x, [rows, radix, rest // radix, planes, done]), sign)
        rest, planes, done = rest // radix, 2, done * radix
        x = _turned(x, sign) if rest > 1 else x
    x = hlo.reshape(x, [rows, rest, 2, done])
    x = hlo.complex_(*(hlo.slice_axis(x, 2, plane, plane + 1) for plane in range(2)))
    if rest > 1:
        x = hlo.move_axis(_by_convolution(hlo.move_axis(x, 1, -1), sign), -1, 1)
    return hlo.reshape(x, shape)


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
