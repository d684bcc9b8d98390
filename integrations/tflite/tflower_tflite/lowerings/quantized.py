"""Moves between quantized and real numbers, rounding as LiteRT's reference kernels do."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from tflower_compiler import ir
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Multiplier, Value
from tflower_tflite.lowerings import finite
from tflower_tflite.lowerings.operands import Encoding, Operand, all_quantized

ACTIVATION_RANGES = {
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
}
"""The fused activations. Outside recurrent cells, LiteRT ignores the others that the schema has."""

_LARGEST_EXPONENTS = (29, 13)
"""Those of the multipliers that `tosa.rescale` takes for i32, and for i48."""

_UINT16_OFFSET = 2**15
_BELOW_HALF = np.nextafter(np.float32(0.5), np.float32(0))


def round_half_away(values: ArrayLike) -> np.ndarray:
    """C's `round`, for numbers known while compiling."""
    whole = np.trunc(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole))


def dequantize(x: Operand) -> Value:
    scales = x.encoding.along_axis(x.encoding.scales, x.shape)
    zero_points = x.encoding.along_axis(x.encoding.zero_points, x.shape)
    if x.dtype == np.uint16:
        steps = tosa.cast(tosa.to_signed(x), np.float32)
        return (steps - (zero_points - _UINT16_OFFSET)) * scales
    if ir.keeps_weight(x):
        real_steps = tosa.cast(x, np.float32)
        return (real_steps - zero_points if zero_points.any() else real_steps) * scales
    if x.constant is None:
        return (tosa.cast(x, np.float32) - zero_points) * scales
    # Folding op by op would hold several float copies of a model's weights at once.
    real = x.constant.astype(np.float32)
    real -= zero_points.astype(np.float32)
    real *= scales
    return tosa.constant(real)


def quantize(x: Value, out: Encoding) -> Value:
    steps = x / out.along_axis(out.scales, x.shape)
    # Adding 0.5 itself would carry the float just below a half up to 1.
    rounded = tosa.select(
        steps < 0, tosa.ceil(steps - _BELOW_HALF), tosa.floor(steps + _BELOW_HALF)
    )
    zero_points = out.along_axis(out.zero_points, x.shape)
    if out.dtype == np.uint16:
        return tosa.to_unsigned(tosa.cast(rounded + (zero_points - _UINT16_OFFSET), np.int16))
    return tosa.cast(rounded + zero_points, out.dtype)


def on_reals(function: Callable[..., Value], out: Encoding, *operands: Operand) -> Value:
    """`function` as it is, or on what quantized operands stand for: it has no integer form."""
    if all_quantized(*operands, out):
        return quantize(function(*map(dequantize, operands)), out)
    return function(*operands)


def saturate(x: Value, out: Encoding) -> Value:
    """i32 values that are already in the encoding of `out`, in its type."""
    return x if out.dtype == np.int32 else tosa.cast(tosa.clamp(x, out.low, out.high), out.dtype)


def rescale(x: Value, multiplier: Multiplier | ArrayLike, out: Encoding | None = None) -> Value:
    """LiteRT's `MultiplyByQuantizedMultiplier`, into the encoding `out` or as plain i32."""
    if not isinstance(multiplier, Multiplier):
        multiplier = Multiplier.of(multiplier)
    if out is None:
        return tosa.rescale(x, multiplier, np.int32)
    is_steep = multiplier.exponent > _LARGEST_EXPONENTS[x.type.special == "i48"]
    if is_steep.any() and out.dtype != np.int32:
        return _rescale_steeply(x, multiplier, is_steep, out)
    if out.zero_point and (out.dtype != np.int8 or not out.low <= out.zero_point <= out.high):
        return saturate(rescale(x, multiplier) + out.zero_point, out)
    return tosa.rescale(x, multiplier, out.dtype, output_zero_point=out.zero_point)


def _rescale_steeply(
    x: Value, multiplier: Multiplier, is_steep: np.ndarray, out: Encoding
) -> Value:
    """Steep channels pass the rescale as they are. A product follows, no larger than saturates."""
    gentle = Multiplier(*np.where(is_steep, Multiplier.of(1), multiplier))
    steps = tosa.clamp(rescale(x, gentle), 1 - 2**16, 2**16 - 1)
    fraction, shift = multiplier.in_16_bits()
    doubled = np.where(is_steep, np.minimum(fraction << np.clip(1 - shift, 0, 2), 2**16), 2)
    return saturate(tosa.multiply(steps, doubled.squeeze(), 1) + out.zero_point, out)


def requantize(x: Operand, out: Encoding) -> Value:
    return rescale(x.centered(), x.scale / out.scale, out)


def shift_rounding(x: Value, bits: int) -> Value:
    """An i32 divided by `2**bits`, with halves away from zero."""
    return (((x + (x >> 31)) >> (bits - 1)) + 1) >> 1 if bits else x


def clamp_real(x: Value, low: float, high: float, out: Encoding) -> Value:
    """Keeps `x`, in the encoding of `out`, between two real numbers."""
    if ir.is_float(x.dtype):
        return tosa.clamp(x, low, high)
    bounds = np.array([low, high], np.float32)
    if out.is_quantized:
        bounds = round_half_away(bounds / out.scale) + out.zero_point
    return tosa.clamp(x, *np.clip(bounds.astype(np.float64), out.low, out.high).astype(int))


def activate(x: Value, op: ir.Op, out: Encoding) -> Value:
    """Applies the fused activation of `op`. Even without one, a float result is finite."""
    bounds = ACTIVATION_RANGES.get(op.get("fused_activation_function"))
    if ir.is_float(x.dtype):
        return finite.clamp(x, *bounds or ())
    return x if bounds is None else clamp_real(x, *bounds, out)


def tabulate(function: Callable[[Operand], Value], x: Operand) -> Value:
    """`function` of an 8-bit tensor as one table, which folding it on every value fills."""
    every_value = x.holding(tosa.constant(np.arange(-128, 128), np.int8))
    return tosa.table(x, ir.require_constant(function(every_value), "a table"))
