"""Matrix products, and Einstein summation."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.registry import lowers


@lowers("tf.MatMul", "tf.SparseMatMul")
def matmul(
    a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False, op: ir.Op
) -> Value:
    if (a.rank, b.rank) != (2, 2):
        raise InvalidModelError(f"{a.type} and {b.type} must be matrices")
    dtype = op.types[0].dtype
    return hlo.matmul(hlo.convert(a, dtype), hlo.convert(b, dtype), transpose_a, transpose_b)


@lowers("tf.BatchMatMul", "tf.BatchMatMulV2", "tf.BatchMatMulV3")
def batch_matmul(
    x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False, op: ir.Op
) -> Value:
    x, y = (hlo.convert(side, op.types[0].dtype) for side in (x, y))
    return hlo.matmul(
        hlo.conjugate(x) if adj_x else x, hlo.conjugate(y) if adj_y else y, adj_x, adj_y
    )


@lowers("tf.TridiagonalMatMul")
def tridiagonal_matmul(above: Value, main: Value, below: Value, x: Value) -> Value:
    """Each diagonal is a row. The last element of `above` and the first of `below` are not read."""

    def term(diagonal: Value, shift: int) -> Value:
        factors = hlo.pad_axis(hlo.transpose_matrices(diagonal), 0, -2, -shift, shift)
        return hlo.pad_axis(factors * x, 0, -2, shift, -shift)

    return term(main, 0) + term(above, -1) + term(below, 1) if x.size else x


@lowers("tf.Cross")
def cross(a: Value, b: Value) -> Value:
    if a.shape != b.shape or a.shape[-1:] != (3,):
        raise InvalidModelError(f"{a.type} and {b.type} must be vectors of three, in one shape")

    def turned(x: Value, steps: int) -> Value:
        return hlo.take(x, np.roll(np.arange(3), -steps), -1)

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)


@lowers("tf.Einsum")
def einsum(operands: list[Value], *, equation: str) -> Value:
    return hlo.einsum(equation, operands)
