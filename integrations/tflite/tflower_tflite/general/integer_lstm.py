"""LSTMs with 8-bit inputs and weights, and 16-bit gates and cells, bit for bit as in LiteRT.

A gate has three integer bits before its activation, and none after it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.general.gate_tables import ONE, logistic_of, logistic_table, tanh_of, tanh_table
from tflower_tflite.general.integers import (
    clamp_to,
    divide_by_root,
    integer_product,
    rescale,
    rescale_upward,
    saturate,
    shift_rounding,
    widen,
)
from tflower_tflite.general.lstm_operands import GATES, Gate, Layer
from tflower_tflite.general.registry import StoredTensor, scale_of
from tflower_tflite.general.sequences import projection, recur, split
from tflower_tflite.lowerings.operands import UNSIGNED_OFFSET

_GATE_SCALE = np.float32(2**-12)
"""The scale of a gate before its activation, which LiteRT fixes at three integer bits."""
_NORM_RESOLUTION = 1024
"""What LiteRT's integer layer norm multiplies by, to keep fractions of the mean."""


def look_up(table: np.ndarray, x: Value) -> Value:
    return widen(hlo.take(hlo.constant(table), x + 2**15))


def _logistic(x: Value) -> Value:
    """A table takes 128 KiB."""
    return logistic_of(widen(x)) if ir.weights.is_saving_space() else look_up(logistic_table(), x)


def _tanh(x: Value, integer_bits: int = 3) -> Value:
    if ir.weights.is_saving_space():
        return tanh_of(widen(x), integer_bits)
    return look_up(tanh_table(integer_bits), x)


def clipped(x: Value, limit: float, scale: np.float32, dtype: type[np.signedinteger]) -> Value:
    steps = int(min(float(np.float32(limit) / scale), np.iinfo(dtype).max))
    return hlo.clamp(x, -steps, steps) if steps > 0 else x


