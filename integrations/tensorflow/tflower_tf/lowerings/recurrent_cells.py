"""The fused LSTM and GRU ops that graphs from TensorFlow 1 hold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings.registry import lowers


def _gates(inputs: Sequence[Value], weights: Value, bias: Value, count: int) -> list[Value]:
    together = hlo.matmul(hlo.concatenate(inputs, 1), weights) + bias
    width = together.shape[1] // count
    return [hlo.slice_axis(together, 1, n * width, (n + 1) * width) for n in range(count)]


@lowers("tf.GRUBlockCell")
def gru_cell(
    x: Value, state: Value, gate_weights: Value, weights: Value, gate_bias: Value, bias: Value
) -> list[Value]:
    reset, update = map(hlo.logistic, _gates([x, state], gate_weights, gate_bias, 2))
    candidate = hlo.tanh(*_gates([x, state * reset], weights, bias, 1))
    return [reset, update, candidate, update * (state - candidate) + candidate]


@lowers("tf.LSTMBlockCell")
def lstm_cell(x: Value, cell: Value, state: Value, *parameters: Value, op: ir.Op) -> list[Value]:
    """The second version of the op has another order of gates, and other defaults."""
    weights, input_peephole, forget_peephole, output_peephole, bias = parameters
    admit, candidate, forget, show = _gates([x, state], weights, bias, 4)
    if op.name != "tf.BlockLSTMV2":
        forget = forget + op.get("forget_bias", 1.0)
    else:
        candidate, forget = forget, candidate

    def gate(total: Value, seen: Value, peephole: Value) -> Value:
        return hlo.logistic(total + seen * peephole if op.get("use_peephole", False) else total)

    admit, forget = gate(admit, cell, input_peephole), gate(forget, cell, forget_peephole)
    candidate = hlo.tanh(candidate)
    cell = admit * candidate + forget * cell
    if (limit := op.get("cell_clip", 0.0 if op.name == "tf.BlockLSTMV2" else 3.0)) > 0:
        cell = hlo.clamp(cell, -limit, limit)
    show, squashed = gate(show, cell, output_peephole), hlo.tanh(cell)
    return [admit, cell, forget, show, candidate, squashed, show * squashed]


@lowers("tf.BlockLSTM", "tf.BlockLSTMV2")
def lstm(
    length: Value, xs: Value, cell: Value, state: Value, *parameters: Value, op: ir.Op
) -> list[Value]:
    """The steps from `length` on give zeros."""
    histories = [hlo.full((xs.shape[0], *cell.shape), 0, cell.dtype)] * 7
    hlo.check((length >= 0) & (length <= xs.shape[0]), "seq_len_max does not fit the input")
    if xs.shape[0] == 0:
        return histories

    def step(time: Value, cell: Value, state: Value, *histories: Value) -> list[Value]:
        x = hlo.reshape(hlo.element_at(xs, 0, time), xs.shape[1:])
        results = lstm_cell(x, cell, state, *parameters, op=op)
        updated = [
            hlo.with_element_at(history, 0, time, hlo.expand_dims(result, 0))
            for history, result in zip(histories, results, strict=True)
        ]
        return [results[1], results[-1], *updated]

    return hlo.for_loop(hlo.convert(length, np.int32), [cell, state, *histories], step)[2:]
