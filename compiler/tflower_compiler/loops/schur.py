"""The loops of the QR algorithm, which takes a complex Hessenberg matrix to a triangle."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core.routines import MOST_SWEEPS, ODD_SHIFT, SWEEPS_BETWEEN_ODD_SHIFTS
from tflower_compiler.expr import Expr
from tflower_compiler.loops.sequential import Array, Code, number


@dataclass(frozen=True)
class _Complex:
    real: Expr
    imag: Expr

    def map(self, function: Callable[[Expr], Expr]) -> _Complex:
        return _Complex(function(self.real), function(self.imag))

    def __add__(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imag + other.imag)

    def __neg__(self) -> _Complex:
        return self.map(lambda part: -part)

    def __mul__(self, other: _Complex) -> _Complex:
        return self.times_plus(other, other.map(lambda part: expr.const(-0.0, part.type)))

    def times_plus(self, other: _Complex, addend: _Complex) -> _Complex:
        real = expr.apply("fma", -self.imag, other.imag, addend.real)
        imag = expr.apply("fma", self.imag, other.real, addend.imag)
        return _Complex(
            expr.apply("fma", self.real, other.real, real),
            expr.apply("fma", self.real, other.imag, imag),
        )

    def conjugate(self) -> _Complex:
        return _Complex(self.real, -self.imag)

    def dot(self, other: _Complex) -> Expr:
        return self.real * other.real + self.imag * other.imag

    def size(self) -> Expr:
        """Up to √2 times the magnitude, without the squares that might vanish."""
        return abs(self.real) + abs(self.imag)

    def either_root(self) -> _Complex:
        larger = expr.apply("sqrt", (expr.apply("sqrt", self.dot(self)) + abs(self.real)) * 0.5)
        smaller = expr.select(larger > 0, self.imag / (2 * larger), 0)
        is_left = self.real < 0
        return _Complex(
            expr.select(is_left, smaller, larger), expr.select(is_left, larger, smaller)
        )


class _Table(NamedTuple):
    """Complex numbers in rows that start `stride` apart."""

    real: Array
    imag: Array
    stride: Expr

    def read(self, row: Expr, column: Expr | int, lanes: int = 1) -> _Complex:
        place = row * self.stride + column
        return _Complex(self.real.vector(place, lanes), self.imag.vector(place, lanes))

    def write(self, row: Expr, column: Expr | int, value: _Complex, lanes: int = 1) -> None:
        self.real.set_vector(row * self.stride + column, lanes, value.real)
        self.imag.set_vector(row * self.stride + column, lanes, value.imag)


def _shift(code: Code, h: _Table, last: Expr, is_odd: Expr) -> _Complex:
    """Wilkinson's: of the last open 2x2 block, the eigenvalue that is nearer to its corner."""
    corner, above, beside = h.read(last, last), h.read(last - 1, last), h.read(last, last - 1)
    gap = (h.read(last - 1, last - 1) + -corner).map(lambda part: part * 0.5)
    scale, odd = code.let(gap.size() + above.size() + beside.size()), beside.size()
    gap, above, beside = (z.map(lambda part: part / scale) for z in (gap, above, beside))
    root = gap.times_plus(gap, above * beside).either_root()
    step = gap + root.map(lambda part: expr.select(gap.dot(root) > 0, -part, part))
    odd = expr.select(is_odd, odd, 0)
    kick = _Complex(odd * ODD_SHIFT.real, odd * ODD_SHIFT.imag)
    return (corner + step.map(lambda part: part * scale) + kick).map(code.let)


def _rotate(
    code: Code, table: _Table, places: list[tuple[Expr, Expr]], turn: list[_Complex], lanes: int
) -> None:
    """Givens's rotation of the numbers at two `places`, which takes `turn` to (1, 0)."""
    (a, b), (x, y) = turn, (table.read(*place, lanes) for place in places)
    turned = a.conjugate().times_plus(x, b.conjugate() * y), a.times_plus(y, -b * x)
    held = [value.map(lambda part: code.let(part, lanes)) for value in turned]
    for place, value in zip(places, held, strict=True):
        table.write(*place, value, lanes)


