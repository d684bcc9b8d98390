"""Ways to rearrange tensors that StableHLO and TOSA both need."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeVar

from tflower_compiler import expr
from tflower_compiler.core.tensors import Tensor, Update, compute, empty, scatter
from tflower_compiler.expr import Expr, sizes
from tflower_runtime.errors import InvalidModelError

_T = TypeVar("_T")

_LARGEST_INDEX = 2**56
"""No tensor has so many elements."""
_MOST_SELECTED_PARTS = 8
"""The most parts of a concatenation that is one map, which chooses among them for each element.

A judgement: every element pays for a test and a load of every part.
"""
_LARGEST_SELECTED_RESULT = 64
"""The most elements of such a concatenation.

A judgement: it covers shapes and coordinates, where a dispatch for each part would cost more.
"""


def replaced(items: Sequence[_T], axis: int, item: _T) -> tuple[_T, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def transpose(x: Tensor, permutation: Sequence[int]) -> Tensor:
    if sorted(permutation) != list(range(x.rank)):
        raise InvalidModelError(f"{tuple(permutation)} does not permute the axes of {x.type}")
    if list(permutation) == sorted(permutation):
        return x
    sources = [permutation.index(axis) for axis in range(x.rank)]
    shape = [x.shape[axis] for axis in permutation]
    return compute(shape, lambda *index: x[[index[source] for source in sources]])


def strided(x: Tensor, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Tensor:
    """A slice of `shape` elements. Steps may be negative."""
    for start, step, count, size in zip(starts, steps, shape, x.shape, strict=True):
        # Each end meets only the edge beside it, which a symbolic count of 0 passes too.
        low, high = (start, start + step * (count - 1))[:: 1 if step > 0 else -1]
        if count < 0 or (count and not (low >= 0 and high < size)):
            raise InvalidModelError(f"a slice of {tuple(shape)} at {tuple(starts)} leaves {x.type}")

    def element(*index: Expr) -> Expr:
        return x[[start + step * i for start, step, i in zip(starts, steps, index, strict=True)]]

    return compute(shape, element)


def pad(
    x: Tensor,
    filler: Expr,
    before: Sequence[int],
    after: Sequence[int],
    interior: Sequence[int] | None = None,
) -> Tensor:
    """Negative amounts crop. `interior` goes between neighbouring elements."""
    steps = [gap + 1 for gap in interior or [0] * x.rank]
    if not any(before) and not any(after) and set(steps) <= {1}:
        return x
    axes = list(zip(x.shape, before, after, steps, strict=True))
    shape = [low + sizes.maximum((size - 1) * step + 1, 0) + high for size, low, high, step in axes]
    if any(size < 0 for size in shape):
        raise InvalidModelError(f"padding {x.type} gives the shape {tuple(shape)}")

    def element(*index: Expr) -> Expr:
        shifted = [(i - low, step) for i, low, step in zip(index, before, steps, strict=True)]
        source = [i // step for i, step in shifted]
        valid = x.contains(source) & expr.all_of((i % step).eq(0) for i, step in shifted)
        return expr.select(valid, x.load(source, valid), filler)

    return compute(shape, element)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Each part is written straight into its place, unless the whole is tiny."""
    first = parts[0]
    if len({(part.dtype, replaced(part.shape, axis, 0)) for part in parts}) > 1:
        raise InvalidModelError(f"{list(parts)} cannot be joined along axis {axis}")
    parts = [part for part in parts if part.shape[axis]] or [first]
    if len(parts) == 1:
        return parts[0]
    *offsets, total = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    shape = replaced(first.shape, axis, total)

    def selected(*index: Expr) -> Expr:
        value = expr.const(0, first.scalar)
        for part, offset in zip(parts, offsets, strict=True):
            inner = replaced(index, axis, index[axis] - offset)
            element = part.load(inner, part.contains(inner))
            value = expr.select(index[axis] >= offset, element, value)
        return value

    size = sum(part.size for part in parts)
    if len(parts) <= _MOST_SELECTED_PARTS and sizes.typical(size) <= _LARGEST_SELECTED_RESULT:
        return compute(shape, selected)
    whole = empty(shape, first.dtype)
    for part, offset in zip(parts, offsets, strict=True):
        whole = place(whole, part, replaced([0] * first.rank, axis, offset))
    return whole


def place(
    base: Tensor,
    part: Tensor,
    starts: Sequence[Expr | int],
    steps: Sequence[int] | None = None,
    valid: Expr = expr.TRUE,
) -> Tensor:
    """`base` with `part` written at `starts`, which must keep it inside if it is `valid`."""
    axes = list(zip(starts, steps or [1] * base.rank, strict=True))

    def update(*index: Expr) -> Update:
        target = [i * step + start for i, (start, step) in zip(index, axes, strict=True)]
        return Update(target, part[index], valid)

    return scatter(base, part.shape, update)


def clamped_index(value: Expr, highest: int) -> Expr:
    """An integer from a tensor as an index in `0..highest`, whatever it holds."""
    inside = expr.clamp(value, 0, min(sizes.bounds(highest)[1], value.type.high, _LARGEST_INDEX))
    return expr.minimum(expr.cast(inside, expr.INDEX), highest)
