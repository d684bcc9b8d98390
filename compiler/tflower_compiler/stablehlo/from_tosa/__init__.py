"""TOSA's ops, and our own beside them, as StableHLO. Every integer keeps its bits.

`tosa/to_core` says the same for our backends, in the forms that make the fastest code. These are
the specification's formulas, on whole tensors. They take no shape from an op's declared results,
so they also serve where a file leaves those unknown.
"""

from tflower_compiler.stablehlo.from_tosa import elementwise, reductions, scaling, shapes, windows
from tflower_compiler.stablehlo.from_tosa.table import PATTERNS

__all__ = ["PATTERNS", "elementwise", "reductions", "scaling", "shapes", "windows"]
