"""What each StableHLO op means, as a lowering to `core`. Importing this registers them."""

from tflower_compiler.stablehlo.to_core import (
    control,
    elementwise,
    indexing,
    reductions,
    routines,
    shapes,
)

__all__ = ["control", "elementwise", "indexing", "reductions", "routines", "shapes"]
