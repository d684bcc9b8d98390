"""TOSA's convolutions, matrix product, pooling and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import is_at_most, same
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.from_tosa.elementwise import saturated, scalar
from tflower_compiler.stablehlo.from_tosa.reductions import in_nan_mode
from tflower_compiler.stablehlo.from_tosa.shapes import Sizes
from tflower_compiler.stablehlo.from_tosa.table import lowers
from tflower_compiler.stablehlo.hlo import ConvDimensions, Value, Window
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.to_core.windows import spreading_windows, windows_of

_STRICT = [ir.Case("stablehlo.precision", "HIGHEST", spaced=True)] * 2


def _sum_type(op: ir.Op) -> np.dtype:
    dtype = op.types[0].dtype
    return np.promote_types(dtype, np.float32 if ir.is_float(dtype) else np.int32)


def _is_zero(x: Value) -> bool:
    return x.constant is not None and not x.constant.any()


def _centered(factors: Sequence[Value], zero_points: Sequence[Value]) -> list[Value]:
    """Both sides of a product less their zero points, in the least type that holds that."""
    dtypes = [x.dtype for x in factors]
    if ir.is_float(dtypes[0]):
        return [hlo.convert(x, dtypes[0]) for x in factors]
    dtype = np.result_type(*dtypes, np.int8 if all(map(_is_zero, zero_points)) else np.int16)
    return [hlo.convert(x, dtype) - scalar(zero, dtype) for x, zero in zip(factors, zero_points)]


def _offsets(weights: Value, zero_points: Sequence[Value], axis: int) -> np.ndarray | None:
    """What the input's zero point adds to each output on `axis`, if that is a constant.

    Taking it off afterwards leaves a product of 8-bit tensors, which accelerators are built for.
    """
    zero_point, array = zero_points[0].constant, weights.constant
    if zero_point is None or array is None or not (zero_point.any() and _is_zero(zero_points[1])):
        return None
    others = tuple(n for n in range(array.ndim) if n != axis)
    return (array.sum(others, np.int64) * zero_point.item()).astype(np.int32)


def _convolve(
    operands: Sequence[Value], layout: str, windows: Sequence[Window], op: ir.Op, groups: int = 1
) -> Value:
    """`layout` is that of the weights."""
    x, weights, bias, *zero_points = operands
    dtype = _sum_type(op)
    bias = hlo.convert(bias, dtype)
    if (offsets := _offsets(weights, zero_points, layout.index("o"))) is None:
        x, weights = _centered([x, weights], zero_points)
    else:
        amounts = zip(*((w.before, w.after, w.spread - 1) for w in windows))
        x = hlo.pad(x, scalar(zero_points[0], x.dtype), *([0, *column, 0] for column in amounts))
        windows, bias = [replace(w, before=0, after=0, spread=1) for w in windows], bias - offsets
        weights = hlo.convert(weights, x.dtype)
    dimensions = replace(ConvDimensions.channels_last(len(windows)), kernel=layout)
    marks = {"precision_config": _STRICT} if op.get("local_bound") else {}
    total = hlo.convolution(x, weights, windows, dimensions, groups, dtype, **marks)
    return hlo.convert(total + bias, op.types[0].dtype)


@lowers("tosa.conv2d", "tosa.conv3d")
def conv(x: Value, weights: Value, *rest: Value, op: ir.Op) -> Value:
    layout = "o01i" if op.name == "tosa.conv2d" else "o012i"
    return _convolve([x, weights, *rest], layout, windows_of(op, weights.shape[1:-1]), op)


@lowers("tosa.depthwise_conv2d")
def depthwise_conv2d(x: Value, weights: Value, *rest: Value, op: ir.Op) -> Value:
    *extents, channels, multiplier = weights.shape
    merged = hlo.reshape(weights, [*extents, 1, channels * multiplier])
    return _convolve([x, merged, *rest], "01io", windows_of(op, extents), op, channels)


@lowers("tosa.transpose_conv2d")
def transpose_conv2d(x: Value, weights: Value, *rest: Value, op: ir.Op) -> Value:
    windows = spreading_windows(op, weights.shape[1:-1])
    return _convolve([x, hlo.reverse(weights, [1, 2]), *rest], "o01i", windows, op)


@lowers("tosa.matmul")
def matmul(a: Value, b: Value, *zero_points: Value, op: ir.Op) -> Value:
    shape, offsets = [*a.shape[:2], b.shape[2]], None
    if same(a.shape[0], 1) and same(b.shape[0], 1):
        a, b = (hlo.reshape(side, side.shape[1:]) for side in (a, b))
        offsets = _offsets(b, zero_points, 1)
    if offsets is None:
        a, b = _centered([a, b], zero_points)
    batch = range(a.rank - 2)
    dimensions = hlo.DotDimensions(batch, batch, [a.rank - 1], [a.rank - 2])
    total = hlo.dot_general(a, hlo.convert(b, a.dtype), dimensions, _sum_type(op))
    total = total if offsets is None else total - offsets
    return hlo.reshape(hlo.convert(total, op.types[0].dtype), shape)


def _pool(combiner: str, x: Value, windows: Sequence[Window]) -> Value:
    spans = [(window.before, window.size, window.after) for window in windows]
    if same(spans, [(0, size, 0) for size in x.shape[1:3]]):
        return hlo.reduce(combiner, x, [1, 2], keep_dims=True)
    return hlo.reduce_window(combiner, x, [Window(1), *windows, Window(1)])


@lowers("tosa.max_pool2d")
def max_pool2d(x: Value, *, kernel: tuple[int, ...], op: ir.Op) -> Value:
    windows = windows_of(op, kernel)
    return in_nan_mode(op, "maximum", x, lambda combiner, values: _pool(combiner, values, windows))


def _covered(window: Window, size: int, axis: int) -> Value:
    """How many elements of an image's `axis` each window holds."""
    if is_at_most(window.before, 0) and is_at_most(window.after, 0):
        return hlo.constant(window.size, np.int64)
    shape = [window.count(size), *[1] * (3 - axis)]
    starts = hlo.iota(shape, 0, np.int64) * window.stride - window.before
    return hlo.minimum(starts + window.size, size) - hlo.maximum(starts, 0)


