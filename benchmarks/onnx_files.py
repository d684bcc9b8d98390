"""Writes a model as ONNX, in the form that ONNX Runtime and OpenVINO run best."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tf2onnx
from onnx import helper, numpy_helper

_OPSET = 17


def convert_tflite(source: Path, destination: Path) -> None:
    """A .tflite file is the better start, because its batch normalizations are folded."""
    # It would copy the weights before every pass, to carry on unoptimized if one fails.
    os.environ["TF2ONNX_CATCH_ERRORS"] = "false"
    handlers = {"TFL_GELU": (_gelu, [])}
    model, _ = tf2onnx.convert.from_tflite(str(source), opset=_OPSET, custom_op_handlers=handlers)
    _make_activations_unsigned(model.graph)
    onnx.save(model, destination)


def _make_activations_unsigned(graph: onnx.GraphProto) -> None:
    """x86's integer kernels take uint8 by int8, and ONNX Runtime leaves the rest in float.

    No real value changes, and the model's own inputs and outputs stay int8.
    """
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    signed_inputs, signed_outputs = (
        [port.name for port in ports if port.type.tensor_type.elem_type == onnx.TensorProto.INT8]
        for ports in (graph.input, graph.output)
    )
    inner = {name: f"{name}/unsigned" for name in signed_inputs + signed_outputs}

    def constant(name: str, value: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def shifted(source: str, amount: int, result: str, type_: int) -> list[onnx.NodeProto]:
        wide, total = f"{result}/wide", f"{result}/total"
        addend = constant(f"{result}/shift", np.array(amount, np.int32))
        return [
            helper.make_node("Cast", [source], [wide], to=onnx.TensorProto.INT32),
            helper.make_node("Add", [wide, addend], [total]),
            helper.make_node("Cast", [total], [result], to=type_),
        ]

    nodes: list[onnx.NodeProto] = []
    for name in signed_inputs:
        nodes += shifted(name, 128, inner[name], onnx.TensorProto.UINT8)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [inner.get(name, name) for name in names]
        is_conversion = node.op_type in ("QuantizeLinear", "DequantizeLinear")
        is_of_activation = is_conversion and node.input[0] not in constants
        if is_of_activation and (zero_point := constants[node.input[2]]).dtype == np.int8:
            unsigned = (zero_point.astype(np.int32) + 128).astype(np.uint8)
            node.input[2] = constant(f"{node.output[0]}/zero_point", unsigned)
        nodes.append(node)
    for name in signed_outputs:
        nodes += shifted(inner[name], -128, name, onnx.TensorProto.INT8)
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)


def _gelu(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """tf2onnx lacks GELU. This is the formula that both runtimes fuse back into one op."""
    if node.get_attr_value("approximate"):
        raise NotImplementedError("tf2onnx has no approximate GELU")

    def emit(op: str, *operands: str) -> str:
        return str(graph.make_node(op, list(operands)).output[0])

    def constant(label: str, value: float) -> str:
        return str(graph.make_const(f"{name}/{label}", np.array(value, np.float32)).output[0])

    [x] = node.input
    erf = emit("Erf", emit("Div", x, constant("root", math.sqrt(2))))
    doubled = emit("Mul", x, emit("Add", erf, constant("one", 1)))
    node.type = "Mul"
    node.attr.clear()
    graph.replace_inputs(node, [doubled, constant("half", 0.5)])


def write_lstm(model: Any, destination: Path) -> None:
    """A Keras model of LSTM layers and then a dense one, with ONNX's own LSTM op.

    tf2onnx does not recognise Keras 3's cell, and would leave a general loop.
    """
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def emit(op: str, x: str, *arrays: np.ndarray, **attributes: Any) -> str:
        names = [f"constant{len(constants) + number}" for number in range(len(arrays))]
        constants.extend(map(numpy_helper.from_array, arrays, names))
        nodes.append(helper.make_node(op, [x, *names], [f"value{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    *recurrent_layers, dense = model.layers[1:]
    x = emit("Transpose", "steps", perm=[1, 0, 2])
    for layer in recurrent_layers:
        kernel, recurrent_kernel, bias = map(_in_onnx_gate_order, layer.get_weights())
        biases = np.concatenate([bias, np.zeros_like(bias)], axis=1)
        x = emit("LSTM", x, kernel, recurrent_kernel, biases, hidden_size=layer.units)
        x = emit("Squeeze", x, np.array([1]))
    kernel, bias = dense.get_weights()
    x = emit("Add", emit("MatMul", emit("Transpose", x, perm=[1, 0, 2]), kernel), bias)
    steps, result = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in [("steps", model.input_shape), (x, model.output_shape)]
    )
    graph = helper.make_graph(nodes, "lstm", [steps], [result], constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), destination)


def _in_onnx_gate_order(weights: np.ndarray) -> np.ndarray:
    input_gate, forget_gate, cell, output_gate = np.split(weights.T, 4)
    return np.concatenate([input_gate, output_gate, forget_gate, cell])[None]
