"""Lowerings of what TOSA cannot say, by way of StableHLO and the lowerings of `tf` ops."""

from tflower_tflite.general import (  # noqa: F401
    custom,
    detection,
    empty,
    experts,
    indexing,
    landmarks,
    layers,
    lstm,
    mediapipe,
    odml,
    rnn,
    routes,
    sampling,
    signal_ops,
    state,
    streams,
    vhlo,
    weights,
)
from tflower_tflite.general.registry import PATTERNS

__all__ = ["PATTERNS"]
