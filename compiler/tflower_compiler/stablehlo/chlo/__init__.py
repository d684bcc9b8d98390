"""CHLO: ops with implicit broadcasting, and functions that StableHLO lacks.

`PATTERNS` lowers them to StableHLO. The builders here emit CHLO where a conversion keeps that
dialect, and StableHLO everywhere else.
"""

from tflower_compiler.stablehlo.chlo.operations import FUNCTIONS, PATTERNS, apply, top_k

__all__ = ["FUNCTIONS", "PATTERNS", "apply", "top_k"]
