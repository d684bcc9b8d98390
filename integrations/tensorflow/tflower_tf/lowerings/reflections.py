"""Householder's reflections, which take matrices to triangular, banded and Hessenberg forms.

Vectors are kept as rows, whose elements lie side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tflower_compiler.expr.sizes import any_symbolic, minimum, typical
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.matrices import (
    matrix_size,
    places_in_row,
    scaled,
    squared_size,
)
from tflower_compiler.stablehlo.hlo import Value

_LARGEST_IN_ONE_LOOP = 400
"""A larger matrix goes on with only what is left of it, once a third of its steps are done.

A judgement: each such loop is compiled apart, and a smaller matrix stays in a second-level cache.
"""
_SMALLEST_IN_PLACE = 1024
"""Elements. A judgement: below that, a copy costs less than the other kernels of a step."""

_Step = Callable[[Value, Value], tuple[Value, Sequence[Value]]]


class Reflections(NamedTuple):
    """The product of `I - weight v v*` for each row `v` of `vectors`, the first on the left."""

    vectors: Value
    weights: Value

    def times(self, x: Value) -> Value:
        """All at once, as `I - V T V*`, where the inverse of the triangle `T` is known."""
        weighted = self.weights * hlo.conjugate(self.vectors)
        columns = hlo.transpose_matrices(self.vectors)
        overlaps, along = hlo.matmul(weighted, columns), hlo.matmul(weighted, x)
        shares = hlo.triangular_solve(overlaps, along, lower=False, unit_diagonal=True)
        return x - hlo.matmul(columns, shares)


class Bands(NamedTuple):
    """A real diagonal and the one beside it, each as a row. The second ends with a zero."""

    main: Value
    side: Value


def _picked(row: Value, place: Value) -> Value:
    """Zero for a `place` past the end."""
    return hlo.select(place < row.shape[-1], hlo.element_at(row, -1, place), 0)


def _reflector(x: Value, place: Value) -> tuple[Value, Value, Value]:
    """The vector and weight whose adjoint reflection clears `x` after `place`, and what it leaves
    there, which is real. The signs are those of LAPACK and Eigen.
    """
    places, safe = places_in_row(x.shape[-1]), float(np.finfo(x.dtype).tiny) * 1024
    sizes = hlo.maximum(abs(hlo.real(x)), abs(hlo.imag(x)))
    largest = hlo.reduce_max(hlo.select(places >= place, sizes, 0), [-1], keep_dims=True)
    largest = hlo.clamp(largest, safe, 1 / safe)
    x = scaled(x, 1 / largest)
    head, tail = _picked(x, place), hlo.select(places > place, x, 0)
    rest = hlo.reduce_sum(squared_size(tail), [-1], keep_dims=True)
    is_done = hlo.equal(rest, 0) & hlo.equal(hlo.imag(head), 0)
    length = hlo.sqrt(rest + squared_size(head))
    target = hlo.select(is_done, hlo.real(head), hlo.select(hlo.real(head) < 0, length, -length))
    gap = head - hlo.convert(target, x.dtype)
    vector = hlo.select(hlo.equal(places, place), 1, tail * hlo.select(is_done, 0, 1 / gap))
    weight = hlo.select(is_done, 0, scaled(gap, -1 / target))
    return vector, weight, hlo.convert(target * largest, x.dtype)


def _column(a: Value, number: Value) -> Value:
    return hlo.transpose_matrices(hlo.element_at(a, -1, number))


def _outer(left: Value, right: Value) -> Value:
    return hlo.transpose_matrices(left) * right


def _less(a: Value, decrement: Value) -> Value:
    """A scatter updates a matrix in place, where a loop would copy a difference back."""
    if typical(a.size) < _SMALLEST_IN_PLACE:
        return a - decrement
    whole = hlo.ScatterDimensions(range(a.rank), scatter_dims_to_operand_dims=[a.rank - 1])
    return hlo.scatter(a, hlo.full([1], 0, np.int32), decrement, whole, "subtract", unique=True)


def _steps(a: Value, count: int, axes: Sequence[int | None], step: _Step) -> list[Value]:
    """`step(number, matrix)` gives what to subtract, and a row for each of some tables.

    A row is as long as that table's entry of `axes` is in the matrix, or else has one element.
    Gives the last matrix, and the tables.
    """

    def body(number: Value, matrix: Value, *tables: Value) -> list[Value]:
        decrement, rows = step(number, matrix)
        filled = [hlo.with_element_at(table, -2, number, row) for table, row in zip(tables, rows)]
        return [_less(matrix, decrement), *filled]

    shapes = ((*a.shape[:-2], count, a.shape[axis] if axis else 1) for axis in axes)
    return hlo.for_loop(count, [a, *(hlo.full(shape, 0, a.dtype) for shape in shapes)], body)


def _tables(a: Value, axes: Sequence[int | None], step: _Step) -> list[Value]:
    """As `_steps` along the whole diagonal, if no step needs the rows and columns before it."""
    height, width = matrix_size(a)
    count = minimum(height, width)
    if any_symbolic([height, width]) or count <= _LARGEST_IN_ONE_LOOP:
        return _steps(a, count, axes, step)[1:]
    matrix, *tables = _steps(a, done := count // 3, axes, step)
    rest = hlo.slice_axis(hlo.slice_axis(matrix, -2, done, height), -1, done, width)
    return [
        hlo.concatenate([early, hlo.pad_axis(late, 0, -1, done if axis else 0, 0)], -2)
        for axis, early, late in zip(axes, tables, _tables(rest, axes, step))
    ]


def _bands(main: Value, side: Value) -> Bands:
    return Bands(*(hlo.transpose_matrices(hlo.real(column)) for column in (main, side)))


def _from_the_left(a: Value, number: Value, place: Value) -> tuple[Value, Value, Value, Value]:
    """As `_reflector` for a column. Each row of `a` then loses its share of the last result."""
    vector, weight, target = _reflector(_column(a, number), place)
    return vector, weight, target, hlo.conjugate(weight) * hlo.matmul(hlo.conjugate(vector), a)


def _from_the_right(a: Value, left: Value, lost: Value, vector: Value, weight: Value) -> Value:
    """What `a` loses to a reflection from the left, and then to one from the right."""
    along = hlo.transpose_matrices(hlo.reduce_sum(a * vector, [-1], keep_dims=True))
    along -= left * hlo.reduce_sum(lost * vector, [-1], keep_dims=True)
    return _outer(left, lost) + _outer(weight * along, hlo.conjugate(vector))


def triangularized(a: Value) -> tuple[Reflections, Value]:
    """The `q` and `r` of `a = q r`. Of `r` it gives only the rows on the diagonal."""

    def step(number: Value, matrix: Value) -> tuple[Value, list[Value]]:
        vector, weight, target, lost = _from_the_left(matrix, number, number)
        places = places_in_row(matrix.shape[-1])
        row = hlo.select(places > number, hlo.element_at(matrix, -2, number) - lost, 0)
        row = hlo.select(hlo.equal(places, number), target, row)
        return _outer(vector, lost), [vector, weight, row]

    vectors, weights, r = _tables(a, [-2, None, -1], step)
    return Reflections(vectors, weights), r


def tridiagonalized(a: Value) -> tuple[Reflections, Bands]:
    """The `q` and `t` of `a = q t q*`, for a self-adjoint `a`."""

    def step(number: Value, matrix: Value) -> tuple[Value, list[Value]]:
        row = hlo.element_at(matrix, -2, number)
        vector, weight, target = _reflector(hlo.conjugate(row), number + 1)
        image = weight * hlo.conjugate(hlo.matmul(hlo.conjugate(vector), matrix))
        overlap = hlo.reduce_sum(hlo.conjugate(image) * vector, [-1], keep_dims=True)
        other = image - vector * (0.5 * weight * overlap)
        decrement = _outer(vector, hlo.conjugate(other)) + _outer(other, hlo.conjugate(vector))
        return decrement, [vector, weight, hlo.element_at(row, -1, number), target]

    vectors, weights, main, side = _tables(a, [-1, None, None, None], step)
    return Reflections(vectors, weights), _bands(main, side)


def bidiagonalized(a: Value) -> tuple[Reflections, Bands]:
    """The `p` and the upper `b` of `a = q b p*`, for an `a` that is not wide."""

    def step(number: Value, matrix: Value) -> tuple[Value, list[Value]]:
        left, _, main, lost = _from_the_left(matrix, number, number)
        row = hlo.element_at(matrix, -2, number) - lost
        vector, weight, side = _reflector(hlo.conjugate(row), number + 1)
        return _from_the_right(matrix, left, lost, vector, weight), [vector, weight, main, side]

    vectors, weights, main, side = _tables(a, [-1, None, None, None], step)
    return Reflections(vectors, weights), _bands(main, side)


def hessenberg(a: Value) -> tuple[Reflections, Value]:
    """The `q` and `h` of `a = q h q*`. Below its first subdiagonal, `h` holds only noise."""

    def step(number: Value, matrix: Value) -> tuple[Value, list[Value]]:
        vector, weight, _, lost = _from_the_left(matrix, number, number + 1)
        return _from_the_right(matrix, vector, lost, vector, weight), [vector, weight]

    h, vectors, weights = _steps(a, a.shape[-1], [-1, None], step)
    return Reflections(vectors, weights), h
