"""Keeps floats finite where LiteRT does, with no clamp where no result can overflow.

A kernel that can fuse an activation clamps its result even without one: to the finite numbers.
"""

from __future__ import annotations

import functools
import math

import ml_dtypes
import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import bounds
from tflower_compiler.tosa import ops as tosa

_LOOKBACK = 12
"""How many ops back a bound is sought. A judgement: a squeeze-and-excitation gate needs 5."""

_ROUNDING_MARGIN = 2.0**20
"""Far more than rounding, or the transforms of Winograd's algorithm, can add to a long sum."""

_MOVES = ("tosa.max_pool2d", "tosa.reshape", "tosa.slice", "tosa.tile", "tosa.transpose")
_CHOICES = ("tosa.concat", "tosa.maximum", "tosa.minimum", "tosa.select")
_CONVOLUTIONS = ("tosa.conv2d", "tosa.depthwise_conv2d", "tosa.transpose_conv2d")


def largest(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def clamp(x: tosa.Value, low: float = -math.inf, high: float = math.inf) -> tosa.Value:
    """`x` between `low` and `high`, and finite. NaN passes."""
    limit = largest(x.dtype)
    if math.isinf(high) and _magnitude(x) <= limit:
        return x if math.isinf(low) else tosa.clamp(x, low, high)
    return tosa.clamp(x, max(low, -limit), min(high, limit))


def _magnitude(root: ir.Value) -> float:
    """A bound on the absolute values in `root`, or infinity or NaN if none is known."""
    rounded = root.dtype.type

    @functools.cache
    def bound(ssa: ir.SSAValue, depth: int) -> float:
        value = ir.Value(ssa)
        op, array = value.producer, value.constant
        if array is not None:
            return max(float(array.max(initial=0)), -float(array.min(initial=0)))
        if op is None or not depth:
            return math.inf

        def of(position: int) -> float:
            return bound(op.operands[position], depth - 1)

        if op.name in _MOVES:
            return of(0)
        if op.name in _CHOICES:
            return float(np.max([of(n) for n in range(op.name == "tosa.select", len(op.operands))]))
        if op.name in ("tosa.sigmoid", "tosa.tanh"):
            return 1
        if op.name == "tosa.clamp":
            low, high = abs(float(op["min_val"])), abs(float(op["max_val"]))
            return max(of(0), low) if math.isinf(high) else max(low, high)
        # Rounding keeps the order of numbers, so the largest float plus 3 is still finite.
        if op.name in ("tosa.add", "tosa.sub"):
            return float(rounded(of(0) + of(1)))
        if op.name == "tosa.mul":
            return float(rounded(of(0) * of(1)))
        if op.name in _CONVOLUTIONS and (inputs := of(0)) < largest(root.dtype):
            _, terms = bounds(ir.type_of(op.operands[1]).size)
            return inputs * of(1) * terms * _ROUNDING_MARGIN + 2 * of(2)
        return math.inf

    with np.errstate(over="ignore"):
        return bound(root.ssa, _LOOKBACK)
