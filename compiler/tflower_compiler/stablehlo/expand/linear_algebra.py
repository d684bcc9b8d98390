"""Cholesky factors and triangular systems, one row of a whole batch at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import typical
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value

_BLOCK = 32
"""A large matrix goes by so many rows, which one product brings up to date.

A judgement: that product is then as fast as any, and the rows stay in a cache. The last block steps
back, and so does some rows again.
"""


def _by_blocks(
    size: int, initial: Value, rows_from: Callable[[Value, Value], Value], is_rising: bool = True
) -> Value:
    """`rows_from(first, matrix)` gives a block of the result, from the blocks before it."""

    def add_block(number: Value, matrix: Value) -> list[Value]:
        first = hlo.minimum(number * _BLOCK, size - _BLOCK)
        first = first if is_rising else size - _BLOCK - first
        return [hlo.with_element_at(matrix, -2, first, rows_from(first, matrix))]

    return hlo.for_loop((size + _BLOCK - 1) // _BLOCK, [initial], add_block)[0]


def _is_large(size: int) -> bool:
    return typical(size) > 3 * _BLOCK and size >= _BLOCK


def _factor_rows(source: Value, first: Value | int) -> Value:
    """Rows of an upper Cholesky factor, whose diagonal starts in the column `first`."""
    columns = hlo.iota([1, source.shape[-1]], 1, np.int32)

    def add_row(number: Value, factor: Value) -> list[Value]:
        place = number + first
        above = hlo.conjugate(hlo.element_at(factor, -1, place))
        rest = hlo.element_at(source, -2, number) - hlo.matmul(above, factor, transpose_lhs=True)
        pivot = hlo.convert(hlo.sqrt(hlo.real(hlo.element_at(rest, -1, place))), source.dtype)
        row = hlo.select(columns < place, 0, hlo.select(columns > place, rest / pivot, pivot))
        return [hlo.with_element_at(factor, -2, number, row)]

    return hlo.for_loop(source.shape[-2], [hlo.full_like(source, 0)], add_row)[0]


@expands("cholesky")
@hlo.widened
def cholesky(a: Value, *, lower: bool = False) -> Value:
    """A matrix that is not positive definite gives NaN from the first bad pivot on."""
    size = hlo.require_square(a)
    source = hlo.transpose_matrices(a) if lower else a

    def rows_from(first: Value, factor: Value) -> Value:
        above = hlo.conjugate(hlo.part_at(factor, -1, first, _BLOCK))
        above = hlo.select(hlo.iota([size, 1], 0, np.int32) < first, above, 0)
        known = hlo.matmul(above, factor, transpose_lhs=True)
        return _factor_rows(hlo.part_at(source, -2, first, _BLOCK) - known, first)

    if _is_large(size):
        factor = _by_blocks(size, hlo.full_like(a, 0), rows_from)
    else:
        factor = _factor_rows(source, 0)
    return hlo.transpose_matrices(factor) if lower else factor


def _substituted(a: Value, b: Value, lower: bool, unit_diagonal: bool) -> Value:
    size = a.shape[-1]

    def substitute(step: Value, solution: Value) -> list[Value]:
        number = step if lower else size - 1 - step
        row, columns = hlo.element_at(a, -2, number), hlo.iota([size], 0, np.int32)
        solved = hlo.select(columns < number if lower else columns > number, row, 0)
        rest = hlo.element_at(b, -2, number) - hlo.matmul(solved, solution)
        if not unit_diagonal:
            rest /= hlo.element_at(row, -1, number)
        return [hlo.with_element_at(solution, -2, number, rest)]

    return hlo.for_loop(size, [hlo.full_like(b, 0)], substitute)[0]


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

    def rows_from(first: Value, solution: Value) -> Value:
        rows, columns = hlo.part_at(a, -2, first, _BLOCK), hlo.iota([size], 0, np.int32)
        solved = hlo.select(columns < first if lower else columns >= first + _BLOCK, rows, 0)
        rest = hlo.part_at(wanted, -2, first, _BLOCK) - hlo.matmul(solved, solution)
        return _substituted(hlo.part_at(rows, -1, first, _BLOCK), rest, lower, unit_diagonal)

    if _is_large(size):
        solution = _by_blocks(size, hlo.full_like(wanted, 0), rows_from, lower)
    else:
        solution = _substituted(a, wanted, lower, unit_diagonal)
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
