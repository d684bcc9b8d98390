"""The largest elements of each row."""

from __future__ import annotations

import numpy as np

from tflower_compiler.expr.sizes import bounds, typical
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError


def top_k(x: Value, *, k: int) -> list[Value]:
    """The values and their positions. Among equals the first comes first."""
    if x.rank == 0 or not 0 <= k <= x.shape[-1]:
        raise InvalidModelError(f"the rows of {x.type} have no {k} largest elements")
    keys, positions = hlo.order_key(x), hlo.iota(x.shape, -1, np.int32)
    # A sorting network makes about log²(n) / 2 passes over a row, each dearer than a search.
    most, length = bounds(k)[1], typical(x.shape[-1])
    if most <= length.bit_length() ** 2 // 2 and most < length:
        best = _by_searching(keys, positions, k)
    else:
        _, order = hlo.sort([keys, positions], lambda first, second, *_: first > second)
        best = hlo.slice_axis(order, -1, 0, k)
    return [hlo.take_in_rows(x, best), best]


def _by_searching(keys: Value, positions: Value, k: int) -> Value:
    """Finds each winner among the elements that rank below the one before."""
    *rows, length = keys.shape
    lowest, highest = (hlo.identity(combiner, keys.dtype) for combiner in ("maximum", "minimum"))

    def search(rank: Value, best: Value, last_key: Value, last_position: Value) -> list[Value]:
        is_left = (keys < last_key) | (hlo.equal(keys, last_key) & (positions > last_position))
        key = hlo.reduce_max(hlo.select(is_left, keys, lowest), [-1], keep_dims=True)
        candidates = hlo.select(is_left & hlo.equal(keys, key), positions, length)
        position = hlo.reduce_min(candidates, [-1], keep_dims=True)
        return [hlo.with_element_at(best, -1, rank, position), key, position]

    initial = [
        hlo.full([*rows, k], 0, np.int32),
        hlo.broadcast_to(highest, [*rows, 1]),
        hlo.full([*rows, 1], -1, np.int32),
    ]
    return hlo.for_loop(k, initial, search)[0]
