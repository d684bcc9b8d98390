"""The table of lowerings from TOSA to StableHLO. It starts with the checks of TOSA's conditions."""

from __future__ import annotations

from tflower_compiler import ir
from tflower_compiler.core.lowering import call
from tflower_compiler.tosa.to_core.conditions import CONDITIONS

PATTERNS = CONDITIONS | ir.Patterns()
lowers = PATTERNS.lowers

lowers("func.call")(call)
