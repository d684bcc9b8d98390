"""Quantized types, as the specification defines them. A value is the integers that it stores.

An op that moves elements moves those. One that computes takes real values, and quantizes what it
gives, so its result can differ by a step from that of an integer kernel.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.refine.table import ELEMENTWISE, refines
from tflower_runtime.errors import InvalidModelError

_COMPUTING = """
    batch_norm_grad batch_norm_inference batch_norm_training cholesky convolution dot dot_general
    dynamic_conv dynamic_iota einsum iota triangular_solve unary_einsum
"""


def _along_axis(values: Sequence[float], quantization: ir.Quantization, x: Value) -> np.ndarray:
    if (axis := quantization.axis) is None:
        return np.reshape(values, [])
    if x.shape[axis] != len(values):
        raise InvalidModelError(f"{len(values)} scales do not fit axis {axis} of {x.type}")
    return np.reshape(values, core.replaced([1] * x.rank, axis, -1))


def _real_type(type_: ir.Type) -> ir.Type:
    if type_.quantization is None:
        return type_
    return ir.Type(type_.shape_if_ranked, type_.quantization.expressed)


def _dequantized(x: Value, declared: ir.Type) -> Value:
    if (quantization := declared.quantization) is None:
        return x
    if any(quantization.zero_points):
        wide = hlo.convert(x, np.int32 if x.dtype.itemsize < 4 else np.int64)
        x = wide - _along_axis(quantization.zero_points, quantization, x)
    scales = _along_axis(quantization.scales, quantization, x)
    return hlo.convert(x, quantization.expressed) * scales


def _quantized(x: Value, declared: ir.Type) -> Value:
    if (quantization := declared.quantization) is None:
        return x
    scales = _along_axis(quantization.scales, quantization, x)
    zero_points = _along_axis(quantization.zero_points, quantization, x)
    steps = hlo.round_nearest_even(hlo.convert(x, quantization.expressed) / scales + zero_points)
    stored = hlo.to_integer(steps, declared.dtype)
    return hlo.clamp(stored, *quantization.limits) if quantization.limits else stored


@refines("uniform_dequantize", "uniform_quantize")
def requantize(x: Value, *, op: ir.Op) -> Value:
    return _quantized(_dequantized(x, ir.type_of(op.operands[0])), op.types[0])


@refines(*ELEMENTWISE, *_COMPUTING.split(), benefit=2)
def on_real_values(*operands: Value, op: ir.Op) -> list[Value]:
    """Also the hybrid products, of floats with quantized weights."""
    declared = list(map(ir.type_of, op.operands))
    if not any(type_.quantization for type_ in (*declared, *op.types)):
        raise ir.Declined("")
    reals, types = list(map(_dequantized, operands, declared)), list(map(_real_type, op.types))
    results = ir.emit_many(op.name, reals, types, op.attribute_values)
    return [_quantized(Value(x.ssa), type_) for x, type_ in zip(results, op.types, strict=True)]


def for_region(operands: Sequence[Value], op: ir.Op) -> list[Value]:
    """The inputs and initial values of a reduction, whose region may have a wider type."""
    converted = []
    for x, source, argument in zip(operands, op.operands, op.blocks[0].args, strict=True):
        given, wanted = ir.type_of(source), ir.type_of(argument)
        is_alike = given.with_shape(()) == wanted or not wanted.quantization
        converted.append(x if is_alike else _quantized(_dequantized(x, given), wanted))
    return converted
