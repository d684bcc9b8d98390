"""Multiplies float inputs by integer weights with the processor's integer dot products.

Each block of an input row is rounded to integers with a scale of its own. A block's products are
summed exactly, and the blocks are scaled and summed as floats.

| rows | unit | an input becomes |
|---|---|---|
| few, so that memory is the limit | with byte products | two signed bytes, taken in turn |
| any | with 16-bit products only | one 16-bit integer |
| many | with byte products | one byte, with a zero point for the block |

LiteRT rounds to one byte with a scale and a zero point for the whole row, so its steps are never
finer than ours. The weights have one layout for any number of rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tflower_compiler import core, expr, ir
from tflower_compiler.core import Tensor, rewriting
from tflower_compiler.core.compression import FEWEST_COMPRESSED, Compressed
from tflower_compiler.core.contractions import Contraction, load_of
from tflower_compiler.core.panels import Panels, Words
from tflower_compiler.core.rewriting import points
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.expr import F32, I32, U32, Expr
from tflower_compiler.expr.sizes import typical
from tflower_compiler.loops.elementary import ROUNDING_MAGIC, ROUNDING_MAGIC_BITS

_SHORTEST_BLOCK = 32
"""The inputs that share a scale in llama.cpp, and the usual block of weights."""
_LONGEST_BLOCK = 256
"""So many products of 16 and 8 bits still fit 32."""
_BLOCKS_PER_ROW = 8
"""A row of single bytes has longer blocks only while it keeps so many.

The error on normally distributed inputs is then under 0.8 of LiteRT's, and with outliers far less.
"""
_LONGEST_BLOCK_OF_BYTES = 128
"""A block's sum then fits 16 bits, and its two further instructions add 6% to its products."""
_FEWEST_COLUMNS = 64
"""Rounding an input takes about a cycle, which integer products win back over so many columns."""
_MOST_ROWS_OF_TWO_BYTES = 4
"""Up to here, two products for each weight take no longer than it takes to come from memory."""
_MOST_ROWS_OF_ALL_FIELDS = 2
"""With more rows, AVX2 spills sums if it takes all fields of a word at once."""
_SHORTEST_ROW_OF_BYTES = 4 * _SHORTEST_BLOCK
"""In a shorter row, the range of a block would be nearly as wide as LiteRT's of the whole."""
_MOST_PADDING = 1 / 3
"""Channels are padded to whole blocks by at most this share, which the products' speed repays."""
_PANEL_COLUMNS = 16
"""A panel has two vectors, as wider ones were no faster, but so many columns at least.

NEON would otherwise be limited by the loads of its inputs.
"""

_LARGEST_TWO_BYTES = 127 * 256 + 127
"""The largest number whose two digits are both signed bytes."""
_BYTE_STEPS = 254
"""The steps of a block's range. The last one is left for the rounding of its zero point."""
_SMALLEST_SCALE = float(np.finfo(np.float32).tiny) * 2**8
"""Far enough above the subnormal numbers for its reciprocal and all of its bits to be normal."""


class Plan(NamedTuple):
    """How one product is computed."""

    op: str
    words: Words
    channels: int
    """With their padding."""
    block: int
    digits: int
    """How many integers each input becomes."""
    has_zero_points: bool

    @property
    def input_type(self) -> expr.Scalar:
        return expr.PACKED_DOTS[self.op][1]


