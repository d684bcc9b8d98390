"""Least squares, banded systems, and square roots of matrices."""

from __future__ import annotations

import math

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
    # The systems lie side by side in the last axis, so that vectors take several at once.
    systems = math.prod(b.shape[:-2])
    bands = hlo.transpose(hlo.reshape(diagonals, [systems, 3, size]), [2, 1, 0])
    sides = hlo.transpose(hlo.reshape(b, [systems, size, count]), [1, 2, 0])

    def part(rows: Value, start: int, end: int | None = None) -> Value:
        return hlo.slice_axis(rows, 1, start, start + 1 if end is None else end)

    def later(rows: Value) -> Value:
        return hlo.pad_axis(rows, 0, 0, -1, 1)

    # An equation has the coefficients of two unknowns and its right-hand sides. That of the unknown
    # before them is in `lower`, for the equation that follows.
    upper = hlo.pad_axis(hlo.slice_axis(part(bands, 0), 0, 0, size - 1), 0, 0, 0, 1)
    equations, lower = hlo.concatenate([part(bands, 1), upper, sides], 1), later(part(bands, 2))
    following, columns = later(equations), hlo.iota([2 + count, 1], 0, np.int32)

    def pivoted(open_: Value, lower: Value, below: Value) -> list[Value]:
        """The pivot and the rest of its equation, and then the same of the other equation."""
        rest = hlo.select(columns < 2, hlo.select(columns < 1, part(open_, 1), 0), open_)
        own, other = [part(open_, 0), rest], [lower, below]
        if not partial_pivoting:
            return own + other
        swaps = abs(lower) > abs(own[0])
        return [hlo.select(swaps, x, y) for x, y in zip(other + own, own + other, strict=True)]

    def eliminate(number: Value, reduced: Value) -> list[Value]:
        rows = (hlo.element_at(x, 0, number) for x in (reduced, lower, following))
        pivot, rest, first, other = pivoted(*rows)
        return [hlo.with_element_at(reduced, 0, number + 1, other - rest * (first / pivot))]

    [reduced] = hlo.for_loop(size - 1, [equations], eliminate)
    pivots, rests, *_ = pivoted(reduced, lower, following)

    def substitute(step: Value, x: Value) -> list[Value]:
        number = size - 1 - step
        row, near, far = (hlo.element_at(y, 0, number + n) for n, y in enumerate([rests, x, x]))
        rest = part(row, 2, 2 + count) - part(row, 0) * near - part(row, 1) * far
        return [hlo.with_element_at(x, 0, number, rest / hlo.element_at(pivots, 0, number))]

    [x] = hlo.for_loop(size, [hlo.full([size + 2, count, systems], 0, b.dtype)], substitute)
    is_singular = hlo.reduce_any(hlo.equal(pivots, 0), [0], keep_dims=True)
    x = hlo.select(is_singular, np.nan, hlo.slice_axis(x, 0, 0, size))
    return hlo.reshape(hlo.transpose(x, [2, 0, 1]), b.shape)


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
