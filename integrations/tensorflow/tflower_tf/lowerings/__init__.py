"""Lowerings from `tf` to StableHLO, one module for each family. None imports TensorFlow."""

from tflower_tf.lowerings import arithmetic, casts, elementary, products, reductions
from tflower_tf.lowerings.registry import PATTERNS

__all__ = ["PATTERNS", "arithmetic", "casts", "elementary", "products", "reductions"]
