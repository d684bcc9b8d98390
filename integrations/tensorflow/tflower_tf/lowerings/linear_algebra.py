"""Factorizations of batches of matrices, and the systems and determinants that they give."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import typical
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.matrices import (
    adjoint_of,
    coordinates,
    diagonal,
    identity_like,
    matrix_size,
    scaled,
)
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.reflections import triangularized
from tflower_tf.lowerings.registry import lowers

_PANEL = 32
"""How many columns a large elimination clears before one product brings the rest up to date.

A judgement: the panel of a few thousand rows then stays in a second-level cache.
"""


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


def _eliminate_panel(panel: Value, first: Value | int, sign: Value) -> _Elimination:
    """Gaussian elimination with partial pivoting. The diagonal starts in the row `first`."""
    height, width = matrix_size(panel)
    rows, columns = coordinates(height, width)

    def clear_column(number: Value, matrix: Value, order: Value, sign: Value) -> list[Value]:
        top = number + first
        weights = hlo.select(rows < top, -1, abs(hlo.element_at(matrix, -1, number)))
        is_passed_over = weights < hlo.reduce_max(weights, [-2], keep_dims=True)
        best = hlo.reduce_min(hlo.select(is_passed_over | (rows < top), height, rows), [-2])
        places = hlo.iota([height], 0, np.int32)
        swap = hlo.select(hlo.equal(places, best), top, places)
        swap = hlo.select(hlo.equal(places, top), best, swap)
        matrix = _take_rows(matrix, swap)
        row = hlo.element_at(matrix, -2, top)
        pivot = hlo.element_at(row, -1, number)
        ratios = hlo.element_at(matrix, -1, number) / hlo.select(hlo.equal(pivot, 0), 1, pivot)
        cleared = hlo.select(columns > number, matrix - ratios * row, ratios)
        return [
            hlo.select((rows > top) & (columns >= number), cleared, matrix),
            hlo.take_in_rows(order, swap),
            hlo.select(hlo.reshape(hlo.equal(best, top), sign.shape), sign, -sign),
        ]

    initial = [panel, hlo.iota(panel.shape[:-1], -1, np.int32), sign]
    return _Elimination(*hlo.for_loop(width, initial, clear_column))


def _eliminate(a: Value) -> _Elimination:
    size, sign = hlo.require_square(a), hlo.full(a.shape[:-2], 1, a.dtype)
    if typical(size) <= 3 * _PANEL:
        return _eliminate_panel(a, 0, sign)
    count = (size + _PANEL - 1) // _PANEL
    rows, columns = coordinates(whole := count * _PANEL, whole)
    for axis in -2, -1:
        a = hlo.pad_axis(a, 0, axis, 0, whole - size)

    def clear_panel(number: Value, matrix: Value, order: Value, sign: Value) -> list[Value]:
        first, end = number * _PANEL, (number + 1) * _PANEL
        panel, swap, sign = _eliminate_panel(hlo.part_at(matrix, -1, first, _PANEL), first, sign)
        matrix = hlo.with_element_at(_take_rows(matrix, swap), -1, first, panel)
        corner, old = (hlo.part_at(x, -2, first, _PANEL) for x in (panel, matrix))
        upper = hlo.triangular_solve(corner, old, lower=True, unit_diagonal=True)
        matrix = hlo.with_element_at(matrix, -2, first, hlo.select(columns >= end, upper, old))
        cleared = matrix - hlo.matmul(panel, upper)
        is_open = (rows >= end) & (columns >= end)
        return [hlo.select(is_open, cleared, matrix), hlo.take_in_rows(order, swap), sign]

    padded = hlo.select(hlo.equal(rows, columns) & (rows >= size), 1, a)
    initial = [padded, hlo.iota(a.shape[:-1], -1, np.int32), sign]
    factors, order, sign = hlo.for_loop(count, initial, clear_panel)
    factors = hlo.slice_axis(hlo.slice_axis(factors, -2, 0, size), -1, 0, size)
    return _Elimination(factors, hlo.slice_axis(order, -1, 0, size), sign)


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
    """The product of the pivots, or through logarithms where a part of it could leave the range."""
    factors, _, sign = _eliminate(a)
    pivots = diagonal(factors)
    logarithms = hlo.log(abs(pivots))
    is_safe = hlo.reduce_sum(abs(logarithms), [-1]) < -math.log(np.finfo(a.dtype).tiny)
    size = hlo.exponential(hlo.reduce_sum(logarithms, [-1]))
    extreme = scaled(sign * hlo.reduce_product(hlo.sign(pivots), [-1]), size)
    return hlo.select(is_safe, sign * hlo.reduce_product(pivots, [-1]), extreme)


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
    height, _ = matrix_size(a)
    reflections, r = triangularized(a)
    kept = height if full_matrices else r.shape[-2]
    q = reflections.times(identity_like(a, height, kept))
    return [q, hlo.pad_axis(r, 0, -2, 0, kept - r.shape[-2])]
