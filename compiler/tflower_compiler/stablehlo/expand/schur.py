"""The Schur form of Hessenberg matrices, by shifted QR steps on the whole batch at once."""

from __future__ import annotations

import numpy as np

from tflower_compiler.core.routines import MOST_SWEEPS, ODD_SHIFT, SWEEPS_BETWEEN_ODD_SHIFTS
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.matrices import (
    adjoint_of,
    coordinates,
    from_planes,
    planes_of,
    scaled,
    squared_size,
)
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.hlo.routines import SCHUR


def _elements(h: Value, places: Value) -> Value:
    """A row of them from each matrix, by their flat positions, which are clamped."""
    *batch, height, width = h.shape
    flat = hlo.reshape(h, [*batch, 1, height * width])
    return hlo.take_in_rows(flat, hlo.broadcast_to(places, [*batch, 1, places.shape[-1]]))


def _is_negligible(x: Value) -> Value:
    """NaN is too, so that it ends the iteration at once."""
    return ~(squared_size(x) > float(np.finfo(x.dtype).eps) ** 2)


def _last_open_row(h: Value) -> Value:
    rows = hlo.iota([1, h.shape[-1]], 1, np.int32)
    beside = _elements(h, rows * (h.shape[-1] + 1) - 1)
    return hlo.reduce_max(hlo.select(_is_negligible(beside), 0, rows), [-1], keep_dims=True)


def _shift(h: Value, last: Value, number: Value) -> Value:
    """Wilkinson's: of the last open 2x2 block, the eigenvalue that is nearer to its corner."""

    def element(up: int, left: int) -> Value:
        return _elements(h, (last - up) * h.shape[-1] + last - left)

    corner = element(0, 0)
    gap = (element(1, 1) - corner) * 0.5
    root = hlo.sqrt(gap * gap + element(0, 1) * element(1, 0))
    nearer = corner + hlo.select(abs(gap - root) < abs(gap + root), gap - root, gap + root)
    is_odd = hlo.equal(hlo.remainder(number + 1, SWEEPS_BETWEEN_ODD_SHIFTS), 0)
    return hlo.select(is_odd, nearer + ODD_SHIFT, nearer)


def _rotated(x: Value, number: Value, turn: Value) -> Value:
    """Givens's rotation of the rows `number` and the next. The column `turn` becomes (1, 0)."""
    a, b = (hlo.slice_axis(turn, -2, n, n + 1) for n in (0, 1))
    upper, lower = (hlo.element_at(x, -2, number + n) for n in (0, 1))
    rows = [hlo.conjugate(a) * upper + hlo.conjugate(b) * lower, a * lower - b * upper]
    return hlo.with_element_at(x, -2, number, hlo.concatenate(rows, -2))


def _qr_step(number: Value, last: Value, h: Value, *basis: Value) -> list[Value]:
    """`basis` is the adjoint of the product of all steps so far, if that is wanted."""
    size = h.shape[-1]
    rows, columns = coordinates(size, size)
    shifts = hlo.select(hlo.equal(rows, columns) & (rows <= last), _shift(h, last, number), 0)
    count, unit = hlo.reduce_max(last), hlo.constant([[1], [0]], h.dtype)

    def clear(number: Value, turns: Value, r: Value, *basis: Value) -> list[Value]:
        pair = hlo.element_at(hlo.part_at(r, -2, number, 2), -1, number)
        length = hlo.reduce_sum(squared_size(pair), [-2], keep_dims=True)
        is_clear = _is_negligible(hlo.slice_axis(pair, -2, 1, 2))
        turn = hlo.select(is_clear, unit, scaled(pair, hlo.rsqrt(length)))
        turns = hlo.with_element_at(turns, -1, number, turn)
        return [turns, *(_rotated(x, number, turn) for x in (r, *basis))]

    blank = hlo.full([*h.shape[:-2], 2, size], 0, h.dtype)
    turns, r, *turned = hlo.for_loop(count, [blank, h - shifts, *basis], clear)

    def restore(number: Value, x: Value) -> list[Value]:
        return [_rotated(x, number, hlo.element_at(turns, -1, number))]

    # The columns of `r` turn as the rows of its adjoint.
    [x] = hlo.for_loop(count, [hlo.select(columns <= rows, adjoint_of(r), 0)], restore)
    h = adjoint_of(x) + shifts
    return [number + 1, _last_open_row(h), h, *turned]


@expands(SCHUR)
def schur(planes: Value) -> Value:
    size, (h, *basis) = planes.shape[-1], from_planes(planes)

    def is_open(number: Value, last: Value, *_: Value) -> Value:
        return hlo.reduce_any(last > 0) & (number < MOST_SWEEPS * size)

    initial = [hlo.constant(0, np.int32), _last_open_row(h), h, *basis]
    _, last, h, *basis = hlo.while_loop(initial, is_open, _qr_step)
    rows, columns = coordinates(size, size)
    return planes_of([hlo.select((rows > columns) & (rows > last), 0, h), *basis])
