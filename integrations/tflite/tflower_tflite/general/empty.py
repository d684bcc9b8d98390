"""Arithmetic on empty tensors, such as those behind a detector that found nothing."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_tflite.general import routes
from tflower_tflite.general.registry import StoredTensor, lowers

_CONVERSIONS = ("tfl.dequantize", "tfl.quantize")
_LAYERS = (
    "tfl.average_pool_2d",
    "tfl.conv_2d",
    "tfl.depthwise_conv_2d",
    "tfl.fully_connected",
    "tfl.gelu",
    "tfl.hard_swish",
    "tfl.prelu",
    "tfl.softmax",
)


@lowers(*routes.COMPUTING, *routes.ON_FLOATS, *routes.REDUCING, *_LAYERS, *_CONVERSIONS, benefit=0)
def empty(*operands: StoredTensor | None, op: ir.Op) -> hlo.Value:
    """The float form tells the result's shape. LiteRT stores 0 for a reduction of nothing."""
    present = [operand for operand in operands if operand is not None]
    result = op.types[0]
    if not present or present[0].size:
        raise ir.Declined("")
    shape = present[0].shape
    if op.name not in _CONVERSIONS:
        if not present[0].is_quantized:
            raise ir.Declined("")
        floats = [hlo.convert(x, np.float32) if x.quantization else x for x in present]
        declared = ir.Type(None, np.float32 if result.quantization else result.dtype)
        shape = ir.emit_many(op.name, floats, [declared], op.attribute_values)[0].shape
        if op.name == "tfl.batch_matmul" and result.quantization:
            return hlo.full(shape, result.quantization.zero_point, result.dtype)
        if 0 not in shape and op.name not in routes.REDUCING:
            raise ir.Declined("")
    return hlo.full(shape, 0, result.dtype)


@lowers("tfl.fully_connected", benefit=2)
def fully_connected_without_depth(
    x: StoredTensor,
    weights: StoredTensor,
    bias: StoredTensor | None,
    *,
    keep_num_dims: bool = False,
    op: ir.Op,
) -> hlo.Value:
    """LiteRT clears the result, and adds no bias."""
    if weights.shape[1:] != (0,):
        raise ir.Declined("")
    leading = x.shape[:-1] if keep_num_dims else [math.prod(x.shape[:-1])]
    return hlo.full([*leading, weights.shape[0]], 0, op.types[0].dtype)


@lowers("tfl.transpose_conv")
def empty_transpose_conv(
    shape: ir.Constant[tuple[int, ...]], *operands: StoredTensor | None, op: ir.Op
) -> hlo.Value:
    if 0 not in shape or any(size < 0 for size in shape):
        raise ir.Declined("")
    return hlo.full(shape, 0, op.types[0].dtype)
