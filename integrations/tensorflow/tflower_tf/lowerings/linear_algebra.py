"""Factorizations of batches of matrices, and the systems and determinants that they give."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.registry import lowers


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


def _take_rows(x: Value, rows: Value) -> Value:
    return hlo.take(x, rows, -2, batch_rank=x.rank - 2)


@lowers("tf.Cholesky")
def cholesky(a: Value) -> Value:
    """The lower triangle is all NaN for a matrix that is not positive definite."""
    factor = hlo.cholesky(a)
    is_definite = hlo.reduce_all(hlo.real(diagonal(factor)) > 0, [-1])
    factor = hlo.select(hlo.reshape(is_definite, (*a.shape[:-2], 1, 1)), factor, np.nan)
    rows, columns = coordinates(*a.shape[-2:])
    return hlo.select(rows >= columns, factor, 0)


@lowers("tf.MatrixTriangularSolve")
def triangular_solve(a: Value, b: Value, *, lower: bool = True, adjoint: bool = False) -> Value:
    batch = hlo.common_shape(a.shape[:-2], b.shape[:-2])
    a, b = (hlo.broadcast_to(x, (*batch, *matrix_size(x))) for x in (a, b))
    return hlo.triangular_solve(a, b, lower, adjoint)


class _Elimination(NamedTuple):
    """Row `n` of `L @ U` is row `order[n]` of the matrix. `factors` holds both but L's ones."""

    factors: Value
    order: Value
    sign: Value


def _eliminate(a: Value) -> _Elimination:
    """Gaussian elimination with partial pivoting."""
    size = hlo.require_square(a)
    rows, columns = coordinates(size, size)

    def clear_column(number: Value, matrix: Value, order: Value, sign: Value) -> list[Value]:
        weights = hlo.select(rows < number, -1, abs(hlo.element_at(matrix, -1, number)))
        is_passed_over = weights < hlo.reduce_max(weights, [-2], keep_dims=True)
        best = hlo.reduce_min(hlo.select(is_passed_over | (rows < number), size, rows), [-2])
        places = hlo.iota([size], 0, np.int32)
        swap = hlo.select(hlo.equal(places, best), number, places)
        swap = hlo.select(hlo.equal(places, number), best, swap)
        matrix = _take_rows(matrix, swap)
        row = hlo.element_at(matrix, -2, number)
        pivot = hlo.element_at(row, -1, number)
        ratios = hlo.element_at(matrix, -1, number) / hlo.select(hlo.equal(pivot, 0), 1, pivot)
        cleared = hlo.select(columns > number, matrix - ratios * row, ratios)
        return [
            hlo.select((rows > number) & (columns >= number), cleared, matrix),
            hlo.take_in_rows(order, swap),
            hlo.select(hlo.reshape(hlo.equal(best, number), sign.shape), sign, -sign),
        ]

    initial = [a, hlo.iota(a.shape[:-1], -1, np.int32), hlo.full(a.shape[:-2], 1, a.dtype)]
    return _Elimination(*hlo.for_loop(size, initial, clear_column))


def _eliminate_invertible(a: Value) -> _Elimination:
    elimination = _eliminate(a)
    hlo.check(hlo.not_equal(diagonal(elimination.factors), 0), "the input is not invertible")
    return elimination


@lowers("tf.Lu")
@hlo.widened
def lu(a: Value, *, op: ir.Op) -> list[Value]:
    factors, order, _ = _eliminate_invertible(a)
    return [factors, hlo.convert(order, op.types[1].dtype)]


@lowers("tf.MatrixSolve")
@hlo.widened
def solve(a: Value, b: Value, *, adjoint: bool = False) -> Value:
    if a.shape[:-1] != b.shape[:-1]:
        raise InvalidModelError(f"cannot solve {a.type} for {b.type}")
    factors, order, _ = _eliminate_invertible(adjoint_of(a) if adjoint else a)
    halfway = hlo.triangular_solve(factors, _take_rows(b, order), lower=True, unit_diagonal=True)
    return hlo.triangular_solve(factors, halfway, lower=False)


@lowers("tf.MatrixInverse")
def inverse(a: Value, *, adjoint: bool = False) -> Value:
    return solve(a, identity_like(a, *matrix_size(a)), adjoint=adjoint)


@lowers("tf.MatrixDeterminant")
@hlo.widened
def determinant(a: Value) -> Value:
    factors, _, sign = _eliminate(a)
    return sign * hlo.reduce_product(diagonal(factors), [-1])


@lowers("tf.LogMatrixDeterminant")
@hlo.widened
def log_determinant(a: Value) -> list[Value]:
    factors, _, sign = _eliminate(a)
    pivots = diagonal(factors)
    logarithm = hlo.reduce_sum(hlo.log(abs(pivots)), [-1])
    return [sign * hlo.reduce_product(hlo.sign(pivots), [-1]), hlo.convert(logarithm, a.dtype)]


@lowers("tf.Qr")
@hlo.widened
def qr(a: Value, *, full_matrices: bool = False) -> list[Value]:
    """Householder's reflections, with the signs that LAPACK and Eigen choose."""
    height, width = matrix_size(a)
    rank, (rows, columns) = min(height, width), coordinates(height, width)

    def reflect(number: Value, vectors: Value, weights: Value, r: Value) -> list[Value]:
        column = hlo.element_at(r, -1, number)
        head, tail = hlo.element_at(column, -2, number), hlo.select(rows > number, column, 0)
        rest = hlo.reduce_sum(hlo.real(tail * hlo.conjugate(tail)), [-2], keep_dims=True)
        is_done = hlo.equal(rest, 0) & hlo.equal(hlo.imag(head), 0)
        length = hlo.sqrt(rest + abs(head) * abs(head))
        target = hlo.convert(hlo.select(hlo.real(head) < 0, length, -length), a.dtype)
        vector = hlo.select(is_done, 0, tail / (head - target))
        vector = hlo.select(hlo.equal(rows, number), 1, vector)
        weight = hlo.select(is_done, 0, (target - head) / target)
        return [
            hlo.with_element_at(vectors, -1, number, vector),
            hlo.with_element_at(weights, -1, number, weight),
            _reflected(r, vector, hlo.conjugate(weight)),
        ]

    blanks = [hlo.full((*a.shape[:-2], size, rank), 0, a.dtype) for size in (height, 1)]
    vectors, weights, r = hlo.for_loop(rank, [*blanks, a], reflect)

    def undo(step: Value, q: Value) -> list[Value]:
        return [
            _reflected(q, *(hlo.element_at(x, -1, rank - 1 - step) for x in (vectors, weights)))
        ]

    kept = height if full_matrices else rank
    [q] = hlo.for_loop(rank, [identity_like(a, height, kept)], undo)
    return [q, hlo.slice_axis(hlo.select(rows <= columns, r, 0), -2, 0, kept)]


def _reflected(x: Value, vector: Value, weight: Value) -> Value:
    return x - (vector * weight) * hlo.matmul(adjoint_of(vector), x)
