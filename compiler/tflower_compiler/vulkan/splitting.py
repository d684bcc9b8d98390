"""Cuts a kernel with long loops into several dispatches.

That shares out the work, and keeps an invocation from running until the driver ends it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tflower_compiler import core, expr, ir
from tflower_compiler.core import Tensor, rewriting
from tflower_compiler.core.axes import merge_axes
from tflower_compiler.core.kernels import Kernel, domain_of
from tflower_compiler.core.rewriting import points
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import hint, is_at_most, is_late, typical
from tflower_compiler.loops.reductions import outermost_reductions, with_totals
from tflower_compiler.vulkan.schedules import axes_of, ordered_axes

_SHORTEST_SPLIT_REDUCTION = 1 << 14
"""A reduction is split from so many steps on.

A judgement: each of a workgroup's 128 threads would then take 128, which outlasts a dispatch.
"""
_MOST_RESULTS_OF_A_SPLIT = 64
"""A reduction with more results is not split.

A judgement: each has a workgroup, and a GPU has some dozens of cores to run them on.
"""
_MOST_ORDERED_UPDATES = 1 << 12
"""The most updates that one invocation applies in a dispatch.

With their atomics' retries, so many stay within the 65,535 iterations of an old lavapipe.
"""
_SPARE = 4
"""Loops aim for a driver's limit divided by this, which leaves room for tiles and for retries."""


def _exceeds(size: int, limit: int) -> bool:
    """Split code is right for any size, so only the answer no becomes a guard.

    No call could compile again for a size that depends on data, so that gets no guard.
    """
    return hint(size) > limit or (not is_at_most(size, limit) if is_late(size) else size > limit)


@ir.register_pass("vulkan-split-reductions")
def split_reductions(module: ir.Module) -> ir.Module:
    """Reduce a long axis in two dispatches, if it has too few results to occupy a device."""

    def in_two_steps(kernel: Kernel, reduction: Expr) -> Expr:
        length = 4 << math.isqrt(typical(points(reduction.args[1:]))).bit_length()
        body, index = expr.open_reduction(reduction)
        total = _over_parts(reduction.data, body, index, length)
        is_repeated = typical(kernel.size) > typical(points(reduction.variables))
        return _stored(total) if is_repeated else total

    def split(op: ir.Op, kernel: Kernel) -> Kernel | None:
        totals = {
            node: in_two_steps(kernel, node)
            for node in outermost_reductions(kernel.expressions)
            if typical(points(node.variables)) <= _MOST_RESULTS_OF_A_SPLIT
            and _exceeds(points(node.args[1:]), _SHORTEST_SPLIT_REDUCTION - 1)
        }
        return kernel.rewritten(lambda root: with_totals([root], totals)[0]) if totals else None

    return rewriting.rewrite_kernels(module, split)


@ir.register_pass("vulkan-split-scatters")
def split_scatters(module: ir.Module) -> ir.Module:
    """Apply a long run of updates that must keep their order in a loop of dispatches."""

    def split(op: ir.Op, kernel: Kernel) -> ir.Value | None:
        if kernel.unique:
            return None
        kernel = merge_axes(kernel)
        ordered = ordered_axes(kernel)
        if not _exceeds(math.prod(kernel.extents[axis] for axis in ordered), _MOST_ORDERED_UPDATES):
            return None
        apart = [[axis] for axis in range(len(kernel.extents)) if axis not in ordered]
        return _in_stretches(kernel.regrouped([ordered, *apart]), ir.Value(op.operands[0]))

    return rewriting.rewrite_kernels(module, split)


def in_rounds(rounds: int, base: ir.Value, update: Callable[[Expr, Tensor], ir.Value]) -> Tensor:
    """`base` after a loop of `update`s, each given its round's number and the result so far."""

    def step(number: Tensor, so_far: Tensor) -> list[ir.Value]:
        following = core.elementwise(lambda n: n + 1, number)
        return [following, update(core.clamped_index(number[()], rounds - 1), so_far)]

    def goes_on(number: Tensor, _: Tensor) -> Tensor:
        return core.elementwise(lambda n: n < rounds, number)

    return core.loop([core.constant(0, expr.I32.dtype), base], goes_on, step)[1]


