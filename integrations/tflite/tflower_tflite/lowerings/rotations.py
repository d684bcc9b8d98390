"""Hadamard rotations, which the quantizer puts before a layer to spread its input's outliers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value
from tflower_tflite.lowerings import finite
from tflower_tflite.lowerings.registry import PATTERNS

_LARGEST_FACTOR_BITS = 6
"""A rotation is made of products with Hadamard matrices of up to 64 rows, which fill 16 kB."""


def _sylvester(bits: int) -> np.ndarray:
    """The Hadamard matrix of 2**bits rows."""
    matrix = np.ones((1, 1), np.float32)
    for _ in range(bits):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix


def rotated(x: ir.Value, size: int, scale: float) -> Value:
    """Each run of `size` elements, a power of two, times `scale` and Sylvester's matrix.

    That is a Kronecker product of small ones, each of which mixes along one axis of the run.
    """
    bits = size.bit_length() - 1
    count = max(math.ceil(bits / _LARGEST_FACTOR_BITS), 1)
    first, *others = (_sylvester((bits + n) // count) for n in reversed(range(count)))
    inner = len(first)
    runs = tosa.reshape(x, [1, x.size // inner, inner])
    mixed = tosa.matmul(runs, tosa.constant(first[None] * np.float32(scale)))
    for factor in others:
        blocks = tosa.reshape(mixed, [x.size // (len(factor) * inner), len(factor), inner])
        mixed = tosa.matmul(tosa.tile(tosa.constant(factor[None]), [blocks.shape[0], 1, 1]), blocks)
        inner *= len(factor)
    return tosa.reshape(mixed, x.shape)


def _is_rotation(matrix: np.ndarray) -> bool:
    """Whether a square matrix is a multiple of Sylvester's."""
    while (half := len(matrix) // 2) and len(matrix) % 2 == 0:
        corner, right, below = matrix[:half, :half], matrix[:half, half:], matrix[half:, :half]
        # Nearly every other matrix differs in its first row.
        pairs = (corner[0], right[0]), (corner, right), (corner, below)
        is_repeated = all(np.array_equal(*pair) for pair in pairs)
        if not (is_repeated and np.array_equal(-corner, matrix[half:, half:])):
            return False
        matrix = corner
    return len(matrix) == 1


@PATTERNS.lowers("tfl.fully_connected", benefit=3)
def dense_rotation(*operands: Any, keep_num_dims: bool = False, op: ir.Op) -> Value:
    """The quantizer's usual recipes spell a rotation as a layer with the whole matrix."""
    x, weights, bias = [*operands, None, None][:3]
    matrix = weights.constant if isinstance(weights, ir.Value) else None
    if not (isinstance(x, ir.Value) and matrix is not None and matrix.ndim == 2):
        raise ir.Declined("")
    size, is_plain = len(matrix), op.get("fused_activation_function", "NONE") == "NONE"
    is_square = size > 2**_LARGEST_FACTOR_BITS and x.shape[-1:] == (size,) == matrix.shape[1:]
    is_float = x.dtype == matrix.dtype == op.types[0].dtype == np.float32
    if not (is_plain and is_square and is_float and x.size) or isinstance(bias, ir.Value):
        raise ir.Declined("")
    # All layers share the matrix, which is kept here so that no other takes its `id`.
    notes, key = ir.current_conversion().notes, (_is_rotation, id(matrix))
    if key not in notes:
        notes[key] = _is_rotation(matrix), matrix
    if not notes[key][0]:
        raise ir.Declined("")
    result = finite.clamp(rotated(x, size, float(matrix[0, 0])))
    return result if keep_num_dims else tosa.reshape(result, [x.size // size, size])
