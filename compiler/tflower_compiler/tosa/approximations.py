"""The nearest that TOSA has to each op of our own, and how far from it that can be."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Multiplier, Value

PATTERNS = ir.Patterns()

DIFFERENCES = {
    tosa.DIVIDE: (
        "A quotient is a product with a reciprocal, and may be off by 2 units in the last place. "
        "Quantizing or flooring it may then be off by 1 step."
    ),
    tosa.REMAINDER: (
        "A float remainder comes from a rounded quotient. It may be off by 1 unit in the last "
        "place of the dividend, or by the divisor where the quotient is next to a whole number."
    ),
    tosa.SCALE: "A float64 scale is a fixed-point multiplier. A result may be off by 1 step.",
}


@PATTERNS.lowers(tosa.DIVIDE)
def divide(x: Value, y: Value) -> Value:
    return x * tosa.reciprocal(y)


@PATTERNS.lowers(tosa.REMAINDER)
def remainder(x: Value, y: Value) -> Value:
    return x - tosa.truncate(x / y) * y


@PATTERNS.lowers(tosa.SCALE)
def scale(x: Value, *, scales: np.ndarray, zero_point: int, op: ir.Op) -> Value:
    # `tosa.rescale` takes halves up. With a hair more, the negative ones go away from zero.
    multiplier, dtype = Multiplier.of(scales * (1 + 2.0**-30)), op.types[0].dtype
    return tosa.rescale(x, multiplier, dtype, output_zero_point=zero_point, double_round=False)
