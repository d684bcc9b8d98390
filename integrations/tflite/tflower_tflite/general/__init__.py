"""Lowerings of what TOSA cannot say, by way of StableHLO and the lowerings of `tf` ops."""

from tflower_tflite.general import (  # noqa: F401
    custom,
    detection,
    empty,
    indexing,
    layers,
    lstm,
    mediapipe,
    rnn,
    routes,
    sampling,
    state,
    vhlo,
    weights,
)
from tflower_tflite.general.registry import PATTERNS

__all__ = ["PATTERNS"]
