"""Each StableHLO op that is left after expansion, in TOSA. `tosa/legalize.py` applies them."""

from tflower_compiler.tosa.from_stablehlo import (
    complex_numbers,
    control,
    elementwise,
    functions,
    indexing,
    products,
    reductions,
    shapes,
    wrapping,
)
from tflower_compiler.tosa.from_stablehlo.operands import PATTERNS

__all__ = [
    "PATTERNS",
    "complex_numbers",
    "control",
    "elementwise",
    "functions",
    "indexing",
    "products",
    "reductions",
    "shapes",
    "wrapping",
]
