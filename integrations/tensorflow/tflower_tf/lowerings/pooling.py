"""Max and average pooling, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.sizes import is_symbolic, same
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value, Window
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.gathering import check_indices
from tflower_tf.lowerings.reductions import finite_limit
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.scattering import sum_along
from tflower_tf.lowerings.shapes import Integers, checked_shape
from tflower_tf.lowerings.windows import (
    channels_last,
    counts,
    in_data_format,
    patches,
    reordered,
    sliding_windows,
    spatial,
    tap_positions,
    transposed,
)

_SECOND_GRADIENTS = ("tf.MaxPoolGradGrad", "tf.MaxPoolGradGradV2", "tf.MaxPool3DGradGrad")

_TIE_3D = 1e-5
"""MaxPool3DGrad passes the gradient to every element that is this close to the maximum."""


def _windows(
    op: ir.Op,
    shape: ir.Shape,
    sizes: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> list[Window]:
    """The V2 ops have their sizes and strides as operands, and the others as attributes."""
    sizes, strides = sizes or op["ksize"], strides or op["strides"]
    return sliding_windows(op, shape, reordered(sizes, op), reordered(strides, op))


def _require_pooled(gradient: Value, windows: Sequence[Window], shape: ir.Shape) -> None:
    if gradient.shape != counts(windows, shape):
        raise InvalidModelError(f"pooling gives {counts(windows, shape)}, not {gradient.shape}")


def _areas(windows: Sequence[Window], shape: ir.Shape, dtype: np.dtype) -> hlo.Operand:
    """How many elements that are not padding each window has, in a shape that broadcasts."""
    areas: hlo.Operand = np.ones([1] * len(shape), np.int64)
    for axis, (window, extent) in enumerate(zip(windows, shape, strict=True)):
        along = replaced([1] * len(shape), axis, window.count(extent))
        if same((window.before, window.after), (0, 0)):
            areas = areas * window.size
        elif is_symbolic(extent):
            starts = hlo.iota(along, axis, np.int32) * window.stride - window.before
            inside = hlo.minimum(starts + window.size, extent) - hlo.maximum(starts, 0)
            areas = inside * areas
        else:
            positions = tap_positions(window, extent) - window.before
            inside = ((positions >= 0) & (positions < extent)).sum(axis=1)
            areas = areas * (inside[0] if len(set(inside)) == 1 else inside.reshape(along))
    return hlo.convert(areas, dtype) if isinstance(areas, Value) else areas


@lowers("tf.AvgPool", "tf.AvgPool3D")
@hlo.widened
def average_pool(x: Value, *, op: ir.Op) -> Value:
    image = channels_last(x, op)
    windows = _windows(op, image.shape)
    mean = hlo.reduce_window("add", image, windows) / _areas(windows, image.shape, x.dtype)
    return in_data_format(mean, op)


@lowers("tf.AvgPoolGrad", "tf.AvgPool3DGrad")
@hlo.widened
def average_pool_gradient(shape: Integers, gradient: Value, *, op: ir.Op) -> Value:
    shape, pooled = reordered(checked_shape(shape), op), channels_last(gradient, op)
    windows = _windows(op, shape)
    _require_pooled(pooled, windows, shape)
    shares = pooled / _areas(windows, shape, pooled.dtype)
    total = hlo.reduce_window("add", shares, list(map(transposed, windows, shape)))
    return in_data_format(total, op)


@lowers("tf.MaxPool", "tf.MaxPoolV2", "tf.MaxPool3D")
def max_pool(x: Value, sizes: Integers | None, strides: Integers | None, *, op: ir.Op) -> Value:
    """NaN is left out. TensorFlow starts from a finite value in 2D, and else pads with one."""
    x = channels_last(x, op)
    windows = _windows(op, x.shape, sizes, strides)
    is_over_images = x.rank == 4 and windows[-1].size == 1
    finite = finite_limit("maximum", x.dtype)
    lowest = finite if is_over_images else hlo.identity("maximum", x.dtype)
    if ir.is_float(x.dtype):
        x = hlo.select(x > lowest, x, lowest)
    if not is_over_images:
        x = hlo.pad(x, finite, [w.before for w in windows], [w.after for w in windows])
        windows = [replace(window, before=0, after=0) for window in windows]
    pooled = hlo.reduce_window("maximum", x, windows, lowest)
    return in_data_format(pooled, op)


def candidates(
    x: Value, windows: Sequence[Window], filler: hlo.Operand
) -> tuple[Value, Value, list[int]]:
    """The patches of `x`, the index into the flattened `x` of each element, and the tap axes.

    Padding holds `filler`, and has the index `x.size`.
    """
    values, rank = patches(x, windows, filler), len(windows)
    indices, is_inside = hlo.iota(values.shape, 0, np.int32), hlo.constant(True)
    for axis, window in enumerate(windows, 1):
        place, tap = (hlo.iota(values.shape, axis + n, np.int32) for n in (0, rank))
        at = place * window.stride + tap * window.dilation - window.before
        indices, is_inside = (
            indices * x.shape[axis] + at,
            is_inside & (at >= 0) & (at < x.shape[axis]),
        )
    indices = indices * x.shape[-1] + hlo.iota(values.shape, -1, np.int32)
    return values, hlo.select(is_inside, indices, x.size), list(range(1 + rank, 1 + 2 * rank))


def first_largest(values: Value, labels: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The maximum along `axes`, and the smallest label among the elements that have it."""
    best = hlo.reduce_max(values, axes, keep_dims=True)
    is_best = hlo.equal(values, best) | hlo.is_nan(values)
    first = hlo.reduce_min(hlo.select(is_best, labels, np.iinfo(labels.dtype).max), axes)
    return hlo.reshape(best, first.shape), first


