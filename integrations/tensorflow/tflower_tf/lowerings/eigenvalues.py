"""Singular values and eigenvalues, with their vectors."""

from __future__ import annotations

import numpy as np

from tflower_compiler.core.routines import MOST_SWEEPS
from tflower_compiler.expr.sizes import typical
from tflower_compiler.stablehlo import chlo, hlo
from tflower_compiler.stablehlo.expand.matrices import (
    adjoint_of,
    coordinates,
    diagonal,
    from_planes,
    identity_like,
    largest_element,
    matrix_size,
    planes_of,
    scaled,
    take_columns,
)
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings import band_spectra
from tflower_tf.lowerings.linear_algebra import qr
from tflower_tf.lowerings.reflections import bidiagonalized, hessenberg, tridiagonalized
from tflower_tf.lowerings.registry import lowers

_LARGEST_FOR_JACOBI = 8
"""The columns of a matrix. Above that, `benchmarks.ops` finds it faster to go through bands."""


def _is_small(width: int) -> bool:
    return typical(width) <= _LARGEST_FOR_JACOBI or width < 2


def _column_products(x: Value, y: Value) -> Value:
    return hlo.reduce_sum(hlo.conjugate(x) * y, [-2], keep_dims=True)


def _orthogonalizer(a: Value) -> Value:
    """A unitary `v` such that the columns of `a @ v` are orthogonal, by Jacobi's rotations.

    Round `r` rotates each column `i` with column `r - i`, so as many rounds as there are columns
    meet every pair. It ends after that many rounds with nothing to do.
    """
    height, width = matrix_size(a)
    negligible = np.finfo(a.dtype).eps * height**0.5

    def rotate(number: Value, calm: Value, columns: Value, v: Value) -> list[Value]:
        places = hlo.iota([width], 0, np.int32)
        partners = hlo.remainder(number + width - places, width)
        others = hlo.take(columns, partners, -1)
        own, other = (hlo.real(_column_products(x, x)) for x in (columns, others))
        overlap = _column_products(columns, others)
        turns = (abs(overlap) > negligible * hlo.sqrt(own * other)) & hlo.not_equal(
            places, partners
        )
        skew = (other - own) / (2 * abs(overlap))
        size = hlo.select(turns, 1 / (abs(skew) + hlo.sqrt(1 + skew * skew)), 0)
        is_positive = hlo.select(hlo.equal(own, other), places < partners, own < other)
        tangent = hlo.convert(hlo.select(is_positive, size, -size), a.dtype)
        share = tangent * hlo.conjugate(hlo.sign(overlap))
        cosine = hlo.convert(hlo.rsqrt(1 + size * size), a.dtype)
        rotated = [(x - share * hlo.take(x, partners, -1)) * cosine for x in (columns, v)]
        return [number + 1, hlo.select(hlo.reduce_any(turns), 0, calm + 1), *rotated]

    def is_open(number: Value, calm: Value, *_: Value) -> Value:
        return (calm < width) & (number < MOST_SWEEPS * width)

    zero, modest = hlo.constant(0, np.int32), a / largest_element(a)
    return hlo.while_loop([zero, zero, modest, identity_like(a, width, width)], is_open, rotate)[3]


@lowers("tf.Svd")
@hlo.widened
def svd(a: Value, *, compute_uv: bool = True, full_matrices: bool = False) -> list[Value]:
    height, width = matrix_size(a)
    if height < width:
        values, v, u = svd(adjoint_of(a), compute_uv=compute_uv, full_matrices=full_matrices)
        return [values, u, v]
    scale, nothing = largest_element(a), hlo.full([0], 0, a.dtype)
    if _is_small(width):
        v = _orthogonalizer(a)
    else:
        reflections, bands = bidiagonalized(a / scale)
        if not compute_uv:
            values = hlo.convert(band_spectra.singular_values(bands), a.dtype) * scale
            return [hlo.take(values, 0, -2), nothing, nothing]
        v = reflections.times(hlo.convert(band_spectra.right_singular_vectors(bands), a.dtype))
    columns = hlo.matmul(a / scale, v)
    lengths = hlo.sqrt(hlo.real(hlo.take(_column_products(columns, columns), 0, -2)))
    lengths, order = chlo.top_k(lengths, width)
    values = hlo.convert(lengths, a.dtype) * hlo.take(scale, 0, -2)
    if not compute_uv:
        return [values, nothing, nothing]
    # QR normalizes the columns, and makes up the ones that are zero or missing.
    q, r = qr(take_columns(columns, order), full_matrices=full_matrices)
    signs = hlo.sign(diagonal(r))
    u = q * hlo.expand_dims(hlo.select(hlo.equal(signs, 0), 1, signs), -2)
    return [values, u, take_columns(v, order)]


