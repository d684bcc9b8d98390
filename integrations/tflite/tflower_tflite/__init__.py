"""The TFLite frontend. It needs no TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tflower_compiler.frontend import Model
    from tflower_tflite.format.storage import Source

__all__ = ["load"]


def load(source: Source, check_custom_op: Callable[[str], None] | None = None) -> Model:
    """Reads a .tflite file, given its path or its bytes.

    `check_custom_op` may refuse it by the name of a custom op, before its graphs are read.
    """
    from tflower_tflite import sources

    return sources.load(source, check_custom_op)
