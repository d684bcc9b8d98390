"""Least squares, banded systems, and square roots of matrices."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.matrices import (
    adjoint_of,
    coordinates,
    diagonal,
    identity_like,
    matrix_size,
)
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.eigenvalues import schur, svd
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
    if b.rank < 2 or b.shape[-2] != size:
        raise InvalidModelError(f"cannot solve {bands.type} for {b.type}")
    is_falling, reach = lower == adjoint, count - 1
    rows, steps = coordinates(size, count)
    # Each row's window of unknowns ends with its own, or starts with it if the solving goes up.
    columns = rows + steps - (0 if is_falling else reach)
    is_inside = (columns >= 0) & (columns < size)
    rows, columns = (columns, rows) if adjoint else (rows, columns)
    band = rows - columns + (0 if lower else reach)
    flat = hlo.reshape(bands, [*bands.shape[:-2], count * size])
    a = hlo.select(is_inside, hlo.take(flat, band * size + rows, -1), 0)
    a, own = hlo.conjugate(a) if adjoint else a, 0 if is_falling else reach

    def substitute(step: Value, x: Value) -> list[Value]:
        number = size - 1 - step if is_falling else step
        row = hlo.element_at(a, -2, number)
        known = hlo.matmul(
            hlo.select(hlo.equal(steps, own), 0, row), hlo.part_at(x, -2, number, count)
        )
        found = (hlo.element_at(b, -2, number) - known) / hlo.slice_axis(row, -1, own, own + 1)
        return [hlo.with_element_at(x, -2, number + own, found)]

    batch = hlo.common_shape(bands.shape[:-2], b.shape[:-2])
    [x] = hlo.for_loop(
        size, [hlo.full([*batch, size + reach, b.shape[-1]], 0, b.dtype)], substitute
    )
    return hlo.slice_axis(x, -2, own, own + size)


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
    is_finite = hlo.reduce_all(hlo.is_finite(abs(a)), [-2, -1], keep_dims=True)
    triangle, basis = schur(hlo.select(is_finite, a, 0))
    rows, columns = coordinates(size, size)
    roots = hlo.sqrt(diagonal(triangle))
    sums = hlo.expand_dims(roots, -1) + hlo.expand_dims(roots, -2)

    def add_diagonal(number: Value, root: Value, flipped: Value) -> list[Value]:
        """Needs one diagonal of the square. `flipped` has each column's elements side by side."""
        partners = hlo.iota([size], 0, np.int32) + number + 1
        known = hlo.reduce_sum(root * hlo.take(flipped, partners, -2), [-1], keep_dims=True)
        places = hlo.broadcast_to(hlo.expand_dims(partners, -1), known.shape)
        rest = hlo.take_in_rows(triangle, places) - known
        found = hlo.select(hlo.equal(rest, 0), 0, rest / hlo.take_in_rows(sums, places))
        return [
            hlo.select(hlo.equal(columns - rows, number + 1), found, root),
            hlo.select(
                hlo.equal(rows - columns, number + 1), hlo.transpose_matrices(found), flipped
            ),
        ]

    first = hlo.select(hlo.equal(rows, columns), hlo.expand_dims(roots, -1), 0)
    root, _ = hlo.for_loop(size - 1, [first, first], add_diagonal)
    root = hlo.select(is_finite, hlo.matmul(basis, hlo.matmul(root, adjoint_of(basis))), np.nan)
    if a.dtype.kind == "c":
        return root
    # A negative eigenvalue leaves no real root.
    real, imaginary = (hlo.reduce_max(abs(x), [-2, -1], True) for x in (root, hlo.imag(root)))
    return hlo.select(imaginary > real * np.finfo(a.dtype).eps ** 0.5, np.nan, hlo.real(root))
