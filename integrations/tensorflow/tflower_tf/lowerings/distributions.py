"""Turns Philox's bits into samples, drawing them in the order that TensorFlow's CPU kernels do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand import random_bits
from tflower_compiler.stablehlo.expand.random_bits import normal_floats, unit_floats
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.ordering import count_before, is_not_after

RESERVED_PER_SAMPLE = 256
"""How far TensorFlow moves a counter for each sample, so that rejection never runs out."""


class Stream(NamedTuple):
    """Where a Philox sequence starts. The key and both halves of the counter are uint64."""

    key: Value
    counter: Sequence[Value]

    def blocks(self, offsets: Value) -> Value:
        """Four uint32 for each offset from the counter, in a new last axis."""
        steps = hlo.convert(offsets, np.uint64)
        return hlo.philox(self.key, random_bits.advance(self.counter, steps))

    def bits(self, shape: Sequence[int], is_wide: bool = False) -> Value:
        flat = random_bits.philox_bits(self.key, self.counter, math.prod(shape), is_wide)
        return hlo.reshape(flat, shape)


def _block_numbers(shape: Sequence[int], dtype: np.dtype) -> tuple[Value, int]:
    """The numbers of the blocks that fill `shape`, and how many samples each one holds."""
    per_block = 2 if dtype == np.float64 else 4
    return hlo.iota([-(-math.prod(shape) // per_block)], 0, np.uint64), per_block


def _filled(samples: Value, shape: Sequence[int], dtype: np.dtype) -> Value:
    taken = hlo.slice_axis(hlo.reshape(samples, [samples.size]), 0, 0, math.prod(shape))
    return hlo.convert(hlo.reshape(taken, shape), dtype)


def uniform(stream: Stream, shape: Sequence[int], dtype: np.dtype) -> Value:
    blocks, _ = _block_numbers(shape, dtype)
    return _filled(unit_floats(stream.blocks(blocks), dtype), shape, dtype)


def normal(stream: Stream, shape: Sequence[int], dtype: np.dtype) -> Value:
    blocks, _ = _block_numbers(shape, dtype)
    return _filled(normal_floats(stream.blocks(blocks), dtype), shape, dtype)


def truncated_normal(stream: Stream, shape: Sequence[int], dtype: np.dtype) -> Value:
    """Each group of results takes the first samples of a stretch of its own that lie within ±2."""
    groups, size = _block_numbers(shape, dtype)

    def draw(blocks: Value, count: Value, *columns: Value) -> list[Value]:
        drawn, filled = normal_floats(stream.blocks(blocks), dtype), list(columns)
        for sample in (hlo.take(drawn, number, 1) for number in range(size)):
            is_inside = abs(sample) < 2
            for place, column in enumerate(filled):
                filled[place] = hlo.select(is_inside & hlo.equal(count, place), sample, column)
            count += hlo.convert(is_inside, np.int32)
        return [blocks + 1, count, *filled]

    blank = hlo.full(groups.shape, 0, np.float64 if dtype == np.float64 else np.float32)
    initial = [groups * (size * RESERVED_PER_SAMPLE // 4), hlo.full(groups.shape, 0, np.int32)]
    _, _, *columns = hlo.while_loop(
        [*initial, *[blank] * size], lambda _, count, *__: hlo.reduce_any(count < size), draw
    )
    return _filled(hlo.stack(columns, 1), shape, dtype)


def full_integers(stream: Stream, shape: Sequence[int], dtype: np.dtype) -> Value:
    return hlo.convert(stream.bits(shape, dtype.itemsize == 8), dtype)


def integers(
    stream: Stream, shape: Sequence[int], dtype: np.dtype, low: Value, high: Value
) -> Value:
    if math.prod(shape):
        hlo.check(low < high, "minval must be less than maxval")
    bits = stream.bits(shape, dtype.itemsize == 8)
    return low + hlo.convert(hlo.remainder(bits, hlo.convert(high - low, bits.dtype)), dtype)


def categories(stream: Stream, logits: Value, count: int, dtype: np.dtype) -> Value:
    """A class whose logit is not finite is never drawn."""
    if logits.rank != 2:
        raise InvalidModelError(f"logits are a matrix, not {logits.type}")
    logits = hlo.convert(logits, np.float64)
    logits = hlo.select(hlo.is_finite(logits), logits, -np.inf)
    weights = hlo.exponential(logits - hlo.reduce_max(logits, [1], keep_dims=True))
    bounds = hlo.cumulative("add", weights, 1)
    total = hlo.element_at(bounds, 1, logits.shape[1] - 1)
    points = uniform(stream, [logits.shape[0], count], logits.dtype) * total
    return hlo.convert(count_before(bounds, points, is_not_after), dtype)


def shuffled(stream: Stream, x: Value) -> Value:
    """Fisher and Yates's shuffle of the first axis."""
    if x.dtype == ir.STRING:
        raise ir.Declined("it has no lowering for strings")
    if x.rank == 0 or x.shape[0] < 2:
        return x
    places = hlo.iota(x.shape[:1], 0, np.int32)
    steps = hlo.remainder(stream.bits(x.shape[:1]), hlo.convert(x.shape[0] - places, np.uint32))
    return hlo.take(x, hlo.after_swaps(places + hlo.convert(steps, np.int32)))
