"""Each StableHLO op that is left after expansion, in TOSA. `tosa/legalize.py` applies them."""

from tflower_compiler.tosa.from_stablehlo import (
    control,
    elementwise,
    functions,
    indexing,
    products,
    reductions,
    shapes,
)
from tflower_compiler.tosa.from_stablehlo.operands import PATTERNS

__all__ = [
    "PATTERNS",
    "control",
    "elementwise",
    "functions",
    "indexing",
    "products",
    "reductions",
    "shapes",
]
