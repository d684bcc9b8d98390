"""Stands in for training a .tflite model again: the same graph, with other numbers throughout."""

from __future__ import annotations

import zlib
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_PRODUCTS = {
    getattr(schema.BuiltinOperator, name)
    for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
}
_TYPES = {schema.TensorType.FLOAT32: np.float32, schema.TensorType.INT8: np.int8}
_LOWEST = np.iinfo(np.int8).min


def retrained(content: bytes) -> bytes:
    """Weights and float biases change, and so do the scales and zero points of int8 tensors."""
    model, random = schema.ModelT.InitFromPackedBuf(content), np.random.default_rng(0)
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            buffer = model.buffers[tensor.buffer]
            is_constant = buffer.data is not None
            if is_constant and tensor.type in _TYPES and np.prod(tensor.shape) > 1:
                values = buffer.data.view(_TYPES[tensor.type])
                changed = values * random.uniform(0.8, 1, values.size).astype(np.float32)
                buffer.data = changed.astype(values.dtype).view(np.uint8)
            if tensor.type == schema.TensorType.INT8:
                _recalibrate(tensor.quantization, is_constant)
        for operator in graph.operators:
            if codes[operator.opcodeIndex] in _PRODUCTS and min(operator.inputs) >= 0:
                x, weights, *biases = (graph.tensors[n].quantization for n in operator.inputs)
                for bias in filter(_has_scale, biases):
                    bias.scale = x.scale * weights.scale
    builder = flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _has_scale(quantization: Any) -> bool:
    return quantization is not None and quantization.scale is not None


def _recalibrate(quantization: Any, is_constant: bool) -> None:
    """Equal ranges stay equal. The powers of two are those that an op such as softmax fixes."""
    if not _has_scale(quantization) or np.frexp(quantization.scale[0])[0] == 0.5:
        return
    scales, zero_points = quantization.scale, quantization.zeroPoint
    random = np.random.default_rng(zlib.crc32(scales.tobytes() + zero_points.tobytes()))
    quantization.scale = (scales * random.uniform(0.8, 1.25, scales.size)).astype(np.float32)
    # What follows a ReLU starts at zero in any model, and ends at 6 after a ReLU6.
    if zero_points[0] == _LOWEST and np.isclose(scales[0] * 255, 6):
        quantization.scale = scales
    elif not is_constant and zero_points[0] != _LOWEST:
        quantization.zeroPoint = np.clip(zero_points + random.integers(-8, 9), _LOWEST + 1, 127)
