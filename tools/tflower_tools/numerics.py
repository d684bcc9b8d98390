"""What kind of arithmetic a model has, and so how close to the reference it must come."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable

import numpy as np

from tflower_compiler import ir
from tflower_tools.op_kinds import is_layer, reads_weights

_CONVERSIONS = ("tfl.quantize", "tfl.dequantize")


class Numerics(enum.Enum):
    INTEGER = "integer"
    FLOAT = "float"
    DYNAMIC_RANGE = "dynamic-range"
    """Float activations meet integer weights, and so LiteRT's kernels round them to 8 bits."""
    QUANTIZED_BODY = "quantized-body"
    """Integer layers feed float ops, and no float op feeds them."""
    MIXED = "mixed"
    """Float layers feed integer ones, so a rounding error can flip a quantized value."""


TOLERANCES = {
    Numerics.INTEGER: 0.0,
    Numerics.FLOAT: 1e-3,
    Numerics.DYNAMIC_RANGE: 1e-3,
    Numerics.QUANTIZED_BODY: 1e-3,
    Numerics.MIXED: 5e-2,
}
"""As fractions of an output's largest reference value."""


def numerics_of(module: ir.Module) -> Numerics:
    computing = [op for op in ir.walk(module) if op.operands and op.results]
    in_float = [op for op in computing if op.name not in _CONVERSIONS and _has_floats(op.types)]
    if not in_float:
        return Numerics.INTEGER
    float_results = {result for op in in_float for result in op.results}
    for op in computing:
        is_fake = "fakequant" in op.name.lower().replace("_", "") or "QuantizeAndDe" in op.name
        if (is_fake or op.name == "tfl.quantize") and op.operands[0] in float_results:
            return Numerics.MIXED
    if has_dynamic_range(module):
        return Numerics.DYNAMIC_RANGE
    return Numerics.QUANTIZED_BODY if any(map(_is_integer_layer, computing)) else Numerics.FLOAT


def _is_integer_layer(op: ir.Op) -> bool:
    return is_layer(op.name) and op.types[0].quantization is not None


def describe_arithmetic(module: ir.Module) -> str:
    """Its kind, the types that it computes in, and how the weights of float layers are stored."""
    ops = [op for op in ir.walk(module) if op.operands and op.results]
    results = [op for op in ops if not op.types[0].special and not _stored_form(op.results[0])]
    layers = [op for op in results if is_layer(op.name)]
    floats = _listed(op.types[0].dtype.name for op in results if ir.is_float(op.types[0].dtype))
    quantized = [op for op in layers or results if op.types[0].quantization]
    integers = _listed(map(_integer_name, quantized))
    if not (floats and integers) or numerics_of(module) is Numerics.INTEGER:
        types = integers or floats or _listed(op.types[0].dtype.name for op in results)
    elif layers and len(quantized) == len(layers):
        types = f"{integers} layers, and {floats} around them"
    else:
        types = f"{floats} and {integers}"
    readers = (op for op in results if _has_floats(op.types) and reads_weights(op.name))
    weights = _listed(filter(None, (_stored_form(x) for op in readers for x in op.operands)))
    kind = numerics_of(module).value
    return ": ".join(filter(None, [kind, types])) + f", with weights in {weights}" * bool(weights)


def _listed(names: Iterable[str]) -> str:
    return " and ".join(sorted(set(names)))


def _integer_name(op: ir.Op) -> str:
    """LiteRT calls 16-bit activations with 8-bit weights `int16x8`."""
    dtype = op.types[0].dtype
    return "int16x8" if dtype == np.int16 else str(dtype.name)


def _stored_form(operand: ir.SSAValue) -> str | None:
    """How a constant is stored, if that is in less than float32."""
    x = ir.Value(operand)
    op = x.producer
    if op is None:
        return None
    if op.name == "tfl.blockwise_dequantize":
        return f"{_element(op.operands[0])} by blocks of {math.prod(op['block_shape'])}"
    if op.name in ("tfl.densify", "tfl.dequantize"):
        return _stored_form(op.operands[0])
    if x.constant is None and op.name != "tfl.unpack_bits":
        return None
    if quantization := x.type.quantization:
        return _element(operand) + " by channel" * (quantization.axis is not None)
    return x.dtype.name if ir.is_float(x.dtype) and x.dtype.itemsize < 4 else None


def _element(operand: ir.SSAValue) -> str:
    x = ir.Value(operand)
    bits = x.producer and (x.producer.get("bits") or x.producer.get("packed_bits"))
    return x.dtype.name.replace("8", str(bits)) if bits else x.dtype.name


def has_dynamic_range(module: ir.Module) -> bool:
    return any(_has_floats(op.types) and _is_hybrid(op) for op in ir.walk(module))


def _has_floats(types: list[ir.Type]) -> bool:
    return any(ir.is_float(type_.dtype) or type_.dtype.kind == "c" for type_ in types)


def _is_hybrid(op: ir.Op) -> bool:
    """Whether float activations meet integer weights."""
    operands = [ir.Value(operand) for operand in op.operands]
    has_activations = any(_has_floats([x.type]) and x.constant is None for x in operands)
    return has_activations and any(
        x.type.quantization or (x.producer and x.producer.name == "tfl.blockwise_dequantize")
        for x in operands
    )


def real_values(array: np.ndarray, type_: ir.Type) -> np.ndarray:
    """What the values of a tensor stand for, which is themselves unless it is quantized."""
    quantization = type_.quantization
    if quantization is None:
        return array
    shape = [-1 if axis == quantization.axis else 1 for axis in range(array.ndim)]
    zero_points = np.reshape(quantization.zero_points, shape)
    return np.asarray(
        (array.astype(np.float64) - zero_points) * np.reshape(quantization.scales, shape)
    )


def stored_values(real: np.ndarray, type_: ir.Type) -> np.ndarray:
    """The nearest that a tensor with one scale, or none, can hold."""
    dtype, quantization = type_.dtype, type_.quantization
    if ir.is_float(dtype):
        return real.astype(dtype)
    stored = real / quantization.scale + quantization.zero_point if quantization else real
    return np.asarray(np.rint(stored).clip(np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
