"""Control flow, whose regions take the shapes of the values that reach them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.refine.table import refines


@refines("if", "case")
def branch(selector: Value, *, op: ir.Op) -> Sequence[ir.Value]:
    """The branches for other platforms may hold ops that have no lowering."""
    branches = list(map(core.inliner, op.blocks))
    index = hlo.convert(~selector, np.int32) if op.name == "xla.if" else selector
    if (known := ir.known(index)) is not None:
        return branches[known.item() if 0 <= known.item() < len(branches) else -1]()
    return hlo.if_(selector, *branches) if op.name == "xla.if" else hlo.case(index, branches)


@refines("while")
def while_(*operands: Value, op: ir.Op) -> list[Value]:
    """JAX carries weights and sizes through a loop. They are used from above, to stay constant."""
    condition, body = op.blocks
    pairs = zip(body.args, ir.terminator(body).operands, strict=True)
    varying = [position for position, (old, new) in enumerate(pairs) if old is not new]

    def complete(carried: Sequence[Value]) -> list[Value]:
        changed = dict(zip(varying, carried))
        return [changed.get(position, operand) for position, operand in enumerate(operands)]

    def holds(*carried: Value) -> ir.Value:
        return core.inliner(condition)(*complete(carried))[0]

    def step(*carried: Value) -> list[ir.Value]:
        results = core.inliner(body)(*complete(carried))
        return [results[position] for position in varying]

    return complete(hlo.while_loop([operands[position] for position in varying], holds, step))
