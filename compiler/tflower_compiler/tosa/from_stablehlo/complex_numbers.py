"""Keeps a complex64 tensor as float32, with a last axis for the real and the imaginary part.

Expansion has taken all arithmetic apart, so only inputs, outputs and control flow hold such values.
"""

from __future__ import annotations

import numpy as np
from xdsl.rewriter import Rewriter

from tflower_compiler import ir
from tflower_compiler.ir.conversion import RETYPE
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo.operands import lowers
from tflower_compiler.tosa.from_stablehlo.shapes import part
from tflower_compiler.tosa.ops import Value

HOLDERS = tuple(
    f"stablehlo.{name}" for name in ("case", "complex", "constant", "if", "imag", "real", "while")
)
"""The ops that may have complex64 operands or results."""

_CARRIERS = (RETYPE, "func.return", "tosa.cond_if", "tosa.while_loop", "tosa.yield")


def pairs_type(type_: ir.Type) -> ir.Type:
    return ir.Type([*type_.shape, 2], np.float32)


def as_pairs(array: np.ndarray) -> np.ndarray:
    return np.stack([array.real, array.imag], -1)


def is_complex(value: ir.SSAValue) -> bool:
    return bool(ir.type_of(value).dtype == np.complex64)


@lowers("constant", benefit=2)
def constant(*, value: np.ndarray, op: ir.Op) -> ir.Value:
    if value.dtype != np.complex64:
        raise ir.Declined("")
    return ir.emit(RETYPE, [tosa.constant(as_pairs(value))], op.types[0])


@lowers("complex")
def complex_(*parts: Value, op: ir.Op) -> ir.Value:
    columns = [tosa.reshape(x, [*x.shape, 1]) for x in parts]
    return ir.emit(RETYPE, [tosa.concatenate(columns, parts[0].rank)], op.types[0])


@lowers("real", "imag")
def complex_part(z: Value, *, op: ir.Op) -> Value:
    is_imaginary = op.name == "stablehlo.imag"
    if z.dtype.kind != "c":
        return tosa.constant(0, z.dtype) if is_imaginary else z
    pairs = Value(ir.emit(RETYPE, [z], pairs_type(z.type)).ssa)
    return tosa.reshape(part(pairs, z.rank, int(is_imaginary), 1), z.shape)


def store_as_pairs(function: ir.Function) -> None:
    """Retypes all complex values in place, unless an op that has stayed needs one."""
    ops = list(ir.walk(function))
    users = [op for op in ops if any(map(is_complex, (*op.operands, *op.results)))]
    blocks = [function.body.block, *(block for op in users for block in op.blocks)]
    values = [
        *(x for block in blocks for x in block.args),
        *(x for op in users for x in op.results),
    ]
    values = list(filter(is_complex, values))
    if any(op.name not in _CARRIERS for op in users):
        return
    if not all(ir.type_of(value).is_static for value in values):
        return
    for value in values:
        Rewriter.replace_value_with_new_type(value, pairs_type(ir.type_of(value)))
    for op in users:
        if op.name == RETYPE:
            Rewriter.replace_op(op, [], op.operands)
