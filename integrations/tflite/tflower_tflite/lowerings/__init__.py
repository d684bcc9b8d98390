"""The lowerings from `tfl` to TOSA, one module for each family of ops."""

from tflower_tflite.lowerings import (
    arithmetic,
    conversions,
    pooling,
    products,
    reductions,
    shapes,
    softmax,
)
from tflower_tflite.lowerings.registry import PATTERNS

__all__ = [
    "PATTERNS",
    "arithmetic",
    "conversions",
    "pooling",
    "products",
    "reductions",
    "shapes",
    "softmax",
]