class _Sweeper:
    """Without a `basis`, a sweep keeps to the block whose eigenvalues it seeks."""

    def __init__(self, code: Code, tables: list[_Table], size: int, lanes: int) -> None:
        self._code, (self._h, *self._basis), self._size, self._lanes = code, tables, size, lanes
        real, imag = (code.work(self._h.real.type, 2 * size) for _ in range(2))
        self._turns = _Table(real, imag, number(2))
        self.zero = _Complex(*[expr.const(0, real.type)] * 2)

    def sweep(self, first: Expr, last: Expr, shift: _Complex) -> None:
        """`h - shift = q r` becomes `r q + shift`, from the row `first` to `last`."""
        self._add_to_diagonal(first, last, -shift)
        with self._code.loop(self._size, last - first) as step:
            self._clear_below(first + number(step), last)
        with self._code.loop(self._size, last - first) as step:
            self._turn_columns(first + number(step), number(0) if self._basis else first)
        self._add_to_diagonal(first, last, shift)

    def _add_to_diagonal(self, first: Expr, last: Expr, addend: _Complex) -> None:
        with self._code.loop(self._size, last - first + 1) as step:
            row = first + number(step)
            self._h.write(row, row, self._h.read(row, row) + addend)

    def _clear_below(self, row: Expr, last: Expr) -> None:
        code, h, lanes = self._code, self._h, self._lanes
        a, b = h.read(row, row), h.read(row + 1, row)
        factor = code.let(1 / expr.apply("sqrt", a.dot(a) + b.dot(b)))
        turn = [z.map(lambda part: code.let(part * factor)) for z in (a, b)]
        for column, value in enumerate(turn):
            self._turns.write(row, column, value)
        end = number(self._size - 1) if self._basis else last
        for table, start in [(h, row), *((basis, number(0)) for basis in self._basis)]:
            with code.loop(self._size, end / lanes - start / lanes + 1) as step:
                at = (start / lanes + number(step)) * lanes
                _rotate(code, table, [(row, at), (row + 1, at)], turn, lanes)
        h.write(row + 1, row, self.zero)

    def _turn_columns(self, column: Expr, top: Expr) -> None:
        code = self._code
        turn = [self._turns.read(column, n).conjugate().map(code.let) for n in range(2)]
        with code.loop(self._size, column + 2 - top) as step:
            row = top + number(step)
            _rotate(code, self._h, [(row, column), (row, column + 1)], turn, 1)


def _is_negligible(h: _Table, row: Expr) -> Expr:
    """The element before the diagonal. NaN is too, so that it ends the iteration at once."""
    eps = float(np.finfo(h.real.type.dtype).eps)
    around = h.read(row, row).size() + h.read(row - 1, row - 1).size()
    return ~(h.read(row, row - 1).size() > eps * (around + eps))


def _copy(code: Code, size: int, sources: list[_Table], targets: list[_Table]) -> None:
    with code.loop(size) as row, code.loop(size) as column:
        for source, target in zip(sources, targets, strict=True):
            target.write(number(row), number(column), source.read(number(row), number(column)))


def build_schur(code: Code, op: ir.Op, matrix: Expr, vector_bytes: int) -> None:
    [type_] = op.types
    (_, planes, size, _), lanes = type_.shape, vector_bytes // type_.dtype.itemsize
    # An odd number of vectors, so that a column spreads over the sets of a cache.
    vectors = ((size - 1) // lanes + 1) // 2 * 2 + 1

    def tables(arrays: list[Array], stride: int) -> list[_Table]:
        return [_Table(arrays[n], arrays[n + 1], number(stride)) for n in range(0, planes, 2)]

    given, result = (
        tables([whole.row(matrix * planes + n, size * size) for n in range(planes)], size)
        for whole in (Array.of_input(0, type_), code.result(type_))
    )
    arrays = [code.work(given[0].real.type, size * vectors * lanes) for _ in range(planes)]
    with code.loop(size * vectors) as step:
        for array in arrays:
            array.set_vector(step * lanes, lanes, 0.0)
    h, *_ = work = tables(arrays, vectors * lanes)
    _copy(code, size, given, work)
    sweeper, last, tries = _Sweeper(code, work, size, lanes), code.let(size - 1), code.let(0)
    with code.while_(last > 0, MOST_SWEEPS * size):
        first = code.let(last)
        with code.while_((first > 0) & ~_is_negligible(h, first), size):
            code.set(first, first - 1)
        with code.when(first > 0):
            h.write(first, first - 1, sweeper.zero)
        code.set(tries, expr.select(first < last, tries + 1, 0))
        with code.when(first < last):
            is_odd = expr.apply("rem", tries, SWEEPS_BETWEEN_ODD_SHIFTS).eq(0)
            sweeper.sweep(first, last, _shift(code, h, last, is_odd))
        code.set(last, last - number(first.eq(last)))
    _copy(code, size, work, result)
