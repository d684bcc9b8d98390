"""Multiplies integers by real numbers."""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tflower_compiler import ir
from tflower_compiler.tosa.ops.values import Value, constant, emit

SCALE = "tflower.scale"
"""Multiplies integers by `scales` in float64, rounds halves away from zero, adds `zero_point` and
saturates. There is one scale, or one for each index of the last axis."""

_SHIFTS = range(2, 63)


class Multiplier(NamedTuple):
    """`fraction * 2**(exponent - 31)`, for a whole tensor or for each index of its last axis."""

    fraction: np.ndarray
    exponent: np.ndarray

    @classmethod
    def of(cls, real: ArrayLike) -> Self:
        """The nearest with a fraction of 31 significant bits, or zero below 2**-32."""
        mantissa, exponent = np.frexp(np.array(real, np.float64, ndmin=1))
        fraction = np.floor(mantissa * 2**31 + 0.5).astype(np.int64)
        carry = fraction >> 31 > 0
        fraction, exponent = fraction >> carry, exponent + carry
        return cls(np.where(exponent < -31, 0, fraction), np.maximum(exponent, -31))

    def with_plain_zeros(self) -> Multiplier:
        """A zero gets LiteRT's exponent, 0. That of `of` lets `tosa.rescale` take any operand."""
        return Multiplier(self.fraction, np.where(self.fraction, self.exponent, 0))

    def in_16_bits(self) -> tuple[np.ndarray, np.ndarray]:
        """The fraction rounded to 15 significant bits, and the right shift that goes with it."""
        return np.minimum((self.fraction + 2**15) >> 16, 2**15 - 1), 15 - self.exponent


def rescale(
    x: ir.Value,
    multiplier: Multiplier,
    dtype: DTypeLike,
    input_zero_point: int = 0,
    output_zero_point: int = 0,
    *,
    double_round: bool = True,
) -> Value:
    """`(x - input_zero_point) * multiplier + output_zero_point`, saturated to `dtype`.

    An i48 input takes the multiplier rounded to 16 bits, and rounds once.
    """
    fraction, shift = multiplier.fraction, 31 - multiplier.exponent
    scale32 = x.type.special != "i48"
    if not scale32:
        fraction, shift = multiplier.in_16_bits()
    if fraction.min() < 0 or shift.min() not in _SHIFTS or shift.max() not in _SHIFTS:
        raise ir.Declined("a scale is outside the range of tosa.rescale")
    result = ir.Type(x.shape, dtype)
    for type_, zero_point in [(x.type, input_zero_point), (result, output_zero_point)]:
        is_middle = type_.dtype == np.uint16 and zero_point == 2**15
        if zero_point and type_.dtype.itemsize > 1 and not is_middle:
            raise ir.Declined("TOSA has zero points only for 8-bit types")
    mode = "DOUBLE_ROUND" if double_round and scale32 and shift.max() > 31 else "SINGLE_ROUND"
    operands = [
        x,
        constant(fraction, np.int32 if scale32 else np.int16),
        constant(shift, np.int8),
        constant([input_zero_point], x.dtype, x.type.special),
        constant([output_zero_point], dtype),
    ]
    return emit(
        "rescale",
        operands,
        result,
        scale32=scale32,
        rounding_mode=ir.Case("tosa.rounding_mode", mode),
        per_channel=fraction.size > 1,
        input_unsigned=x.dtype.kind == "u",
        output_unsigned=result.dtype.kind == "u",
    )


def to_signed(x: ir.Value) -> Value:
    """ui8 less 128, as i8, or ui16 less 32768, as i16."""
    size = x.dtype.itemsize
    return rescale(x, Multiplier.of(1), f"i{size}", input_zero_point=2 ** (8 * size - 1))


def to_unsigned(x: ir.Value) -> Value:
    """The inverse of `to_signed`."""
    size = x.dtype.itemsize
    return rescale(x, Multiplier.of(1), f"u{size}", output_zero_point=2 ** (8 * size - 1))


def scale(x: ir.Value, scales: ArrayLike, dtype: DTypeLike, zero_point: int = 0) -> Value:
    """See `SCALE`."""
    reals = np.array(scales, np.float64, ndmin=1)
    return emit(SCALE, [x], ir.Type(x.shape, dtype), scales=reals, zero_point=zero_point)