def plan_for(contraction: Contraction, weights: Compressed, unit: VectorUnit) -> Plan | None:
    """None for a product that stays in floats. That does not depend on the number of rows."""
    channels, left = contraction.depth[-1].extent, contraction.left
    is_blockwise = weights.block < channels
    shortest = math.gcd(weights.block, _SHORTEST_BLOCK) if is_blockwise else _SHORTEST_BLOCK
    padded = -(-channels // shortest) * shortest
    is_possible = (
        contraction.node.data == expr.COARSE
        and unit.has_dot
        and weights.codes.type is expr.I8
        and weights.zero is expr.const(0, F32)
        and 2 * shortest >= _SHORTEST_BLOCK
        and (_has_whole_rows(contraction) or typical(points(left.variables) - _size_of(left)) <= 0)
    )
    pays = (
        points(contraction.right.variables) >= FEWEST_COMPRESSED
        and contraction.column.extent >= _FEWEST_COLUMNS
        and padded <= channels * (1 + _MOST_PADDING)
    )
    if not (is_possible and pays):
        return None
    operand = expr.PACKED_DOTS[unit.dot][0]
    # A field that a mask takes out has no sign.
    is_whole_lane = operand.is_signed and operand.bits == weights.bits
    words = Words(
        I32, weights.bits, I32.size // operand.size, 0 if is_whole_lane else -weights.lowest
    )
    depth = points(contraction.depth)
    is_one_byte = (
        operand.size == 1
        and typical(points(contraction.rows)) > _MOST_ROWS_OF_TWO_BYTES
        and depth >= _SHORTEST_ROW_OF_BYTES
    )
    longest = (
        min(_LONGEST_BLOCK_OF_BYTES, depth // _BLOCKS_PER_ROW) if is_one_byte else _LONGEST_BLOCK
    )
    whole = weights.block if is_blockwise else padded
    block = max(
        (n for n in range(shortest, longest + 1, shortest) if whole % n == 0), default=shortest
    )
    digits = 2 if operand.size == 1 and not is_one_byte else 1
    return Plan(unit.dot, words, padded, block, digits, is_one_byte)


def _size_of(side: Expr) -> int:
    return ir.type_of(load_of(side).data).size


def _has_whole_rows(contraction: Contraction) -> bool:
    """Whether the left side is a tensor whose last axis is the depth's, as it lies."""
    left, channel = contraction.left, contraction.depth[-1]
    if left.op != "load" or left.args[1] is not expr.TRUE:
        return False
    start = left.args[0] - channel
    is_aligned = channel not in start.variables and start % channel.extent is expr.ZERO
    return (
        is_aligned
        and _size_of(left) % channel.extent == 0
        and typical(_size_of(left) - points(left.variables)) <= 0
    )


def integer_sum(
    contraction: Contraction, weights: Compressed, plan: Plan, unit: VectorUnit
) -> Expr:
    """The contraction's value, but for `weights.by_column`."""
    *outer, channel = contraction.depth
    words, column = plan.words, contraction.column
    width = min(max(2 * unit.lanes, _PANEL_COLUMNS), column.extent)
    panels = Panels(contraction, width, plan.channels)
    inputs, row = _rounded_rows(contraction, plan)
    block, word, field = expr.fresh_variables(
        [plan.channels // plan.block, plan.block // words.codes, words.fields]
    )
    number = block * word.extent + word
    codes = panels.of_codes(weights.codes, words, number)
    if words.fields > 1:
        mask = sum((1 << words.bits) - 1 << lane * 32 // words.lanes for lane in range(words.lanes))
        codes = (codes >> expr.cast(field * words.bits, I32)) & mask

    # A last axis of fields is unrolled. Where each product needs a register before it is added, a
    # tall tile has no room for that, and goes through the block once for each field.
    is_crowded = (
        not unit.dot_accumulates and typical(points(contraction.rows)) > _MOST_ROWS_OF_ALL_FIELDS
    )
    order = [field, word] if is_crowded else [word, field]

    # The inner sums name their variables as the contraction did, and would capture these.
    taps = expr.fresh_variables(axis.extent for axis in outer)
    renamed = expr.substituter(dict(zip(outer, taps, strict=True)))

    def digit_sum(digit: int) -> Expr:
        product = expr.apply(
            plan.op, codes, inputs.words[digit, row, number * words.fields + field]
        )
        return expr.close_reduction(expr.CONTRACT, renamed(product), order) << 8 * digit

    total = sum(map(digit_sum, range(1, plan.digits)), digit_sum(0))
    if plan.has_zero_points:
        sums = expr.cast(panels.of_sums(weights.codes, block), I32)
        total += _pair_product(inputs.corrections[row, block], words.offset, sums, unit)
    elif words.offset:
        total += inputs.corrections[row, block]
    [group] = expr.fresh_variables([channel.extent // weights.block])
    by_group = expr.substitute(weights.by_block, {channel: group * weights.block})
    at = block * plan.block // weights.block if weights.block < channel.extent else expr.ZERO
    scale = panels.of_scales(by_group, [*outer, group], [*outer, at])
    term = expr.cast(total, F32) * inputs.scales[row, block] * scale
    return expr.close_reduction(expr.COARSE, renamed(term), [*taps, block])


def _pair_product(pair: Expr, low: int, high: Expr, unit: VectorUnit) -> Expr:
    """The two 16-bit halves of `pair` times `low` and `high`, summed."""
    if unit.dot == "dot_u8s8":
        return expr.apply("dot_s16", pair, high << 16 | low)
    return (pair << 16 >> 16) * low + (pair >> 16) * high


@dataclass(frozen=True)
class _Rounded:
    """Rows of floats as integers."""

    scales: Tensor
    """By row and block. The low 8 bits of one are also its block's zero point, if there is any."""
    words: Tensor
    """By digit, row and word."""
    corrections: Tensor
    """By row and block: what takes the offset of the weights' codes back out of a sum.

    With zero points, it is a pair: the negated sum of the inputs, and the negated zero point.
    """


def _rounded_rows(contraction: Contraction, plan: Plan) -> tuple[_Rounded, Expr]:
    """The left side's tensor rounded, and the row of it that a term of the sum reads."""
    left, channel = contraction.left, contraction.depth[-1]
    if not _has_whole_rows(contraction):
        axes = [
            axis
            for axis in (*contraction.kernel.domain, *contraction.depth[:-1])
            if axis in left.variables
        ]
        left = rewriting.tabulate(left, [*axes, channel])[*axes, channel]
    rows = core.view(
        Tensor(left.data), [_size_of(left) // channel.extent, channel.extent], F32.dtype
    )
    return _rounded(rows, plan), (left.args[0] - channel) // channel.extent


def _rounded(rows: Tensor, plan: Plan) -> _Rounded:
    blocks = rows.shape[0], plan.channels // plan.block
    if plan.channels > rows.shape[1]:
        rows = core.pad(rows, expr.const(0, F32), [0, 0], [0, plan.channels - rows.shape[1]])
    values = core.view(rows, [*blocks, plan.block])

    def largest_bits(row: Expr, block: Expr, type_: expr.Scalar, mask: int = -1) -> Expr:
        """Floats of one sign have the order of their bits, in which NaN is the largest."""
        return expr.reduce(
            "max", [plan.block], lambda k: expr.bitcast(values[row, block, k], type_) & mask
        )

    def scale(row: Expr, block: Expr) -> Expr:
        if not plan.has_zero_points:
            largest = expr.bitcast(largest_bits(row, block, I32, I32.high), F32)
            return _usable(largest * (1 / _LARGEST_TWO_BYTES))
        above = expr.bitcast(expr.maximum(largest_bits(row, block, I32), 0), F32)
        below = expr.bitcast(expr.maximum(largest_bits(row, block, U32), 2**31) - 2**31, F32)
        step = _usable(above * (1 / _BYTE_STEPS) + below * (1 / _BYTE_STEPS))
        # The nudge makes up for what the zero point's own bits change in the scale.
        zero_point = _nearest(below * _reciprocal(step) + 1 / 32) & 0xFF
        return expr.bitcast(expr.bitcast(step, I32) & ~0xFF | zero_point, F32)

    scales = core.compute(blocks, scale)

    def zero_point(row: Expr, block: Expr) -> Expr:
        return (expr.bitcast(scales[row, block], I32) & 0xFF) - 128

    def digit(number: Expr, row: Expr, block: Expr, k: Expr) -> Expr:
        whole = _nearest(values[row, block, k] * _reciprocal(scales[row, block]))
        if plan.has_zero_points:
            whole += zero_point(row, block)
        return expr.cast(expr.select(number.eq(0), whole, whole + 128 >> 8), plan.input_type)

    digits = core.compute([plan.digits, *blocks, plan.block], digit)

    def correction(row: Expr, block: Expr) -> Expr:
        def whole(k: Expr) -> Expr:
            parts = [expr.cast(digits[n, row, block, k], I32) << 8 * n for n in range(plan.digits)]
            return sum(parts[1:], parts[0])

        total = expr.reduce("add", [plan.block], whole)
        if plan.has_zero_points:
            return -zero_point(row, block) << 16 | -total & 0xFFFF
        return total * -plan.words.offset

    words = core.view(
        digits, [plan.digits, blocks[0], plan.channels // plan.words.lanes], I32.dtype
    )
    return _Rounded(scales, words, core.compute(blocks, correction))


def _usable(scale: Expr) -> Expr:
    """A block of zeros keeps the scale 0, since a tiny one would make slow subnormal products."""
    return expr.select(scale.eq(0), 0, expr.maximum(scale, _SMALLEST_SCALE))


def _reciprocal(scale: Expr) -> Expr:
    return 1 / expr.maximum(scale, _SMALLEST_SCALE / 2)


def _nearest(value: Expr) -> Expr:
    return expr.bitcast(value + ROUNDING_MAGIC, I32) - ROUNDING_MAGIC_BITS
