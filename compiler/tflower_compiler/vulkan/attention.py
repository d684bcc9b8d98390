"""Runs a long attention on some of its queries at a time, so that no buffer holds all scores."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from tflower_compiler import core, expr, ir
from tflower_compiler.core import Tensor, rewriting
from tflower_compiler.core.attention import PROBABILITY, PRODUCT, Attention
from tflower_compiler.core.attention_fusion import fuse_attention
from tflower_compiler.core.kernels import SCATTER, Kernel, domain_of
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import is_symbolic, typical
from tflower_compiler.vulkan.splitting import in_rounds

_MOST_SCORES = 1 << 22
"""The most scores at a time, which take 16 MiB.

A judgement: in tiles of 32 they are still twice the invocations that keep a GPU busy.
"""


@ir.register_pass("vulkan-split-attention")
def split_attention(module: ir.Module) -> ir.Module:
    """Run an attention with many scores in a loop, on a part of its heads and queries each time."""

    def split(op: ir.Op, kernel: Kernel) -> ir.Value | None:
        if (attention := Attention.of(kernel)) is None:
            return None
        [type_] = op.types
        is_update = op.name == SCATTER
        base = ir.Value(op.operands[0]) if is_update else core.empty(type_.shape, type_.dtype)
        sizes = _part_sizes(attention)
        counts = [-(-axis.extent // size) for axis, size in sizes.items()]
        return in_rounds(
            math.prod(counts), base, functools.partial(_part, attention, sizes, counts)
        )

    return rewriting.rewrite_kernels(fuse_attention(module, fewest_scores=_MOST_SCORES + 1), split)


def _part_sizes(attention: Attention) -> dict[Expr, int]:
    """How much of each axis a round takes. Rows stay together, since they share their keys."""
    room, sizes = max(_MOST_SCORES // typical(attention.place.extent), 1), {}
    for axis in reversed([*attention.batches, *attention.rows]):
        extent = typical(axis.extent)
        sizes[axis] = -(-extent // -(-extent // room))
        room //= sizes[axis]
    return sizes


def _part(
    attention: Attention, sizes: dict[Expr, int], counts: list[int], number: Expr, so_far: Tensor
) -> ir.Value:
    """`so_far` with the results of one round.

    The last part of an axis overlaps the one before. If there may be none, it repeats its end.
    """
    kernel, place = attention.kernel, attention.place
    extents = tuple(sizes.get(axis, axis.extent) for axis in kernel.domain)
    inside = dict(zip(kernel.domain, domain_of(extents), strict=True))
    moves, is_new = {}, expr.TRUE
    for (axis, size), part in zip(sizes.items(), expr.unflatten(number, counts), strict=True):
        if is_symbolic(axis.extent):
            moves[axis] = expr.minimum(index := part * size + inside[axis], axis.extent - 1)
            is_new &= index < axis.extent
            continue
        moves[axis] = expr.minimum(part * size, axis.extent - size) + inside[axis]
        if axis.extent % size:
            is_new &= moves[axis] >= part * size
    move, axes = expr.substituter(moves), [*(inside[axis] for axis in reversed(sizes)), place]

    def stored(value: Expr) -> Expr:
        return rewriting.tabulate(value, axes)[axes]

    def filled(formula: Expr, marker: Expr, value: Expr) -> Expr:
        return expr.rewriter({marker: value}.get)(formula)

    terms = move(attention.query) * move(attention.key)
    product = expr.close_reduction(expr.CONTRACT, terms, [attention.depth])
    score = stored(filled(move(attention.score), PRODUCT, product))
    shifted = score - expr.close_reduction("max", score, [place])
    power = stored(expr.apply("exp", shifted * attention.sharpness))
    probability = power / expr.close_reduction("add", power, [place])
    weight = stored(filled(move(attention.weight), PROBABILITY, probability))
    total = expr.close_reduction(expr.CONTRACT, weight * move(attention.value), [place])
    last = attention.finished(PRODUCT).rewritten(lambda root: filled(move(root), PRODUCT, total))
    return replace(last, extents=extents, valid=last.valid & is_new).emit(so_far)