@lowers("tosa.avg_pool2d")
def avg_pool2d(
    x: Value,
    input_zero_point: Value,
    output_zero_point: Value,
    *,
    kernel: tuple[int, ...],
    op: ir.Op,
) -> Value:
    windows, dtype = windows_of(op, kernel), _sum_type(op)
    totals = _pool("add", hlo.convert(x, dtype) - scalar(input_zero_point, dtype), windows)
    counts = _covered(windows[0], x.shape[1], 1) * _covered(windows[1], x.shape[2], 2)
    if ir.is_float(x.dtype):
        return hlo.convert(totals / hlo.convert(counts, dtype), x.dtype)
    # The specification's `reciprocal_scale`: a little more than 2**(30 + bits) / count.
    bits = 64 - hlo.count_leading_zeros(counts - 1)
    product = hlo.convert(totals, np.int64) * (hlo.shift_left(2**30 + 1, bits) / counts)
    means = ((product >> (bits + 29)) + 1) >> 1
    return saturated(means + scalar(output_zero_point, np.int64), x.dtype)


@lowers("tosa.resize")
def resize(
    x: Value, scale: Sizes, offset: Sizes, border: Sizes, *, mode: ir.Case, op: ir.Op
) -> Value:
    extents = x.shape[1:3]
    samplings = list(map(tosa.Sampling.up_to, extents, border, scale[::2], scale[1::2], offset))
    if mode.value != "BILINEAR":
        for axis, (sampling, size) in enumerate(zip(samplings, extents, strict=True), 1):
            x = hlo.take(x, sampling.nearest(size), axis)
        return x
    dtype, is_local = _sum_type(op), bool(op.get(tosa.LOCAL_SAMPLES))
    rows, columns = (
        [
            (np.clip(places, 0, size - 1), weights / (sampling.unit if ir.is_float(dtype) else 1))
            for places, weights in sampling.neighbours(is_local)
        ]
        for sampling, size in zip(samplings, extents, strict=True)
    )
    lines = [(hlo.take(x, places, 1), weights[:, None, None]) for places, weights in rows]
    first, *rest = (
        hlo.convert(hlo.take(line, places, 2), dtype) * heights * widths[:, None]
        for line, heights in lines
        for places, widths in columns
    )
    return hlo.convert(sum(rest, first), op.types[0].dtype)
