"""Turns sorts and cumulative windows into the routines that `cpu` has for them."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.comparators import keys_of
from tflower_compiler.stablehlo.expand.general_regions import is_general, running_axis
from tflower_compiler.stablehlo.expand.regions import vectorized
from tflower_compiler.stablehlo.hlo import Value, routines

TO_ROUTINES = ir.Patterns()
"""Each gives None for an op that has to be expanded after all."""


@TO_ROUTINES.lowers("stablehlo.sort")
def sort(*operands: Value, dimension: int = -1, op: ir.Op) -> list[Value] | None:
    """One stable sort for each key, from the one that decides least."""
    keys = keys_of(op.blocks[0])
    if keys is None or any(x.dtype.kind == "c" for x in operands):
        return None
    axis = hlo.normalize_axis(dimension, operands[0].rank)
    rows = [hlo.move_axis(x, axis, -1) for x in operands]
    compute = vectorized(op.blocks[0], [key.value for key, _ in keys])
    columns = compute(*(x for x in rows for _ in range(2)))
    order = None
    for (key, rises), column in zip(reversed(keys), reversed(columns), strict=True):
        # Adding 0 turns -0 into 0.
        column = hlo.order_key(column if key.is_total or column.dtype == bool else column + 0)
        column = column if order is None else hlo.take_in_rows(column, order)
        step = routines.positions_of_largest(~column if rises else column, column.shape[-1])
        order = step if order is None else hlo.take_in_rows(order, step)
    assert order is not None
    return [hlo.move_axis(hlo.take_in_rows(x, order), -1, axis) for x in rows]


@TO_ROUTINES.lowers("stablehlo.reduce_window")
def scan(*operands: Value, op: ir.Op) -> Value | None:
    running = running_axis(op)
    if running is None or op.types[0].dtype.kind == "c" or is_general(op):
        return None
    (x, initial), [step] = operands, ir.body_ops(op.blocks[0])
    combiner = step.name.removeprefix("stablehlo.")
    if initial.constant is None or initial.constant != hlo.identity(combiner, x.dtype).constant:
        return None
    wide = hlo.convert(x, np.float32) if hlo.is_half(x.dtype) else x
    return hlo.convert(routines.scan_in_order(combiner, wide, *running), x.dtype)
