"""TensorFlow 1's ops on quantized tensors, with the integers of its x86 kernels.

Each tensor comes with the two ends of its range, which may be known only when the graph runs.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value, Window
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.ranges import Range, double, widen
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.resampling import Axis
from tflower_tf.lowerings.resizing import resize_bilinear
from tflower_tf.lowerings.shapes import Integers
from tflower_tf.lowerings.windows import image_shape, sliding_windows, spatial

# These are the constants of TensorFlow's kernels.
_ADD_HEADROOM, _BIAS_HEADROOM = 14, 17
"""The range of a sum is so many bits larger than those of its terms."""
_BATCH_NORM_LIMIT = 2.0**20
"""TensorFlow's kernel gives its result the fixed range of plus and minus this."""
_REQUANTIZE_BITS, _RESIZE_BITS = 16, {"uint8": 7, "int32": 30}
"""After the point of fixed-point numbers."""


def _ranges(x: Value, y: Value, bounds: tuple[Value, ...]) -> tuple[Range, Range]:
    """The ranges of the two operands of a sum or a product. Neither range may be empty."""
    x_low, x_high, y_low, y_high = bounds
    ranges = Range.of(x, x_low, x_high), Range.of(y, y_low, y_high)
    for one in ranges:
        hlo.check(one.high > one.low, "the maximum of a range must be above its minimum")
    return ranges


@lowers("tf.QuantizedMatMul")
def matmul(
    x: Value, y: Value, *bounds: Value, transpose_a: bool = False, transpose_b: bool = False
) -> list[Value]:
    of_x, of_y = _ranges(x, y, bounds)
    product = hlo.matmul(of_x.centered(x), of_y.centered(y), transpose_a, transpose_b)
    return [product, *of_x.times(of_y).bounds]


@lowers("tf.QuantizedMul")
def multiply(x: Value, y: Value, *bounds: Value) -> list[Value]:
    of_x, of_y = _ranges(x, y, bounds)
    return [of_x.centered(x) * of_y.centered(y), *of_x.times(of_y).bounds]


def _placed(window: Window, extent: int, is_valid: bool) -> Window:
    """Unlike Conv2D, this op skips half of the pixels that a long stride leaves over."""
    excess = (window.count(extent) - 1) * window.stride + window.size - extent
    before = math.trunc((excess + is_valid) / 2)
    return replace(window, before=before, after=max(excess - before, 0))


@lowers("tf.QuantizedConv2D")
def convolve(
    x: Value,
    kernel: Value,
    x_low: Value,
    x_high: Value,
    low: Value,
    high: Value,
    *,
    strides: tuple[int, ...],
    padding: str,
    dilations: tuple[int, ...] = (),
    op: ir.Op,
) -> list[Value]:
    if set(dilations) - {1}:
        raise InvalidModelError("it does not take dilations")
    of_x, of_kernel = Range.of(x, x_low, x_high), Range.of(kernel, low, high)
    usual = spatial(sliding_windows(op, image_shape(x), [1, *kernel.shape[:2], 1], strides))
    windows = [_placed(*axis, padding == "VALID") for axis in zip(usual, x.shape[1:])]
    total = hlo.convolution(of_x.centered(x), of_kernel.centered(kernel), windows)
    return [total, *of_x.times(of_kernel).bounds]


@lowers("tf.QuantizedAdd")
def add(x: Value, y: Value, *bounds: Value) -> list[Value]:
    """A lone element is converted by itself, and a tensor along the line through 0 and 1."""
    of_x, of_y = _ranges(x, y, bounds)
    of_sum = Range.around_zero(hlo.maximum(of_x.magnitude, of_y.magnitude) * 2**_ADD_HEADROOM)

    def widened(term: Value, own: Range, is_lone: bool) -> Value:
        if is_lone:
            return of_sum.store_precisely(own.expand_precisely(term))
        zero, one = (of_sum.level(own.expand_precisely(level)) for level in (0, 1))
        return of_sum.saturate(zero + hlo.convert(term, np.int64) * (one - zero))

    total = widened(x, of_x, x.size == 1) + widened(y, of_y, y.size == 1 and x.size != 1)
    return [total, *of_sum.bounds]


