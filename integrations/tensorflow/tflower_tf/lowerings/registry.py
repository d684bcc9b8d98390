"""The table that every lowering of a `tf` op joins. It starts with those for jax2tf's modules."""

from tflower_compiler import ir
from tflower_compiler.stablehlo import refine

PATTERNS = refine.PATTERNS | ir.Patterns()
lowers = PATTERNS.lowers
