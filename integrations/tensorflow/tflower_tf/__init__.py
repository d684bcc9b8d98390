"""The TensorFlow frontend. TensorFlow itself is imported only once a source is loaded."""

from __future__ import annotations

from typing import Any

from tflower_compiler import frontend

__all__ = ["load"]


def load(source: Any, **options: Any) -> frontend.Model:
    """Reads a TensorFlow program. The options are those of `readers.sources.open_source`."""
    from tflower_tf.model import read_model

    return read_model(source, **options)
