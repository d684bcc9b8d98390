"""Matrix products and convolutions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import Window
from tflower_compiler.expr.sizes import any_symbolic, is_at_most, same
from tflower_compiler.stablehlo.hlo.dimensions import ConvDimensions, DotDimensions
from tflower_compiler.stablehlo.to_core.reductions import windows_of
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo.operands import lowers, signed, widened
from tflower_compiler.tosa.from_stablehlo.shapes import padded, part, reversed_along, strided
from tflower_compiler.tosa.ops import Value


def _factors(x: Value, y: Value, result: np.dtype) -> list[Value]:
    """Both as floats of one type, as i8, or as i32."""
    if result.kind == "b":
        raise ir.Declined("TOSA has no products of booleans")
    if x.dtype == y.dtype == np.int8 and result.kind in "iu":
        return [x, y]
    numbers = [widened(signed(side), side.dtype) for side in (x, y)]
    return [tosa.cast(side, result if ir.is_float(result) else np.int32) for side in numbers]


def _matmul(a: Value, b: Value) -> Value:
    """Halves are summed in float32. TOSA multiplies no matrices of i32."""
    (batch, rows, depth), columns = a.shape, b.shape[2]
    if a.dtype == np.int32:
        terms = tosa.reshape(a, [*a.shape, 1]) * tosa.reshape(b, [batch, 1, depth, columns])
        return tosa.reshape(tosa.reduce("sum", terms, [2]), [batch, rows, columns])
    if a.dtype != np.float16:
        return tosa.matmul(a, b)
    zero = tosa.constant([0], a.dtype)
    return tosa.emit("matmul", [a, b, zero, zero], ir.Type([batch, rows, columns], np.float32))


def _grouped(x: Value, *groups: Sequence[int]) -> Value:
    """An axis for each group of axes."""
    moved = tosa.transpose(x, [axis for group in groups for axis in group])
    return tosa.reshape(moved, [math.prod(x.shape[axis] for axis in group) for group in groups])


@lowers("dot_general")
def dot_general(
    lhs: Value, rhs: Value, *, dot_dimension_numbers: DotDimensions, op: ir.Op
) -> Value:
    axes, [result] = dot_dimension_numbers, op.types
    if same(lhs.size, 0):
        return tosa.constant(0, result.dtype)
    lhs, rhs = _factors(lhs, rhs, result.dtype)
    rows, columns = axes.free_axes(lhs.rank, rhs.rank)
    a = _grouped(lhs, axes.lhs_batching_dimensions, rows, axes.lhs_contracting_dimensions)
    b = _grouped(rhs, axes.rhs_batching_dimensions, axes.rhs_contracting_dimensions, columns)
    return tosa.reshape(_matmul(a, b), result.shape)


@lowers("dot")
def dot(lhs: Value, rhs: Value, *, op: ir.Op) -> Value:
    axes = DotDimensions(lhs_contracting_dimensions=[lhs.rank - 1], rhs_contracting_dimensions=[0])
    return dot_general(lhs, rhs, dot_dimension_numbers=axes, op=op)


def _no_bias(image: Value, outputs: int) -> Value:
    return tosa.full([outputs], 0, tosa.accumulator(image, ()).dtype)


def _with_padding(image: Value, windows: Sequence[Window]) -> tuple[Value, list[Window]]:
    """The image with all that the windows add to it, and windows that add nothing."""
    every = [Window(1), *windows, Window(1)]
    ends = [w.before for w in every], [w.after for w in every]
    whole = padded(image, tosa.constant(0, image.dtype), *ends, [w.spread - 1 for w in every])
    return whole, [replace(window, before=0, after=0, spread=1) for window in windows]


def _tap_by_tap(image: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value:
    """Any convolution, as a sum of matrix products."""
    image, windows = _with_padding(image, windows)
    *taps, inputs, outputs = kernel.shape
    batch, *sizes, channels = image.shape
    pixels = [batch, *map(Window.count, windows, sizes)]
    strides = [1, *(window.stride for window in windows), 1]
    weights = tosa.reshape(kernel, [math.prod(taps), inputs, groups, outputs // groups])

    def term(number: int, tap: Sequence[int]) -> Value:
        starts = [0, *(place * w.dilation for place, w in zip(tap, windows, strict=True)), 0]
        read = strided(image, starts, strides, [*pixels, channels])
        rows = tosa.transpose(tosa.reshape(read, [math.prod(pixels), groups, inputs]), [1, 0, 2])
        return _matmul(rows, _grouped(part(weights, 0, number, 1), [0, 2], [1], [3]))

    terms = itertools.starmap(term, enumerate(itertools.product(*map(range, taps))))
    total = functools.reduce(tosa.add, terms)
    return tosa.reshape(tosa.transpose(total, [1, 0, 2]), [*pixels, outputs])


def _is_transposed(windows: Sequence[Window]) -> bool:
    """Whether `tosa.transpose_conv2d` can say these windows."""
    ends = [end for window in windows for end in (window.before, window.after)]
    is_plain = all(window.stride == window.dilation == 1 for window in windows)
    is_spread = len(windows) == 2 and any(window.spread > 1 for window in windows)
    return is_spread and is_plain and not any_symbolic(ends) and min(ends) >= 0


def _dense(image: Value, kernel: Value, windows: Sequence[Window]) -> Value:
    last = kernel.rank - 1
    weights, bias = tosa.transpose(kernel, [last, *range(last)]), _no_bias(image, kernel.shape[-1])
    if not _is_transposed(windows):
        return tosa.convolve(f"conv{len(windows)}d", image, weights, bias, windows)
    strides, crops = [w.spread for w in windows], [w.size - 1 - w.before for w in windows]
    sizes = list(map(Window.count, windows, image.shape[1:3]))
    turned = reversed_along(weights, [1, 2])
    return tosa.transpose_conv2d(image, turned, bias, strides, crops, sizes)


def _convolve(image: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value:
    """Channels come last, and the kernel's axes are its taps, its inputs and its outputs."""
    if len(windows) < 2:
        wider = tosa.reshape(image, [image.shape[0], 1, *image.shape[1:]])
        result = _convolve(wider, tosa.with_rank(kernel, wider.rank), [Window(1), *windows], groups)
        return tosa.reshape(result, [result.shape[0], *result.shape[2:]])
    *taps, inputs, outputs = kernel.shape
    is_depthwise = groups > 1 and same(inputs, 1)
    if image.dtype == np.int32 or len(windows) > 3 or (is_depthwise and len(windows) == 3):
        return _tap_by_tap(image, kernel, windows, groups)
    is_direct = all(
        w.spread == 1 and is_at_most(0, w.before) and is_at_most(w.before + 1, w.size * w.dilation)
        for w in windows
    )
    if not is_direct and (is_depthwise or not _is_transposed(windows)):
        image, windows = _with_padding(image, windows)
    if is_depthwise:
        weights = tosa.reshape(kernel, [*taps, groups, outputs // groups])
        return tosa.convolve("depthwise_conv2d", image, weights, _no_bias(image, outputs), windows)
    last, share = image.rank - 1, outputs // groups
    results = [
        _dense(part(image, last, n * inputs, inputs), part(kernel, last, n * share, share), windows)
        for n in range(groups)
    ]
    return tosa.concatenate(results, last)


@lowers("convolution")
def convolution(
    x: Value,
    kernel: Value,
    *,
    dimension_numbers: ConvDimensions,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    window_reversal: tuple[bool, ...] = (),
    op: ir.Op,
) -> Value:
    layouts, usual = dimension_numbers, ConvDimensions.channels_last(x.rank - 2)
    if same(x.size, 0) or same(kernel.size, 0):
        return tosa.constant(0, op.types[0].dtype)
    x, kernel = _factors(x, kernel, op.types[0].dtype)
    image = tosa.transpose(x, [layouts.input.index(axis) for axis in usual.input])
    kernel = tosa.transpose(kernel, [layouts.kernel.index(axis) for axis in usual.kernel])
    kernel = reversed_along(kernel, [axis for axis, flips in enumerate(window_reversal) if flips])
    if batch_group_count > 1:
        # Groups of the batch become groups of the channels.
        batch, *sizes, channels = image.shape
        split = tosa.reshape(
            image, [batch_group_count, image.size // channels // batch_group_count, channels]
        )
        shape = [batch // batch_group_count, *sizes, batch_group_count * channels]
        image = tosa.reshape(tosa.transpose(split, [1, 0, 2]), shape)
    windows = windows_of(op, kernel.shape[:-2], "rhs_dilation", "lhs_dilation")
    result = _convolve(image, kernel, windows, feature_group_count * batch_group_count)
    return tosa.transpose(result, [usual.output.index(axis) for axis in layouts.output])