def _normalized(x: Value, norm: StoredTensor, bias: Value) -> Value:
    units, wide = x.shape[1], hlo.convert(x, np.int64)
    mean = hlo.reduce_sum(wide, [1], keep_dims=True) * _NORM_RESOLUTION / units
    squares = hlo.reduce_sum(wide * wide, [1], keep_dims=True) * (_NORM_RESOLUTION**2 // units)
    variance = widen((squares - mean * mean) / _NORM_RESOLUTION**2)
    variance = hlo.select(variance < 1, max(1, int(10000 * norm.scale)), variance)
    weighted = divide_by_root(x * _NORM_RESOLUTION - widen(mean), variance) * widen(norm) + bias
    rounded = shift_rounding(weighted, _NORM_RESOLUTION.bit_length() - 1)
    return clamp_to(rescale(rounded, norm.scale / _GATE_SCALE), np.int16)


def _peephole_factors(weights: Value, batch: int, width: int, time_major: bool) -> Value:
    """LiteRT walks the cells in rows of the output's `width`, even if a projection narrows that.

    It takes a whole batch in one walk if the layer is time-major.
    """
    if width >= weights.size:
        return widen(weights)
    rows = batch if time_major else 1
    walked = hlo.broadcast_to(hlo.slice_axis(widen(weights), 0, 0, width), [rows, width])
    padded = hlo.pad(hlo.reshape(walked, [-1]), 0, [0], [rows * (weights.size - width)])
    return hlo.reshape(padded, [rows, weights.size])


def _integer_bits(cell: StoredTensor) -> int:
    """The converter may choose a smaller scale, for which LiteRT leaves the cell's tanh unset."""
    exponent = math.log2(cell.scale)
    if abs(exponent - round(exponent)) > 1e-3 or not -15 <= round(exponent) <= -9:
        raise InvalidModelError(
            "the scale of its cell must be a power of two from 2**-15 to 2**-9, not "
            f"2**{exponent:.3g}: LiteRT computes no right result for it either"
        )
    return 15 + round(exponent)


def run(layer: Layer, x: StoredTensor, states: list[StoredTensor], op: ir.Op) -> list[Value]:
    """The outputs, then the last states."""
    intermediates = [type_.quantization for type_ in op.get("intermediates", ())]
    if x.dtype != np.int8 or len(intermediates) != len(GATES) + 1:
        raise ir.Declined("an integer LSTM needs int8 inputs, and 5 or 12 intermediate tensors")
    hidden_state, cell_state = states
    cell_bits, gates = _integer_bits(cell_state), layer.gates
    scales = {
        name: _GATE_SCALE if gate.norm is None else scale_of(intermediates[GATES.index(name)])
        for name, gate in gates.items()
    }
    units, time_major = gates["forget"].bias.size, op.get("time_major", True)

    def gate_products(
        source: Value, like: StoredTensor, matrices: Iterable[StoredTensor], bias: hlo.Operand = 0
    ) -> Value:
        weights = list(matrices)
        ratios = [part.scale * like.scale / scale for part, scale in zip(weights, scales.values())]
        sums = integer_product(source, like.zero_point, hlo.concatenate(weights, 0)) + bias
        return rescale(sums, np.repeat(ratios, units))

    def early_bias(gate: Gate) -> Value:
        return gate.bias if gate.norm is None else hlo.full_like(gate.bias, 0)

    def project(source: Value) -> Value:
        bias = hlo.concatenate([early_bias(gate) for gate in gates.values()], 0)
        products = gate_products(source, x, (gate.weights for gate in gates.values()), bias)
        return saturate(products, np.int16)

    def step(part: Value, hidden: Value, cell: Value) -> list[Value]:
        projected = finish(part)
        recurrent = gate_products(hidden, hidden_state, (gate.recurrent for gate in gates.values()))
        parts = dict(
            zip(gates, split(clamp_to(widen(projected) + recurrent, np.int16), len(gates)))
        )

        def gate(name: str, cell: Value) -> Value:
            total, peephole, norm = parts[name], gates[name].peephole, gates[name].norm
            if peephole is not None:
                ratio = np.float32(2.0 ** (cell_bits - 15) * float(peephole.scale) / scales[name])
                factors = _peephole_factors(peephole, cell.shape[0], hidden.shape[1], time_major)
                total = clamp_to(total + rescale(factors * cell, ratio), np.int16)
            return total if norm is None else _normalized(total, norm, gates[name].bias)

        cell = widen(cell)
        forget = _logistic(gate("forget", cell))
        admit = _logistic(gate("input", cell)) if "input" in gates else ONE - forget
        update = shift_rounding(admit * _tanh(gate("cell", cell)), 15 + cell_bits)
        cell = clamp_to(shift_rounding(forget * cell, 15) + update, np.int16)
        cell = clipped(cell, op["cell_clip"], cell_state.scale, np.int16)
        revealed = _logistic(gate("output", cell)) * _tanh(cell, cell_bits)
        hidden = _output(layer, revealed, intermediates[-1], hidden_state, op)
        return [hidden, hlo.convert(cell, np.int16)]

    inputs, finish = projection(project, x)
    return recur(step, inputs, states, time_major)


def _output(
    layer: Layer, revealed: Value, inner: ir.Quantization | None, state: StoredTensor, op: ir.Op
) -> Value:
    """Brings a product with 30 bits after the point to `inner`, and then projects it."""
    scale, zero_point = scale_of(inner), inner.zero_point if inner else 0
    scaled = rescale(revealed, np.float32(2.0**-30 / float(scale)))
    if layer.projection is None:
        return saturate(scaled + zero_point, np.int8)
    # LiteRT negates the zero point on both sides of the projection's input.
    sums = integer_product(saturate(scaled - zero_point, np.int8), -zero_point, layer.projection)
    sums = sums if layer.projection_bias is None else sums + layer.projection_bias
    projected = rescale(sums, layer.projection.scale * scale / state.scale) + state.zero_point
    result_scale = scale_of(op.types[0].quantization)
    return saturate(clipped(projected, op["proj_clip"], result_scale, np.int8), np.int8)


def basic_cell(
    joined: Value, weights: StoredTensor, bias: StoredTensor, cell: StoredTensor
) -> list[Value]:
    """The gates before their activations, the uint8 output, and the cell of four integer bits."""

    def times(a: Value, b: Value) -> Value:
        return hlo.shift_right_arithmetic(a * b + 2**14, 15)

    centered = widen(weights) - weights.zero_point
    sums = integer_product(widen(joined), UNSIGNED_OFFSET, centered) + bias
    products = clamp_to(rescale_upward(sums, float(bias.scale / _GATE_SCALE)), np.int16)
    admit, update, forget, reveal = split(products, 4)
    admitted = shift_rounding(times(_logistic(admit), _tanh(update)), 4)
    new_cell = clamp_to(admitted + times(_logistic(forget), widen(cell)), np.int16)
    revealed = times(_logistic(reveal), _tanh(clamp_to(2 * new_cell, np.int16)))
    output = saturate(shift_rounding(revealed, 8) + UNSIGNED_OFFSET, np.uint8)
    return [hlo.convert(products, np.int16), output, hlo.convert(new_cell, np.int16)]
