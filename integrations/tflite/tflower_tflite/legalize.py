"""The conversion from `tfl` to TOSA, and to StableHLO for what TOSA cannot say."""

from __future__ import annotations

from tflower_compiler import ir
from tflower_compiler.canonicalize import FOLDER
from tflower_tf import legalize as tf_legalize
from tflower_tflite import general, lowerings
from tflower_tflite.lowerings import any_shape

__all__ = ["RULES"]

RULES = ir.Rules(
    lowerings.PATTERNS | general.PATTERNS | any_shape.PATTERNS | tf_legalize.RULES.patterns,
    legal_dialects=("tosa", "stablehlo"),
    folder=FOLDER,
)
