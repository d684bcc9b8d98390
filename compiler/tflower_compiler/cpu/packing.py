"""Lays out the operands of each contraction in the order that its register tile reads them.

Weights become panels, each as wide as the tile and contiguous along the depth. Integer operands
become 32-bit words of two or four values, for the packed dot products. Converting the other
operand is a map of its own, which fusion then makes the tail of its producer.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tflower_compiler import core, expr, ir
from tflower_compiler.core import Tensor, rewriting
from tflower_compiler.core.contractions import Contraction, as_function, fold_tail, load_of
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.core.rewriting import is_constant, points
from tflower_compiler.core.tensors import WHILE
from tflower_compiler.cpu.compressed_products import compressed_sum
from tflower_compiler.cpu.depthwise import depthwise_sum
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.cpu.tiles import panel_width, recurrent_panel_width
from tflower_compiler.expr import I8, I32, U8, Expr
from tflower_compiler.expr.sizes import is_at_most, typical

_FEWEST_ROWS_TO_REPACK = 4
"""A right side that is not constant is packed in every call only if so many rows reuse it.

A judgement: packing reads and writes it once, which fewer rows do not repay.
"""
_FEWEST_ROWS_TO_COPY = 64
"""The same limit for a right side that vectors can read as it lies.

A judgement: its panels only suit the cache better, which takes many rows to repay.
"""
_FEWEST_SHIFTED = 2048
"""Weights with a zero point stay in 16 bits if they are fewer.

Bytes save a row one cycle for each 128 weights on AVX-512, and its sum takes about 8.
"""
_FOUR_ONES = 0x01010101
_MOST_INTERLEAVED_CHANNELS = 3
"""So few channels, as a colour image has, are padded to words one pixel at a time."""


def pack_contractions(module: ir.Module, unit: VectorUnit) -> ir.Module:
    def pack(op: ir.Op, kernel: Kernel) -> Kernel | None:
        contraction = Contraction.of(kernel)
        if contraction is None or contraction.node.args[0].op != "mul":
            return None
        if (total := compressed_sum(contraction, unit)) is not None:
            return contraction.replaced(total)
        if contraction.is_depthwise:
            total = depthwise_sum(contraction, unit)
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


def _dense(contraction: Contraction, unit: VectorUnit, is_in_loop: bool) -> Expr | None:
    right, rows = contraction.right, typical(points(contraction.rows))
    load = load_of(right)
    if typical(points(right.variables) - ir.type_of(load.data).size) > 0:
        return None
    if (shift := _shift_into_bytes(contraction, unit)) != 0:
        return _with_shifted_weights(contraction, shift, unit)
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


def _shift_into_bytes(contraction: Contraction, unit: VectorUnit) -> int:
    """What makes signed bytes of weights that have a zero point, if that pays. Or else 0."""
    left, right = contraction.left, contraction.right
    if unit.dot == "dot_s16" or left.type is not I32 or not is_constant(right):
        return 0
    is_bytes = all(side.high - side.low <= U8.high for side in (left, right))
    is_large = typical(contraction.column.extent * points(contraction.depth)) >= _FEWEST_SHIFTED
    fits = I8.low <= right.low and right.high <= I8.high
    is_plain = not contraction.batches and load_of(left).args[1] is expr.TRUE
    return I8.low - right.low if is_bytes and is_large and is_plain and not fits else 0


def _with_shifted_weights(contraction: Contraction, shift: int, unit: VectorUnit) -> Expr | None:
    """The shift adds a multiple of each row's own sum, which a small kernel finds first."""
    shifted = replace(contraction, right=contraction.right + shift)
    words, total = _choose_words(shifted, unit), _dense(shifted, unit, False)
    if words is None or total is None or not expr.reductions_in(total):
        return None
    [product] = expr.reductions_in(total)
    depth, left = product.args[1:], product.args[0].args[0]
    own = expr.close_reduction("add", expr.apply(words.op, left, _FOUR_ONES), depth)
    padded = points(depth) * words.group
    rows = [axis for axis in contraction.rows if axis in own.variables]
    sums = rewriting.tabulate((own - padded * words.offset) * -shift, rows)
    return expr.replaced(total, {product: product + sums[rows]})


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
        or as_function(left, expr.ZERO).variables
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
        value = as_function(contraction.left, expr.flatten(index, shape), is_real)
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
    value = expr.select(is_real, as_function(moved, load_of(moved).args[0], is_real), 0)
    axes = [*contraction.batches, panel, *outer, step, inside]
    table = rewriting.tabulate(
        expr.cast(value, words.types[1]) if words else value, [*axes, member]
    )
    table = core.view(table, table.shape[:-1], I32.dtype if words else table.dtype)
    return table[*contraction.batches, column // columns, *outer, step, column % columns]
