"""Ops with an operand of unknown rank whose shape follows from the op's other tensors.

Only the passes use these. A compiled model learns such a shape at run time.
"""

from __future__ import annotations

from typing import Any

from tflower_compiler import ir
from tflower_compiler.stablehlo.hlo import normalize_axis
from tflower_compiler.tosa.ops.values import shape_constant

PATTERNS = ir.Patterns()

_SHAPE_KEEPING = """
    abs add_n cast ceil cos dequantize elu exp floor gelu hard_swish leaky_relu log log_softmax
    logical_not logistic neg quantize relu relu6 relu_0_to_1 relu_n1_to_1 round rsqrt sin softmax
    sqrt square tanh zeros_like
"""
"""The operands and the result of each of these have one shape."""


@PATTERNS.lowers("tfl.pack", *(f"tfl.{name}" for name in _SHAPE_KEEPING.split()), benefit=0)
def with_implied_shape(*operands: Any, op: ir.Op) -> list[ir.Value]:
    if not op.results or not all(isinstance(x, ir.Value) for x in operands):
        raise ir.Declined("")
    shapes = [x.shape for x in operands if x.type.is_static]
    is_needed = len(shapes) < len(operands)
    if (result := op.types[0]).is_static and op.name == "tfl.pack":
        axis = normalize_axis(op["axis"], len(result.shape))
        shapes.append(result.shape[:axis] + result.shape[axis + 1 :])
    elif result.is_static:
        shapes.append(result.shape)
    if not (is_needed and shapes):
        raise ir.Declined("")

    def shaped(x: ir.Value) -> ir.Value:
        inputs = [x, shape_constant(shapes[0])]
        return ir.emit_unconverted("tosa.reshape", inputs, x.type.with_shape(shapes[0]))

    return ir.current_conversion().lower(
        op, [x if x.type.is_static else shaped(x) for x in operands]
    )
