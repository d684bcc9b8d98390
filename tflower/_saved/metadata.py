"""The metadata of a model, whether it comes from a `.tflite` file or from a saved module."""

from __future__ import annotations

from tflower_runtime import archive
from tflower_runtime.encoding import Document
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.format.metadata import Metadata, parse


def read_metadata(document: Document | None) -> Metadata | None:
    """Damage is among its `problems`, since the model runs without it."""
    try:
        with archive.checked_structure():
            record = document.read() if document else None
            return None if record is None else parse(record)
    except InvalidModelError as error:
        return Metadata(problems=(str(error),))
