"""Rewrites a file so that its layers with float inputs have float weights.

Such a layer means the product with its weights' real values. LiteRT computes that from the
rewritten file, where with integer weights it would round each input to 8 bits. This shares no
arithmetic with the lowerings, which it is there to judge.
"""

from __future__ import annotations

import copy
import hashlib
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflower_runtime.errors import InvalidModelError
from tflower_tflite.format import operators, tensors
from tflower_tflite.format.flatbuffer import ABSENT, File, integers, item, open_file, serialize
from tflower_tflite.format.reader import STATE_OPERANDS

__all__ = ["with_real_weights"]

_INPUTS = {
    **dict.fromkeys(["BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"], 0),
    **dict.fromkeys(STATE_OPERANDS, 0),
    "TRANSPOSE_CONV": 2,
}
"""The layers, and which operand is the input of each."""

_CHANNEL_AXES = {"DEPTHWISE_CONV_2D": 3, "TRANSPOSE_CONV": 0}
"""These kernels take the scales to lie along the result's channels, whatever the file says."""

_NARROW = ("INT2", "INT4", "INT8", "UINT8")


def with_real_weights(file: File) -> File:
    """`file` itself if it has no such layer."""
    subgraphs = file.model.subgraphs
    if not any(_weights_of(file, graph, op) for graph in subgraphs for op in graph.operators or ()):
        return file
    rewriter = _Rewriter(file)
    rewriter.model.subgraphs = list(map(rewriter.subgraph, subgraphs))
    return open_file(serialize(file, rewriter.model))


def _builtin(file: File, operator: Any) -> str:
    return operators.builtin_of(item(file.model.operatorCodes, operator.opcodeIndex, "operator"))


def _weights_of(file: File, subgraph: Any, operator: Any) -> list[int]:
    """Which operands are integer weights that meet a float input."""
    position = _INPUTS.get(_builtin(file, operator))
    if position is None:
        return []
    elements = [
        None
        if index == ABSENT
        else tensors.ELEMENT_NAMES.get(item(subgraph.tensors, index, "tensor").type)
        for index in integers(operator.inputs)
    ]
    is_float = elements[position : position + 1] in (["FLOAT16"], ["FLOAT32"])
    return [place for place, element in enumerate(elements) if is_float and element in _NARROW]


def _scales(file: File, subgraph: Any, weights: Any, builtin: str) -> np.ndarray:
    """Shaped to broadcast against the weights. No kernel reads their zero points."""
    quantization, shape = weights.quantization, tensors.stored_shape(weights)
    blocks = quantization and quantization.details
    if isinstance(blocks, schema.BlockwiseQuantizationT):
        sizes = integers(blocks.blockShape) or [1] * (len(shape) - 1) + [blocks.blockSize]
        stored = tensors.constant_data(file, item(subgraph.tensors, blocks.scales, "tensor"))
        scales = np.reshape(np.asarray(stored, np.float32), np.floor_divide(shape, sizes))
        for axis, size in enumerate(sizes):
            scales = scales.repeat(size, axis)
        return scales
    if quantization is None or quantization.scale is None:
        return np.zeros((), np.float32)
    has_one = builtin == "CONV_2D" and weights.type == schema.TensorType.UINT8
    axis = _CHANNEL_AXES.get(builtin, quantization.quantizedDimension)
    scales = np.asarray(quantization.scale[:1] if has_one else quantization.scale, np.float32)
    return scales.reshape([-1 if n == axis else 1 for n in range(len(shape))])


