"""Least squares, banded systems, and square roots of matrices."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.eigenvalues import schur, svd
from tflower_tf.lowerings.linear_algebra import (
    adjoint_of,
    coordinates,
    diagonal,
    identity_like,
    matrix_size,
    triangular_solve,
)
from tflower_tf.lowerings.registry import lowers


def _through_singular_values(a: Value, b: Value) -> Value:
    """The least solution, for any rank. Values that are lost in rounding count as zero."""
    values, u, v = svd(a)
    sizes = hlo.real(values)
    noise = hlo.reduce_max(sizes, [-1], keep_dims=True) * np.finfo(a.dtype).eps * max(a.shape[-2:])
    gains = hlo.select(sizes > noise, 1 / values, 0)
    return hlo.matmul(v, hlo.expand_dims(gains, -1) * hlo.matmul(adjoint_of(u), b))


@lowers("tf.MatrixSolveLs")
@hlo.widened
def least_squares(a: Value, b: Value, penalty: Value, *, fast: bool = True) -> Value:
    """Solves the normal equations. With more unknowns than rows, the least solution."""
    if not fast:
        return _through_singular_values(a, b)
    height, width = matrix_size(a)
    size, flipped = min(height, width), adjoint_of(a)
    gram = hlo.matmul(flipped, a) if height >= width else hlo.matmul(a, flipped)
    factor = hlo.cholesky(gram + identity_like(a, size, size) * hlo.convert(penalty, a.dtype))
    hlo.check(hlo.real(diagonal(factor)) > 0, "the matrix is rank deficient or ill-conditioned")
    halfway = hlo.triangular_solve(factor, hlo.matmul(flipped, b) if height >= width else b, True)
    solution = hlo.triangular_solve(factor, halfway, lower=True, adjoint=True)
    return solution if height >= width else hlo.matmul(flipped, solution)


@lowers("tf.BandedTriangularSolve")
def banded_solve(bands: Value, b: Value, *, lower: bool = True, adjoint: bool = False) -> Value:
    """The highest band comes first. Each element stands in the column of its row in the matrix."""
    count, size = matrix_size(bands)
    rows, columns = coordinates(size, size)
    band = rows - columns if lower else rows - columns + (count - 1)
    flat = hlo.reshape(bands, [*bands.shape[:-2], count * size])
    a = hlo.select((band >= 0) & (band < count), hlo.take(flat, band * size + rows, -1), 0)
    return triangular_solve(a, b, lower=lower, adjoint=adjoint)


@lowers("tf.TridiagonalSolve")
def tridiagonal_solve(
    diagonals: Value, b: Value, *, partial_pivoting: bool = True, perturb_singular: bool = False
) -> Value:
    """Gaussian elimination on rows of three coefficients and the right-hand sides."""
    if perturb_singular:
        raise ir.Declined("perturb_singular has no lowering")
    size, count = matrix_size(b)
    if diagonals.shape != (*b.shape[:-2], 3, size):
        raise InvalidModelError(f"{diagonals.type} are not three diagonals for {b.type}")
    if b.size == 0:
        return b
    is_corner = (np.arange(size)[:, None] + np.arange(3) - 1) // size != 0
    bands = hlo.reverse(hlo.transpose_matrices(diagonals), [-1])
    equations = hlo.concatenate([hlo.select(hlo.constant(is_corner), 0, bands), b], -1)

    def part(row: Value, start: int, end: int) -> Value:
        return hlo.slice_axis(row, -1, start, end)

    def without_first(row: Value) -> Value:
        return hlo.concatenate(
            [hlo.pad_axis(part(row, 1, 3), 0, -1, 0, 1), part(row, 3, 3 + count)], -1
        )

    def eliminate(number: Value, row: Value, pivots: Value) -> list[Value]:
        below = hlo.element_at(equations, -2, number + 1)
        if partial_pivoting:
            swaps = abs(part(below, 0, 1)) > abs(part(row, 0, 1))
            row, below = hlo.select(swaps, below, row), hlo.select(swaps, row, below)
        rest = below - row * (part(below, 0, 1) / part(row, 0, 1))
        return [without_first(rest), hlo.with_element_at(pivots, -2, number, row)]

    first = without_first(hlo.slice_axis(equations, -2, 0, 1))
    last, pivots = hlo.for_loop(size - 1, [first, equations], eliminate)
    pivots = hlo.with_element_at(pivots, -2, size - 1, last)

    def substitute(step: Value, near: Value, far: Value, x: Value) -> list[Value]:
        row = hlo.element_at(pivots, -2, size - 1 - step)
        rest = part(row, 3, 3 + count) - part(row, 1, 2) * near - part(row, 2, 3) * far
        found = rest / part(row, 0, 1)
        return [found, near, hlo.with_element_at(x, -2, size - 1 - step, found)]

    nothing = hlo.full((*b.shape[:-2], 1, count), 0, b.dtype)
    *_, x = hlo.for_loop(size, [nothing, nothing, b], substitute)
    is_singular = hlo.reduce_any(hlo.equal(part(pivots, 0, 1), 0), [-2], keep_dims=True)
    return hlo.select(is_singular, np.nan, x)


@lowers("tf.MatrixSquareRoot")
@hlo.widened
def square_root(a: Value) -> Value:
    """Björck and Hammarling's method: the root of a Schur form, a diagonal at a time."""
    size = hlo.require_square(a)
    triangle, basis = schur(a)
    rows, columns = coordinates(size, size)
    roots = hlo.sqrt(diagonal(triangle))
    sums = hlo.expand_dims(roots, -1) + hlo.expand_dims(roots, -2)

    def add_diagonal(number: Value, root: Value) -> list[Value]:
        rest = triangle - hlo.matmul(root, root)
        is_found = hlo.equal(columns - rows, number + 1) & hlo.not_equal(rest, 0)
        return [hlo.select(is_found, rest / sums, root)]

    first = hlo.select(hlo.equal(rows, columns), hlo.expand_dims(roots, -1), 0)
    [root] = hlo.for_loop(size - 1, [first], add_diagonal)
    root = hlo.matmul(basis, hlo.matmul(root, adjoint_of(basis)))
    if a.dtype.kind == "c":
        return root
    # A negative eigenvalue leaves no real root.
    real, imaginary = (hlo.reduce_max(abs(x), [-2, -1], True) for x in (root, hlo.imag(root)))
    return hlo.select(imaginary > real * np.finfo(a.dtype).eps ** 0.5, np.nan, hlo.real(root))
