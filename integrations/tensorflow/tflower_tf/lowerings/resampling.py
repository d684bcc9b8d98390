"""Which pixels each resizing method reads along one axis, and how it weighs them.

Positions are computed in float32, as TensorFlow computes them: in float64, one that lies near a
pixel's edge can fall on its other side. For sizes that are numbers they are NumPy's arrays, and
for symbolic ones the same formulas give values that the code computes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import (
    any_symbolic,
    exact_quotient,
    is_symbolic,
    maximum,
)
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError

_BICUBIC_STEPS = 1024
"""ResizeBicubic reads its weights from a table with this many entries for each pixel."""

_LONGEST_EXACT_AXIS = 2**21
"""Two roundings in float32 move a position on such an axis by less than half an output pixel."""

_SMALLEST_TOTAL = 1000 * np.finfo(np.float32).tiny

Table = Any
"""An array or a `Value`."""


class Taps(NamedTuple):
    """For each output, a row of indices and a row of weights."""

    indices: Table
    weights: Table


@dataclass(frozen=True)
class Axis:
    """An axis that is resized from `old` to `new` pixels."""

    old: int
    new: int
    align_corners: bool = False
    half_pixel_centers: bool = False

    def __post_init__(self) -> None:
        if self.old < 1 or self.new < 1:
            raise InvalidModelError(f"cannot resize {self.old} pixels to {self.new}")

    @property
    def is_sized(self) -> bool:
        return any_symbolic((self.old, self.new))

    @property
    def _math(self) -> Any:
        """The module whose functions take this axis's tables."""
        return hlo if self.is_sized else np

    @property
    def _scale(self) -> Table:
        if self.is_sized:
            # Without half-pixel centres, the scale does not matter if a side has one pixel.
            is_shorter = self.align_corners and (
                not self.half_pixel_centers or (self.old > 1 and self.new > 1)
            )
            old, new = self.old - int(is_shorter), maximum(self.new - int(is_shorter), 1)
            return hlo.as_value(old, np.float32) / new
        ends = int(self.align_corners and min(self.old, self.new) > 1)
        return np.float32(self.old - ends) / np.float32(self.new - ends)

    def _range(self, count: int) -> Table:
        return hlo.iota([count], 0, np.float32) if self.is_sized else np.arange(count, dtype="f4")

    def _scaled(self, shift: float) -> Table:
        return (self._range(self.new) + np.float32(shift)) * self._scale

    def _positions(self) -> Table:
        return self._scaled(0.5) - np.float32(0.5) if self.half_pixel_centers else self._scaled(0)

    def _clamped(self, indices: Table) -> Table:
        if self.is_sized:
            return hlo.clamp(hlo.convert(indices, np.int32), 0, self.old - 1)
        return np.clip(indices, 0, self.old - 1).astype(np.int32)

    def nearest(self) -> Table:
        """The one pixel that each output copies."""
        positions = self._scaled(0.5 if self.half_pixel_centers else 0)
        below = self._math.floor(positions)
        return self._clamped(
            _where(positions - below >= 0.5, below + 1, below) if self.align_corners else below
        )

    def repeats(self) -> int | None:
        """How often `nearest` takes each pixel, if it takes all as often and in order."""
        if not self.is_sized:
            count = self.new // self.old
            is_regular = np.array_equal(self.nearest(), np.arange(self.old).repeat(count))
            return count if is_regular else None
        factor = exact_quotient(self.new, self.old)
        if self.align_corners or factor is None or is_symbolic(factor):
            return None
        # Halves keep a rounded position off the edges, and a power of two does not round.
        is_safe = self.half_pixel_centers or factor.bit_count() == 1
        return factor if is_safe and self.new <= _LONGEST_EXACT_AXIS else None

    def neighbours(self) -> tuple[Table, Table, Table]:
        """The pixels before and after each sample, and how far it lies from the first."""
        positions = self._positions()
        below, above = self._math.floor(positions), self._math.ceil(positions)
        return self._clamped(below), self._clamped(above), positions - below

    def linear(self) -> Taps:
        *indices, fractions = self.neighbours()
        return Taps(self._math.stack(indices, 1), self._math.stack([1 - fractions, fractions], 1))

    def cubic(self) -> Taps:
        """The four pixels around each sample, with their bicubic weights.

        With half-pixel centres, pixels outside take no part. Otherwise the edge repeats.
        """
        positions = self._math.expand_dims(self._positions(), 1)
        below, rint = (
            self._math.floor(positions),
            hlo.round_nearest_even if self.is_sized else np.rint,
        )
        fractions = rint((positions - below) * _BICUBIC_STEPS) / _BICUBIC_STEPS
        neighbours = np.arange(-1, 3, dtype=np.float32)
        indices, distances = below + neighbours, abs(neighbours - fractions)
        if not self.half_pixel_centers:
            return Taps(self._clamped(indices), _cubic(distances, -0.75))
        weights = _where((indices >= 0) & (indices < self.old), _cubic(distances, -0.5), 0)
        return Taps(self._clamped(indices), _normalized(weights))

    def area(self) -> Taps:
        """Each pixel counts for as much of it as the output covers."""
        math = self._math
        start, end = (math.expand_dims(self._scaled(shift), 1) for shift in (0, 1))
        if self.is_sized:
            # A part of a pixel at each end, and one more should a rounding cross an edge.
            width = self.old // self.new + 3
        else:
            width = int((np.ceil(end) - np.floor(start)).max())
        indices = math.floor(start) + self._range(width)
        covered = math.maximum(math.minimum(indices + 1, end) - math.maximum(indices, start), 0)
        return Taps(self._clamped(math.minimum(indices, math.ceil(end) - 1)), covered / self._scale)

    def filtered(self, name: str, scale: Table, shift: Table, antialias: bool) -> Taps:
        """Samples `(position - shift) / scale` with one of `_FILTERS`, and gives 0 outside.

        `scale` and `shift` are values if the axis has a symbolic size, and else float32 numbers.
        """
        if name not in _FILTERS or not (self.is_sized or scale > 0):
            raise InvalidModelError(f"cannot scale by {scale} with the kernel {name!r}")
        math, (radius, weigh) = self._math, _FILTERS[name]
        step, half = 1 / scale, np.float32(0.5)
        stretch = math.maximum(step, np.float32(1)) if antialias else np.float32(1)
        centres = (math.expand_dims(self._range(self.new), 1) + half) * step - step * shift
        first = math.ceil(centres - radius * stretch - half)
        last = math.floor(centres + radius * stretch - half)
        first, last = (math.minimum(math.maximum(x, 0), self.old - 1) for x in (first, last))
        if self.is_sized:
            hlo.check(scale > 0, "the scale must be positive")
            most = hlo.convert(hlo.maximum(hlo.reduce_max(last - first), 0), np.int32)
            width = ir.require_sizes(most + 1, "the number of its taps").item()
        else:
            width = int((last - first).max()) + 1
        indices = first + self._range(width)
        distances = abs((indices + half - centres) * (1 / stretch))
        is_read = (indices <= last) & (centres >= 0) & (centres <= self.old)
        weights = _normalized(_where(is_read, weigh(distances), 0))
        return Taps(self._clamped(math.minimum(indices, last)), weights)