def _in_stretches(kernel: Kernel, base: ir.Value) -> Tensor:
    """Each round takes the next stretch of the first axis."""
    size, *others = kernel.extents
    extents = (_MOST_ORDERED_UPDATES, *others)

    def update(number: Expr, so_far: Tensor) -> ir.Value:
        position = number * _MOST_ORDERED_UPDATES + domain_of(extents)[0]
        part = kernel.rewritten(
            expr.substituter({kernel.domain[0]: expr.minimum(position, size - 1)})
        )
        return replace(part, extents=extents, valid=part.valid & (position < size)).emit(so_far)

    return in_rounds(-(-size // _MOST_ORDERED_UPDATES), base, update)


def within_iterations(module: ir.Module, limit: int) -> ir.Module:
    """Gives reductions dispatches of their own where an invocation might loop `limit` times.

    It goes by the hints of symbolic sizes. Each finished shader is guarded by its own count.
    """
    most = limit // _SPARE

    def alone(reduction: Expr) -> Expr:
        body, index = expr.open_reduction(reduction)
        if hint(_iterations(body)) > math.isqrt(most):
            [body] = with_totals([body], {r: alone(r) for r in outermost_reductions([body])})
        length = max(most // (hint(_iterations(body)) + 1), 2)
        if hint(points(index)) <= length:
            return _stored(expr.close_reduction(reduction.data, body, index))
        return alone(_over_parts(reduction.data, body, index, length))

    def split(op: ir.Op, kernel: Kernel) -> Kernel | None:
        reductions = outermost_reductions(kernel.expressions)
        if not reductions or hint(_kernel_iterations(merge_axes(kernel))) <= most:
            return None
        totals = {node: alone(node) for node in reductions}
        return kernel.rewritten(lambda root: with_totals([root], totals)[0])

    return rewriting.rewrite_kernels(module, split)


def _iterations(root: Expr) -> int:
    """At most how many the loops that compute `root` take together."""
    # A float's remainder is a long division, of up to one step for each exponent.
    divisions = [n.type for n in expr.walk(root) if n.op == "rem" and n.type.is_float]
    return sum(2 ** np.finfo(type_.dtype).nexp for type_ in divisions) + sum(
        points(node.args[1:]) * (_iterations(node.args[0]) + 1)
        for node in outermost_reductions([root])
    )


def _kernel_iterations(kernel: Kernel) -> int:
    """At most how many an invocation takes, under any schedule."""
    reductions = outermost_reductions(kernel.expressions)
    if not kernel.unique:
        updates = math.prod(kernel.extents[axis] for axis in ordered_axes(kernel))
        return updates * (sum(map(_iterations, reductions)) + 1)
    outer_axes = min((axes_of(kernel, node) for node in reductions), default=len(kernel.extents))
    inner = math.prod(kernel.extents[outer_axes:])
    return inner + sum(
        _iterations(node) * (inner if axes_of(kernel, node) > outer_axes else 1)
        for node in reductions
    )


def _stored(value: Expr) -> Expr:
    """`value` as a load from a tensor that a dispatch of its own fills."""
    axes = sorted(value.variables, key=lambda axis: axis.data)
    return rewriting.tabulate(value, axes)[axes]


def _over_parts(kind: str, body: Expr, index: list[Expr], length: int) -> Expr:
    """A reduction of `body` over `index`, as one over stored parts of `length` terms each."""
    kind, size = expr.REDUCTIONS[kind], points(index)
    part, step = expr.fresh_variables([-(-size // length), length])
    position = part * length + step
    digits = expr.unflatten(expr.minimum(position, size - 1), [axis.extent for axis in index])
    term = expr.substitute(body, dict(zip(index, digits, strict=True)))
    term = expr.select(position < size, term, expr.identity_of(kind, term.type))
    axes = [*sorted(body.variables.difference(index), key=lambda axis: axis.data), part]
    parts = rewriting.tabulate(expr.close_reduction(kind, term, [step]), axes)
    return expr.close_reduction(kind, parts[axes], [part])
