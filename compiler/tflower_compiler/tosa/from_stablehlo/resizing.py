"""Finds `tosa.resize` in the lookups and repeats that StableHLO says a resize with."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.sizes import any_symbolic, same
from tflower_compiler.stablehlo.hlo.dimensions import GatherDimensions, other_axes
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Sampling, Value

_NEAREST, _BILINEAR = "NEAREST_NEIGHBOR", "BILINEAR"
_ROUNDINGS = 2 * np.finfo(np.float32).eps
"""How far float32 can put a sample from its true place, as a share of the axis."""


def _samplings(size: int, outputs: int) -> Iterator[Sampling]:
    """With corners or centers aligned, and for rounding to the nearest pixel or down."""
    ratios = [(size, outputs, 0), (size, outputs, size - outputs), (size, outputs, -outputs)]
    for step, unit, offset in [*ratios, (size - 1, outputs - 1, 0)]:
        divisor = math.gcd(2 * unit, 2 * step, offset) or 1
        sampling = Sampling(outputs, 2 * unit // divisor, 2 * step // divisor, offset // divisor)
        if sampling.is_allowed(size):
            yield sampling


def image_axis(x: ir.Value, dimensions: GatherDimensions, shape: ir.Shape) -> int | None:
    """The axis, if a gather of `shape` takes whole rows or whole columns of images."""
    for axis in (1, 2) if x.rank == len(shape) == 4 else ():
        along = GatherDimensions(other_axes(4, [axis]), [axis], (), (), [axis], 1)
        if dimensions == along and same(replaced(x.shape, axis, shape[axis]), shape):
            return axis
    return None


def _resized(
    x: Value, axis: int, outputs: int, mode: str, fits: Callable[[Sampling], bool]
) -> Value | None:
    """Resizes one axis, in the same op as the other one if that came just before."""
    takes_type = ir.is_float(x.dtype) or x.dtype in (np.int8, np.int16)
    if not takes_type or any_symbolic([*x.shape[1:3], outputs]):
        return None
    found = next(filter(fits, _samplings(x.shape[axis], outputs)), None)
    pair = [Sampling(size, 1, 1) for size in x.shape[1:3]]
    if found is None or not pair[2 - axis].is_allowed(x.shape[3 - axis]):
        return None
    earlier = x.producer
    if earlier and earlier.name == "tosa.resize" and earlier["mode"].value == mode:
        source, *parameters = map(Value, earlier.operands)
        scale, offset, border = (
            ir.require_constant(each, "a scale").tolist() for each in parameters
        )
        before = list(map(Sampling, x.shape[1:3], scale[::2], scale[1::2], offset))
        if before[axis - 1] == pair[axis - 1] and not border[axis - 1]:
            x, pair = source, before
    return tosa.resize(x, replaced(pair, axis - 1, found), mode, is_local=mode == _BILINEAR)


def repeating(x: Value, axis: int, indices: np.ndarray) -> Value | None:
    """The rows or columns of images at `indices`."""

    def fits(sampling: Sampling) -> bool:
        return np.array_equal(sampling.nearest(x.shape[axis]), indices)

    return _resized(x, axis, indices.size, _NEAREST, fits)


def nearest_resize(
    x: Value, indices: Value, dimensions: GatherDimensions, shape: ir.Shape
) -> Value | None:
    axis, array = image_axis(x, dimensions, shape), indices.constant
    return None if axis is None or array is None else repeating(x, axis, array.ravel())


def interpolating(x: Value, axis: int, positions: np.ndarray) -> Value | None:
    """The rows or columns of images at `positions` that lie between them."""

    def fits(sampling: Sampling) -> bool:
        exact = np.clip(sampling.positions() / sampling.unit, 0, x.shape[axis] - 1)
        return bool(np.abs(exact - positions).max() <= _ROUNDINGS * x.shape[axis])

    return _resized(x, axis, positions.size, _BILINEAR, fits)
