"""Rewrites the StableHLO that `core` has no primitive for as StableHLO that it has.

Importing this registers the expansions.
"""

from tflower_compiler.stablehlo.expand import (
    complex_numbers,
    fourier,
    general_regions,
    hashing,
    linear_algebra,
    random_bits,
    schur,
    shorthands,
    sorting,
    sums,
    suppression,
)
from tflower_compiler.stablehlo.expand.driver import Folder, dialects_beside_chlo, needs_expansion
from tflower_compiler.stablehlo.expand.table import expansions
from tflower_compiler.stablehlo.expand.to_routines import TO_ROUTINES
from tflower_compiler.stablehlo.hlo import ROUTINES

FROM_ROUTINES = expansions(ROUTINES)
"""For a pass whose result is to be StableHLO alone."""

__all__ = [
    "FROM_ROUTINES",
    "TO_ROUTINES",
    "Folder",
    "complex_numbers",
    "dialects_beside_chlo",
    "fourier",
    "general_regions",
    "hashing",
    "linear_algebra",
    "needs_expansion",
    "random_bits",
    "schur",
    "shorthands",
    "sorting",
    "sums",
    "suppression",
]