@lowers("tf.QuantizedBiasAdd")
def add_bias(
    x: Value, bias: Value, x_low: Value, x_high: Value, low: Value, high: Value
) -> list[Value]:
    if x.rank < 2 or bias.shape != x.shape[-1:]:
        raise InvalidModelError(f"{bias.type} is not a bias for {x.type}")
    of_x, of_bias = Range.of(x, x_low, x_high), Range.of(bias, low, high)
    of_sum = Range.around_zero(hlo.maximum(of_x.magnitude, of_bias.magnitude) * 2**_BIAS_HEADROOM)
    shift = of_sum.store(of_bias.expand(bias)) + of_sum.store_precisely(0)
    return [of_sum.store(of_x.expand(x)) + shift, *of_sum.bounds]


@lowers("tf.QuantizedRelu")
def relu(x: Value, low: Value, high: Value) -> list[Value]:
    own = Range.of(x, low, high)
    return [hlo.maximum(x, own.store_precisely(0)), *own.bounds]


@lowers("tf.QuantizedRelu6")
def relu6(x: Value, low: Value, high: Value) -> list[Value]:
    own = Range.of(x, low, high)
    return [hlo.clamp(x, own.store_precisely(0), own.store_precisely(6)), *own.bounds]


@lowers("tf.QuantizedMaxPool")
def max_pool(x: Value, low: Value, high: Value, *, op: ir.Op) -> list[Value]:
    windows = sliding_windows(op, image_shape(x), op["ksize"], op["strides"])
    return [hlo.reduce_window("maximum", x, windows), *Range.of(x, low, high).bounds]


@lowers("tf.QuantizedAvgPool")
def average_pool(x: Value, low: Value, high: Value, *, op: ir.Op) -> list[Value]:
    """The mean leaves out the padding, and is rounded toward zero."""
    windows = sliding_windows(op, image_shape(x), op["ksize"], op["strides"])
    ones = hlo.full([1, *x.shape[1:3], 1], 1, np.int32)
    total, area = (hlo.reduce_window("add", hlo.convert(y, np.int32), windows) for y in (x, ones))
    return [hlo.convert(total / area, x.dtype), *Range.of(x, low, high).bounds]


@lowers("tf.QuantizedReshape")
def reshape(x: Value, shape: Integers, low: Value, high: Value) -> list[Value]:
    return [hlo.reshape(x, shape), *Range.of(x, low, high).bounds]


@lowers("tf.QuantizedConcat")
def concatenate(axis: Constant[int], *operands: Value) -> list[Value]:
    """The operands are all the tensors, then all their minima, then all their maxima."""
    count = len(operands) // 3
    ranges = list(map(Range.of, operands, operands[count : 2 * count], operands[2 * count :]))
    low = functools.reduce(hlo.minimum, [own.low for own in ranges], hlo.constant(0, np.float32))
    high = functools.reduce(hlo.maximum, [own.high for own in ranges])
    joint = Range(low, high, operands[0].dtype)
    if joint.dtype.kind == "i":
        joint = Range.around_zero(hlo.maximum(abs(low), abs(high)), joint.dtype)

    def moved(x: Value, own: Range) -> Value:
        is_same = hlo.equal(own.low, joint.low) & hlo.equal(own.high, joint.high)
        return hlo.select(is_same, x, joint.store(own.expand(x)))

    return [hlo.concatenate(list(map(moved, operands, ranges)), axis), *joint.bounds]


