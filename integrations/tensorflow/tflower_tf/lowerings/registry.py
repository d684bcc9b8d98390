"""The table that every lowering of a `tf` op joins."""

from tflower_compiler import ir

PATTERNS = ir.Patterns()
lowers = PATTERNS.lowers
