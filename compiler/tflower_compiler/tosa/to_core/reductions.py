"""TOSA's reductions and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tflower_compiler import core, expr, ir
from tflower_compiler.core import TO_CORE, Tensor
from tflower_compiler.expr import Expr
from tflower_compiler.tosa.to_core.elementwise import ignores_nan

_KINDS = {
    "tosa.reduce_all": "and",
    "tosa.reduce_any": "or",
    "tosa.reduce_max": "max",
    "tosa.reduce_min": "min",
    "tosa.reduce_product": "mul",
    "tosa.reduce_sum": "add",
}


def without_nan(kind: str, x: Tensor, reduced: Callable[[str, Tensor], Tensor]) -> Tensor:
    """`reduced(kind, x)` over the numbers alone, which is NaN only where there is none."""
    neutral = expr.identity_of(kind, x.scalar)
    best = reduced(
        kind, core.elementwise(lambda value: expr.select(value.eq(value), value, neutral), x)
    )
    found = reduced("or", core.elementwise(lambda value: value.eq(value), x))
    return core.elementwise(
        lambda value, is_found: expr.select(is_found, value, math.nan), best, found
    )


def _along(axis: int, kind: str, x: Tensor) -> Tensor:
    def element(*index: Expr) -> Expr:
        return expr.reduce(kind, [x.shape[axis]], lambda k: x[core.replaced(index, axis, k)])

    return core.compute(core.replaced(x.shape, axis, 1), element)


@TO_CORE.lowers(*_KINDS)
def reduce(x: Tensor, *, axis: int, op: ir.Op) -> Tensor:
    if ignores_nan(op):
        return without_nan(_KINDS[op.name], x, lambda kind, values: _along(axis, kind, values))
    return _along(axis, _KINDS[op.name], x)


@TO_CORE.lowers("tosa.argmax")
def argmax(x: Tensor, *, axis: int, op: ir.Op) -> Tensor:
    size, skips_nan = x.shape[axis], ignores_nan(op)
    numbers = x
    if skips_nan:
        numbers = core.elementwise(lambda value: expr.select(value.eq(value), value, -math.inf), x)
    largest = _along(axis, "max", numbers)

    def position(*index: Expr) -> Expr:
        value = x[index]
        is_chosen = value.eq(largest.broadcast(index))
        is_chosen = is_chosen if skips_nan else is_chosen | value.ne(value)
        return expr.select(is_chosen, expr.cast(index[axis], expr.I32), size)

    first = _along(axis, "min", core.compute(x.shape, position))
    # Nothing is chosen where every element is a NaN that is left out.
    found = core.elementwise(lambda place: expr.select(place < size, place, 0), first)
    return core.view(found, op.types[0].shape)


def _transform(parts: list[Tensor], axis: int, count: int, sign: int) -> list[Tensor]:
    """The first `count` frequencies along `axis` of a real tensor, or a real and imaginary one."""
    size = parts[0].shape[axis]
    turns = np.exp(sign * 2j * np.pi * np.outer(range(count), range(size)) / size)

    def times(x: Tensor, factors: np.ndarray) -> Tensor:
        matrix = core.constant(factors, x.dtype)

        def element(*index: Expr) -> Expr:
            def term(k: Expr) -> Expr:
                return x[core.replaced(index, axis, k)] * matrix[index[axis], k]

            return expr.reduce(expr.CONTRACT, [size], term)

        return core.compute(core.replaced(x.shape, axis, count), element)

    return [
        core.elementwise(lambda first, *rest: sum(rest, first), *map(times, parts, factors))
        for factors in ([turns.real, -turns.imag], [turns.imag, turns.real])
    ]


@TO_CORE.lowers("tosa.fft2d", "tosa.rfft2d")
def fft2d(*parts: Tensor, inverse: bool = False, op: ir.Op) -> list[Tensor]:
    _, rows, columns = op.types[0].shape
    sign = 1 if inverse else -1
    return _transform(_transform(list(parts), 2, columns, sign), 1, rows, sign)
