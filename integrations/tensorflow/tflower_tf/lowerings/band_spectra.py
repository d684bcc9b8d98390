"""Eigenvalues and eigenvectors of real tridiagonal matrices, and of a bidiagonal one's square.

Each works on all values at once, so its steps are few, and are whole rows or matrices.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tflower_compiler.expr.sizes import is_symbolic
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.matrices import coordinates, identity_like, places_in_row
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings.reflections import Bands

_PARTS = 4
_SMALLEST_IN_PARTS = 128
"""A larger matrix is first solved in parts. A judgement: a smaller one is not worth their code."""
_FAR = 16
"""Beyond any eigenvalue of bands whose elements are at most 1, and of their square."""


def _largest(bands: Bands) -> Value:
    return hlo.reduce_max(hlo.maximum(*map(abs, bands)), [-1], keep_dims=True)


def _normalized(bands: Bands) -> Bands:
    largest = _largest(bands)
    return Bands(*(band / hlo.select(largest > 0, largest, 1) for band in bands))


def _shifted(row: Value) -> Value:
    """Each element one place later."""
    return hlo.pad_axis(row, 0, -1, 1, -1)


def _bisected(is_below: Callable[[Value], Value], low: Value, high: Value) -> Value:
    """Finds the number that `is_below` others, to full precision if `low` is positive.

    Else it is only as precise as the bounds are. The first steps then find no exponent.
    """
    limits = np.finfo(low.dtype)

    def middle_of(low: Value, high: Value) -> Value:
        is_wide = (low > 0) & (high > 2 * low)
        return hlo.select(is_wide, hlo.sqrt(abs(low)) * hlo.sqrt(abs(high)), (low + high) * 0.5)

    def halve(_: Value, low: Value, high: Value) -> list[Value]:
        is_lower = is_below(middle := middle_of(low, high))
        return [hlo.select(is_lower, low, middle), hlo.select(is_lower, middle, high)]

    return middle_of(*hlo.for_loop(limits.nexp + limits.nmant + 1, [low, high], halve))


def _least_pivot(dtype: np.dtype) -> float:
    return math.sqrt(np.finfo(dtype).tiny)


def _ranked_eigenvalues(bands: Bands, ranks: Value, low: float) -> Value:
    """Those with so many below them, for normalized bands, by the signs of Sturm's sequence."""
    least, squares = _least_pivot(bands.main.dtype), _shifted(bands.side * bands.side)
    shape = (*bands.main.shape[:-1], ranks.shape[-1])

    def is_below(bounds: Value) -> Value:
        def eliminate(number: Value, pivots: Value, counts: Value) -> list[Value]:
            main, square = (hlo.element_at(x, -1, number) for x in (bands.main, squares))
            pivots = main - bounds - square / pivots
            pivots = hlo.select(abs(pivots) < least, -least, pivots)
            return [pivots, counts + hlo.convert(pivots < 0, np.int32)]

        initial = [hlo.full_like(bounds, 1), hlo.full(shape, 0, np.int32)]
        return hlo.for_loop(bands.main.shape[-1], initial, eliminate)[1] > ranks

    # Gershgorin's discs reach no further than 3.
    return _bisected(is_below, *(hlo.full(shape, x, bands.main.dtype) for x in (low, 4)))


def eigenvalues(tridiagonal: Bands) -> Value:
    """A rising row."""
    ranks = places_in_row(tridiagonal.main.shape[-1])
    return _ranked_eigenvalues(_normalized(tridiagonal), ranks, -4) * _largest(tridiagonal)


def singular_values(bidiagonal: Bands) -> Value:
    """A falling row. With their negatives, they are the eigenvalues of Golub and Kahan's bands."""
    *batch, size = bidiagonal.main.shape
    side = hlo.reshape(hlo.stack(_normalized(bidiagonal), -1), [*batch, 2 * size])
    least, ranks = _least_pivot(side.dtype), 2 * size - 1 - places_in_row(size)
    values = _ranked_eigenvalues(Bands(hlo.full_like(side, 0), side), ranks, least)
    return hlo.select(values < 4 * least, 0, values) * _largest(bidiagonal)


class _Spectra(NamedTuple):
    """Those of the blocks on a diagonal: a row of values, and a column of `vectors` for each."""

    values: Value
    vectors: Value


