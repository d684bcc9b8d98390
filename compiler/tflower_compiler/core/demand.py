"""Computes only the part of a tensor that is read.

A strided 1x1 convolution reads one pixel in four, and a classifier one token of a sequence. The
layers before them need not compute the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import cast

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting
from tflower_compiler.core.kernels import MAP, Kernel, domain_of, inputs_of
from tflower_compiler.core.rewriting import points
from tflower_compiler.expr import Expr
from tflower_compiler.expr.size_ranges import Range
from tflower_compiler.expr.sizes import content, is_at_most, maximum, minimum, typical

_LARGEST_SHARE = 0.75
"""A map shrinks only if at most this share of it is read.

A judgement: a smaller saving may be lost again to an extent that fits vectors and tiles worse.
"""
_SMALLEST_SIZE = 256
"""Smaller maps stay whole. A judgement: they are a few dozen vectors, with little to save."""


@ir.register_pass("core-compute-demand")
def compute_demand(module: ir.Module) -> ir.Module:
    """Shrink each map to the slice of it that its readers load."""
    # Going backwards, a kernel that has shrunk asks less of those before it.
    for op in reversed(rewriting.kernel_ops(module)):
        is_large = op.name == MAP and typical(op.types[0].size) >= _SMALLEST_SIZE
        if is_large and (ranges := _demand(op)):
            _shrink(op, ranges)
    return module


def _readers(value: ir.SSAValue) -> list[ir.Op]:
    """The kernels that load from `value`, or none if it has any other use."""
    uses = list(rewriting.uses_of(value))
    readers = dict.fromkeys(cast(ir.Op, use.operation) for use in uses)
    return list(readers) if all(map(rewriting.is_load, uses)) else []


def _demand(op: ir.Op) -> list[Range] | None:
    """For each axis, a range that holds all that is read. None if that is most of the tensor."""
    [result], [type_], positions = op.results, op.types, []
    for user in _readers(result):
        sources = inputs_of(user)
        for load in expr.loads_in(*Kernel.of(user).expressions):
            if rewriting.underlying(sources[load.data]) is result:
                position, valid = load.args
                if valid is not expr.TRUE or typical(points(position.variables) - type_.size) >= 0:
                    return None
                positions.append(position)
    if not positions:
        return None
    axes = zip(*(expr.unflatten(position, type_.shape) for position in positions), strict=True)
    ranges = list(map(_covering, axes, type_.shape))
    # Vectors run along the last axis.
    start, count, step = ranges[-1]
    ranges[-1] = Range(start, (count - 1) * step + 1, 1)
    kept = typical(math.prod(axis.length for axis in ranges))
    return ranges if 0 < kept <= _LARGEST_SHARE * typical(type_.size) else None


def _covering(indices: Sequence[Expr], extent: int) -> Range:
    lows, highs = zip(*map(expr.span, indices))
    low, high = reduce(minimum, lows), reduce(maximum, highs)
    if not (is_at_most(0, low) and is_at_most(high + 1, extent)):
        return Range(0, extent, 1)
    steps = (expr.terms_of(index - low) for index in indices)
    factors = (factor for terms, offset in steps for factor in (offset, *terms.values()))
    step = max(math.gcd(*map(content, factors)), 1)
    return Range.between(low, high + 1, step)


def _shrink(op: ir.Op, ranges: Sequence[Range]) -> None:
    kernel, [result] = rewriting.read_kernel(op), op.results
    extents = [axis.length for axis in ranges]
    places = (
        new * axis.step + axis.start for new, axis in zip(domain_of(extents), ranges, strict=True)
    )
    value = expr.substitute(kernel.value, dict(zip(kernel.domain, places, strict=True)))
    with rewriting.before(op):
        part = Kernel.dense(extents, value).emit()

    def moved(node: Expr) -> Expr | None:
        if node.op != "load" or node.data is not result:
            return None
        pairs = zip(expr.unflatten(node.args[0], kernel.extents), ranges, strict=True)
        index = [(old - axis.start) // axis.step for old, axis in pairs]
        return expr.load(part.ssa, node.type, expr.flatten(index, extents))

    for user in _readers(result):
        reader = rewriting.read_kernel(user).rewritten(expr.rewriter(moved))
        rewriting.replace_with(user, partial(rewriting.emit_like, user, reader))
    _erase(op)


def _erase(op: ir.Op) -> None:
    """Removes `op` and the views of its result, which nothing reads any more."""
    for use in list(op.results[0].uses):
        assert isinstance(use.operation, ir.Op)
        _erase(use.operation)
    op.detach()
    op.drop_all_references()
