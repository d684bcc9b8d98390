"""Bounds a float expression from bounds on its parts.

Rounding keeps the order of numbers, so the bounds hold for float arithmetic as it is. A bound that
is not known is NaN, which fails every comparison.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from tflower_compiler import expr
from tflower_compiler.expr import FALSE, TRUE, Expr


class Interval(NamedTuple):
    """For a truth value, `low` says that it always holds, and `high` that it may."""

    low: Expr
    high: Expr


def interval_of(root: Expr, given: Callable[[Expr], Interval | None]) -> Interval:
    """`given` has the bounds of the parts that are not to be looked into."""

    @functools.cache
    def bounds(node: Expr) -> Interval:
        return given(node) or _combined(node, bounds)

    return bounds(root)


def _combined(node: Expr, bounds: Callable[[Expr], Interval]) -> Interval:
    if node.type is expr.BOOL:
        return Interval(FALSE, TRUE)
    match node.op if node.type is expr.F32 else None:
        case "add" | "min" | "max":
            ends = zip(*map(bounds, node.args), strict=True)
            return Interval(*(expr.apply(node.op, *pair) for pair in ends))
        case "sub":
            left, right = map(bounds, node.args)
            return Interval(left.low - right.high, left.high - right.low)
        case "neg":
            low, high = bounds(node.args[0])
            return Interval(-high, -low)
        case "mul" | "div":
            left, right = map(bounds, node.args)
            if node.op == "mul" or right.low is right.high:
                corners = dict.fromkeys(expr.apply(node.op, a, b) for a in left for b in right)
                extremes = expr.minimum, expr.maximum
                return Interval(*(functools.reduce(extreme, corners) for extreme in extremes))
        case "tanh":
            # Clamps keep a bound that is not known.
            low, high = bounds(node.args[0])
            return Interval(expr.clamp(low, -1, -1), expr.clamp(high, 1, 1))
        case "select":
            (always, ever), first, second = map(bounds, node.args)
            lowest, highest = (
                expr.minimum(first.low, second.low),
                expr.maximum(first.high, second.high),
            )
            return Interval(
                expr.select(ever, expr.select(always, first.low, lowest), second.low),
                expr.select(ever, expr.select(always, first.high, highest), second.high),
            )
    unknown = expr.const(math.nan, expr.F32)
    return Interval(unknown, unknown)
