"""Cholesky factors and triangular systems, one column or row of a whole batch at a time."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value


@expands("cholesky")
@hlo.widened
def cholesky(a: Value, *, lower: bool = False) -> Value:
    """A matrix that is not positive definite gives NaN from the first bad pivot on."""
    size = hlo.require_square(a)
    source = a if lower else hlo.transpose_matrices(a)

    def add_column(number: Value, factor: Value) -> list[Value]:
        row = hlo.conjugate(hlo.element_at(factor, -2, number))
        rest = hlo.element_at(source, -1, number) - hlo.matmul(factor, row, transpose_rhs=True)
        pivot = hlo.convert(hlo.sqrt(hlo.real(hlo.element_at(rest, -2, number))), a.dtype)
        rows = hlo.iota([size, 1], 0, np.int32)
        column = hlo.select(rows < number, 0, hlo.select(rows > number, rest / pivot, pivot))
        return [hlo.with_element_at(factor, -1, number, column)]

    [factor] = hlo.for_loop(size, [hlo.full_like(a, 0)], add_column)
    return factor if lower else hlo.transpose_matrices(factor)


@expands("triangular_solve")
@hlo.widened
def triangular_solve(
    a: Value, b: Value, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: ir.Case
) -> Value:
    size = hlo.require_square(a)
    if transpose_a.value == "ADJOINT":
        a = hlo.conjugate(a)
    # x a = b is the transpose of aᵀ xᵀ = bᵀ.
    if (transpose_a.value != "NO_TRANSPOSE") == left_side:
        a, lower = hlo.transpose_matrices(a), not lower
    wanted = b if left_side else hlo.transpose_matrices(b)

    def substitute(step: Value, solution: Value) -> list[Value]:
        number = step if lower else size - 1 - step
        row, columns = hlo.element_at(a, -2, number), hlo.iota([size], 0, np.int32)
        solved = hlo.select(columns < number if lower else columns > number, row, 0)
        rest = hlo.element_at(wanted, -2, number) - hlo.matmul(solved, solution)
        if not unit_diagonal:
            rest /= hlo.element_at(row, -1, number)
        return [hlo.with_element_at(solution, -2, number, rest)]

    [solution] = hlo.for_loop(size, [hlo.full_like(wanted, 0)], substitute)
    return solution if left_side else hlo.transpose_matrices(solution)


@hlo.widened
def reflections(a: Value, scales: Value) -> Value:
    """The Q of a QR factorization, from the vectors below the diagonal of `a`, as LAPACK has it."""
    count, rows = scales.shape[-1], hlo.iota([a.shape[-2], 1], 0, np.int32)

    def reflect(step: Value, product: Value) -> list[Value]:
        number = count - 1 - step
        top = hlo.convert(hlo.equal(rows, number), a.dtype)
        vector = hlo.select(rows > number, hlo.element_at(a, -1, number), top)
        scale = hlo.expand_dims(hlo.element_at(scales, -1, number), -1)
        along = hlo.matmul(hlo.conjugate(vector), product, transpose_lhs=True)
        return [product - scale * vector * along]

    diagonal = hlo.equal(rows, hlo.iota(a.shape, -1, np.int32))
    return hlo.for_loop(count, [hlo.convert(diagonal, a.dtype)], reflect)[0]
