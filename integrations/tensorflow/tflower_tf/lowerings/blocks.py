"""Ops that move blocks of an image between its spatial axes and its channels or its batch."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.padding import amounts
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.shapes import Integers
from tflower_tf.lowerings.windows import channels_last, image_shape, in_data_format


def _quotient(size: int, block: int) -> int:
    if block < 1 or size % block:
        raise InvalidModelError(f"blocks of {block} do not divide the size {size}")
    return size // block


def _rearranged(
    x: Value, split: Sequence[int], order: Sequence[int], shape: Sequence[int]
) -> Value:
    return hlo.reshape(hlo.transpose(hlo.reshape(x, split), order), shape)


@lowers("tf.SpaceToDepth")
def space_to_depth(x: Value, *, block_size: int, op: ir.Op) -> Value:
    x = channels_last(x, op)
    batch, height, width, depth = image_shape(x)
    rows, columns = _quotient(height, block_size), _quotient(width, block_size)
    split = [batch, rows, block_size, columns, block_size * depth]
    shape = [batch, rows, columns, block_size**2 * depth]
    return in_data_format(_rearranged(x, split, [0, 1, 3, 2, 4], shape), op)


@lowers("tf.DepthToSpace")
def depth_to_space(x: Value, *, block_size: int, op: ir.Op) -> Value:
    x = channels_last(x, op)
    batch, rows, columns, stacked = image_shape(x)
    depth = _quotient(stacked, block_size**2)
    split = [batch, rows, columns, block_size, block_size * depth]
    shape = [batch, rows * block_size, columns * block_size, depth]
    return in_data_format(_rearranged(x, split, [0, 1, 3, 2, 4], shape), op)


def _margins(x: Value, paddings: np.ndarray, rank: int) -> list[list[int]]:
    """The amounts for the `rank` spatial axes, as amounts for every axis."""
    if rank >= x.rank:
        raise InvalidModelError(f"{x.type} does not have {rank} spatial axes")
    return [[0, *side] + [0] * (x.rank - 1 - rank) for side in amounts(paddings, rank)]


@lowers("tf.SpaceToBatchND")
def space_to_batch(x: Value, blocks: Integers, paddings: ir.SizeArray) -> Value:
    rank = len(blocks)
    x = hlo.pad(x, 0, *_margins(x, paddings, rank))
    batch, rest = x.shape[0], x.shape[1 + rank :]
    counts = list(map(_quotient, x.shape[1:], blocks))
    interleaved = [size for pair in zip(counts, blocks, strict=True) for size in pair]
    order = [*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), 2 * rank + 1]
    shape = [math.prod(blocks) * batch, *counts, *rest]
    return _rearranged(x, [batch, *interleaved, math.prod(rest)], order, shape)


@lowers("tf.BatchToSpaceND")
def batch_to_space(x: Value, blocks: Integers, crops: ir.SizeArray) -> Value:
    rank = len(blocks)
    before, after = _margins(x, crops, rank)
    batch = _quotient(x.shape[0], math.prod(blocks))
    counts, rest = x.shape[1 : 1 + rank], x.shape[1 + rank :]
    interleaved = [axis for n in range(rank) for axis in (rank + 1 + n, n)]
    split = [*blocks, batch, *counts, math.prod(rest)]
    shape = [batch, *(count * block for count, block in zip(counts, blocks, strict=True)), *rest]
    whole = _rearranged(x, split, [rank, *interleaved, 2 * rank + 1], shape)
    return hlo.slice_(whole, before, [size - cut for size, cut in zip(shape, after, strict=True)])


@lowers("tf.SpaceToBatch")
def square_space_to_batch(x: Value, paddings: ir.SizeArray, *, block_size: int) -> Value:
    return space_to_batch(x, (block_size, block_size), paddings)


@lowers("tf.BatchToSpace")
def square_batch_to_space(x: Value, crops: ir.SizeArray, *, block_size: int) -> Value:
    return batch_to_space(x, (block_size, block_size), crops)
