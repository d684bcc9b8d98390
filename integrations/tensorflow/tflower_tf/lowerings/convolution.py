"""Convolutions in one to three dimensions, and their gradients, each as one StableHLO op."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import same
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value, Window
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.padding import mirror_pad
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.resizing import resize_bilinear
from tflower_tf.lowerings.shapes import Integers, checked_shape
from tflower_tf.lowerings.windows import (
    channels_last,
    counts,
    in_data_format,
    reordered,
    sliding_windows,
    spatial,
    transposed,
)


def _geometry(op: ir.Op, image: ir.Shape, kernel: ir.Shape) -> tuple[Sequence[Window], int]:
    """The spatial windows, and the number of groups."""
    is_shaped = len(image) == len(kernel) > 2
    groups = max(image[-1] // max(kernel[-2], 1), 1) if is_shaped else 1
    if not is_shaped or image[-1] != groups * kernel[-2] or kernel[-1] % groups:
        raise InvalidModelError(f"cannot convolve the shape {image} with a filter of {kernel}")
    strides, dilations = reordered(op["strides"], op), reordered(op.get("dilations", ()), op)
    windows = sliding_windows(op, image, [1, *kernel[:-2], 1], strides, dilations)
    return spatial(windows), groups


def _as_grouped(kernel: Sequence[int], op: ir.Op) -> ir.Shape:
    """A depthwise filter is one with a group for each channel."""
    if "Depthwise" not in op.name or len(kernel) < 2:
        return tuple(kernel)
    return (*kernel[:-2], min(kernel[-2], 1), kernel[-2] * kernel[-1])


@lowers("tf.Conv2D", "tf.Conv3D", "tf.DepthwiseConv2dNative")
def convolve(x: Value, kernel: Value, *, op: ir.Op) -> Value:
    x, kernel = channels_last(x, op), hlo.reshape(kernel, _as_grouped(kernel.shape, op))
    windows, groups = _geometry(op, x.shape, kernel.shape)
    return in_data_format(hlo.convolution(x, kernel, windows, feature_groups=groups), op)


@lowers("tf.Conv")
def convolve_batches(x: Value, kernel: Value, *, batch_dims: int = 1, op: ir.Op) -> Value:
    y = convolve(hlo.reshape(x, [-1, *x.shape[batch_dims:]]), kernel, op=op)
    return hlo.reshape(y, x.shape[:batch_dims] + y.shape[1:])


@lowers("tf.FusedPadConv2D")
def pad_and_convolve(
    x: Value, paddings: ir.SizeArray, kernel: Value, *, mode: str, op: ir.Op
) -> Value:
    return convolve(mirror_pad(x, paddings, mode=mode), kernel, op=op)


@lowers("tf.FusedResizeAndPadConv2D")
def resize_pad_and_convolve(
    x: Value,
    size: Integers,
    paddings: ir.SizeArray,
    kernel: Value,
    *,
    mode: str,
    resize_align_corners: bool = False,
    op: ir.Op,
) -> Value:
    resized = hlo.convert(resize_bilinear(x, size, align_corners=resize_align_corners), x.dtype)
    return pad_and_convolve(resized, paddings, kernel, mode=mode, op=op)


def _require_output(
    gradient: Value, image: ir.Shape, kernel: ir.Shape, windows: Sequence[Window]
) -> None:
    expected = (image[0], *counts(windows, image[1:-1]), kernel[-1])
    if gradient.shape != expected:
        raise InvalidModelError(f"the convolution gives the shape {expected}, not {gradient.shape}")


def _input_gradient(image: ir.Shape, kernel: Value, gradient: Value, op: ir.Op) -> Value:
    kernel = hlo.reshape(kernel, _as_grouped(kernel.shape, op))
    windows, groups = _geometry(op, image, kernel.shape)
    _require_output(gradient, image, kernel.shape, windows)
    if gradient.size == 0:
        return in_data_format(hlo.full(image, 0, gradient.dtype), op)
    # Inputs and outputs change places within each group.
    *taps, inputs, outputs = kernel.shape
    split = hlo.reshape(kernel, [-1, inputs, groups, outputs // groups])
    swapped = hlo.reshape(hlo.transpose(split, [0, 3, 2, 1]), [*taps, -1, groups * inputs])
    turned = hlo.reverse(swapped, range(len(taps)))
    backward = list(map(transposed, windows, image[1:-1]))
    return in_data_format(hlo.convolution(gradient, turned, backward, feature_groups=groups), op)


@lowers(
    "tf.Conv2DBackpropInput", "tf.Conv3DBackpropInputV2", "tf.DepthwiseConv2dNativeBackpropInput"
)
def input_gradient(shape: Integers, kernel: Value, gradient: Value, *, op: ir.Op) -> Value:
    """Also the transposed convolution. `shape` may leave out the batch and the channels."""
    gradient = channels_last(gradient, op)
    if len(shape) == kernel.rank - 2 > 0:
        image = (gradient.shape[0], *shape, kernel.shape[-2])
    else:
        image = reordered(shape, op)
    return _input_gradient(checked_shape(image), kernel, gradient, op)


@lowers(
    "tf.Conv2DBackpropFilter", "tf.Conv3DBackpropFilterV2", "tf.DepthwiseConv2dNativeBackpropFilter"
)
def filter_gradient(x: Value, shape: Integers, gradient: Value, *, op: ir.Op) -> Value:
    """Slides the gradient over the image, summing over the batch in place of the channels."""
    x, gradient = channels_last(x, op), channels_last(gradient, op)
    kernel = _as_grouped(checked_shape(shape), op)
    windows, groups = _geometry(op, x.shape, kernel)
    _require_output(gradient, x.shape, kernel, windows)
    if gradient.size == 0:
        return hlo.full(shape, 0, x.dtype)
    batch, *extents, _ = x.shape
    digits = "".join(map(str, range(len(windows))))
    layouts = hlo.ConvDimensions(f"b{digits}f", f"i{digits}o", f"{digits}bf")
    crossed = list(map(_crossed, windows, extents))

    def summed(x: Value, gradient: Value) -> Value:
        split = hlo.transpose(hlo.reshape(x, [x.shape[0], -1, groups, kernel[-2]]), [3, 1, 2, 0])
        x = hlo.reshape(split, [kernel[-2], *extents, groups * x.shape[0]])
        return hlo.reshape(hlo.convolution(x, gradient, crossed, layouts, groups), shape)

    if kernel[-2] > 1 or groups == 1 or same(batch, 1):
        return summed(x, gradient)
    # A depthwise sum runs in vectors only while the channels lie side by side: image by image.
    wide = np.result_type(x.dtype, np.float32)

    def add_image(number: Value, total: Value) -> list[Value]:
        images = (hlo.convert(hlo.element_at(both, 0, number), wide) for both in (x, gradient))
        return [total + summed(*images)]

    return hlo.convert(hlo.for_loop(batch, [hlo.full(shape, 0, wide)], add_image)[0], x.dtype)


def _crossed(window: Window, extent: int) -> Window:
    """The window whose taps are the places of `window`, and whose places are its taps."""
    count = window.count(extent)
    reach = (count - 1) * window.stride + (window.size - 1) * window.dilation + 1
    after = reach - window.before - extent
    return Window(count, window.dilation, window.stride, window.before, after)
