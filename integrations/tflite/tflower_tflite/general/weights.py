"""Weights that are stored smaller than the floats that a layer computes with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.tosa import ops as tosa
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.general.registry import PATTERNS, StoredTensor
from tflower_tflite.general.sequences import activate

_INPUT_AND_WEIGHTS = {
    "tfl.batch_matmul": (0, 1),
    "tfl.conv_2d": (0, 1),
    "tfl.depthwise_conv_2d": (0, 1),
    "tfl.fully_connected": (0, 1),
    "tfl.transpose_conv": (2, 1),
}
_BLOCKS = "tfl.blockwise_dequantize"
_CHANNEL_AXES = {"tfl.depthwise_conv_2d": 3, "tfl.transpose_conv": 0}
"""These kernels take the scales to lie along the result's channels, whatever the file says."""


def _constant(array: np.ndarray) -> hlo.Value:
    return hlo.Value(ir.emit("tfl.pseudo_const", [], ir.Type.of(array), value=array).ssa)


def _scaled(stored: hlo.Value, scales: np.ndarray) -> hlo.Value:
    if ir.keeps_weight(stored) or (array := ir.known(stored)) is None:
        return hlo.convert(stored, np.float32) * scales
    # Folding op by op would hold several float copies of a model's weights at once.
    return _constant(np.multiply(array, scales, dtype=np.float32))


def _scales(weights: StoredTensor, layer: str) -> np.ndarray:
    """LiteRT takes a missing scale for zero, which is right for weights that are all zero."""
    quantization = weights.quantization
    given = quantization.scales if quantization else [ir.is_float(weights.dtype)]
    scales = np.array(given, np.float32)
    if layer == "tfl.conv_2d" and weights.dtype == np.uint8:
        scales = scales[:1]
    axis = _CHANNEL_AXES.get(layer, quantization.axis if quantization else None)
    if scales.size > 1 and weights.shape[axis:][:1] != scales.shape:
        raise InvalidModelError(f"{scales.size} scales do not fit the channels of {weights.type}")
    return scales.reshape([-1 if n == axis else 1 for n in range(weights.rank)])


def as_float(weights: StoredTensor, layer: str = "") -> hlo.Value:
    """The weights of a float `layer`. LiteRT reads any 8-bit ones as symmetric int8."""
    if weights.dtype == np.float32:
        return weights
    signed = hlo.convert(weights, np.int8) if weights.dtype == np.uint8 else weights
    return _scaled(signed, _scales(weights, layer))


def stacked_as_float(matrices: Sequence[StoredTensor]) -> hlo.Value:
    """Joins the rows before it decodes them, so that a backend sees how they are stored."""
    if all(matrix.dtype in (np.int8, np.uint8) for matrix in matrices):
        scales = [_scales(matrix, "") for matrix in matrices]
        if all(part.shape[1] == 1 for part in scales):
            stored = hlo.concatenate([hlo.convert(x, np.int8) for x in matrices], 0)
            rows = [np.broadcast_to(part, (x.shape[0], 1)) for part, x in zip(scales, matrices)]
            return _scaled(stored, np.concatenate(rows))
    casts = [op for x in matrices if (op := x.producer) and op.name == "tosa.cast"]
    halves = [hlo.Value(op.operands[0]) for op in casts]
    if len(halves) == len(matrices) and all(half.dtype == np.float16 for half in halves):
        return hlo.convert(hlo.concatenate(halves, 0), np.float32)
    return hlo.concatenate(list(map(as_float, matrices)), 0)


@PATTERNS.lowers(*_INPUT_AND_WEIGHTS, benefit=2)
def dynamic_range(*operands: StoredTensor | None, op: ir.Op) -> list[ir.Value]:
    """The product with the weights' real values, where LiteRT would round the input to 8 bits."""
    present: list[Any] = [operand for operand in operands if operand is not None]
    positions = _INPUT_AND_WEIGHTS[op.name]
    if len(present) <= max(positions):
        raise InvalidModelError("its input or its weights are missing")
    x, weights = (present[position] for position in positions)
    given = [
        ir.Value(x).producer for x, operand in zip(op.operands, operands) if operand is weights
    ]
    has_blocks = any(producer and producer.name == _BLOCKS for producer in given)
    if x.dtype != np.float32 or (weights.dtype == np.float32 and not has_blocks):
        raise ir.Declined("")
    real = present[positions[1]] = as_float(weights, op.name)
    is_coarse = ir.keeps_weight(real) and (has_blocks or not ir.is_float(weights.dtype))
    marks = {tosa.COARSE: True} if is_coarse else {}
    results = ir.emit_many(op.name, present, op.types, {**op.attribute_values, **marks})
    activation = op.get("fused_activation_function")
    if op.name == "tfl.fully_connected" and activation in ("SIGN_BIT", "TANH"):
        # This kernel knows the activations of the recurrent cells.
        return [activate(hlo.Value(results[0].ssa), activation)]
    return results


@PATTERNS.lowers(_BLOCKS)
def blockwise_dequantize(
    stored: hlo.Value,
    scales: Constant[np.ndarray],
    zero_points: Constant[np.ndarray] | None,
    *,
    block_shape: tuple[int, ...],
) -> hlo.Value:
    """Not a builtin: the reader puts it behind a constant that has a scale for each block.

    No kernel of LiteRT reads the zero points.
    """
    counts = [size // max(block, 1) for size, block in zip(stored.shape, block_shape)]
    covered = tuple(count * block for count, block in zip(counts, block_shape))
    if (
        len(block_shape) != stored.rank
        or covered != stored.shape
        or scales.size != math.prod(counts)
    ):
        raise InvalidModelError(
            f"{scales.size} blocks of shape {block_shape} do not cover the shape {stored.shape}"
        )
    blocks = hlo.reshape(stored, [size for pair in zip(counts, block_shape) for size in pair])
    factors = scales.reshape([size for count in counts for size in (count, 1)])
    if not ir.keeps_weight(blocks):
        return hlo.reshape(_scaled(blocks, factors.astype(np.float32)), stored.shape)
    real = hlo.convert(blocks, np.float32) * hlo.convert(hlo.constant(factors), np.float32)
    return hlo.reshape(real, stored.shape)


@PATTERNS.lowers("tfl.densify")
def densify(x: ir.Value) -> ir.Value:
    """The reader has expanded every sparse constant already."""
    return x
