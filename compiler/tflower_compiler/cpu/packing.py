"""Lays out the operands of each contraction in the order that its register tile reads them.

Weights become panels, each as wide as the tile and contiguous along the depth. Integer operands
become 32-bit words of two or four values, for the packed dot products. Converting the other
operand is a map of its own, which fusion then makes the tail of its producer.
"""

from __future__ import annotations

from dataclasses import dataclass

from tflower_compiler import core, expr, ir
from tflower_compiler.core import Tensor, rewriting
from tflower_compiler.core.contractions import Contraction, fold_tail, load_of
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.core.rewriting import is_constant, points
from tflower_compiler.core.tensors import WHILE
from tflower_compiler.cpu.compressed_products import compressed_sum
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.cpu.tiles import panel_width, recurrent_panel_width
from tflower_compiler.expr import F32, I32, Expr
from tflower_compiler.expr.sizes import bounds, is_at_most, typical
from tflower_compiler.loops.elementary import ROUNDING_MAGIC, ROUNDING_MAGIC_BITS

_FEWEST_ROWS_TO_REPACK = 4
"""A right side that is not constant is packed in every call only if so many rows reuse it.

A judgement: packing reads and writes it once, which fewer rows do not repay.
"""
_FEWEST_ROWS_TO_COPY = 64
"""The same limit for a right side that vectors can read as it lies.

A judgement: its panels only suit the cache better, which takes many rows to repay.
"""
_MOST_INTERLEAVED_CHANNELS = 3
"""So few channels, as a colour image has, are padded to words one pixel at a time."""
_EXACT_FLOAT_SUM = 2**22
"""Below this, a float32 sum of integers is exact, and `ROUNDING_MAGIC` gives back its bits."""


def pack_contractions(module: ir.Module, unit: VectorUnit) -> ir.Module:
    def pack(op: ir.Op, kernel: Kernel) -> Kernel | None:
        contraction = Contraction.of(kernel)
        if contraction is None or contraction.node.args[0].op != "mul":
            return None
        if (total := compressed_sum(contraction, unit)) is not None:
            return contraction.replaced(total)
        if contraction.is_depthwise:
            total = _depthwise(contraction)
        else:
            outer = op.parent_op()
            total = _dense(contraction, unit, outer is not None and outer.name == WHILE)
        if total is None:
            return None
        packed = contraction.replaced(total)
        return fold_tail(packed) or packed

    rewriting.rewrite_kernels(module, pack)
    # Contractions that read the same tensor share its conversion.
    for function in ir.functions(module).values():
        ir.clean_up(function.body.block)
    return module


def _depthwise(contraction: Contraction) -> Expr | None:
    """The sum of a depthwise convolution, reading packed weights. None if they are not constant.

    Small integers multiply fastest as floats, which hold their sums exactly.
    """
    (left, offset), right = contraction.left_and_offset, contraction.right
    if not is_constant(right):
        return None
    largest = (
        bounds(points(contraction.depth))[1]
        * max(-left.low, left.high)
        * max(-right.low, right.high)
    )
    if left.type is not I32 or largest >= _EXACT_FLOAT_SUM:
        return contraction.summing(contraction.left * contraction.per_column(right))
    factors = contraction.per_column(expr.cast(right, F32))
    total = contraction.summing(expr.cast(left, F32) * factors)
    exact = expr.bitcast(total + ROUNDING_MAGIC, I32)
    return exact + contraction.per_column(contraction.offset_sum(offset) - ROUNDING_MAGIC_BITS)


