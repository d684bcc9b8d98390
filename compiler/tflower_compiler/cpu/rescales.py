"""Gathers the constants around a rescale into the addend of its 64-bit product.

The bias, both roundings and the zero point then cost one addition, where each had its own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting, weights
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.core.rewriting import is_constant, points
from tflower_compiler.expr import I32, I64, Expr
from tflower_compiler.expr.sizes import bounds, typical
from tflower_compiler.loops.elementary import ROUNDING_MAGIC_BITS

_LARGEST = 2**29
"""The limit on a bias and an offset. Adding them does not overflow, so the order is free."""
_MOST_TERMS = 3 << 11
"""So many dot products of bytes leave room for those in 32 bits."""
_FEWEST_ELEMENTS = 1024
"""Smaller kernels stay as they are. A judgement: they would not repay the time to compile."""


class _Rescale(NamedTuple):
    """`(mul_high(total + bias, factor, nudge) + tie + offset) >> shift`, with constants of i64."""

    total: Expr
    bias: Expr
    factor: Expr
    nudge: Expr
    has_tie: bool
    """Whether `tie` is -1 where `total + bias` is negative. Elsewhere it is 0."""
    offset: Expr
    shift: Expr
    is_safe: Expr


@ir.register_pass("cpu-gather-rescales")
def gather_rescales(module: ir.Module) -> ir.Module:
    """Put the bias, the roundings and the zero point of an 8-bit layer into one addend."""

    def rewrite(op: ir.Op, kernel: Kernel) -> Kernel | None:
        if typical(kernel.size) < _FEWEST_ELEMENTS or kernel.value.type.is_float:
            return None
        gathered = kernel.rewritten(expr.rewriter(_gathered))
        return None if gathered == kernel else gathered

    return rewriting.rewrite_kernels(module, rewrite)


def _gathered(node: Expr) -> Expr | None:
    if node.op != "min" or node.type is not I32 or node.args[0].op != "max":
        return None
    (value, low), high = node.args[0].args, node.args[1]
    if node.high - node.low > expr.U8.high or (rescale := _parsed(value)) is None:
        return None
    total, bias, factor, nudge, has_tie, offset, shift, is_safe = rescale
    axes = sorted(is_safe.variables | factor.variables | nudge.variables, key=lambda a: a.data[0])
    if len(axes) > 1 or any(axis.is_sized for axis in axes):
        return None
    # The upper word has lost one bit too many for a tie, unless the factor is doubled. That one
    # then has 32 bits, of which the highest is multiplied apart.
    is_safe &= (factor >= 2**30) if has_tie else (shift >= 1)
    if not weights.measured(rewriting.tabulate(is_safe, axes), np.all):
        return None

    def table(constant: Expr) -> Expr:
        word = expr.cast(constant, I32)
        return (
            rewriting.tabulate(word, axes)[axes] if word.variables and word.op != "load" else word
        )

    addend = (bias * factor + nudge + (offset << 31)) << int(has_tie)
    halves = table(addend), table(addend >> 32)
    upper = expr.apply("mul_add_high", total, table(factor << int(has_tie)), *halves)
    if has_tie:
        upper = expr.select(total < table(-bias), upper + total - 1, upper + total)
    return expr.clamp(upper >> table(shift - int(not has_tie)), low, high)


def _parsed(value: Expr) -> _Rescale | None:
    steps = []
    while value.op in ("add", "shr") and is_constant(value.args[1]):
        steps.append((value.op, expr.cast(value.args[1], I64)))
        value = value.args[0]
    product, *others = value.args if value.op == "add" else [value]
    if product.op != "mul_high" or not is_constant(*product.args[1:]):
        return None
    total, factor, nudge = product.args
    if any(tie is not total >> 31 for tie in others):
        return None
    if any(bounds(points(node.args[1:]))[1] > _MOST_TERMS for node in expr.reductions_in(total)):
        return None
    bias = expr.const(0, I32)
    while total.op == "add" and is_constant(total.args[1]):
        total, bias = total.args[0], bias + total.args[1]
    offset = shift = expr.const(0, I64)
    bias = expr.cast(bias, I64)
    is_safe = abs(bias + (ROUNDING_MAGIC_BITS if total.op == "bitcast" else 0)) < _LARGEST
    for op, amount in reversed(steps):
        if op == "shr":
            shift += amount
        else:
            offset += amount << expr.minimum(shift, 31)
            is_safe &= abs(offset) < _LARGEST
    is_safe &= shift < 32
    factor, nudge = expr.cast(factor, I64), expr.cast(nudge, I64)
    return _Rescale(total, bias, factor, nudge, bool(others), offset, shift, is_safe)
