"""Ops on the diagonals and bands of matrices."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import maximum, minimum, same
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.matrices import coordinates
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.filling import zeros
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.shapes import Integers


@dataclass(frozen=True)
class _Band:
    """The diagonals from `lowest` to `highest`, which are stored as rows, the highest first.

    `align` says at which end of its row a short diagonal lies: above the main one, then below it.
    """

    rows: int
    columns: int
    lowest: int = 0
    highest: int = 0
    align: str = "LEFT_LEFT"

    @classmethod
    def of(cls, shape: ir.Shape, offsets: tuple[int, ...] | None, op: ir.Op) -> _Band:
        rows, columns = _matrix_shape(shape)
        lowest, highest = _limits(offsets)
        if any(offset and not -rows < offset < columns for offset in (lowest, highest)):
            raise InvalidModelError(f"the shape {shape} does not have the diagonals {offsets}")
        align = op.get("align", "RIGHT_LEFT" if op.name.endswith("V3") else "LEFT_LEFT")
        return cls(rows, columns, lowest, highest, align)

    @property
    def longest(self) -> int:
        return minimum(self.rows + min(self.highest, 0), self.columns - max(self.lowest, 0))

    @property
    def stored_shape(self) -> ir.Shape:
        count = self.highest - self.lowest + 1
        return (self.longest,) if count == 1 else (count, self.longest)

    def _extent(self, offset: Value) -> tuple[Value, Value]:
        """Where in its row each diagonal starts, and its length."""
        length = hlo.minimum(
            self.rows + hlo.minimum(offset, 0), self.columns - hlo.maximum(offset, 0)
        )
        above, below = (hlo.constant(side == "RIGHT") for side in self.align.split("_"))
        is_right = ((offset < 0) | above) & ((offset > 0) | below)
        return hlo.select(is_right, self.longest - length, 0), length

    def extract(self, matrices: Value, filler: Value) -> Value:
        shape = (self.highest - self.lowest + 1, self.longest)
        offset = self.highest - hlo.iota(shape, 0, np.int32)
        start, length = self._extent(offset)
        step = hlo.iota(shape, 1, np.int32) - start
        row, column = step - hlo.minimum(offset, 0), step + hlo.maximum(offset, 0)
        taken = _take_flat(matrices, 2, row * self.columns + column)
        if self.lowest != self.highest:
            taken = hlo.select((step >= 0) & (step < length), taken, filler)
        return hlo.reshape(taken, matrices.shape[:-2] + self.stored_shape)

    def insert(self, diagonals: Value, elsewhere: Value) -> Value:
        stored_rank = len(self.stored_shape)
        if diagonals.shape[-stored_rank:] != self.stored_shape:
            raise InvalidModelError(f"{diagonals.type} does not end in {self.stored_shape}")
        row, column = coordinates(self.rows, self.columns)
        offset = column - row
        if self.lowest == self.highest == 0 and same(self.longest, self.columns):
            return hlo.select(hlo.equal(offset, 0), hlo.expand_dims(diagonals, -2), elsewhere)
        place = hlo.minimum(row, column) + self._extent(offset)[0]
        taken = _take_flat(diagonals, stored_rank, (self.highest - offset) * self.longest + place)
        return hlo.select((offset >= self.lowest) & (offset <= self.highest), taken, elsewhere)


def _matrix_shape(shape: ir.Shape) -> ir.Shape:
    if len(shape) < 2 or any(size < 0 for size in shape):
        raise InvalidModelError(f"{shape} is not the shape of a matrix")
    return shape[-2:]


def _limits(offsets: tuple[int, ...] | None) -> tuple[int, int]:
    offsets = (0,) if offsets is None else offsets
    if len(offsets) not in (1, 2) or offsets[0] > offsets[-1]:
        raise InvalidModelError(f"{offsets} is not a diagonal or a range of diagonals")
    return offsets[0], offsets[-1]


def _take_flat(x: Value, rank: int, indices: Value) -> Value:
    """Indexes the last `rank` axes of `x` as one."""
    batch = x.shape[:-rank]
    if x.size == 0:
        return zeros(batch + indices.shape, x.dtype)
    return hlo.take(hlo.reshape(x, [*batch, -1]), indices, axis=-1)


@lowers("tf.MatrixDiagPart", "tf.MatrixDiagPartV2", "tf.MatrixDiagPartV3")
def matrix_diagonals(
    x: Value, offsets: Integers | None, filler: Value | None, *, op: ir.Op
) -> Value:
    filler = zeros((), x.dtype) if filler is None else filler
    return _Band.of(x.shape, offsets, op).extract(x, filler)


@lowers("tf.MatrixSetDiag", "tf.MatrixSetDiagV2", "tf.MatrixSetDiagV3")
def set_diagonals(x: Value, diagonals: Value, offsets: Integers | None, *, op: ir.Op) -> Value:
    return _Band.of(x.shape, offsets, op).insert(diagonals, x)


@lowers("tf.MatrixDiag", "tf.MatrixDiagV2", "tf.MatrixDiagV3")
def banded_matrix(
    diagonals: Value,
    offsets: Integers | None,
    rows: Constant[int] | None,
    columns: Constant[int] | None,
    filler: Value | None,
    *,
    op: ir.Op,
) -> Value:
    """A size of -1 is the smallest that fits. If both are, the matrix is square."""
    lowest, highest = _limits(offsets)
    longest = diagonals.shape[hlo.normalize_axis(-1, diagonals.rank)]
    fewest_rows, fewest_columns = longest - min(highest, 0), longest + max(lowest, 0)
    if rows in (None, -1) and columns in (None, -1):
        rows = columns = maximum(fewest_rows, fewest_columns)
    shape = (
        fewest_rows if rows is None or rows == -1 else rows,
        fewest_columns if columns is None or columns == -1 else columns,
    )
    filler = zeros((), diagonals.dtype) if filler is None else filler
    return _Band.of(shape, offsets, op).insert(diagonals, filler)


@lowers("tf.Diag")
def diagonal_tensor(x: Value) -> Value:
    matrix = _Band(x.size, x.size).insert(hlo.reshape(x, [x.size]), zeros((), x.dtype))
    return hlo.reshape(matrix, x.shape * 2)


@lowers("tf.DiagPart")
def tensor_diagonal(x: Value) -> Value:
    half = x.shape[: x.rank // 2]
    if x.rank == 0 or x.shape != half * 2:
        raise InvalidModelError(f"the two halves of the shape of {x.type} differ")
    stride = math.prod(half) + 1
    return hlo.reshape(hlo.slice_axis(hlo.reshape(x, [x.size]), 0, 0, x.size, stride), half)


@lowers("tf.MatrixBandPart")
def band_part(x: Value, below: Value, above: Value) -> Value:
    """A negative number of diagonals keeps that whole triangle."""
    rows, columns = _matrix_shape(x.shape)
    hlo.check((below <= rows) & (above <= columns), "the band is wider than the matrix")
    below, above = hlo.convert(below, np.int32), hlo.convert(above, np.int32)
    row, column = coordinates(rows, columns)
    is_kept = ((below < 0) | (row - column <= below)) & ((above < 0) | (column - row <= above))
    return hlo.select(is_kept, x, zeros((), x.dtype))
