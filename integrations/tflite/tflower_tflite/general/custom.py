"""Hands each custom op that we know to a lowering of its own, named `custom:NAME`."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.general.registry import PATTERNS, Tensor, lowered, lowers

_SMALLEST_TOLERANCE = 0.1
"""Below it, NumericVerify only measures."""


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


@lowers("custom:NumericVerify")
def numeric_verify(x: Tensor, expected: hlo.Value, *, options: bytes) -> hlo.Value:
    """The quantization debugger's op: the error of `x`, which may be held to a number of steps."""
    given, error = read_numbers(options), x.real() - hlo.reshape(expected, x.shape)
    tolerance = given.get("tolerance", 0)
    if given.get("log_if_failed") and tolerance >= _SMALLEST_TOLERANCE:
        limit = np.float32(tolerance) * x.scale if x.is_quantized else 0
        hlo.check(~(abs(error) > limit), f"a quantized value is off by over {tolerance:g} steps")
    return error
