"""Rewrites the StableHLO that `core` has no primitive for as StableHLO that it has.

Importing this registers the expansions.
"""

from tflower_compiler.stablehlo.expand import (
    complex_numbers,
    fourier,
    general_regions,
    linear_algebra,
    random_bits,
    shorthands,
    sorting,
)
from tflower_compiler.stablehlo.expand.driver import Folder, dialects_beside_chlo, needs_expansion

__all__ = [
    "Folder",
    "complex_numbers",
    "dialects_beside_chlo",
    "fourier",
    "general_regions",
    "linear_algebra",
    "needs_expansion",
    "random_bits",
    "shorthands",
    "sorting",
]
