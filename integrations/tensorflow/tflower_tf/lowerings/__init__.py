"""Lowerings from `tf` to StableHLO, one module for each family. None imports TensorFlow."""

from tflower_tf.lowerings import (
    activations,
    arithmetic,
    calls,
    casts,
    convolution,
    elementary,
    filling,
    gathering,
    joining,
    normalization,
    padding,
    pooling,
    products,
    reductions,
    shapes,
    slicing,
    variables,
)
from tflower_tf.lowerings.registry import PATTERNS

__all__ = [
    "PATTERNS",
    "activations",
    "arithmetic",
    "calls",
    "casts",
    "convolution",
    "elementary",
    "filling",
    "gathering",
    "joining",
    "normalization",
    "padding",
    "pooling",
    "products",
    "reductions",
    "shapes",
    "slicing",
    "variables",
]
