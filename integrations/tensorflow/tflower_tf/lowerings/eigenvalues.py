"""Singular values, and the eigenvalues of self-adjoint matrices, with their vectors."""

from __future__ import annotations

import numpy as np

from tflower_compiler.stablehlo import chlo, hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings.linear_algebra import (
    adjoint_of,
    coordinates,
    diagonal,
    identity_like,
    matrix_size,
    qr,
)
from tflower_tf.lowerings.registry import lowers

_MOST_SWEEPS = 30


def _column_products(x: Value, y: Value) -> Value:
    return hlo.reduce_sum(hlo.conjugate(x) * y, [-2], keep_dims=True)


def _take_columns(x: Value, columns: Value) -> Value:
    return hlo.take(x, columns, -1, batch_rank=x.rank - 2)


def _largest_element(x: Value) -> Value:
    """What to divide each matrix by, so that squares neither overflow nor vanish."""
    largest = hlo.reduce_max(abs(x), [-2, -1], keep_dims=True)
    return hlo.convert(hlo.select(largest > 0, largest, 1), x.dtype)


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
        return (calm < width) & (number < _MOST_SWEEPS * width)

    zero, scaled = hlo.constant(0, np.int32), a / _largest_element(a)
    return hlo.while_loop([zero, zero, scaled, identity_like(a, width, width)], is_open, rotate)[3]


@lowers("tf.Svd")
@hlo.widened
def svd(a: Value, *, compute_uv: bool = True, full_matrices: bool = False) -> list[Value]:
    height, width = matrix_size(a)
    if height < width:
        values, v, u = svd(adjoint_of(a), compute_uv=compute_uv, full_matrices=full_matrices)
        return [values, u, v]
    v, scale = _orthogonalizer(a), _largest_element(a)
    columns = hlo.matmul(a / scale, v)
    lengths = hlo.sqrt(hlo.real(hlo.take(_column_products(columns, columns), 0, -2)))
    lengths, order = chlo.top_k(lengths, width)
    values = hlo.convert(lengths, a.dtype) * hlo.take(scale, 0, -2)
    if not compute_uv:
        return [values, *[hlo.full([0], 0, a.dtype)] * 2]
    # QR normalizes the columns, and makes up the ones that are zero or missing.
    q, r = qr(_take_columns(columns, order), full_matrices=full_matrices)
    signs = hlo.sign(diagonal(r))
    u = q * hlo.expand_dims(hlo.select(hlo.equal(signs, 0), 1, signs), -2)
    return [values, u, _take_columns(v, order)]


@lowers("tf.SelfAdjointEigV2")
@hlo.widened
def self_adjoint_eigenvalues(a: Value, *, compute_v: bool = True) -> list[Value]:
    """Reads the lower triangle. A shift makes it definite, so its singular vectors will do."""
    size = hlo.require_square(a)
    rows, columns = coordinates(size, size)
    whole = hlo.select(rows >= columns, a, adjoint_of(a))
    reach = hlo.reduce_max(hlo.reduce_sum(abs(whole), [-1], keep_dims=True), [-2], keep_dims=True)
    v = _orthogonalizer(whole + identity_like(a, size, size) * hlo.convert(reach * 1.25, a.dtype))
    values = hlo.real(hlo.take(_column_products(v, hlo.matmul(whole, v)), 0, -2))
    negated, order = chlo.top_k(-values, size)
    vectors = _take_columns(v, order) if compute_v else hlo.full([0], 0, a.dtype)
    return [hlo.convert(-negated, a.dtype), vectors]
