"""Lets ops that meet integer weights compute in float32 where the file has float16 around them.

LiteRT's kernels do so too. The lowerings of compressed weights then see only one kind of float.
"""

from __future__ import annotations

import numpy as np
from xdsl.rewriter import Rewriter

from tflower_compiler import ir

_READERS_OF_WEIGHTS = (
    *("tfl.batch_matmul", "tfl.conv_2d", "tfl.depthwise_conv_2d", "tfl.dequantize"),
    *("tfl.fully_connected", "tfl.transpose_conv"),
)


def widen_halves(module: ir.Module) -> None:
    for op in [op for op in ir.walk(module) if op.name in _READERS_OF_WEIGHTS]:
        is_half = len(op.types) == 1 and op.types[0].dtype == np.float16
        if is_half and any(map(_is_compressed, op.operands)):
            _widen(op)


def _is_compressed(operand: ir.SSAValue) -> bool:
    producer = ir.Value(operand).producer
    has_blocks = producer is not None and producer.name == "tfl.blockwise_dequantize"
    return has_blocks or ir.type_of(operand).quantization is not None


def _widen(op: ir.Op) -> None:
    def single(type_: ir.Type) -> ir.Type:
        return ir.Type(type_.shape if type_.is_ranked else None, np.float32)

    casts = {
        x: ir.make_op("tfl.cast", [x], [single(ir.type_of(x))])
        for x in op.operands
        if ir.type_of(x).dtype == np.float16
    }
    operands = [casts[x].results[0] if x in casts else x for x in op.operands]
    wide = ir.make_op(op.name, operands, [single(op.types[0])], op.attribute_values, node=op.node)
    rounded = ir.make_op("tfl.cast", wide.results, op.types)
    Rewriter.replace_op(op, [*casts.values(), wide, rounded])
