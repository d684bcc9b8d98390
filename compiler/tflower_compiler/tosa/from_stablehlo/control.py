"""StableHLO's control flow. An op that TOSA cannot say stays where it is, inside its region."""

from __future__ import annotations

from collections.abc import Sequence

from tflower_compiler import ir
from tflower_compiler.ir.formulas import Body
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo.operands import lowers
from tflower_compiler.tosa.ops import Value


def _bodies(op: ir.Op) -> list[Body]:
    def body(block: ir.Block) -> Body:
        return lambda *arguments: ir.current_conversion().inline(block, arguments, partial=True)

    return list(map(body, op.blocks))


@lowers("if")
def if_(condition: Value, *, op: ir.Op) -> list[Value]:
    return tosa.cond_if(condition, *_bodies(op))


@lowers("case")
def case(index: Value, *, op: ir.Op) -> Sequence[ir.Value]:
    """Bisects the branches. An index that is out of range takes the last."""
    branches = _bodies(op)

    def among(first: int, end: int) -> Sequence[ir.Value]:
        if end - first == 1:
            return branches[first]()
        middle = (first + end) // 2
        is_early = (index >= 0) & (index < middle)
        return tosa.cond_if(is_early, lambda: among(first, middle), lambda: among(middle, end))

    return among(0, len(branches))


@lowers("while")
def while_(*initial: Value, op: ir.Op) -> list[Value]:
    condition, step = _bodies(op)
    return tosa.while_loop(initial, lambda *carried: condition(*carried)[0], step)
