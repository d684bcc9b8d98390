"""Finds the loops whose number of iterations depends on no data, and so needs no read-back."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import tensors
from tflower_compiler.core.interpreter import run_op
from tflower_compiler.core.kernels import MAP, Kernel
from tflower_compiler.expr.sizes import is_symbolic

_MOST_TRIPS = 2048
"""A loop is followed for at most so many iterations.

A judgement: each is interpreted while compiling, and `codegen` would seldom unroll more.
"""
_LARGEST_COUNTER = 8
"""A tensor of more elements is taken for data. A counter is a scalar, or as short as a shape."""


def trip_count(loop: ir.Op) -> int | None:
    """How often a `core.while` runs, if that depends only on counters that start as constants."""
    condition, step = loop.blocks
    [test], updates = ir.terminator(condition).operands, ir.terminator(step).operands
    counters: set[int] = set()
    needed: set[ir.Op] = set()
    values: dict[ir.SSAValue, np.ndarray] = {}
    pending = [test]
    while pending:
        value = pending.pop()
        owner = value.owner
        if (constant := ir.Value(value).constant) is not None:
            values[value] = constant
        elif owner in (condition, step):
            number = list(owner.args).index(value)  # type: ignore[union-attr]
            if ir.Value(loop.operands[number]).constant is None:
                return None
            pending += [] if number in counters else [updates[number], loop.operands[number]]
            counters.add(number)
        elif not _is_small_step(owner, loop):
            return None
        elif isinstance(owner, ir.Op) and owner not in needed:
            needed.add(owner)
            pending += owner.operands

    def run(block: ir.Block, carried: dict[int, np.ndarray]) -> None:
        values.update({block.args[number]: array for number, array in carried.items()})
        for op in filter(needed.__contains__, ir.body_ops(block)):
            values.update(zip(op.results, run_op(op, values), strict=True))

    carried = {number: values[loop.operands[number]] for number in counters}
    for trips in range(_MOST_TRIPS + 1):
        run(condition, carried)
        if not values[test]:
            return trips
        run(step, carried)
        carried = {number: values[updates[number]] for number in counters}
    return None


def _is_small_step(op: object, loop: ir.Op) -> bool:
    if not isinstance(op, ir.Op) or op.name not in (MAP, tensors.VIEW):
        return False
    if is_symbolic(size := op.types[0].size) or (op.name == MAP and Kernel.of(op).is_sized):
        return False
    return op.parent in loop.blocks and size <= _LARGEST_COUNTER