def _where(condition: Table, if_true: Table, if_false: Table) -> Table:
    return (hlo.select if isinstance(condition, Value) else np.where)(condition, if_true, if_false)


def _normalized(weights: Table) -> Table:
    if isinstance(weights, Value):
        totals = hlo.reduce_sum(weights, [1], keep_dims=True)
    else:
        totals = weights.sum(axis=1, keepdims=True)
    return weights / _where(abs(totals) < _SMALLEST_TOTAL, np.inf, totals)


def _cubic(x: Table, slope: float) -> Table:
    """Keys's cubic convolution kernel, with the given slope at a distance of 1."""
    near = ((slope + 2) * x - (slope + 3)) * x * x + 1
    far = (((x - 5) * x + 8) * x - 4) * slope
    return _where(x < 1, near, _where(x < 2, far, 0))


def _mitchell(x: Table) -> Table:
    """Mitchell and Netravali's cubic, with B = C = 1/3."""
    near = (7 / 6 * x - 2) * x * x + 8 / 9
    far = ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return _where(x < 1, near, _where(x < 2, far, 0))


def _sinc(x: Table) -> Table:
    if not isinstance(x, Value):
        return np.sinc(x)
    return hlo.select(x > 0, hlo.sine(x * np.pi) / (x * np.pi), 1)


def _lanczos(radius: int) -> Callable[[Table], Table]:
    return lambda x: _where(x <= radius, _sinc(x) * _sinc(x / radius), 0)


def _box(x: Table) -> Table:
    """A pixel at the edge counts half."""
    return _where(x < 0.5, 1, _where(x > 0.5, 0, x))


def _gaussian(x: Table) -> Table:
    exponential = hlo.exponential if isinstance(x, Value) else np.exp
    return _where(x < 1.5, exponential(-2 * x * x), 0)


_FILTERS: dict[str, tuple[float, Callable[[Table], Table]]] = {
    "box": (1, _box),
    "triangle": (1, lambda x: _where(x < 1, 1 - x, 0)),
    "gaussian": (1.5, _gaussian),
    "keyscubic": (2, lambda x: _cubic(x, -0.5)),
    "mitchellcubic": (2, _mitchell),
    **{f"lanczos{radius}": (radius, _lanczos(radius)) for radius in (1, 3, 5)},
}
"""The radius of each kernel of ScaleAndTranslate, and its weight at a distance."""
