"""The TFLite frontend. It needs no TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tflower_compiler.frontend import Model
    from tflower_tflite.format.flatbuffer import Source

__all__ = ["load"]


def load(source: Source) -> Model:
    """Reads a .tflite file, given its path or its bytes."""
    from tflower_tflite import sources

    return sources.load(source)
