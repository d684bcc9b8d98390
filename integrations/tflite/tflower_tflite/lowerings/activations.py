"""Activations whose quantized forms are integer arithmetic."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Multiplier, Value
from tflower_tflite.lowerings.operands import Encoding, Operand, all_quantized
from tflower_tflite.lowerings.quantized import (
    ACTIVATION_RANGES,
    clamp_real,
    on_reals,
    rescale,
    saturate,
    shift_rounding,
    tabulate,
)
from tflower_tflite.lowerings.registry import lowers

RELU_RANGES = {
    **{f"tfl.{name.lower()}": bounds for name, bounds in ACTIVATION_RANGES.items()},
    "tfl.relu_0_to_1": (0, 1),
}


@lowers(*RELU_RANGES)
def relu(x: Operand, *, op: ir.Op, out: Encoding) -> Value:
    moves = all_quantized(x, out) and not x.encoding.agrees_with(out)
    value = rescale(x.centered(), x.scale / out.scale, out) if moves else x
    return clamp_real(value, *RELU_RANGES[op.name], out)


def _two_slopes(x: Operand, slope: Value | int, slope_scale: float, out: Encoding) -> Value:
    centered = x.centered()
    above = rescale(centered, x.scale / out.scale, out)
    below = rescale(centered * slope, x.scale * slope_scale / out.scale, out)
    return tosa.select(centered >= 0, above, below)


@lowers("tfl.leaky_relu")
def leaky_relu(x: Operand, *, alpha: float, out: Encoding) -> Value:
    if all_quantized(x, out):
        return _two_slopes(x, -1 if alpha < 0 else 1, float(np.float32(abs(alpha))), out)
    return tosa.select(x > 0, x, x * alpha)


@lowers("tfl.prelu")
def prelu(x: Operand, alpha: Operand, *, out: Encoding) -> Value:
    if all_quantized(x, alpha, out):
        return _two_slopes(x, alpha.centered(), alpha.scale, out)
    return tosa.select(x >= 0, x, x * alpha)


def _doubled_in_16_bits(x: Value, bits: int) -> Value:
    return tosa.clamp(x << min(bits, 16), -32768, 32767)


def _halved_in_16_bits(x: Value, bits: int) -> Value:
    """From 16 bits on, the mask in gemmlowp's `RoundingDivideByPOT` wraps, and leaves the sign."""
    return shift_rounding(x, bits) if bits < 16 else (x >> 15) * 2 + 1


def _hard_swish_8_bit(x: Operand, out: Encoding) -> Value:
    """`x` in the output's scale, times its position between -3 and 3, both held in 16 bits.

    Unlike the other kernels, this one divides its scales in float32.
    """
    fine, fine_scale = x.centered() << 7, np.float32(x.scale / 128)
    [fraction], [shift] = Multiplier.of(fine_scale / (3 / 32768)).with_plain_zeros().in_16_bits()
    if shift < 15:
        position = tosa.multiply(_doubled_in_16_bits(fine, 14 - shift), fraction, 15)
        position = _doubled_in_16_bits(position, 1)
    else:
        position = _halved_in_16_bits(tosa.multiply(fine, fraction, 15), shift - 15)
    [fraction], [shift] = Multiplier.of(fine_scale / out.scale).with_plain_zeros().in_16_bits()
    if shift < 15:
        raise ir.Declined("its output's scale is too small for its input's")
    product = ((position + 2**15) >> 1) * tosa.multiply(fine, fraction, 15) / 2**15
    return saturate(_halved_in_16_bits(product, shift - 15) + out.zero_point, out)


@lowers("tfl.hard_swish")
def hard_swish(x: Operand, *, out: Encoding) -> Value:
    if all_quantized(x, out) and x.dtype == np.int8:
        return tabulate(lambda values: _hard_swish_8_bit(values, out), x)
    return on_reals(lambda real: real * tosa.clamp(real + 3, 0, 6) / 6, out, x)
