"""Ops that move blocks of an image between its rows and columns and its batch or channels."""

from __future__ import annotations

import math
import operator

import numpy as np

from tflower_compiler.ir import SizeArray
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.lowerings.operands import Encoding, Operand
from tflower_tflite.lowerings.registry import lowers
from tflower_tflite.lowerings.shapes import Sizes

_SWAP_MIDDLE = (0, 1, 3, 2, 4, 5)


def _image_shape(x: Value, block: int) -> tuple[int, ...]:
    if x.rank != 4 or block < 1:
        raise InvalidModelError(f"{x.type} has no blocks of size {block}")
    return x.shape


@lowers("tfl.space_to_depth")
def space_to_depth(x: Operand, *, block_size: int) -> Value:
    block = int(block_size)
    batch, height, width, channels = _image_shape(x, block)
    rows, columns = height // block, width // block
    blocks = tosa.reshape(x, [batch, rows, block, columns, block, channels])
    shape = [batch, rows, columns, block * block * channels]
    return tosa.reshape(tosa.transpose(blocks, _SWAP_MIDDLE), shape)


@lowers("tfl.depth_to_space")
def depth_to_space(x: Operand, *, block_size: int) -> Value:
    block = int(block_size)
    batch, rows, columns, depth = _image_shape(x, block)
    blocks = tosa.reshape(x, [batch, rows, columns, block, block, depth // block**2])
    shape = [batch, rows * block, columns * block, depth // block**2]
    return tosa.reshape(tosa.transpose(blocks, _SWAP_MIDDLE), shape)


def _margins(x: Value, blocks: tuple[int, ...], amounts: np.ndarray) -> list[list[int]]:
    """`amounts` for the axes that have blocks, and zeros for the others."""
    if amounts.shape != (len(blocks), 2) or len(blocks) >= x.rank or min(blocks, default=1) < 1:
        raise InvalidModelError(f"blocks of {blocks} and {amounts.tolist()} do not fit {x.type}")
    return [[0, 0], *amounts.tolist(), *[[0, 0]] * (x.rank - 1 - len(blocks))]


def _blocks_first(count: int) -> list[int]:
    """Orders (batch, size, block, ..., size, block, rest) as (*blocks, batch, *sizes, rest)."""
    return [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]


@lowers("tfl.space_to_batch_nd")
def space_to_batch(x: Operand, blocks: Sizes, paddings: SizeArray, *, out: Encoding) -> Value:
    padded = tosa.pad(x, _margins(x, blocks, paddings), out.stored_zero)
    sizes = [size // block for size, block in zip(padded.shape[1:], blocks, strict=False)]
    rest = x.shape[1 + len(blocks) :]
    pairs = [extent for pair in zip(sizes, blocks, strict=True) for extent in pair]
    split = tosa.reshape(padded, [x.shape[0], *pairs, math.prod(rest)])
    moved = tosa.transpose(split, _blocks_first(len(blocks)))
    return tosa.reshape(moved, [x.shape[0] * math.prod(blocks), *sizes, *rest])


@lowers("tfl.batch_to_space_nd")
def batch_to_space(x: Operand, blocks: Sizes, crops: SizeArray) -> Value:
    margins = _margins(x, blocks, crops)
    batch, count = x.shape[0] // math.prod(blocks), len(blocks)
    sizes, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    split = tosa.reshape(x, [*blocks, batch, *sizes, math.prod(rest)])
    moved = tosa.transpose(split, np.argsort(_blocks_first(count)).tolist())
    whole = tosa.reshape(moved, [batch, *map(operator.mul, sizes, blocks), *rest])
    kept = [size - sum(pair) for size, pair in zip(whole.shape, margins, strict=True)]
    return tosa.slice_(whole, [before for before, _ in margins], kept)
