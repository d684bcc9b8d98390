"""Resizes images one axis at a time, and sends gradients back the same way."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.sizes import is_at_most, same
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.joining import tile
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.resampling import Axis, Table, Taps
from tflower_tf.lowerings.scattering import sum_along
from tflower_tf.lowerings.shapes import Integers
from tflower_tf.lowerings.windows import image_shape

_HEIGHT, _WIDTH = 1, 2


def _axes(
    old: Sequence[int], new: Sequence[int], align_corners: bool, half_pixel_centers: bool
) -> dict[int, Axis]:
    if len(old) != 2 or len(new) != 2:
        raise InvalidModelError(f"cannot resize an image of {tuple(old)} to {tuple(new)}")
    return {
        axis: Axis(before, after, align_corners, half_pixel_centers)
        for axis, before, after in zip((_HEIGHT, _WIDTH), old, new, strict=True)
    }


def _axes_of(op: ir.Op, old: Sequence[int], new: Sequence[int]) -> dict[int, Axis]:
    return _axes(old, new, op.get("align_corners", False), op.get("half_pixel_centers", False))


def _extent(x: Value) -> ir.Shape:
    return image_shape(x)[1:3]


def _along(weights: Table, axis: int) -> Table:
    """Weights for the pixels of one axis, in a shape that broadcasts over the axes after it."""
    shape = weights.shape + (1,) * (3 - axis)
    return hlo.reshape(weights, shape) if isinstance(weights, Value) else weights.reshape(shape)


def _weighted(x: Value, axis: int, taps: Taps) -> Value:
    products = hlo.take(x, taps.indices, axis) * _along(taps.weights, axis)
    return hlo.reduce_sum(products, [axis + 1])


def _distributed(gradient: Value, axis: int, size: int, taps: Taps) -> Value:
    """The transpose of `_weighted`."""
    shares = hlo.expand_dims(gradient, axis + 1) * _along(taps.weights, axis)
    return sum_along(axis, size, hlo.as_value(taps.indices, np.int32), shares)


@lowers("tf.ResizeNearestNeighbor")
def resize_nearest(x: Value, size: Integers, *, op: ir.Op) -> Value:
    for axis, resized in _axes_of(op, _extent(x), size).items():
        if repeats := resized.repeats():
            copies = tile(hlo.expand_dims(x, axis + 1), replaced([1] * 5, axis + 1, repeats))
            x = hlo.reshape(copies, replaced(x.shape, axis, resized.new))
        else:
            x = hlo.take(x, resized.nearest(), axis)
    return x


@lowers("tf.ResizeBilinear")
def resize_bilinear(
    x: Value, size: Integers, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """Interpolates along the rows first, which rounds as TensorFlow does."""
    x = hlo.convert(x, np.float32)
    for axis, resized in reversed(
        _axes(_extent(x), size, align_corners, half_pixel_centers).items()
    ):
        if same(resized.old, resized.new):
            continue
        *indices, fractions = resized.neighbours()
        low, high = (hlo.take(x, column, axis) for column in indices)
        x = low + (high - low) * _along(fractions, axis)
        if not is_at_most(resized.old + 1, resized.new) and not is_at_most(
            resized.new + 1, resized.old
        ):
            # Where the size stays, so does an infinite pixel.
            x = hlo.select(hlo.equal(hlo.constant(resized.old, np.int32), resized.new), low, x)
    return x


_METHODS = {
    "tf.ResizeArea": Axis.area,
    "tf.ResizeBicubic": Axis.cubic,
    "tf.ResizeBicubicGrad": Axis.cubic,
    "tf.ResizeBilinearGrad": Axis.linear,
}


@lowers("tf.ResizeBicubic", "tf.ResizeArea")
def resize_by_taps(x: Value, size: Integers, *, op: ir.Op) -> Value:
    x = hlo.convert(x, np.float32)
    for axis, resized in _axes_of(op, _extent(x), size).items():
        x = _weighted(x, axis, _METHODS[op.name](resized))
    return x


@lowers("tf.ResizeBilinearGrad", "tf.ResizeBicubicGrad")
def resize_gradient(gradient: Value, x: Value, *, op: ir.Op) -> Value:
    for axis, resized in _axes_of(op, _extent(x), _extent(gradient)).items():
        gradient = _distributed(gradient, axis, resized.old, _METHODS[op.name](resized))
    return hlo.convert(gradient, x.dtype)


@lowers("tf.ResizeNearestNeighborGrad")
def resize_nearest_gradient(gradient: Value, size: Integers, *, op: ir.Op) -> Value:
    for axis, resized in _axes_of(op, size, _extent(gradient)).items():
        gradient = sum_along(axis, resized.old, hlo.as_value(resized.nearest(), np.int32), gradient)
    return gradient


def _filters(
    op: ir.Op, old: Sequence[int], new: Sequence[int], scales: Value, shifts: Value
) -> dict[int, Taps]:
    if scales.shape != (2,) or shifts.shape != (2,):
        raise InvalidModelError("the scale and the translation must each be two numbers")
    name, antialias = op.get("kernel_type", "lanczos3").lower(), op.get("antialias", True)
    axes, both = _axes_of(op, old, new), hlo.stack([scales, shifts], 1)
    filters = {}
    for number, (axis, resized) in enumerate(axes.items()):
        if resized.is_sized:
            pair = [hlo.take(x, number) for x in (scales, shifts)]
        else:
            pair = list(ir.require_constant(hlo.take(both, number), "its scale and translation"))
        filters[axis] = resized.filtered(name, pair[0], pair[1], antialias)
    return filters


@lowers("tf.ScaleAndTranslate")
def scale_and_translate(
    x: Value,
    size: Integers,
    scales: Value,
    shifts: Value,
    *,
    op: ir.Op,
) -> Value:
    x = hlo.convert(x, np.float32)
    for axis, taps in _filters(op, _extent(x), size, scales, shifts).items():
        x = _weighted(x, axis, taps)
    return x


@lowers("tf.ScaleAndTranslateGrad")
def scale_and_translate_gradient(
    gradient: Value,
    x: Value,
    scales: Value,
    shifts: Value,
    *,
    op: ir.Op,
) -> Value:
    for axis, taps in _filters(op, _extent(x), _extent(gradient), scales, shifts).items():
        gradient = _distributed(gradient, axis, x.shape[axis], taps)
    return gradient
