"""The ops of our own that mean what their namesakes in `core/routines.py` do."""

from __future__ import annotations

from collections.abc import Sequence

from tflower_compiler import core, ir
from tflower_compiler.core import TO_CORE, Tensor
from tflower_compiler.expr.sizes import same
from tflower_compiler.stablehlo.hlo import ROUTINES


@TO_CORE.lowers(*ROUTINES)
def routine(*operands: Tensor, op: ir.Op) -> Sequence[ir.Value]:
    if all(same(type_.size, 0) for type_ in op.types):
        return [core.empty(type_.shape, type_.dtype) for type_ in op.types]
    name = op.name.replace("tflower.", "core.")
    return ir.emit_many(name, operands, op.types, op.attribute_values)
