"""Ops that extract the windows of an image, and grayscale dilation, which weighs them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value, Window
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.pooling import candidates, first_largest, summed_at
from tflower_tf.lowerings.reductions import finite_limit
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.windows import image_shape, patches, sliding_windows, spatial


def _windows(x: Value, sizes: Sequence[int], op: ir.Op) -> Sequence[Window]:
    return spatial(sliding_windows(op, x.shape, sizes, op["strides"], op.get("rates")))


@lowers("tf.ExtractImagePatches", "tf.ExtractVolumePatches")
def extract_patches(x: Value, *, ksizes: tuple[int, ...], op: ir.Op) -> Value:
    taken = patches(x, _windows(x, ksizes, op), 0)
    places, patch = taken.shape[: x.rank - 1], taken.shape[x.rank - 1 :]
    return hlo.reshape(taken, [*places, math.prod(patch)])


def _dilation_candidates(x: Value, kernel: Value, op: ir.Op) -> tuple[Value, Value, list[int]]:
    """As `candidates`, with the kernel added to each patch."""
    if kernel.rank != 3 or kernel.shape[-1] != image_shape(x)[-1]:
        raise InvalidModelError(f"cannot dilate {x.type} with {kernel.type}")
    lowest = hlo.identity("maximum", x.dtype)
    values, indices, tap_axes = candidates(x, _windows(x, [1, *kernel.shape[:2], 1], op), lowest)
    if ir.is_float(x.dtype):
        return values + kernel, indices, tap_axes
    return hlo.select(indices < x.size, values + kernel, lowest), indices, tap_axes


@lowers("tf.Dilation2D")
def dilate(x: Value, kernel: Value, *, op: ir.Op) -> Value:
    values, _, tap_axes = _dilation_candidates(x, kernel, op)
    return hlo.maximum(hlo.reduce_max(values, tap_axes), finite_limit("maximum", x.dtype))


@lowers("tf.Dilation2DBackpropInput")
def dilation_input_gradient(x: Value, kernel: Value, gradient: Value, *, op: ir.Op) -> Value:
    _, winners = first_largest(*_dilation_candidates(x, kernel, op))
    return summed_at(x, winners, gradient)


@lowers("tf.Dilation2DBackpropFilter")
def dilation_filter_gradient(x: Value, kernel: Value, gradient: Value, *, op: ir.Op) -> Value:
    values, _, tap_axes = _dilation_candidates(x, kernel, op)
    taps = hlo.reshape(hlo.iota([kernel.size], 0, np.int32), kernel.shape)
    _, winners = first_largest(values, taps, tap_axes)
    return summed_at(kernel, winners, gradient)
