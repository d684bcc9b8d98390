"""Folds TOSA and replaces ops by simpler ones, without changing a bit of any result."""

from __future__ import annotations

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa import to_core
from tflower_compiler.tosa.ops import Value

__all__ = ["FOLDER", "SIMPLIFICATIONS", "to_core"]

SIMPLIFICATIONS = ir.Patterns()
simplifies = SIMPLIFICATIONS.lowers

_NEUTRAL = {
    "tosa.add": -0.0,
    "tosa.sub": 0.0,
    "tosa.mul": 1.0,
    "tosa.logical_left_shift": 0.0,
    "tosa.arithmetic_right_shift": 0.0,
}


def _constant(op: ir.Op, array: np.ndarray, type_: ir.Type) -> ir.Op:
    return ir.make_op(
        "tosa.const", [], [type_], {"values": tosa.literal(array, type_)}, node=op.node
    )


FOLDER = core.Folder(_constant, SIMPLIFICATIONS)


@simplifies("tosa.reshape")
def reshape(x: Value, shape: Value, *, op: ir.Op) -> Value | None:
    producer = x.producer
    if producer and producer.name == op.name and ir.type_of(producer.operands[0]).is_static:
        return tosa.reshape(Value(producer.operands[0]), op.types[0].shape)
    return x if x.type == op.types[0] else None


@simplifies("tosa.transpose")
def transpose(x: Value, *, op: ir.Op) -> Value | None:
    if (producer := x.producer) and producer.name == op.name:
        inner = list(producer["perms"])
        return tosa.transpose(Value(producer.operands[0]), [inner[axis] for axis in op["perms"]])
    return None


@simplifies("tosa.clamp")
def clamp(x: Value, *, min_val: float, max_val: float) -> Value | None:
    if ir.is_float(x.dtype):
        return None
    return x if (min_val, max_val) == (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) else None


@simplifies(*_NEUTRAL)
def neutral_operand(
    x: Value, y: ir.Constant[np.ndarray], shift: ir.Constant[int] | None, *, op: ir.Op
) -> Value | None:
    neutral = np.asarray(_NEUTRAL[op.name]).astype(y.dtype).tobytes()
    is_neutral = not shift and y.flat[:1].tobytes() == neutral and ir.is_splat(y)
    return x if is_neutral and x.type == op.types[0] else None


def _only_changes_sign(op: ir.Op) -> bool:
    """Whether a rescale is `tosa.to_signed` or `tosa.to_unsigned`."""
    arrays = [Value(operand).constant for operand in op.operands[1:]]
    numbers = [array.item() for array in arrays if array is not None and array.size == 1]
    types = [ir.type_of(op.operands[0]).dtype, op.types[0].dtype]
    return [*types, *numbers] in (
        [np.uint8, np.int8, 2**30, 30, 128, 0],
        [np.int8, np.uint8, 2**30, 30, 0, 128],
        [np.uint16, np.int16, 2**30, 30, 2**15, 0],
        [np.int16, np.uint16, 2**30, 30, 0, 2**15],
    )


@simplifies("tosa.rescale")
def rescale(x: Value, *parameters: Value, op: ir.Op) -> Value | None:
    producer = x.producer
    if producer and producer.name == op.name and all(map(_only_changes_sign, [producer, op])):
        return Value(producer.operands[0])
    return None
