"""The parts and shapes of batches of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError


def coordinates(height: int, width: int) -> tuple[Value, Value]:
    """The row numbers as a column, and the column numbers as a row."""
    return hlo.iota([height, 1], 0, np.int32), hlo.iota([1, width], 1, np.int32)


def identity_like(x: Value, height: int, width: int) -> Value:
    """An identity matrix for each matrix of `x`."""
    ones = hlo.convert(hlo.equal(*coordinates(height, width)), x.dtype)
    return hlo.broadcast_to(ones, (*x.shape[:-2], height, width))


def diagonal(x: Value) -> Value:
    return hlo.reduce_sum(hlo.select(hlo.equal(*coordinates(*x.shape[-2:])), x, 0), [-1])


def adjoint_of(x: Value) -> Value:
    return hlo.conjugate(hlo.transpose_matrices(x))


def matrix_size(x: Value) -> tuple[int, int]:
    if x.rank < 2:
        raise InvalidModelError(f"{x.type} does not hold matrices")
    return x.shape[-2], x.shape[-1]


def places_in_row(length: int) -> Value:
    return hlo.iota([1, length], 1, np.int32)


def squared_size(x: Value) -> Value:
    """Of each element."""
    return x * x if x.dtype.kind != "c" else squared_size(hlo.real(x)) + squared_size(hlo.imag(x))


def scaled(x: Value, factor: Value) -> Value:
    """Times real numbers."""
    return (
        x * factor
        if x.dtype.kind != "c"
        else hlo.complex_(hlo.real(x) * factor, hlo.imag(x) * factor)
    )


def largest_element(x: Value) -> Value:
    """What to divide each matrix by, so that squares neither overflow nor vanish."""
    largest = hlo.reduce_max(abs(x), [-2, -1], keep_dims=True)
    return hlo.convert(hlo.select(largest > 0, largest, 1), x.dtype)


def planes_of(matrices: Sequence[Value]) -> Value:
    """One flat batch, whose entries have the real and imaginary parts of each of `matrices`."""
    planes = hlo.stack([part(x) for x in matrices for part in (hlo.real, hlo.imag)], -3)
    return hlo.reshape(planes, [math.prod(planes.shape[:-3]), *planes.shape[-3:]])


def from_planes(planes: Value) -> list[Value]:
    parts = [hlo.take(planes, number, 1) for number in range(planes.shape[1])]
    return list(map(hlo.complex_, parts[::2], parts[1::2]))


def take_columns(x: Value, columns: Value) -> Value:
    return hlo.take(x, columns, -1, batch_rank=x.rank - 2)
