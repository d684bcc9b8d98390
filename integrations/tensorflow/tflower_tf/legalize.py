"""The conversion from `tf` to StableHLO."""

from __future__ import annotations

from tflower_compiler import ir
from tflower_compiler.stablehlo.canonicalize import FOLDER
from tflower_tf.lowerings import PATTERNS

RULES = ir.Rules(PATTERNS, legal_dialects=("stablehlo",), folder=FOLDER)
