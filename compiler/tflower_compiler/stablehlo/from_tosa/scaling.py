"""Rescaling, in 64-bit integers. Many compilers would quietly make float32 of a float64."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.from_tosa.elementwise import saturated, with_sign
from tflower_compiler.stablehlo.from_tosa.table import lowers
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.to_core.scaling import float64_parts, leading_product
from tflower_runtime.errors import InvalidModelError

_STEPS = 256
"""An 8-bit result saturates once it is so far from its zero point."""
_FRACTION_BITS = 52
"""With these, a product of a little over `_STEPS` fits in 63 bits."""


def _channelwise(values: np.ndarray) -> Value:
    """One number for each index of the last axis, or just one if they are all the same."""
    return hlo.constant(values[0] if ir.is_splat(values) else values, np.int64)


@lowers("tosa.rescale")
def rescale(
    x: Value,
    multiplier: Value,
    shift: Value,
    input_zero_point: ir.Constant[np.ndarray],
    output_zero_point: ir.Constant[np.ndarray],
    *,
    rounding_mode: ir.Case,
    input_unsigned: bool = False,
    output_unsigned: bool = False,
    op: ir.Op,
) -> Value:
    stored = op.types[0].dtype
    source, result = with_sign(x.dtype, input_unsigned), with_sign(stored, output_unsigned)
    factors, amounts = (
        hlo.reshape(hlo.convert(part, np.int64), [] if part.size == 1 else part.shape)
        for part in (multiplier, shift)
    )
    value = hlo.convert(hlo.convert(x, source), np.int64) - input_zero_point.astype(source).item()
    known = ir.known(factors), ir.known(amounts)
    if known[0] is None or known[1] is None or np.any(known[0] != 1 << known[1]):
        half = hlo.shift_left(1, amounts - 1)
        if rounding_mode.value == "DOUBLE_ROUND":
            first_half = hlo.convert(amounts > 31, np.int64) << 30
            half = hlo.select(value < 0, half - first_half, half + first_half)
        value = (value * factors + half) >> amounts
    return hlo.convert(saturated(value + output_zero_point.astype(result).item(), result), stored)


def _one_product(x: Value, scales: np.ndarray) -> Value | None:
    """Multiplies in fixed point, if that rounds as float64 does until 8 bits saturate.

    Both only ever rise, so trying the inputs around each step settles it.
    """
    if not 2.0**-40 < scales.min() <= scales.max() < _STEPS:
        return None
    limits = np.ceil(_STEPS / scales).astype(np.int64)
    factors, half = (scales * 2.0**_FRACTION_BITS).astype(np.int64) + 1, 1 << _FRACTION_BITS - 1
    for step in np.arange(_STEPS) + 0.5:
        nearest = np.rint(step / scales).astype(np.int64)
        inputs = np.clip([nearest - 1, nearest, nearest + 1], 0, limits)
        expected = (np.floor(2 * inputs * scales) + 1) // 2
        if not np.array_equal((inputs * factors + half) >> _FRACTION_BITS, expected):
            return None
    product = hlo.clamp(x, _channelwise(-limits), _channelwise(limits)) * _channelwise(factors)
    return (product + (x >> 63) + half) >> _FRACTION_BITS


def _long_product(x: Value, scales: np.ndarray) -> Value:
    """Multiplies as float64 does, for any scale."""
    high, low, exponent = map(_channelwise, float64_parts(scales))
    size = abs(hlo.clamp(x, 1 - 2**53, 2**53 - 1))
    spare = hlo.count_leading_zeros(size) - 11
    twice = leading_product(size << spare, high, low) >> hlo.clamp(spare + 1 - exponent, 1, 63)
    rounded = (twice + 1) >> 1
    return hlo.select(x < 0, -rounded, rounded)


@lowers(tosa.SCALE)
def scale(x: Value, *, scales: np.ndarray, zero_point: int, op: ir.Op) -> Value:
    if scales.size != 1 and x.shape[-1:] != scales.shape:
        raise InvalidModelError(f"{scales.size} scales do not fit {x.type}")
    dtype, wide = op.types[0].dtype, hlo.convert(x, np.int64)
    rounded = _one_product(wide, scales) if dtype.itemsize == 1 else None
    rounded = _long_product(wide, scales) if rounded is None else rounded
    return saturated(rounded + zero_point, dtype)
