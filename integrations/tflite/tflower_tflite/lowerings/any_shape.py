"""Quantized elementwise ops on shapes that TOSA forbids: empty ones, and those of a high rank.

StableHLO has no quantized lowerings to take these, and the TOSA ops mean the same on any shape.
The export refuses them.
"""

from __future__ import annotations

from tflower_compiler import ir
from tflower_compiler.tosa import ops as tosa
from tflower_tflite.lowerings import activations, arithmetic, conversions, functions, registry

PATTERNS = ir.Patterns()

_FAMILIES = {module.__name__ for module in (activations, arithmetic, conversions, functions)}
_ELEMENTWISE = {
    name: pattern
    for name in registry.PATTERNS.names
    for pattern in registry.PATTERNS.ranked(name)
    if pattern.function.__module__ in _FAMILIES
}


# No pattern lowers the op that this claims to generate, so it ranks after every other way.
@PATTERNS.lowers(*_ELEMENTWISE, generates=["nothing"], benefit=0)
def on_any_shape(*operands: ir.Value, op: ir.Op) -> list[ir.Value]:
    with tosa.any_shapes():
        return _ELEMENTWISE[op.name].apply(op, operands, ir.known)
