"""Quantized ops on shapes that TOSA forbids: empty ones, high ranks and very large windows.

StableHLO has no quantized lowerings to take these, and the TOSA ops mean the same on any shape.
The export refuses them.
"""

from __future__ import annotations

from types import ModuleType

from tflower_compiler import ir
from tflower_compiler.ir.patterns import Pattern
from tflower_compiler.tosa import ops as tosa
from tflower_tflite.lowerings import (
    activations,
    arithmetic,
    conversions,
    functions,
    joining,
    pooling,
    products,
    reductions,
    registry,
    softmax,
)

PATTERNS = ir.Patterns()


def _patterns_in(*families: ModuleType) -> dict[str, Pattern]:
    return {
        name: pattern
        for name in registry.PATTERNS.names
        for pattern in registry.PATTERNS.ranked(name)
        if pattern.function.__module__ in [family.__name__ for family in families]
    }


_SUMMING = _patterns_in(pooling, products, reductions, softmax)
"""`general.empty` takes the empty forms of these."""
_ALL = _SUMMING | _patterns_in(activations, arithmetic, conversions, functions, joining)


# No pattern lowers the op that this claims to generate, so it ranks after every other way.
@PATTERNS.lowers(*_ALL, generates=["nothing"], benefit=0)
def on_any_shape(*operands: ir.Value | None, op: ir.Op) -> list[ir.Value]:
    if op.name in _SUMMING and any(x is not None and x.size == 0 for x in operands[:1]):
        raise ir.Declined("")
    with tosa.any_shapes():
        return _ALL[op.name].apply(op, operands, ir.known_sizes)