def _argmax(x: Value, windows: Sequence[Window]) -> tuple[Value, Value]:
    """Each window's maximum, and the flat index of the first element that has it.

    As in TensorFlow, NaN wins as a window's first element, and is left out elsewhere.
    """
    rank, (batch, *extents, depth) = len(spatial(windows)), x.shape
    places, axes = counts(windows, x.shape)[1:-1], range(1 + rank, 1 + 2 * rank)
    grid = [*places, *(window.size for window in spatial(windows))]
    pixels = hlo.full(grid, 0, np.int32)
    for axis, (window, extent) in enumerate(zip(spatial(windows), extents, strict=True)):
        place, tap = (hlo.iota(grid, axis + n, np.int32) for n in (0, rank))
        # A tap on the padding takes the nearest pixel again, which changes no window's answer.
        at = hlo.minimum(hlo.maximum(place * window.stride + tap - window.before, 0), extent - 1)
        pixels = pixels * extent + at
    flat = hlo.reshape(x, [batch, math.prod(extents), depth])
    values = hlo.take(flat, pixels, 1)
    lowest = hlo.identity("maximum", x.dtype)
    best = hlo.reduce_max(hlo.select(values > lowest, values, lowest), axes, keep_dims=True)
    labels = hlo.select(hlo.equal(values, best), hlo.expand_dims(pixels, -1), flat.shape[1])
    pixel = hlo.reduce_min(labels, axes)
    best, corners = hlo.reshape(best, pixel.shape), hlo.reduce_min(pixels, range(rank, 2 * rank))
    is_nan = hlo.is_nan(first := hlo.take(flat, corners, 1))
    pixel = hlo.select(is_nan, hlo.expand_dims(corners, -1), pixel)
    image, channel = (hlo.iota(pixel.shape, axis, np.int32) for axis in (0, -1))
    return hlo.select(is_nan, first, best), (image * flat.shape[1] + pixel) * depth + channel


def summed_at(like: Value, indices: Value, gradient: Value) -> Value:
    """Zeros in the shape of `like`, with `gradient` added at the flat indices that lie inside."""
    return hlo.reshape(sum_along(0, like.size, indices, gradient), like.shape)


@lowers("tf.MaxPoolGrad", "tf.MaxPoolGradV2", *_SECOND_GRADIENTS)
def max_pool_gradient(
    x: Value,
    pooled: Value,
    gradient: Value,
    sizes: Integers | None,
    strides: Integers | None,
    *,
    op: ir.Op,
) -> Value:
    """A first gradient goes to each window's maximum, and a second one comes from there."""
    x, gradient = channels_last(x, op), channels_last(gradient, op)
    windows = _windows(op, x.shape, sizes, strides)
    _, indices = _argmax(x, windows)
    if op.name in _SECOND_GRADIENTS:
        return in_data_format(hlo.take(hlo.reshape(gradient, [x.size]), indices), op)
    _require_pooled(gradient, windows, x.shape)
    return in_data_format(summed_at(x, indices, gradient), op)


@lowers("tf.MaxPool3DGrad")
def max_pool_3d_gradient(x: Value, pooled: Value, gradient: Value, *, op: ir.Op) -> Value:
    x, pooled, gradient = (channels_last(value, op) for value in (x, pooled, gradient))
    windows = _windows(op, x.shape)
    _require_pooled(gradient, windows, x.shape)
    values, indices, _ = candidates(x, spatial(windows), 0)
    per_window = (*gradient.shape[:-1], 1, 1, 1, gradient.shape[-1])
    is_best = abs(values - hlo.reshape(pooled, per_window)) < _TIE_3D
    shares = hlo.select(is_best, hlo.reshape(gradient, per_window), 0)
    return in_data_format(summed_at(x, indices, shares), op)


def _batch_offsets(x: Value, dtype: np.dtype) -> Value:
    """The flat index at which each image starts."""
    return hlo.iota([x.shape[0], 1, 1, 1], 0, dtype) * math.prod(x.shape[1:])


@lowers("tf.MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: Value, *, include_batch_in_index: bool = False, op: ir.Op
) -> list[Value]:
    best, indices = _argmax(x, _windows(op, x.shape))
    if not include_batch_in_index:
        indices -= _batch_offsets(x, indices.dtype)
    return [best, hlo.convert(indices, op.types[1].dtype)]


@lowers("tf.MaxPoolGradWithArgmax")
def argmax_gradient(
    x: Value, gradient: Value, indices: Value, *, include_batch_in_index: bool = False
) -> Value:
    if not include_batch_in_index:
        indices += _batch_offsets(x, indices.dtype)
    return summed_at(x, check_indices(indices, x.size), gradient)
