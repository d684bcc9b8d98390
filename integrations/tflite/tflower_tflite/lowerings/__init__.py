"""The lowerings from `tfl` to TOSA, one module for each family of ops."""

from tflower_tflite.lowerings import (
    activations,
    arithmetic,
    blocks,
    control_flow,
    conversions,
    functions,
    indexing,
    joining,
    pooling,
    products,
    reductions,
    resizing,
    rotations,
    shapes,
    slicing,
    softmax,
)
from tflower_tflite.lowerings.registry import PATTERNS

__all__ = [
    "PATTERNS",
    "activations",
    "arithmetic",
    "blocks",
    "control_flow",
    "conversions",
    "functions",
    "indexing",
    "joining",
    "pooling",
    "products",
    "reductions",
    "resizing",
    "rotations",
    "shapes",
    "slicing",
    "softmax",
]