def _with_rank_one(values: Value, z: Value, blocks: Value) -> _Spectra:
    """The spectra of `diag(values) + z z*` in each block, which `blocks` numbers in a row.

    Each root of the secular equation is found as its distance from the nearest of `values`. The
    vectors are orthogonal because `z` is then made to fit those roots, as Gu and Eisenstat showed.
    Nothing is deflated: equal values count as a little apart, and `z` as nowhere zero.
    """
    eps, size, flip = float(np.finfo(z.dtype).eps), z.shape[-1], hlo.transpose_matrices
    spacing = eps * eps / hlo.convert(hlo.reduce_max(places_in_row(size)) + 1, z.dtype)
    rows, columns = coordinates(size, size)
    is_mate = hlo.equal(flip(blocks), blocks)
    squares = flip(hlo.maximum(z * z, (eps / 4) ** 2))

    def total(terms: Value) -> Value:
        return hlo.reduce_sum(terms, [-2], keep_dims=True)

    precedes = (flip(values) < values) | (hlo.equal(flip(values), values) & (rows < columns))
    ranks = total(hlo.convert(is_mate & precedes, z.dtype))

    def distances(origins: Value, origin_ranks: Value) -> Value:
        """From each origin to each value."""
        apart = (flip(values) - origins) + (flip(ranks) - origin_ranks) * spacing
        return hlo.select(is_mate, apart, eps**-3)

    is_next = is_mate & hlo.equal(flip(ranks), ranks + 1)
    following = total(hlo.select(is_next, flip(values), 0))
    is_last = ~hlo.reduce_any(is_next, [-2], keep_dims=True)
    reach = 2 * total(hlo.select(is_mate, squares, 0))
    half = hlo.select(is_last, reach, (following - values + spacing) * 0.5)
    between = distances(values, ranks)
    is_near = is_last | (1 + total(squares / (between - half)) > 0)
    origins, direction = (
        hlo.select(is_near, values, following),
        hlo.select(is_near, hlo.full_like(z, 1), -1),
    )
    poles = distances(origins, hlo.select(is_near, ranks, ranks + 1))

    def is_below(offsets: Value) -> Value:
        return direction * (1 + total(squares / (poles - direction * offsets))) > 0

    offsets = _bisected(is_below, hlo.full_like(z, np.finfo(z.dtype).tiny * 4), half)
    gaps = poles - direction * offsets
    is_own = hlo.equal(rows, columns)
    ratios = hlo.reduce_product(hlo.select(is_mate & ~is_own, gaps / between, 1), [-1], True)
    own = hlo.reduce_sum(hlo.select(is_own, gaps, 0), [-1], keep_dims=True)
    fitted = hlo.sqrt(abs(ratios)) * hlo.sqrt(abs(own))
    vectors = hlo.select(flip(z) < 0, -fitted, fitted) * hlo.select(is_mate, offsets / gaps, 0)
    return _Spectra(origins + direction * offsets, vectors * hlo.rsqrt(total(vectors * vectors)))


def _merged(spectra: _Spectra, width: int, main: Value, before: Value) -> _Spectra:
    """Joins neighbouring blocks of `width` until one is left.

    Where a block starts at `k`, that adds the square of the row with `main[k - 1]` and `before[k]`.
    """
    size = main.shape[-1]
    places = places_in_row(size)

    def join(width: Value, values: Value, vectors: Value) -> list[Value]:
        inside = hlo.remainder(places, 2 * width)
        row = hlo.select(hlo.equal(inside, width - 1) & (places < size - 1), main, 0)
        row = hlo.select(hlo.equal(inside, width), before, row)
        values, turn = _with_rank_one(values, hlo.matmul(row, vectors), places - inside)
        return [2 * width, values, hlo.matmul(vectors, turn)]

    initial = [hlo.constant(width, np.int32), *spectra]
    return _Spectra(*hlo.while_loop(initial, lambda width, *_: width < size, join)[1:])


def _vectors(base: Value, bidiagonal: Bands) -> Value:
    """The eigenvectors of `diag(base) + b* b`, by divide and conquer. `b` lacks its last row."""
    *batch, _, size = base.shape
    main, before = bidiagonal.main, _shifted(bidiagonal.side)
    if is_symbolic(size) or size < _SMALLEST_IN_PARTS:
        return _merged(_Spectra(base, identity_like(base, size, size)), 1, main, before).vectors
    part = -(-size // _PARTS)
    whole, main = part * _PARTS, hlo.slice_axis(main, -1, 0, size - 1)
    base, main, before = (
        hlo.pad_axis(row, filler, -1, 0, whole - row.shape[-1])
        for row, filler in ((base, _FAR), (main, 0), (before, 0))
    )
    values, *rows = (hlo.reshape(row, [*batch, _PARTS, 1, part]) for row in (base, main, before))
    values, vectors = _merged(_Spectra(values, identity_like(values, part, part)), 1, *rows)
    is_own = hlo.constant(np.eye(_PARTS, dtype=bool).reshape(_PARTS, 1, _PARTS, 1))
    vectors = hlo.reshape(
        hlo.select(is_own, hlo.expand_dims(vectors, -2), 0), [*batch, whole, whole]
    )
    vectors = _merged(
        _Spectra(hlo.reshape(values, base.shape), vectors), part, main, before
    ).vectors
    return hlo.slice_axis(hlo.slice_axis(vectors, -2, 0, size), -1, 0, size)


def eigenvectors(tridiagonal: Bands) -> Value:
    """Columns, in no order."""
    main, side = _normalized(tridiagonal)
    roots = hlo.sqrt(abs(side))
    rows = Bands(roots, hlo.select(side < 0, -roots, roots))
    return _vectors(main - abs(side) - _shifted(abs(side)), rows)


def right_singular_vectors(bidiagonal: Bands) -> Value:
    """Columns, in no order. No square is subtracted from another, so small values lose nothing."""
    main, _ = rows = _normalized(bidiagonal)
    is_last = hlo.equal(places_in_row(main.shape[-1]), main.shape[-1] - 1)
    return _vectors(hlo.select(is_last, main * main, 0), rows)
