"""Sums of i32 that wrap around. In TOSA, one that overflows leaves the whole result undefined.

Wrapping takes several more ops, so it is only for the numbers that are seen to reach that far: the
bits of another type, sums of products of narrow integers, and all that is made from these.
"""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import is_at_most
from tflower_compiler.stablehlo.to_core.reductions import combiner_of
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo.operands import Number, lowers
from tflower_compiler.tosa.from_stablehlo.ranges import Range, Ranges
from tflower_compiler.tosa.ops import Value

_WRAPS = "tflower.wraps"
_SUMS = ("stablehlo.add", "stablehlo.reduce", "stablehlo.subtract")
_KNOWN = Range(-(2**30), 2**30)
"""That of a product of two i16. A wider range says only that nothing is known."""
_MOST_TERMS = 2**15 - 1
"""So many halves of 16 bits add up within an i32."""
_LOW_HALF = 0xFFFF


def _is_i32(value: ir.SSAValue) -> bool:
    return bool(ir.type_of(value).dtype == np.int32)


def _is_at_an_end(value: ir.SSAValue) -> bool:
    array = ir.Value(value).constant
    return array is not None and array.size == 1 and array.item() in (-(2**31), 2**31 - 1)


def mark_wrapping(function: ir.Function) -> None:
    ops = [op for op in ir.walk(function) if op.results and _is_i32(op.results[0])]
    if not any(op.name in _SUMS for op in ops):
        return
    ranges, reaching = Ranges(function.body.block, {}), set[ir.SSAValue]()
    for op in ops:
        is_known = all(ranges[x].is_within(_KNOWN) for x in op.operands if _is_i32(x))
        if (
            op.name == "stablehlo.bitcast_convert"
            or (op.name == "stablehlo.pad" and _is_at_an_end(op.operands[1]))
            or (is_known and op.results[0] in ranges.overflowing)
            or not (reaching.isdisjoint(op.operands) or ranges[op.results[0]].is_within(_KNOWN))
        ):
            reaching.add(op.results[0])
            if op.name in _SUMS:
                ir.set_attribute(op, _WRAPS, True)


def _joined(high: Value, low: Value) -> Value:
    return (high + (low >> 16)) << 16 | low & _LOW_HALF


@lowers("add", "subtract", benefit=2)
def add(x: Number, y: Number, *, op: ir.Op) -> Value:
    if not op.get(_WRAPS):
        raise ir.Declined("")
    if op.name == "stablehlo.add":
        return _joined((x >> 16) + (y >> 16), (x & _LOW_HALF) + (y & _LOW_HALF))
    return _joined((x >> 16) - (y >> 16), (x & _LOW_HALF) - (y & _LOW_HALF))


@lowers("reduce", benefit=2)
def reduce(x: Value, initial: Value, *, dimensions: tuple[int, ...], op: ir.Op) -> Value:
    count = math.prod(x.shape[axis] for axis in dimensions)
    is_short = is_at_most(1, count) and is_at_most(count, _MOST_TERMS)
    if not (op.get(_WRAPS) and is_short and combiner_of(op.blocks[0]) == "add"):
        raise ir.Declined("")
    high = tosa.reduce("sum", x >> 16, dimensions) + (initial >> 16)
    low = tosa.reduce("sum", x & _LOW_HALF, dimensions) + (initial & _LOW_HALF)
    return tosa.reshape(_joined(high, low), op.types[0].shape)
