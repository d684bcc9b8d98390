"""Ops that rank, search and count values."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import LARGEST, bounds, typical
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import chlo, hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.registry import lowers

_LONGEST_LINEAR_SEARCH = 32
"""A sorted row up to this length is searched by comparing with all of it.

A judgement, not a measurement: that is one kernel, where bisecting is a loop.
"""
_FEWEST_FOR_EACH_RANKED = 16
"""`NthElement` ranks at most one element in so many. More cost more than a pass for each bit."""


@lowers("tf.TopKV2")
def top_k(x: Value, k: Constant[int], *, op: ir.Op) -> tuple[Value, Value]:
    # Adding 0 turns -0 into 0, which TensorFlow ranks alike.
    _, positions = chlo.top_k(x + 0, k)
    return hlo.take_in_rows(x, positions), hlo.convert(positions, op.types[1].dtype)


def best_positions(x: Value, count: int, axis: int, largest: bool) -> Value:
    """Where the `count` largest or smallest lie along `axis`, which becomes the last."""
    keys = hlo.order_key(hlo.move_axis(x + 0, axis, -1))
    return chlo.top_k(keys if largest else ~keys, count)[1]


def take_along(x: Value, positions: Value, axis: int) -> Value:
    """The elements at the `best_positions`."""
    return hlo.move_axis(hlo.take_in_rows(hlo.move_axis(x, axis, -1), positions), -1, axis)


def candidate_count(x: Value, axis: int, k: int, recall: float, whole_size: int) -> int:
    """How many results XLA's approximate search gives if it does not aggregate them to `k`.

    They fill whole tiles of a TPU. `whole_size` is that of the axis across all devices, or -1.
    """
    size, tile = x.shape[axis], 1024 if x.rank == 1 else 128
    if size <= tile or k == 1:
        return min(size, tile)
    if recall == 1:
        return size
    if not 0 < recall < 1:
        raise InvalidModelError(f"recall_target must be above 0 and at most 1, not {recall}")
    bins = min(max(int((1 - k) / math.log(recall)), tile), size)
    halvings = (max(whole_size, size) // bins).bit_length() - 1
    tiles = -(-size // tile)
    return -(-tiles // 2**halvings) * tile if halvings else size


@lowers("tf.ApproxTopK")
def approximate_top_k(
    x: Value,
    *,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Value]:
    """Exact, as XLA's is on all but a TPU."""
    axis = hlo.normalize_axis(reduction_dimension, x.rank)
    if not aggregate_to_topk:
        k = candidate_count(x, axis, k, recall_target, reduction_input_size_override)
    positions = best_positions(x, k, axis, is_max_k)
    return [take_along(x, positions, axis), hlo.move_axis(positions, -1, axis)]


@lowers("tf.NthElement")
def nth_element(x: Value, n: Constant[int], *, reverse: bool = False) -> Value:
    if x.rank == 0 or not 0 <= n < x.shape[-1]:
        raise InvalidModelError(f"the rows of {x.type} have no element {n}")
    # It is the last of so many from one end of the order, or of the rest from the other.
    near, far = n + 1, x.shape[-1] - n
    count, largest = (near, reverse) if typical(near) < typical(far) else (far, not reverse)
    if typical(count) * _FEWEST_FOR_EACH_RANKED > typical(x.shape[-1]):
        return _by_bisecting(x, far - 1 if reverse else n)
    last = hlo.slice_axis(best_positions(x, count, -1, largest), -1, count - 1, count)
    return hlo.reshape(hlo.take_in_rows(x, last), x.shape[:-1])


def _by_bisecting(x: Value, rank: int) -> Value:
    """The largest key that at most `rank` of a row lie below, found bit by bit."""
    keys = hlo.order_key(x)
    limits = np.iinfo(keys.dtype.name)
    # Turning over the highest bit of the lowest number gives the middle one, signed or not.
    bits = hlo.constant((1 << np.arange(limits.bits, dtype=np.uint64)[::-1]).astype(keys.dtype))

    def settle_bit(step: Value, found: Value) -> list[Value]:
        guess = found ^ hlo.take(bits, step)
        below = hlo.reduce_sum(hlo.convert(keys < hlo.expand_dims(guess, -1), np.int32), [-1])
        return [hlo.select(below <= rank, guess, found)]

    [key] = hlo.for_loop(limits.bits, [hlo.full(x.shape[:-1], limits.min, keys.dtype)], settle_bit)
    if not ir.is_float(x.dtype):
        return key
    return hlo.bitcast_convert(hlo.select(key < 0, key ^ limits.max, key), x.dtype)


@lowers("tf.InTopKV2")
def in_top_k(predictions: Value, targets: Value, k: Value) -> Value:
    """Ties count in the target's favor. A row that is not all finite is never right."""
    if predictions.rank != 2 or targets.shape != predictions.shape[:1]:
        raise InvalidModelError(f"{targets.type} does not hold a target for {predictions.type}")
    own = hlo.take_in_rows(predictions, hlo.expand_dims(targets, 1))
    better = hlo.reduce_sum(hlo.convert(predictions > own, k.dtype), [1])
    exists = (targets >= 0) & (targets < predictions.shape[1])
    return exists & hlo.reduce_all(hlo.is_finite(predictions), [1]) & (better < k)


@lowers("tf.InTopK")
def in_top_k_of_attribute(predictions: Value, targets: Value, *, k: int) -> Value:
    return in_top_k(predictions, targets, hlo.constant(k, np.int32))


def count_before(rows: Value, values: Value, is_before: Callable[[Value, Value], Value]) -> Value:
    """For each value, how many elements at the start of its sorted row come before it."""
    length = rows.shape[1]
    longest = min(bounds(length)[1], LARGEST)
    if longest <= _LONGEST_LINEAR_SEARCH:
        comes_before = is_before(hlo.expand_dims(rows, 1), hlo.expand_dims(values, 2))
        return hlo.reduce_sum(hlo.convert(comes_before, np.int32), [2])
    steps = longest.bit_length()

    def settle_bit(step: Value, count: Value) -> list[Value]:
        guess = count + hlo.shift_right_logical(1 << steps - 1, step)
        holds = (guess <= length) & is_before(hlo.take_in_rows(rows, guess - 1), values)
        return [hlo.select(holds, guess, count)]

    return hlo.for_loop(steps, [hlo.full(values.shape, 0, np.int32)], settle_bit)[0]


def is_not_after(element: Value, value: Value) -> Value:
    """As `<=`, but NaN goes after everything."""
    return ~(value < element)


@lowers("tf.LowerBound", "tf.UpperBound")
def search_sorted(rows: Value, values: Value, *, op: ir.Op) -> Value:
    if (rows.rank, values.rank) != (2, 2) or rows.shape[0] != values.shape[0]:
        raise InvalidModelError(f"{rows.type} and {values.type} must be matrices of one height")
    is_before = Value.__lt__ if op.name == "tf.LowerBound" else is_not_after
    return hlo.convert(count_before(rows, values, is_before), op.types[0].dtype)


@lowers("tf.Bucketize")
def bucketize(x: Value, *, boundaries: list[float]) -> Value:
    values = hlo.convert(x, np.float64 if x.dtype == np.float64 else np.float32)
    edges = hlo.constant(np.array([boundaries], np.float32), values.dtype)
    return hlo.reshape(count_before(edges, hlo.reshape(values, [1, x.size]), is_not_after), x.shape)
