"""StableHLO's control flow."""

from __future__ import annotations

from collections.abc import Sequence

from tflower_compiler import core, ir
from tflower_compiler.core import TO_CORE, Tensor

core.CONTROL_FLOW.update(["stablehlo.if", "stablehlo.case", "stablehlo.while"])


@TO_CORE.lowers("stablehlo.if")
def if_(condition: Tensor, *, op: ir.Op) -> list[Tensor]:
    return core.branch(condition, *map(core.inliner, op.blocks))


@TO_CORE.lowers("stablehlo.case")
def case(index: Tensor, *, op: ir.Op) -> Sequence[ir.Value]:
    def from_branch(number: int) -> Sequence[ir.Value]:
        branch = core.inliner(op.blocks[number])
        if number == len(op.blocks) - 1:
            return branch()
        is_chosen = core.elementwise(lambda chosen: chosen.eq(number), index)
        return core.branch(is_chosen, branch, lambda: from_branch(number + 1))

    return from_branch(0)


@TO_CORE.lowers("stablehlo.while")
def while_(*initial: Tensor, op: ir.Op) -> list[Tensor]:
    condition, step = map(core.inliner, op.blocks)
    return core.loop(initial, lambda *carried: condition(*carried)[0], step)