class _Rewriter:
    """Builds the tables of the new file."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.model = copy.copy(file.model)
        self.model.operatorCodes = list(file.model.operatorCodes)
        self.model.buffers = list(file.model.buffers or [schema.BufferT()])
        self._buffers: dict[tuple[Any, ...], int] = {}

    def subgraph(self, old: Any) -> Any:
        new = copy.copy(old)
        new.tensors, new.operators = list(old.tensors or ()), []
        real: dict[tuple[int, str], int] = {}
        for operator in map(copy.copy, old.operators or ()):
            builtin, places = _builtin(self._file, operator), _weights_of(self._file, old, operator)
            operator.inputs = integers(operator.inputs)
            for place in places:
                key = operator.inputs[place], builtin
                if key not in real:
                    real[key] = self._real(new, *key)
                operator.inputs[place] = real[key]
            casts = self._widen(new, operator) if places else []
            new.operators.append(operator)
            if places and builtin == "FULLY_CONNECTED":
                self._unfuse_tanh(new, operator)
            for wide, half in casts:
                self._operator(new, "CAST", [wide], half)
        return new

    def _widen(self, subgraph: Any, layer: Any) -> list[tuple[int, int]]:
        """Gives a layer float32 in place of float16. Returns each new result, with its old one."""
        results = []
        layer.outputs = integers(layer.outputs)
        for indices in (layer.inputs, layer.outputs):
            for place, index in enumerate(indices):
                tensor = None if index == ABSENT else item(subgraph.tensors, index, "tensor")
                if tensor and tensor.type == schema.TensorType.FLOAT16:
                    indices[place] = self._tensor(subgraph, tensor.shape)
                    if indices is layer.inputs:
                        self._operator(subgraph, "CAST", [index], indices[place])
                    else:
                        results.append((indices[place], index))
        return results

    def _real(self, subgraph: Any, index: int, builtin: str) -> int:
        """A float tensor for these weights. The kernels read even uint8 ones as int8."""
        weights = subgraph.tensors[index]
        stored = tensors.constant_data(self._file, weights)
        try:
            scales = _scales(self._file, subgraph, weights, builtin)
            if stored is not None:
                # Signatures that share the weights share their real values too.
                digest = hashlib.sha256(scales.tobytes()).digest(), weights.sparsity
                key = weights.buffer, weights.type, stored.shape, scales.shape, digest
                if key not in self._buffers:
                    self._buffers[key] = self._buffer(stored.view(np.int8) * scales)
                return self._tensor(subgraph, weights.shape, self._buffers[key])
        except ValueError:
            name = operators.text(weights.name)
            raise InvalidModelError(f"the scales of the tensor {name!r} do not fit it") from None
        steps, real = (self._tensor(subgraph, weights.shape) for _ in range(2))
        self._operator(subgraph, "CAST", [index], steps)
        self._operator(subgraph, "MUL", [steps, self._constant(subgraph, scales)], real)
        return real

    def _unfuse_tanh(self, subgraph: Any, layer: Any) -> None:
        """Only the kernel for integer weights has this activation."""
        activations = schema.ActivationFunctionType
        if getattr(layer.builtinOptions, "fusedActivationFunction", None) == activations.TANH:
            layer.builtinOptions = copy.copy(layer.builtinOptions)
            layer.builtinOptions.fusedActivationFunction = activations.NONE
            result = integers(layer.outputs)[0]
            layer.outputs = [self._tensor(subgraph, subgraph.tensors[result].shape)]
            self._operator(subgraph, "TANH", layer.outputs, result)

    def _tensor(self, subgraph: Any, shape: Any, buffer: int = 0) -> int:
        subgraph.tensors.append(schema.TensorT(shape=integers(shape), buffer=buffer))
        return len(subgraph.tensors) - 1

    def _constant(self, subgraph: Any, array: np.ndarray) -> int:
        return self._tensor(subgraph, np.array(np.shape(array), int), self._buffer(array))

    def _buffer(self, array: np.ndarray) -> int:
        self.model.buffers.append(schema.BufferT(np.ravel(array).view(np.uint8)))
        return len(self.model.buffers) - 1

    def _operator(self, subgraph: Any, builtin: str, inputs: list[int], result: int) -> None:
        code, codes = getattr(schema.BuiltinOperator, builtin), self.model.operatorCodes
        codes.append(schema.OperatorCodeT(code, builtinCode=code))
        subgraph.operators.append(schema.OperatorT(len(codes) - 1, inputs, [result]))
