"""LSTM layers, each as one loop with a single matrix product for the gates of a step."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.general import integer_lstm, narrow_lstm
from tflower_tflite.general.lstm_operands import (
    WEIGHT_COUNT,
    Gate,
    Layer,
    optional,
    read_layer,
    required,
)
from tflower_tflite.general.registry import StoredTensor, lowers, require_real
from tflower_tflite.general.sequences import activate, both_directions, projection, recur, split
from tflower_tflite.general.weights import as_float, stacked_as_float

_VARIANCE_FLOOR = 1e-8
"""The epsilon of the layer norm in LiteRT's float LSTM."""


def _stacked(weights: Iterable[StoredTensor]) -> Value:
    """The gates' matrices as one. A vector stands for a diagonal matrix."""

    def matrix(x: Value) -> Value:
        return x if x.rank == 2 else x * np.eye(x.size)

    parts = list(weights)
    if all(part.rank == 2 for part in parts):
        return stacked_as_float(parts)
    return hlo.concatenate([matrix(as_float(part)) for part in parts], 0)


def _clipped(x: Value, limit: float) -> Value:
    return hlo.clamp(x, -limit, limit) if limit > 0 else x


def _before_activation(gate: Gate, products: Value, cell: Value) -> Value:
    if gate.peephole is not None:
        products = products + as_float(gate.peephole) * cell
    if gate.norm is None:
        return products + gate.bias
    units = products.shape[1]
    centered = products - hlo.reduce_sum(products, [1], keep_dims=True) / units
    variance = hlo.reduce_sum(centered * centered, [1], keep_dims=True) / units
    return centered * hlo.rsqrt(variance + _VARIANCE_FLOOR) * gate.norm + gate.bias


def _run(
    layer: Layer,
    x: Value,
    auxiliary: Value | None,
    states: list[StoredTensor],
    op: ir.Op,
    backward: bool = False,
) -> list[Value]:
    gates, activation = layer.gates.values(), op["fused_activation_function"]

    def project(x: Value) -> Value:
        return hlo.matmul(x, _stacked(gate.weights for gate in gates), transpose_rhs=True)

    inputs, finish = projection(project, x) if auxiliary is None else (project(x), lambda x: x)
    if auxiliary is not None:
        weights = _stacked(required(gate.auxiliary, "auxiliary weights") for gate in gates)
        inputs = inputs + hlo.matmul(auxiliary, weights, transpose_rhs=True)
    recurrent = _stacked(gate.recurrent for gate in gates)

    def step(x: Value, hidden: Value, cell: Value) -> list[Value]:
        products = finish(x) + hlo.matmul(hidden, recurrent, transpose_rhs=True)
        parts = dict(zip(layer.gates, split(products, len(gates))))

        def gate(name: str, cell: Value) -> Value:
            return _before_activation(layer.gates[name], parts[name], cell)

        forget = hlo.logistic(gate("forget", cell))
        admit = hlo.logistic(gate("input", cell)) if "input" in parts else 1 - forget
        cell = forget * cell + admit * activate(gate("cell", cell), activation)
        cell = _clipped(cell, op["cell_clip"])
        hidden = hlo.logistic(gate("output", cell)) * activate(cell, activation)
        if layer.projection is not None:
            hidden = hlo.matmul(hidden, as_float(layer.projection), transpose_rhs=True)
            hidden = hidden if layer.projection_bias is None else hidden + layer.projection_bias
            hidden = _clipped(hidden, op["proj_clip"])
        return [hidden, cell]

    return recur(step, inputs, states, op.get("time_major", True), backward)


def _states(operands: Iterable[StoredTensor | None]) -> list[StoredTensor]:
    return [required(operand, "a state") for operand in operands]


@lowers("tfl.lstm", "tfl.unidirectional_sequence_lstm")
def lstm(
    x: StoredTensor, *operands: StoredTensor | None, kernel_type: str = "FULL", op: ir.Op
) -> list[Value]:
    if kernel_type == "BASIC":
        return _basic_cell(x, *(required(given, "an operand") for given in optional(operands, 4)))
    layer = read_layer(operands, norms=operands[WEIGHT_COUNT + 2 :])
    states = _states(optional(operands[WEIGHT_COUNT:], 2))
    if x.is_quantized and len(op.get("intermediates", ())) == narrow_lstm.INTERMEDIATE_COUNT:
        return narrow_lstm.run(layer, x, states, op)
    if x.is_quantized:
        return integer_lstm.run(layer, x, states, op)
    return _run(layer, x, None, states, op)


@lowers("tfl.bidirectional_sequence_lstm")
def bidirectional_lstm(x: StoredTensor, *operands: StoredTensor | None, op: ir.Op) -> list[Value]:
    """An auxiliary input without weights of its own is the input of the backward direction."""
    require_real(x)
    rest = optional(operands[2 * WEIGHT_COUNT :], 13)
    states, auxiliary, auxiliary_weights = _states(rest[:4]), rest[4], rest[5:]
    forward = read_layer(operands, auxiliary=auxiliary_weights)
    backward = read_layer(operands[WEIGHT_COUNT:], auxiliary=auxiliary_weights[4:])
    backward_input = x
    if auxiliary is not None and forward.gates["forget"].auxiliary is None:
        backward_input, auxiliary = auxiliary, None
    return both_directions(
        _run(forward, x, auxiliary, states[:2], op),
        _run(backward, backward_input, auxiliary, states[2:], op, backward=True),
        op["merge_outputs"],
    )


def _basic_cell(
    x: StoredTensor,
    hidden: StoredTensor,
    weights: StoredTensor,
    bias: StoredTensor,
    cell: StoredTensor,
) -> list[Value]:
    """One step with a single matrix. It gives two results of its own, then the new states."""
    if weights.rank != 2:
        raise InvalidModelError(f"its weights {weights.type} are no matrix")
    joined = hlo.concatenate([x, hidden], -1)
    if x.is_quantized:
        products, *states = integer_lstm.basic_cell(joined, weights, bias, cell)
    else:
        products = hlo.matmul(joined, weights, transpose_rhs=True) + bias
        admit, update, forget, reveal = split(products, 4)
        new_cell = hlo.logistic(admit) * hlo.tanh(update) + hlo.logistic(forget) * cell
        states = [hlo.logistic(reveal) * hlo.tanh(new_cell), new_cell]
    return [*states, joined, products, *states]
