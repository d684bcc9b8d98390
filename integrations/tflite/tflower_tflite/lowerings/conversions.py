"""Constants, casts, and the ops that quantize and dequantize."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.lowerings import quantized
from tflower_tflite.lowerings.operands import UNSIGNED_OFFSET, Encoding, Operand
from tflower_tflite.lowerings.registry import PATTERNS, lowers


@PATTERNS.lowers("tfl.pseudo_const", "tfl.pseudo_qconst", "arith.constant")
def constant(*, value: np.ndarray | ir.Dense) -> ir.Value:
    """One that TOSA cannot hold is most often a shape, which its user will consume."""
    array = value.array if isinstance(value, ir.Dense) else value
    if tosa.why_not("tosa.const", [], [ir.Type.of(array)]):
        return hlo.constant(array)
    return tosa.constant(array)


@PATTERNS.lowers("tfl.unpack_bits")
def unpack_bits(stored: ir.Value, *, bits: int, op: ir.Op) -> ir.Value:
    """Not a builtin: the reader puts it behind the bytes of a large constant of 2 or 4 bits."""
    type_ = op.types[0].with_quantization(None)
    if ir.keeps_weight(stored):
        return ir.emit(ir.weights.UNPACK, [stored], type_, bits=bits)
    array = ir.require_constant(stored, "what it unpacks")
    if array.dtype != np.uint8 or bits not in (2, 4) or array.size * 8 != type_.size * bits:
        raise InvalidModelError(f"{stored.type} does not pack {type_} in {bits} bits")
    elements = ir.weights.unpacked(array, bits, type_.dtype.kind == "i")
    return constant(value=elements.reshape(type_.shape))


@dataclass(frozen=True)
class NoValue(ir.Handle):
    """An operand that was left out."""

    def materialize(self) -> ir.Value:
        return ir.emit_unconverted("tfl.no_value", [], ir.NONE, value=None)


@PATTERNS.lowers("tfl.no_value")
def no_value() -> NoValue:
    return NoValue()


def _within(x: Value, bits: int | None, out: Encoding) -> Value:
    """Saturates the bytes that stand for a packed type of so many `bits`."""
    if bits is None:
        return x
    low = out.low if out.is_unsigned else -(2 ** (bits - 1))
    return tosa.clamp(x, low, low + 2**bits - 1)


@lowers("tfl.quantize")
def quantize(x: Operand, *, packed_bits: int | None = None, out: Encoding) -> Value:
    if ir.is_float(x.dtype):
        return _within(quantized.quantize(tosa.cast(x, np.float32), out), packed_bits, out)
    return _within(quantized.requantize(x, out), packed_bits, out)


@lowers("tfl.dequantize")
def dequantize(x: Operand) -> Value:
    return tosa.cast(x, np.float32) if ir.is_float(x.dtype) else quantized.dequantize(x)


@lowers("tfl.cast")
def cast(x: Operand, *, packed_bits: int | None = None, out: Encoding) -> Value:
    """It reads the stored values. Integers wrap, and floats lose their fraction and saturate.

    As in LiteRT, NaN becomes the largest integer.
    """
    value: Value = x
    if ir.is_float(x.dtype) and out.dtype.kind == "i":
        value = tosa.truncate(x) - UNSIGNED_OFFSET if out.is_unsigned else tosa.truncate(x)
        value = tosa.select(tosa.equal(x, x), tosa.cast(value, out.dtype), out.high)
        return _within(value, packed_bits, out)
    if x.encoding.is_unsigned:
        value = tosa.cast(x, np.int32) + UNSIGNED_OFFSET
    if out.is_unsigned:
        value = tosa.cast(value, np.int32) ^ UNSIGNED_OFFSET
    return _within(tosa.cast(value, out.dtype), packed_bits, out)
