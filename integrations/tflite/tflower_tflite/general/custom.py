"""Hands each custom op that we know to a lowering of its own, named `custom:NAME`."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tflower_compiler import ir
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.general.registry import PATTERNS, lowered, lowers


def read_numbers(options: bytes) -> dict[str, float]:
    """The entries of a FlexBuffer map that are numbers or booleans."""
    try:
        entries = flexbuffers.Loads(options).items()
    except (AttributeError, IndexError, KeyError, TypeError, ValueError, struct.error):
        raise InvalidModelError("its options are not a FlexBuffer map") from None
    return {key: value for key, value in entries if isinstance(value, int | float)}


@PATTERNS.lowers("tfl.custom", benefit=2)
def custom(
    *operands: Any, custom_code: str, custom_option: bytes | str = b"", op: ir.Op
) -> list[ir.Value]:
    name = f"custom:{custom_code}"
    if name not in PATTERNS:
        node = ir.current_builder().node
        raise ir.NestedFailure([ir.Failure(name, node, "register it with tflower.custom_op")])
    # MLIR text does not tell bytes from a string.
    options = custom_option.encode() if isinstance(custom_option, str) else custom_option
    source = ir.make_op(name, op.operands, op.types, {"options": options})
    try:
        return ir.current_conversion().lower(source, operands)
    finally:
        source.drop_all_references()


@lowers("custom:AudioSpectrogram", "custom:Mfcc")
def audio(*operands: ir.Value, options: bytes, op: ir.Op) -> ir.Value:
    """LiteRT ships these two copies of TensorFlow's ops."""
    name = op.name.replace("custom:", "tf.")
    return lowered(name, operands, np.float32, **read_numbers(options))
