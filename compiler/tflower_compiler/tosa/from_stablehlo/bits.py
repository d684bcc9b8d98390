"""The bits of floats, and counts of the bits of integers. TOSA has no op that reinterprets."""

from __future__ import annotations

import numpy as np

from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value


def is_negative(x: Value) -> Value:
    """A float's sign bit, which -0 has too. That of a NaN cannot be read."""
    return (x < 0) | (tosa.reciprocal(x) < 0)


def bits_of(x: Value) -> Value:
    """The bits of a float as a signed number in i32. Every NaN gives the usual quiet one."""
    limits, size = np.finfo(x.dtype), tosa.cast(abs(x), np.float32)
    # Scaling by powers of two is exact. It ends in [1, 2), or below that for a subnormal number.
    is_small = size < 1
    size = tosa.select(is_small, size * 2.0**-limits.minexp, size)
    exponent = tosa.select(is_small, tosa.constant(0, np.int32), -limits.minexp)
    for step in (1 << bit for bit in reversed(range(limits.nexp - 1))):
        is_large = size >= 2.0**step
        size = tosa.select(is_large, size * 2.0**-step, size)
        exponent = tosa.select(is_large, exponent + step, exponent)
    size = tosa.select(tosa.equal(x, x), tosa.minimum(size, 2), 2.5)
    highest = tosa.constant(limits.maxexp - 1 - limits.minexp, np.int32)
    exponent = tosa.select(tosa.equal(x, x), exponent, highest)
    bits = (exponent << limits.nmant) + tosa.cast(size * 2.0**limits.nmant, np.int32)
    return tosa.select(is_negative(x), bits | -(1 << limits.bits - 1), bits)


def float_of(bits: Value, dtype: np.dtype) -> Value:
    """The inverse of `bits_of`, in float32."""
    limits = np.finfo(dtype)
    unit, top = 1 << limits.nmant, (1 << limits.nexp) - 1
    exponent, fraction = (bits >> limits.nmant) & top, bits & (unit - 1)
    powers = [2.0 ** (max(stored - 1, 0) + limits.minexp) for stored in range(top)]
    digits = tosa.cast(tosa.select(exponent > 0, fraction | unit, fraction), np.float32)
    size = digits * (1 / unit) * tosa.take(tosa.constant([*powers, np.inf], np.float32), exponent)
    size = tosa.select(tosa.equal(exponent, top) & (fraction > 0), np.nan, size)
    return tosa.select((bits & -(1 << limits.bits - 1)) < 0, -size, size)


def order_key(x: Value) -> Value:
    """An i32 that orders floats as IEEE's totalOrder does."""
    bits = bits_of(x)
    return tosa.select(bits < 0, bits ^ np.iinfo(f"i{x.dtype.itemsize}").max, bits)


def low_bits(x: Value, dtype: np.dtype) -> Value:
    """An i32 without the bits that `dtype` does not have."""
    return x if dtype.itemsize == 4 else x & (1 << 8 * dtype.itemsize) - 1


def count_ones(x: Value) -> Value:
    """Sums ever wider fields. The sign bit is counted apart, so that no sum overflows."""
    counts = x & 0x7FFFFFFF
    for width, mask in enumerate([0x55555555, 0x33333333, 0x0F0F0F0F, 0x00FF00FF, 0x0000FFFF]):
        counts = (counts & mask) + ((counts >> (1 << width)) & mask)
    return counts - (x >> 31)