def _dense(contraction: Contraction, unit: VectorUnit, is_in_loop: bool) -> Expr | None:
    right, rows = contraction.right, typical(points(contraction.rows))
    load = load_of(right)
    if typical(points(right.variables) - ir.type_of(load.data).size) > 0:
        return None
    words = _choose_words(contraction, unit)
    if not is_constant(right):
        is_contiguous = expr.stride_along(load.args[0], contraction.column) == 1
        if rows < (_FEWEST_ROWS_TO_COPY if is_contiguous and not words else _FEWEST_ROWS_TO_REPACK):
            return None
    if words is None:
        width_of = recurrent_panel_width if is_in_loop else panel_width
        panels = _panels(contraction, width_of(contraction, unit))
        return contraction.summing(contraction.left * panels)
    columns = panel_width(contraction, unit, words.group)
    *outer, channel = contraction.depth
    [word] = expr.fresh_variables([-(-channel.extent // words.group)])
    product = expr.apply(
        words.op, _left_words(contraction, words, word), _panels(contraction, columns, words, word)
    )
    return contraction.summing(product, (*outer, word)) - contraction.offset_sum(words.offset)


@dataclass(frozen=True)
class _Words:
    """A packed dot product, and the `offset` that brings the left side into its range."""

    op: str
    offset: int

    @property
    def types(self) -> tuple[expr.Scalar, expr.Scalar]:
        return expr.PACKED_DOTS[self.op]

    @property
    def group(self) -> int:
        return I32.size // self.types[0].size


def _choose_words(contraction: Contraction, unit: VectorUnit) -> _Words | None:
    left, right, channel = contraction.left, contraction.right, contraction.depth[-1]
    source = load_of(left)
    has_whole_rows = (
        ((source.args[0] - channel) % channel.extent) is expr.ZERO
        and channel not in (source.args[0] - channel).variables
        and ir.type_of(source.data).size % channel.extent == 0
    )
    if (
        left.type is not I32
        or channel.is_sized
        or not has_whole_rows
        or _as_function(left, expr.ZERO).variables
    ):
        return None
    for op in (unit.dot, "dot_s16"):
        left_type, right_type = expr.PACKED_DOTS[op]
        fits = left_type.low <= left.low and left.high <= left_type.high
        offset = 0 if fits or not is_constant(right) else left_type.low - left.low
        sides = [
            (left_type, left.low + offset, left.high + offset),
            (right_type, right.low, right.high),
        ]
        if all(type_.low <= low and high <= type_.high for type_, low, high in sides):
            return _Words(op, offset)
    return None


def _as_function(side: Expr, position: Expr, valid: Expr = expr.TRUE) -> Expr:
    """`side`, for the element at `position` of the tensor that it loads from."""
    load = load_of(side)
    return expr.rewriter({load: expr.load(load.data, load.type, position, valid)}.get)(side)


def _left_words(contraction: Contraction, words: _Words, word: Expr) -> Expr:
    """Converts the whole left tensor, padding each row of channels to a whole number of words."""
    load, channel = load_of(contraction.left), contraction.depth[-1]
    source, channels = Tensor(load.data), channel.extent
    padded = word.extent * words.group
    shape = source.shape
    if padded != channels and shape[-1:] != (channels,):
        shape = (source.size // channels, channels)

    def element(*index: Expr) -> Expr:
        is_real = expr.TRUE if padded == channels else index[-1] < channels
        value = _as_function(contraction.left, expr.flatten(index, shape), is_real)
        return expr.cast(expr.select(is_real, value, 0) + words.offset, words.types[0])

    def pixel(*index: Expr) -> Expr:
        """All channels as one number, so that vectors can run along the pixels."""
        bits, number = words.types[0].bits, expr.scalar_of(f"u{word.extent * I32.size}")
        parts = (expr.cast(element(*index, expr.const(n)), f"u{bits // 8}") for n in range(padded))
        placed = [expr.cast(part, number) << n * bits for n, part in enumerate(parts)]
        return sum(placed[1:], placed[0])

    if padded == channels:
        converted = core.compute(shape, element)
    elif channels <= _MOST_INTERLEAVED_CHANNELS:
        converted = core.compute(shape[:-1], pixel)
    else:
        converted = core.compute((*shape[:-1], padded), element)
    packed = core.view(converted, [converted.type.nbytes // I32.size], I32.dtype)
    return packed.flat((load.args[0] - channel) // channels * (padded // words.group) + word)


def _panels(
    contraction: Contraction, columns: int, words: _Words | None = None, word: Expr = expr.ZERO
) -> Expr:
    """A load of the right side from its panels. What lies past its depth there is zero."""
    column, (*outer, channel) = contraction.column, contraction.depth
    group = words.group if words else 1
    step = word if words else channel
    panel, inside, member = expr.fresh_variables([-(-column.extent // columns), columns, group])
    values = {column: panel * columns + inside, channel: step * group + member}
    if column.is_sized and is_at_most(1, column.extent):
        # No result needs what lies past the last column, and a repeat loads faster than a zero.
        values[column] = expr.minimum(values[column], column.extent - 1)
    is_real = expr.all_of(value < variable.extent for variable, value in values.items())
    moved = expr.substitute(contraction.right, values)
    value = expr.select(is_real, _as_function(moved, load_of(moved).args[0], is_real), 0)
    axes = [*contraction.batches, panel, *outer, step, inside]
    table = rewriting.tabulate(
        expr.cast(value, words.types[1]) if words else value, [*axes, member]
    )
    table = core.view(table, table.shape[:-1], I32.dtype if words else table.dtype)
    return table[*contraction.batches, column // columns, *outer, step, column % columns]
