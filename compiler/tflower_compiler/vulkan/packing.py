"""Lays out the weights of each contraction so that neighbouring invocations read neighbours.

8-bit operands become words of four values, for the packed dot product. The image needs no pass of
its own for that, since its channels already lie side by side. Where the other operand is float,
compressed weights keep their bits, and a word holds a column's next few codes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tflower_compiler import core, expr, ir
from tflower_compiler.core import Tensor, rewriting
from tflower_compiler.core.compression import FEWEST_COMPRESSED, Compressed, bit_field
from tflower_compiler.core.contractions import Contraction, fold_tail, load_of
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.core.panels import Panels, Words
from tflower_compiler.core.rewriting import is_constant, points
from tflower_compiler.expr import F32, I8, I32, U32, Expr
from tflower_compiler.expr.sizes import typical

_GROUP = I32.size // I8.size
_PANEL_WIDTHS = (32, 16)
"""The columns of a panel: as many as a GPU's neighbouring invocations read together, or a tile."""


@ir.register_pass("vulkan-pack")
def pack_contractions(module: ir.Module) -> ir.Module:
    """Lay out constant weights with their columns last, and 8-bit operands as words."""

    def pack(op: ir.Op, kernel: Kernel) -> Kernel | None:
        contraction = Contraction.of(kernel)
        if contraction is None or contraction.node.args[0].op != "mul":
            return None
        right = contraction.right
        if (total := _decoding(contraction)) is not None:
            return contraction.replaced(total)
        if typical(points(right.variables)) > typical(ir.type_of(load_of(right).data).size):
            return None
        total = None if contraction.is_depthwise else _in_words(contraction)
        if total is None and is_constant(right):
            total = contraction.summing(contraction.left * _columns_last(contraction))
        if total is None:
            return None
        packed = contraction.replaced(total)
        return fold_tail(packed) or packed

    return rewriting.rewrite_kernels(module, pack)


def _panel_width(contraction: Contraction) -> int:
    columns, widths = contraction.column.extent, () if contraction.is_depthwise else _PANEL_WIDTHS
    return next((width for width in widths if columns % width == 0), columns)


def _decoding(contraction: Contraction) -> Expr | None:
    """The sum with each compressed weight decoded where it is read. None for other weights."""
    count = typical(points(contraction.right.variables))
    if contraction.is_depthwise or count < FEWEST_COMPRESSED:
        return None
    if (weights := Compressed.of(contraction)) is None:
        return None
    (*outer, channel), stored = contraction.depth, weights.codes.type
    words = Words(U32, weights.bits, _GROUP) if stored.size == 1 else Words(stored, stored.bits)
    padded = -(-channel.extent // words.codes) * words.codes
    panels = Panels(contraction, _panel_width(contraction), padded)
    codes = panels.of_codes(weights.codes, words, channel // words.codes)
    if words.codes > 1:
        field = channel % words.lanes * words.fields + channel % words.codes // words.lanes
        codes = bit_field(codes, field, words.bits, stored.is_signed)
    [block] = expr.fresh_variables([channel.extent // weights.block])
    at_block = expr.substituter({channel: block * weights.block})
    zero, scale = (
        panels.of_scales(at_block(value), [*outer, block], [*outer, channel // weights.block])
        for value in (weights.zero, weights.by_block)
    )
    total = contraction.summing(contraction.left * ((expr.cast(codes, F32) - zero) * scale))
    return total * contraction.per_column(weights.by_column)


def _columns_last(contraction: Contraction) -> Expr:
    """The weights keep their stored type, which may be narrower than the product's."""
    weights = load_of(contraction.right)
    return expr.rewriter({weights: _in_panels(contraction, weights, contraction.depth)}.get)(
        contraction.right
    )


def _in_panels(
    contraction: Contraction, value: Expr, depth: Sequence[Expr], member: Expr | None = None
) -> Expr:
    """`value` as a load from a table whose columns come last, in panels that span the depth.

    With `member`, the load is of the word that holds the values along that axis.
    """
    column, width = contraction.column, _panel_width(contraction)
    panel, inside = expr.fresh_variables([column.extent // width, width])
    batches, steps = (
        [axis for axis in axes if axis in value.variables] for axes in (contraction.batches, depth)
    )
    axes = [*batches, panel, *steps, inside]
    value = expr.substitute(value, {column: panel * width + inside})
    if member is None:
        table = rewriting.tabulate(value, axes)
    else:
        table = rewriting.tabulate(value, [*axes, member])
        table = core.view(table, table.shape[:-1], I32.dtype)
    return table[*batches, column // width, *steps, column % width]


def _centred_bytes(side: Expr) -> tuple[Expr, int] | None:
    """The s8 expression and the offset whose sum `side` is."""
    offset = 0
    if side.op == "add" and side.args[1].is_const:
        side, offset = side.args[0], side.args[1].data
    is_widened = side.op == "cast" and side.type is I32 and side.args[0].type is I8
    return (side.args[0], offset) if is_widened else None


def _repeated(byte: int) -> Expr:
    return expr.const(np.full(_GROUP, byte, np.int8).view(np.int32)[0], I32)


def _word_of(value: Expr, member: Expr) -> Expr | None:
    """The word that holds `value` for each `member`, if those lie side by side in its tensor."""
    if value.is_const:
        return _repeated(value.data)
    if value.op == "select" and member not in value.args[0].variables:
        first, second = (_word_of(side, member) for side in value.args[1:])
        return (
            None if first is None or second is None else expr.select(value.args[0], first, second)
        )
    if value.op != "load":
        return None
    source, (position, valid) = Tensor(value.data), value.args
    if position % _GROUP is not member or source.size % _GROUP:
        return None
    if member in (position // _GROUP).variables | valid.variables:
        return None
    return core.view(source, [source.size // _GROUP], I32.dtype).flat(position // _GROUP, valid)


def _in_words(contraction: Contraction) -> Expr | None:
    """The sum of `(x + a) * (w + b)` is `dot(x, w) + b * sum(x) + a * sum(w + b)`."""
    left, right = _centred_bytes(contraction.left), _centred_bytes(contraction.right)
    *outer, channel = contraction.depth
    if left is None or right is None or channel.extent % _GROUP:
        return None
    (image, image_offset), (weights, weight_offset) = left, right
    word, member = expr.fresh_variables([channel.extent // _GROUP, _GROUP])
    split = expr.substituter({channel: word * _GROUP + member})
    image_word = _word_of(split(image), member)
    if image_word is None:
        return None
    depth = (*outer, word)
    weight_word = _in_panels(contraction, split(weights), depth, member)
    total = contraction.summing(expr.apply("dot_s8", image_word, weight_word), depth)
    if image_offset:
        column_sums = expr.close_reduction("add", contraction.right, contraction.depth)
        total += contraction.per_column(column_sums * image_offset)
    if weight_offset:
        sums = expr.close_reduction("add", expr.apply("dot_s8", image_word, _repeated(1)), depth)
        rows = [axis for axis in contraction.kernel.domain if axis in sums.variables]
        total += rewriting.tabulate(sums * weight_offset, rows)[rows]
    return total
