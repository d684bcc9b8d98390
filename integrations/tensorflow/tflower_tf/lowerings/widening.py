"""Layers that sum many half-precision numbers compute in float32, and round once."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value


def widened(x: Value) -> Value:
    """`x` in float32, if its type is a narrower float."""
    is_half = ir.is_float(x.dtype) and x.dtype.itemsize < 4
    return hlo.convert(x, np.float32) if is_half else x
