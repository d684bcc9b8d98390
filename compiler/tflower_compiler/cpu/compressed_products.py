"""Makes the products with compressed weights read them as they are stored."""

from __future__ import annotations

from tflower_compiler import expr, ir
from tflower_compiler.core.compression import FEWEST_COMPRESSED, Compressed, bit_field
from tflower_compiler.core.contractions import Contraction, load_of
from tflower_compiler.core.panels import Panels, Words
from tflower_compiler.core.rewriting import points
from tflower_compiler.cpu import integer_products
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.cpu.tiles import panel_width
from tflower_compiler.expr import F32, Expr
from tflower_compiler.expr.sizes import typical

_FEWEST_FOR_FEW_ROWS = 8192
"""With few rows, even so few weights stay narrow: as floats they would miss a level 1 cache."""
_FEW_ROWS = 3
"""Up to here, reading the weights is all that a product costs."""


def compressed_sum(contraction: Contraction, unit: VectorUnit) -> Expr | None:
    """The contraction's value. None if its weights are not compressed, or are better expanded."""
    weights = _compressed(contraction, unit)
    if weights is None:
        return None
    if plan := integer_products.plan_for(contraction, weights, unit):
        total = integer_products.integer_sum(contraction, weights, plan, unit)
    else:
        total = _float_sum(contraction, weights, unit)
    return total * contraction.per_column(weights.by_column)


def may_expand(contraction: Contraction, unit: VectorUnit) -> bool:
    """Whether a faster algorithm may have the weights as floats.

    Compressed ones are worth it if they are fewer than the layer's own inputs and results.
    """
    weights = _compressed(contraction, unit)
    if weights is None:
        return True
    images = ir.type_of(load_of(contraction.left).data).size + contraction.kernel.size
    is_small = points(contraction.right.variables) <= typical(images)
    return is_small and integer_products.plan_for(contraction, weights, unit) is None


def _compressed(contraction: Contraction, unit: VectorUnit) -> Compressed | None:
    fewest = (
        FEWEST_COMPRESSED if typical(points(contraction.rows)) > _FEW_ROWS else _FEWEST_FOR_FEW_ROWS
    )
    if (
        contraction.is_depthwise
        or contraction.right.is_sized
        or points(contraction.right.variables) < fewest
    ):
        return None
    weights = Compressed.of(contraction)
    is_slow = weights is not None and weights.codes.type is expr.F16 and not unit.converts_halves
    return None if is_slow else weights


def _float_sum(contraction: Contraction, weights: Compressed, unit: VectorUnit) -> Expr:
    """Decodes each weight in a register, where the rows of a tile share it."""
    *outer, channel = contraction.depth
    words = Words(expr.U8, weights.bits)
    if weights.bits >= 8 or weights.block % words.codes:
        words = Words(weights.codes.type, weights.codes.type.bits)
    panels = Panels(contraction, panel_width(contraction, unit), channel.extent)
    block, word, field = expr.fresh_variables(
        [channel.extent // weights.block, weights.block // words.codes, words.codes]
    )
    number = block * word.extent + word
    codes = panels.of_codes(weights.codes, words, number)
    if words.codes > 1:
        codes = bit_field(codes, field, words.bits, weights.codes.type.is_signed)
    at_block = expr.substituter({channel: block * weights.block})
    zero, scale = (
        panels.of_scales(at_block(value), [*outer, block], [*outer, block])
        for value in (weights.zero, weights.by_block)
    )
    left = expr.substitute(contraction.left, {channel: number * words.codes + field})
    real = (expr.cast(codes, F32) - zero) * scale
    return contraction.summing(left * real, (*outer, block, word, field))