@lowers("tf.SelfAdjointEigV2")
@hlo.widened
def self_adjoint_eigenvalues(a: Value, *, compute_v: bool = True) -> list[Value]:
    """Reads the lower triangle, and the real part of the diagonal."""
    size = hlo.require_square(a)
    rows, columns = coordinates(size, size)
    whole = hlo.select(rows > columns, a, adjoint_of(a))
    whole = hlo.select(hlo.equal(rows, columns), hlo.convert(hlo.real(a), a.dtype), whole)
    whole /= (scale := largest_element(whole))
    if _is_small(size):
        # A shift makes it definite, so that its singular vectors will do.
        reach = hlo.reduce_max(hlo.reduce_sum(abs(whole), [-1], True), [-2], keep_dims=True)
        v = _orthogonalizer(
            whole + identity_like(a, size, size) * hlo.convert(reach * 1.25, a.dtype)
        )
    else:
        reflections, bands = tridiagonalized(whole)
        if not compute_v:
            values = hlo.convert(band_spectra.eigenvalues(bands), a.dtype) * scale
            return [hlo.take(values, 0, -2), hlo.full([0], 0, a.dtype)]
        v = reflections.times(hlo.convert(band_spectra.eigenvectors(bands), a.dtype))
    values = hlo.real(hlo.take(_column_products(v, hlo.matmul(whole, v)), 0, -2))
    negated, order = chlo.top_k(-values, size)
    vectors = take_columns(v, order) if compute_v else hlo.full([0], 0, a.dtype)
    return [hlo.convert(-negated, a.dtype) * hlo.take(scale, 0, -2), vectors]


def schur(a: Value, wants_basis: bool = True) -> list[Value]:
    """A complex upper triangle `t` and a unitary `u` with `a = u t u*`, or else only `t`.

    Then only its diagonal is right.
    """
    size, scale = hlo.require_square(a), largest_element(a)
    dtype, failure = np.result_type(a.dtype, np.complex64), "the eigenvalues cannot be found"
    hlo.check(hlo.is_finite(abs(a)), failure)
    if size < 2:
        return [hlo.convert(a, dtype), hlo.full(a.shape, 1, dtype)][: 1 + wants_basis]
    rows, columns = coordinates(size, size)
    reflections, h = hessenberg(a / scale)
    basis = [adjoint_of(reflections.times(identity_like(a, size, size)))] if wants_basis else []
    planes = hlo.schur_of_hessenberg(planes_of([hlo.select(rows > columns + 1, 0, h), *basis]))
    h, *basis = (hlo.reshape(x, a.shape) for x in from_planes(planes))
    hlo.check((rows <= columns) | hlo.equal(h, 0), failure)
    return [scaled(h, hlo.real(scale)), *map(adjoint_of, basis)]


@lowers("tf.Eig")
def eigenvalues(a: Value, *, compute_v: bool = True) -> list[Value]:
    """In the order of their magnitudes. The vectors have the length 1."""
    triangle, *bases = schur(a, compute_v)
    size, values = a.shape[-1], diagonal(triangle)
    _, order = chlo.top_k(-abs(values), size)
    if not compute_v:
        return [hlo.take_in_rows(values, order), hlo.full([0], 0, values.dtype)]
    triangle /= largest_element(triangle)
    least_gap, own = float(np.finfo(values.dtype).eps), hlo.expand_dims(diagonal(triangle), -2)

    def substitute(step: Value, vectors: Value) -> list[Value]:
        number = size - 1 - step
        row, old = (hlo.element_at(x, -2, number) for x in (triangle, vectors))
        gaps = own - hlo.element_at(row, -1, number)
        found = hlo.matmul(row, vectors) / hlo.select(abs(gaps) < least_gap, least_gap, gaps)
        new = hlo.select(coordinates(size, size)[1] > number, found, old)
        # The vectors of a defective matrix would grow by 1 / eps in each step.
        shrinking = 1 / hlo.maximum(abs(new), 1)
        return [scaled(hlo.with_element_at(vectors, -2, number, new), shrinking)]

    [triangular] = hlo.for_loop(size, [identity_like(triangle, size, size)], substitute)
    vectors = hlo.matmul(bases[0], triangular)
    vectors /= hlo.sqrt(_column_products(vectors, vectors))
    return [hlo.take_in_rows(values, order), take_columns(vectors, order)]