@lowers("tf.QuantizedResizeBilinear")
def resize(
    x: Value,
    size: Integers,
    low: Value,
    high: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> list[Value]:
    bounds = Range.of(x, low, high).bounds
    options = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    if ir.is_float(x.dtype):
        return [resize_bilinear(x, size, **options), *bounds]
    one, wide = 1 << _RESIZE_BITS[x.dtype.name], np.int32 if x.dtype == np.uint8 else np.int64

    def neighbours(image: Value, axis: int) -> tuple[Value, Value, Value]:
        """The pixels on both sides, and the weight of the second in fixed point."""
        *indices, fractions = Axis(image_shape(x)[axis], size[axis - 1], **options).neighbours()
        first, second = (hlo.take(image, column, axis) for column in indices)
        weights = hlo.convert(hlo.as_value(fractions * one, np.float32), wide)
        return first, second, hlo.reshape(weights, [-1, *[1] * (3 - axis)])

    left, right, across = neighbours(widen(x, wide), 2)
    top, bottom, down = neighbours(left * one + (right - left) * across, 1)
    return [hlo.convert((top + (bottom - top) / one * down + one // 2) / one, x.dtype), *bounds]


@lowers("tf.QuantizedBatchNormWithGlobalNormalization")
def batch_norm(
    *operands: Value, variance_epsilon: float, scale_after_normalization: bool
) -> list[Value]:
    x, mean, variance, beta, gamma = (
        Range.of(*operands[n : n + 3]).expand_precisely(operands[n]) for n in range(0, 15, 3)
    )
    scale = 1 / hlo.sqrt(variance + variance_epsilon)
    if scale_after_normalization:
        scale = scale * gamma
    result = Range.around_zero(hlo.constant(_BATCH_NORM_LIMIT, np.float32))
    x, scale, shift, one = map(result.store_precisely, (x, scale, beta - mean * scale, 1))
    return [x * scale / one + shift, *result.bounds]


@lowers("tf.QuantizedInstanceNorm")
def instance_norm(
    x: Value,
    low: Value,
    high: Value,
    *,
    output_range_given: bool = False,
    given_y_min: float = 0.0,
    given_y_max: float = 0.0,
    variance_epsilon: float = 1e-5,
    min_separation: float = 1e-3,
) -> list[Value]:
    own, area = Range.of(x, low, high), math.prod(image_shape(x)[1:3])
    hlo.check(own.high > own.low, "the maximum of a range must be above its minimum")

    def mean(image: Value) -> Value:
        return hlo.reduce_sum(image, [1, 2], keep_dims=True) / area

    stored = hlo.convert(x, np.float32)
    centered = own.step * (stored - mean(stored))
    normal = centered * hlo.rsqrt(mean(centered * centered) + variance_epsilon)
    if output_range_given:
        low, high = (hlo.constant(bound, np.float32) for bound in (given_y_min, given_y_max))
    else:
        low, high = hlo.reduce_min(normal), hlo.reduce_max(normal)
    high = hlo.select(high - low < min_separation, low + min_separation, high)
    return [Range(low, high, x.dtype).store(normal), low, high]


@lowers("tf.RequantizationRange")
def used_range(x: Value, low: Value, high: Value) -> list[Value]:
    """From the smallest element, or from zero if that is smaller, to the largest."""
    own = Range.of(x, low, high)
    smallest, largest = map(own.expand_precisely, (hlo.reduce_min(x), hlo.reduce_max(x)))
    return [hlo.minimum(smallest, 0), largest]


def _narrowed(x: Value, old: Range, new: Range) -> list[Value]:
    """From int32 to uint8, in fixed point."""
    one, width = 1 << _REQUANTIZE_BITS, double(new.high - new.low)

    def fixed(number: Value) -> Value:
        return hlo.convert(hlo.select(hlo.equal(width, 0), 0, number), np.int64)

    scale = fixed(255 * one * double(old.high - old.low) / width)
    middle = fixed((old.low + old.high) / 2 * hlo.convert(255 / width, np.float32) * one)
    start = fixed(hlo.round_nearest_afz(one * (double(new.low) * 255) / width))
    level = (widen(x, np.int64) * scale >> 32) + (middle - start + one // 2)
    return [new.saturate(level >> _REQUANTIZE_BITS), *new.bounds]


@lowers("tf.Requantize")
def requantize(
    x: Value, low: Value, high: Value, new_low: Value, new_high: Value, *, op: ir.Op
) -> list[Value]:
    if x.dtype != np.int32 or op.types[0].dtype != np.uint8:
        raise ir.Declined("it only goes from qint32 to quint8")
    new = replace(Range.of(x, new_low, new_high), dtype=op.types[0].dtype)
    hlo.check((new.low <= 0) & (new.high >= new.low), "the new range must start at or below 0")
    return _narrowed(x, Range.of(x, low, high), new)


@lowers("tf.QuantizeDownAndShrinkRange")
def shrink(x: Value, low: Value, high: Value, *, op: ir.Op) -> list[Value]:
    new_low, new_high = used_range(x, low, high)
    return requantize(x, low, high, new_low, new_high, op=op)
