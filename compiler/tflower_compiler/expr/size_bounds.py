"""The least and the greatest value of an index, as sizes that may be symbolic."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from tflower_compiler.expr import sizes
from tflower_compiler.expr.nodes import Expr, terms_of
from tflower_compiler.expr.scalars import INDEX

_spans: WeakKeyDictionary[Expr, tuple[int, int]] = WeakKeyDictionary()


def span(index: Expr) -> tuple[int, int]:
    """Inclusive bounds, which hold wherever each variable of `index` has a value."""
    if not index.is_sized or index.type is not INDEX:
        return index.low, index.high
    if index not in _spans:
        _spans[index] = _span(index)
    return _spans[index]


def is_within(index: Expr, size: int) -> bool:
    """Whether `0 <= index < size` can be proved."""
    low, high = span(index)
    return sizes.is_at_most(0, low) and sizes.is_at_most(high + 1, size)


def _span(index: Expr) -> tuple[int, int]:
    match index.op:
        case "var":
            return 0, index.extent - 1
        case "mod":
            return 0, index.data - 1
        case "floordiv" if sizes.is_at_most(1, index.data):
            low, high = span(index.args[0])
            return low // index.data, high // index.data
        case "affine":
            terms, low = terms_of(index)
            high = low
            for atom, factor in terms.items():
                first, last = (factor * end for end in span(atom))
                if sizes.is_at_most(factor, 0):
                    first, last = last, first
                elif not sizes.is_at_most(0, factor):
                    first, last = sizes.minimum(first, last), sizes.maximum(first, last)
                low, high = low + first, high + last
            return low, high
        case "min" | "max":
            choose = sizes.minimum if index.op == "min" else sizes.maximum
            lows, highs = zip(*map(span, index.args))
            return choose(*lows), choose(*highs)
        case "select":
            lows, highs = zip(*map(span, index.args[1:]))
            return sizes.minimum(*lows), sizes.maximum(*highs)
    return index.low, index.high
