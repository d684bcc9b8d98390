"""Gives plain, static types to the StableHLO ops of other tools, once the input shapes are known.

An op `xla.<name>` is `stablehlo.<name>` with unknown dimensions or quantized types. Under that name
it is a source op like those of `tf`, so sizes and stages work for it as they do for them.
"""

from tflower_compiler.stablehlo.refine import (
    control,
    custom_calls,
    quantized,
    random_numbers,
    shapes,
    standard_ops,
)
from tflower_compiler.stablehlo.refine.table import PATTERNS

__all__ = [
    "PATTERNS",
    "control",
    "custom_calls",
    "quantized",
    "random_numbers",
    "shapes",
    "standard_ops",
]
