"""TOSA's control flow."""

from __future__ import annotations

import functools

from tflower_compiler import core, ir
from tflower_compiler.core import TO_CORE, Tensor

core.CONTROL_FLOW.update(["tosa.cond_if", "tosa.while_loop"])


@TO_CORE.lowers("tosa.cond_if")
def cond_if(condition: Tensor, *inputs: Tensor, op: ir.Op) -> list[Tensor]:
    branches = [functools.partial(core.inliner(block), *inputs) for block in op.blocks]
    return core.branch(condition, *branches)


@TO_CORE.lowers("tosa.while_loop")
def while_loop(*initial: Tensor, op: ir.Op) -> list[Tensor]:
    condition, step = map(core.inliner, op.blocks)
    return core.loop(initial, lambda *carried: condition(*carried)[0], step)
