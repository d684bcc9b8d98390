"""Splits a padded tensor into its border and its inside.

The inside is then a plain copy, which its producer can take over as a tail.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting, tensors
from tflower_compiler.core.kernels import MAP, Kernel, domain_of
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import is_at_most, maximum, minimum, typical

_SMALLEST_SPLIT = 256
"""A smaller tensor is padded by one kernel.

A judgement: its tests cost less than a dispatch more.
"""
_MOST_TESTED_POINTS = 2048
"""Up to so many points, one kernel finds the border by testing each of them.

Beyond that, each padded axis gets a kernel that visits only its ends. It is a judgement of how many
tests are worth those further dispatches.
"""


class _Interval(NamedTuple):
    """As a `range`, for sizes that may be symbolic."""

    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start


_Box = dict[Expr, _Interval]


@ir.register_pass("core-split-padding")
def split_padding(module: ir.Module) -> ir.Module:
    """Write the border of a padded tensor apart from its inside."""
    return rewriting.rewrite_kernels(module, _split)


def _narrow(box: _Box, condition: Expr) -> bool:
    """Shrinks `box` to where `condition` holds. False if that is not a box."""
    if condition.op == "and":
        return all(_narrow(box, part) for part in condition.args)
    if condition.op not in ("lt", "le") or condition.args[0].type is not expr.INDEX:
        return False
    # The condition is `sign * variable + offset < 0`.
    terms, offset = expr.terms_of(condition.args[0] - condition.args[1] - (condition.op == "le"))
    if len(terms) != 1:
        return False
    [(variable, sign)] = terms.items()
    if variable not in box or sign not in (1, -1):
        return False
    start, stop = box[variable].start, box[variable].stop
    box[variable] = (
        _Interval(start, minimum(stop, -offset))
        if sign > 0
        else _Interval(maximum(start, offset + 1), stop)
    )
    return True


def _split(op: ir.Op, kernel: Kernel) -> ir.Value | None:
    if op.name != MAP or kernel.value.nesting or typical(kernel.size) < _SMALLEST_SPLIT:
        return None
    box = {variable: _Interval(0, variable.extent) for variable in kernel.domain}
    filler = None
    for condition in [node.args[0] for node in expr.walk(kernel.value) if node.op == "select"]:
        narrowed = dict(box)
        if not _narrow(narrowed, condition):
            continue
        outside = expr.rewriter({condition: expr.FALSE}.get)(kernel.value)
        if outside.is_const and (filler is None or filler is outside):
            box, filler = narrowed, outside
    lengths = [part.length for part in box.values()]
    if filler is None or not all(length != 0 and is_at_most(0, length) for length in lengths):
        return None

    def is_inside(variable: Expr) -> Expr:
        return (variable >= box[variable].start) & (variable < box[variable].stop)

    borders = [Kernel(kernel.extents, filler, kernel.position, ~expr.all_of(map(is_inside, box)))]
    padded = [
        axis
        for axis, variable in enumerate(kernel.domain)
        if box[variable].length != variable.extent
    ]
    if padded and typical(math.prod(kernel.extents[: padded[-1] + 1])) > _MOST_TESTED_POINTS:
        borders = [_both_ends(kernel, axis, box[kernel.domain[axis]], filler) for axis in padded]
    extents = tuple(box[variable].length for variable in kernel.domain)
    pairs = zip(kernel.domain, domain_of(extents), strict=True)
    shift = expr.substituter({old: new + box[old].start for old, new in pairs})
    inside = Kernel(extents, shift(kernel.value), shift(kernel.position))
    result: ir.Value = tensors.empty(kernel.extents, op.types[0].dtype)
    for part in [*borders, inside]:
        result = part.emit(result)
    return result


def _both_ends(kernel: Kernel, axis: int, inside: _Interval, filler: Expr) -> Kernel:
    """Fills what lies before and after `inside` along one axis, without visiting the rest."""
    extents = list(kernel.extents)
    extents[axis] -= inside.length
    index = list(domain_of(extents))
    index[axis] = (index[axis] + inside.stop) % kernel.extents[axis]
    return Kernel(tuple(extents), filler, expr.flatten(index, kernel.extents))
