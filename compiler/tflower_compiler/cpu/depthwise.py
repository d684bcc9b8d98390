"""The sum of a depthwise convolution, in the form that a vector unit computes fastest.

Vectors run along the channels, so a packed dot product has to take its values from several pixels.
"""

from __future__ import annotations

import functools
import operator

from tflower_compiler import core, expr
from tflower_compiler.core import Tensor, rewriting
from tflower_compiler.core.contractions import Contraction, as_function, load_of
from tflower_compiler.core.rewriting import is_constant, points
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.expr import F32, I32, U8, Expr
from tflower_compiler.expr.sizes import bounds
from tflower_compiler.loops.elementary import ROUNDING_MAGIC, ROUNDING_MAGIC_BITS

_EXACT_FLOAT_SUM = 2**22
"""Below this, a float32 sum of integers is exact, and `ROUNDING_MAGIC` gives back its bits."""


def depthwise_sum(contraction: Contraction, unit: VectorUnit) -> Expr | None:
    """One that reads packed weights, or None if they are not constant."""
    if not is_constant(contraction.right):
        return None
    if contraction.left.type is I32:
        for way in (_in_words, _in_floats):
            if (total := way(contraction, unit)) is not None:
                return total
    return contraction.summing(contraction.left * contraction.per_column(contraction.right))


def _converted(side: Expr, type_: expr.Scalar) -> Tensor:
    """The whole tensor that `side` loads from, in a map that its producer takes over."""
    shape = Tensor(load_of(side).data).shape
    return core.compute(
        shape, lambda *index: expr.cast(as_function(side, expr.flatten(index, shape)), type_)
    )


def _in_words(contraction: Contraction, unit: VectorUnit) -> Expr | None:
    """A word holds up to four taps along the window's first axis. Neighbouring results share it."""
    left, right, (first, *others) = contraction.left, contraction.right, contraction.depth
    left_type, right_type = expr.PACKED_DOTS[unit.dot]
    position, valid = load_of(left).args
    if (
        left_type.size > 1
        or left.high - left.low > U8.high
        or not right_type.low <= right.low <= right.high <= right_type.high
        or first.is_sized
        or valid is not expr.TRUE
        or expr.stride_along(position, contraction.column) != 1
        or as_function(left, expr.ZERO).variables
    ):
        return None
    offset = left_type.low - left.low
    source = _converted(left + offset, left_type)
    [word, member] = expr.fresh_variables([-(-first.extent // I32.size), I32.size])
    share = -(-first.extent // word.extent)

    def tap(number: Expr | int) -> dict[Expr, Expr]:
        return {first: expr.minimum(word * share + number, first.extent - 1)}

    pixels = (source.flat(expr.substitute(position, tap(number))) for number in range(share))
    placed = (expr.cast(expr.cast(x, U8), I32) << 8 * number for number, x in enumerate(pixels))
    is_real = (member < share) & (word * share + member < first.extent)
    factor = expr.cast(expr.select(is_real, expr.substitute(right, tap(member)), 0), right_type)
    axes = [*contraction.batches, word, *others, contraction.column]
    table = rewriting.tabulate(factor, [*axes, member])
    factors = core.view(table, table.shape[:-1], I32.dtype)[axes]
    product = expr.apply(unit.dot, functools.reduce(operator.or_, placed), factors)
    return contraction.summing(product, (word, *others)) - contraction.offset_sum(offset)


def _in_floats(contraction: Contraction, unit: VectorUnit) -> Expr | None:
    """Small integers multiply faster as floats, which hold their sums exactly."""
    (left, offset), right = contraction.left_and_offset, contraction.right
    largest = max(-left.low, left.high) * max(-right.low, right.high)
    if bounds(points(contraction.depth))[1] * largest >= _EXACT_FLOAT_SUM:
        return None
    factors = contraction.per_column(expr.cast(right, F32))
    total = contraction.summing(expr.cast(left, F32) * factors)
    exact = expr.bitcast(total + ROUNDING_MAGIC, I32)
    return exact + contraction.per_column(contraction.offset_sum(offset) - ROUNDING_MAGIC_BITS)
