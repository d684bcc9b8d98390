"""Image resizing.

LiteRT places samples in float32 or in 10-bit fixed point. Where `tosa.resize` would place them
elsewhere, or cannot hold the scale, the rows and columns are gathered instead. So they are for
symbolic sizes, where the code computes the places that are otherwise arrays.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.sizes import any_symbolic, exact_quotient, minimum
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Sampling, Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.lowerings.operands import UNSIGNED_OFFSET, Operand
from tflower_tflite.lowerings.quantized import round_half_away, shift_rounding
from tflower_tflite.lowerings.registry import lowers
from tflower_tflite.lowerings.shapes import Sizes

_FRACTION_BITS = 10
"""The fraction bits of a position in LiteRT's integer RESIZE_BILINEAR."""
_UNIT = 2**_FRACTION_BITS
_LARGEST_DRIFT = 2.0**-18
"""How far, in pixels, float32 may put a sample from its true place and still count as there."""
_LARGEST_EXACT = 2**23
"""Up to here, float32 holds the center of each pixel."""

_Places = Any
"""A number for each output of an axis: an array, or a `Value` if the axis is symbolic."""


@dataclass(frozen=True)
class _Axis:
    """The rows or the columns of a resize."""

    size: int
    outputs: int
    aligns_corners: bool
    has_half_pixels: bool

    @property
    def is_symbolic(self) -> bool:
        return any_symbolic([self.size, self.outputs])

    @property
    def ratio(self) -> tuple[int, int]:
        """The step through the input, as a numerator and a denominator."""
        lost = minimum(self.outputs - 1, 1) if self.aligns_corners else 0
        return self.size - lost, self.outputs - lost

    @property
    def repeats(self) -> int | None:
        """A power of two that the outputs are of the size, so that float32 places them exactly."""
        count = None if self.aligns_corners else exact_quotient(self.outputs, self.size)
        is_power = isinstance(count, int) and count.bit_count() == 1
        return count if is_power and self.outputs <= _LARGEST_EXACT else None

    def counting(self, dtype: DTypeLike) -> _Places:
        if self.is_symbolic:
            return tosa.counting(self.outputs, dtype)
        return np.arange(self.outputs, dtype=dtype)

    def in_float32(self) -> _Places:
        """The outputs' corners or centers, measured from the corner of the input."""
        as_float = tosa.constant if self.is_symbolic else np.array
        step, unit = (as_float(part, np.float32) for part in self.ratio)
        return (self.counting(np.float32) + 0.5 * self.has_half_pixels) * (step / unit)

    def nearest(self) -> _Places:
        places = self.in_float32()
        if not self.is_symbolic:
            rounded = round_half_away(places) if self.aligns_corners else np.floor(places)
            return np.minimum(rounded, self.size - 1)
        below = tosa.floor(places)
        if not self.aligns_corners:
            return below
        return tosa.select(places - below >= 0.5, below + 1, below)

    def exactly(self, less_half: bool) -> Sampling:
        step, unit = self.ratio
        offset = step * self.has_half_pixels - unit * less_half
        divisor = math.gcd(2 * unit, 2 * step, offset)
        return Sampling(self.outputs, 2 * unit // divisor, 2 * step // divisor, offset // divisor)

    def in_fixed_point(self) -> Sampling:
        step = (_UNIT * self.ratio[0] + self.ratio[1] // 2) // self.ratio[1]
        return Sampling(self.outputs, _UNIT, step, (step // 2 - _UNIT // 2) * self.has_half_pixels)


def _axes(x: Value, size: tuple[int, ...], op: ir.Op) -> list[_Axis]:
    if x.rank != 4 or len(size) != 2 or any(extent < 1 for extent in size):
        raise InvalidModelError(f"cannot resize {x.type} to {size}")
    if x.size == 0:
        raise ir.Declined("TOSA has no empty tensors")
    options = bool(op.get("align_corners")), bool(op.get("half_pixel_centers"))
    return [_Axis(old, new, *options) for old, new in zip(x.shape[1:3], size, strict=True)]


def _take(x: Value, indices: _Places, axis: int) -> Value:
    last = x.shape[axis] - 1
    if isinstance(indices, Value):
        return tosa.take(x, tosa.clamp(tosa.cast(indices, np.int32), 0, last), axis)
    return tosa.take(x, tosa.constant(np.clip(indices, 0, last), np.int32), axis)


def _repeated(x: Value, axis: int, count: int) -> Value:
    split = tosa.reshape(x, [*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]])
    copies = tosa.tile(split, replaced([1] * split.rank, axis + 1, count))
    return tosa.reshape(copies, replaced(x.shape, axis, x.shape[axis] * count))


@lowers("tfl.resize_nearest_neighbor")
def resize_nearest_neighbor(x: Operand, size: Sizes, *, op: ir.Op) -> Value:
    axes = _axes(x, size, op)
    if any(axis.is_symbolic for axis in axes):
        result: Value = x
        for n, axis in enumerate(axes, 1):
            count = axis.repeats
            result = _repeated(result, n, count) if count else _take(result, axis.nearest(), n)
        return result
    nearest = [axis.nearest() for axis in axes]
    samplings = [axis.exactly(less_half=not axis.aligns_corners) for axis in axes]
    if all(
        sampling.is_allowed(axis.size) and np.array_equal(sampling.nearest(axis.size), indices)
        for axis, sampling, indices in zip(axes, samplings, nearest, strict=True)
    ):
        return tosa.resize(x, samplings, "NEAREST_NEIGHBOR")
    return _take(_take(x, nearest[0], 1), nearest[1], 2)


def _neighbours(places: _Places, unit: int, trailing: int) -> list[tuple[_Places, _Places]]:
    """The two inputs beside each sample, and their weights, with `trailing` more axes."""
    if not isinstance(places, Value):
        below, above = np.maximum(places // unit, 0), -(-places // unit)
    elif ir.is_float(places.dtype):
        below, above = tosa.maximum(tosa.floor(places), 0), tosa.ceil(places)
    else:
        below, above = tosa.maximum(places >> _FRACTION_BITS, 0), -(-places >> _FRACTION_BITS)
    reshape: Any = tosa.reshape if isinstance(places, Value) else np.reshape
    past = reshape(places - below * unit, [places.size, *[1] * trailing])
    return [(below, unit - past), (above, past)]


def _interpolated(x: Value, positions: list[_Places], unit: int) -> Value:
    """The four weighted neighbours of each sample, added in LiteRT's order."""
    rows, columns = _neighbours(positions[0], unit, 2), _neighbours(positions[1], unit, 1)
    first, *others = (
        _take(_take(x, row, 1), column, 2) * height * width
        for column, width in columns
        for row, height in rows
    )
    return sum(others, first)


def _bilinear_in_fixed_point(x: Operand, axes: list[_Axis]) -> Value:
    pairs = [(axis, axis.in_fixed_point()) for axis in axes]
    if all(not axis.is_symbolic and each.is_allowed(axis.size) for axis, each in pairs):
        total = tosa.resize(x, [each for _, each in pairs], "BILINEAR")
        if x.dtype == np.int16:
            return tosa.scale(total, _UNIT**-2, np.int16)
        return tosa.cast(shift_rounding(total, 2 * _FRACTION_BITS), np.int8)
    wide = tosa.cast(x, np.int32)
    positions = [axis.counting(np.int32) * each.step + each.offset for axis, each in pairs]
    if x.dtype == np.int8:
        total = _interpolated(wide, positions, _UNIT)
        return tosa.cast(shift_rounding(total, 2 * _FRACTION_BITS), np.int8)
    # A sum of 16-bit values has 36 bits, so each byte is interpolated apart.
    high, low = (_interpolated(byte, positions, _UNIT) for byte in (wide >> 8, wide & 255))
    floor = high + (low >> 8)
    # One more bit, set if any below it is, keeps what is near a half from looking like one.
    marked = (floor << 1) + tosa.cast((low & 255) > 0, np.int32)
    return tosa.cast(shift_rounding(marked, 2 * _FRACTION_BITS - 7), x.dtype)


@lowers("tfl.resize_bilinear")
def resize_bilinear(x: Operand, size: Sizes, *, op: ir.Op) -> Value:
    axes = _axes(x, size, op)
    positions = [axis.in_float32() - 0.5 * axis.has_half_pixels for axis in axes]
    if x.encoding.is_unsigned:
        real = _interpolated(tosa.cast(x, np.float32) + UNSIGNED_OFFSET, positions, 1)
        return tosa.cast(tosa.floor(real + 0.5) - UNSIGNED_OFFSET, np.int8)
    if not ir.is_float(x.dtype):
        return _bilinear_in_fixed_point(x, axes)
    if any(axis.is_symbolic for axis in axes):
        return _interpolated(x, positions, 1)
    samplings = [axis.exactly(less_half=axis.has_half_pixels) for axis in axes]
    if all(
        each.is_allowed(axis.size)
        and np.abs(each.positions() / each.unit - places).max() <= _LARGEST_DRIFT
        for axis, each, places in zip(axes, samplings, positions, strict=True)
    ):
        return tosa.resize(x, samplings, "BILINEAR", is_local=True)
    return _interpolated(x, positions, 1)
