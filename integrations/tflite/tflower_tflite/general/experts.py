"""`moe`, the custom op that litert-torch writes for a layer with a mixture of experts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.general.custom import Options, require_tensors
from tflower_tflite.general.registry import lowered, lowers


@dataclass(frozen=True)
class _Matrices:
    """A matrix for each expert, stored as (row, expert, column), with scales for its blocks."""

    stored: Value
    scales: Value | None
    is_packed: bool
    """Whether each byte holds two weights, the first in its low bits."""

    @classmethod
    def of(cls, operands: list[Value], shape: tuple[int, int, int], weight_type: str) -> _Matrices:
        (stored, *scales), (rows, experts, columns) = operands, shape
        require_tensors(np.int8 if scales else np.float32, stored)
        require_tensors(np.float32, *scales)
        is_packed = weight_type == "int4" and 2 * stored.size == rows * experts * columns
        stored = hlo.reshape(stored, [rows, experts, columns // 2 if is_packed else columns])
        if not scales:
            return cls(stored, None, is_packed)
        blocks = scales[0].size // (rows * experts)
        if not blocks or columns % blocks:
            raise InvalidModelError(f"the scales {scales[0].type} do not fit {stored.type}")
        return cls(stored, hlo.reshape(scales[0], [rows, experts, blocks, 1]), is_packed)

    def times(self, vector: Value, expert: Value) -> Value:
        """Reads only that expert's weights, as they are stored."""
        weights, rows = hlo.element_at(self.stored, 1, expert), self.stored.shape[0]
        if self.is_packed:
            to_top = hlo.shift_left(hlo.expand_dims(weights, 3), hlo.constant([4, 0], np.int8))
            weights = hlo.shift_right_arithmetic(to_top, 4)
        if self.scales is not None:
            blocks = self.scales.shape[2]
            codes = hlo.reshape(weights, [rows, 1, blocks, vector.size // blocks])
            weights = hlo.convert(codes, np.float32) * hlo.element_at(self.scales, 1, expert)
        matrix = hlo.reshape(weights, [rows, vector.size])
        return hlo.reduce_sum(matrix * hlo.reshape(vector, [1, vector.size]), [1])


@lowers("custom:moe")
def mixture(x: Value, shares: Value, chosen: Value, *weights: Value, options: bytes) -> Value:
    """Each token goes through the gated feed-forward layers of its `chosen` experts, in turn."""
    given = Options(options)
    names = "num_experts", "num_active_experts", "model_dim", "hidden_dim"
    experts, active, width, hidden = (given.integer(name, 1) for name in names)
    weight_type = given.choice("weight_type", "fp32", "int8", "int4")
    is_approximate = given.choice("activation", "gelu", "gelu_tanh") == "gelu_tanh"
    each = 1 if weight_type == "fp32" else 2
    if len(weights) != 3 * each + 1:
        raise InvalidModelError(f"with {weight_type} weights it takes {3 * each + 4} operands")
    require_tensors(np.float32, x, shares, weights[-1])
    require_tensors(np.int32, chosen)
    shapes = [(hidden, experts, width)] * 2 + [(width, experts, hidden)]
    gate, up, down = (
        _Matrices.of(list(weights[n * each :][:each]), shape, weight_type)
        for n, shape in enumerate(shapes)
    )
    tokens = hlo.reshape(x, [x.size // width, width])
    routes = tokens.shape[0] * active
    chosen = hlo.reshape(chosen, [routes])
    hlo.check((chosen >= 0) & (chosen < experts), f"an index names none of the {experts} experts")
    factors = hlo.reshape(shares, [routes]) * hlo.take(hlo.reshape(weights[-1], [experts]), chosen)

    def add_route(route: Value, totals: Value) -> list[Value]:
        token, expert = hlo.divide(route, active), hlo.element_at(chosen, 0, route)
        row = hlo.element_at(tokens, 0, token)
        gates = lowered("tfl.gelu", [gate.times(row, expert)], x.dtype, approximate=is_approximate)
        part = down.times(gates * up.times(row, expert), expert) * hlo.element_at(factors, 0, route)
        return [hlo.with_element_at(totals, 0, token, hlo.element_at(totals, 0, token) + part)]

    [totals] = hlo.for_loop(routes, [hlo.full_like(tokens, 0)], add_route)
    return hlo.reshape(totals, x.shape)
