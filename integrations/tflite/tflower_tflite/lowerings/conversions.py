"""Constants, casts, and the ops that quantize and dequantize."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value
from tflower_tflite.lowerings import quantized
from tflower_tflite.lowerings.operands import UNSIGNED_OFFSET, Encoding, Operand
from tflower_tflite.lowerings.registry import PATTERNS, lowers


@PATTERNS.lowers("tfl.pseudo_const", "tfl.pseudo_qconst")
def constant(*, value: np.ndarray | ir.Dense) -> ir.Value:
    """One that TOSA cannot hold is most often a shape, which its user will consume."""
    array = value.array if isinstance(value, ir.Dense) else value
    if tosa.why_not("tosa.const", [], [ir.Type.of(array)]):
        return hlo.constant(array)
    return tosa.constant(array)


@dataclass(frozen=True)
class NoValue(ir.Handle):
    """An operand that was left out."""

    def materialize(self) -> ir.Value:
        return ir.emit_unconverted("tfl.no_value", [], ir.NONE)


@PATTERNS.lowers("tfl.no_value")
def no_value() -> NoValue:
    return NoValue()


@lowers("tfl.quantize")
def quantize(x: Operand, *, out: Encoding) -> Value:
    if x.dtype == np.float32:
        return quantized.quantize(x, out)
    return quantized.requantize(x, out)


@lowers("tfl.dequantize")
def dequantize(x: Operand) -> Value:
    return tosa.cast(x, np.float32) if ir.is_float(x.dtype) else quantized.dequantize(x)


@lowers("tfl.cast")
def cast(x: Operand, *, out: Encoding) -> Value:
    """As in C: it reads the stored values, floats lose their fraction and integers wrap."""
    value: Value = x
    if x.encoding.is_unsigned:
        value = tosa.cast(x, np.int32) + UNSIGNED_OFFSET
    if ir.is_float(x.dtype) and out.dtype.kind == "i":
        value = tosa.cast(tosa.truncate(x), np.int32)
    if out.is_unsigned:
        value = tosa.cast(value, np.int32) ^ UNSIGNED_OFFSET
    return tosa.cast(value, out.dtype)
