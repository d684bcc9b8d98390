"""Hands each custom op that we know to a lowering of its own, named `custom:NAME`."""

from __future__ import annotations

from typing import Any

from tflower_compiler import ir
from tflower_tflite.general.registry import PATTERNS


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
