"""TOSA's control flow. Regions read values from above until the export."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflower_compiler import ir
from tflower_compiler.ir.formulas import Body, ControlFlow
from tflower_compiler.stablehlo.hlo import check
from tflower_compiler.tosa.ops.values import Value, reshape

__all__ = ["check", "cond_if", "while_loop"]

_FLOW = ControlFlow(Value, "tosa.yield", reshape)


def while_loop(
    initial: Sequence[ir.Value], condition: Callable[..., ir.Value], step: Body
) -> list[Value]:
    return _FLOW.loop("tosa.while_loop", initial, condition, step)


def cond_if(condition: ir.Value, if_true: Body, if_false: Body) -> list[Value]:
    return _FLOW.branches("tosa.cond_if", condition, [if_true, if_false])
