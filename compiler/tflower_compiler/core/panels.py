"""Lays compressed weights and their scales out in panels, without ever widening them to floats.

A panel is as wide as a register tile, and contiguous along the depth. What lies past the last
column there is zero.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting, weights
from tflower_compiler.core.contractions import Contraction
from tflower_compiler.expr import Expr

_BYTES_AT_ONCE = 1 << 18
"""How much of a weight is laid out in one step. With its copies it fits a level 2 cache."""

_Function = Callable[[np.ndarray], np.ndarray]


class Words(NamedTuple):
    """How neighbouring codes of a column share a word.

    The word has `lanes`, each of which has `fields` of so many `bits`. The first fields of all
    lanes hold the first codes, so one shift and one mask give the operand of a dot product.
    """

    type: expr.Scalar
    bits: int
    lanes: int = 1
    offset: int = 0
    """What is added to each code, to bring it into the range of an instruction."""

    @property
    def codes(self) -> int:
        return self.type.bits // self.bits

    @property
    def fields(self) -> int:
        return self.codes // self.lanes


class Panels(NamedTuple):
    contraction: Contraction
    width: int
    channels: int
    """The size of the depth's last axis, with the zero codes that pad it."""

    def of_codes(self, codes: Expr, words: Words, word: Expr) -> Expr:
        """A load of the word that has the number `word` along the depth's last axis."""
        lay_out = functools.partial(_words_of, words)
        return self._transformed(codes, str(words), lay_out, words.type, words.codes, word)

    def of_sums(self, codes: Expr, block: Expr) -> Expr:
        """A load of the sum of a `block` of codes, as an s16."""
        size = self.channels // block.extent
        sums = functools.partial(_sums_of, size)
        return self._transformed(codes, f"sums of {size}", sums, expr.I16, size, block)

    def of_scales(self, value: Expr, depth: Sequence[Expr], index: Sequence[Expr]) -> Expr:
        """`value`, which changes only with the axes `depth`, at their `index`."""
        if not value.variables:
            return value
        if value.op == "cast":
            return expr.cast(self.of_scales(value.args[0], depth, index), value.type)
        places = {
            axis: at for axis, at in zip(depth, index, strict=True) if axis in value.variables
        }
        return self._table(value, places, "scales", np.asarray, value.type)

    def _transformed(
        self, codes: Expr, method: str, function: _Function, type_: expr.Scalar, run: int, at: Expr
    ) -> Expr:
        """A table with an element for each `run` of codes."""
        *outer, channel = self.contraction.depth
        places = {axis: axis for axis in outer} | {channel: at}
        padded = functools.partial(_padded, function, self.channels)
        return self._table(codes, places, method, padded, type_, self.channels // run)

    def _table(
        self,
        value: Expr,
        places: dict[Expr, Expr],
        method: str,
        function: _Function,
        type_: expr.Scalar,
        last: int | None = None,
    ) -> Expr:
        """Tabulates `value` for each column, and applies `function`, which gives `last` of each."""
        column, batches = self.contraction.column, self.contraction.batches
        matrix = rewriting.tabulate(value, [*batches, column, *places])
        depth = [axis.extent for axis in places]
        depth[-1:] = depth[-1:] if last is None else [last]
        shape = [*matrix.shape[: len(batches)], -(-column.extent // self.width), *depth, self.width]
        lay_out = functools.partial(_in_panels, function, len(batches), self.width)
        method = f"panels of {method} for {self.channels} channels"
        table = weights.transformed(matrix, method, lay_out, ir.Type(shape, type_.dtype))
        return table[*batches, column // self.width, *places.values(), column % self.width]


def _padded(function: _Function, channels: int, codes: np.ndarray) -> np.ndarray:
    if codes.shape[-1] == channels:
        return function(codes)
    wider = np.zeros((*codes.shape[:-1], channels), codes.dtype)
    wider[..., : codes.shape[-1]] = codes
    return function(wider)


def _in_panels(function: _Function, batches: int, width: int, matrix: np.ndarray) -> np.ndarray:
    """It takes a few panels at a time, so that each step finds the last one's result in a cache."""
    matrices = matrix.reshape(-1, *matrix.shape[batches:])
    sample = function(matrices[0, :1])
    count = -(-matrices.shape[1] // width)
    result = np.zeros((len(matrices), count, sample.size, width), sample.dtype)
    step = max(_BYTES_AT_ONCE // (matrices[0, :1].nbytes * width), 1)
    for source, target in zip(matrices, result, strict=True):
        for first in range(0, count, step):
            columns = function(source[first * width : (first + step) * width])
            columns = columns.reshape(len(columns), -1)
            whole, rest = divmod(len(columns), width)
            panels = columns[: whole * width].reshape(whole, width, sample.size)
            target[first : first + whole] = panels.transpose(0, 2, 1)
            if rest:
                target[first + whole, :, :rest] = columns[-rest:].T
    return result


def _words_of(words: Words, codes: np.ndarray) -> np.ndarray:
    if words.codes == 1:
        return codes
    raw = np.ascontiguousarray(codes).view(np.uint8) + words.offset
    if words.bits < 8:
        raw &= (1 << words.bits) - 1
    lanes = raw.astype(f"u{words.type.size // words.lanes}", copy=False)
    fields = lanes.view(words.type.dtype).reshape(len(codes), -1, words.fields)
    packed = fields[..., 0]
    for number in range(1, words.fields):
        packed = packed | fields[..., number] << number * words.bits
    return packed


def _sums_of(size: int, codes: np.ndarray) -> np.ndarray:
    # BLAS is several times quicker than NumPy's sum along a short axis, and exact for these.
    sums = codes.reshape(-1, size).astype(np.float32) @ np.ones(size, np.float32)
    return sums.astype(np.int16).reshape(len(codes), -1)
