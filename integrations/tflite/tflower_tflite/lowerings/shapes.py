"""Ops that read, change or fill shapes."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo.hlo import normalize_axis
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.lowerings.operands import UNSIGNED_OFFSET, Encoding, Operand
from tflower_tflite.lowerings.registry import lowers

Sizes = Constant[tuple[int, ...]]


@lowers("tfl.shape")
def shape_of(x: Value, *, out: Encoding) -> Value:
    return tosa.constant(x.shape, out.dtype)


@lowers("tfl.rank")
def rank(x: Value) -> Value:
    return tosa.constant(x.rank, np.int32)


@lowers("tfl.reshape")
def reshape(x: Operand, shape: Sizes) -> Value:
    if shape.count(-1) == 1 and 0 not in shape:
        shape = tuple(x.size // abs(math.prod(shape)) if size == -1 else size for size in shape)
    elif 0 in shape:
        raise ir.Declined("TOSA has no empty tensors")
    return tosa.reshape(x, shape)


@lowers("tfl.expand_dims")
def expand_dims(x: Operand, axis: Constant[int]) -> Value:
    axis = normalize_axis(axis, x.rank + 1)
    return tosa.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])


@lowers("tfl.squeeze")
def squeeze(x: Operand, *, squeeze_dims: tuple[int, ...] = ()) -> Value:
    dropped = [normalize_axis(axis, x.rank) for axis in squeeze_dims]
    dropped = dropped or [axis for axis, size in enumerate(x.shape) if size == 1]
    if any(x.shape[axis] != 1 for axis in dropped):
        raise InvalidModelError(f"the axes {tuple(squeeze_dims)} of {x.type} are not all of size 1")
    return tosa.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@lowers("tfl.transpose")
def transpose(x: Operand, permutation: Sizes) -> Value:
    return tosa.transpose(x, [normalize_axis(axis, x.rank) for axis in permutation])


@lowers("tfl.reverse_v2")
def reverse(x: Operand, axes: Sizes) -> Value:
    result: Value = x
    for axis in axes:
        result = tosa.reverse(result, normalize_axis(axis, x.rank))
    return result


@lowers("tfl.tile")
def tile(x: Operand, multiples: Sizes) -> Value:
    return tosa.tile(x, multiples)


@lowers("tfl.broadcast_to")
def broadcast_to(x: Operand, shape: Sizes, *, op: ir.Op) -> Value:
    return tosa.broadcast_to(x, shape, ir.type_of(op.operands[1]))


@lowers("tfl.fill")
def fill(shape: Sizes, value: Operand) -> Value:
    if value.size != 1 or any(size < 0 for size in shape):
        raise InvalidModelError(f"cannot fill the shape {shape} with {value.type}")
    if value.constant is not None:
        return tosa.full(shape, value.constant.item(), value.dtype)
    return tosa.tile(tosa.reshape(value, [1] * len(shape)), shape)


@lowers("tfl.zeros_like")
def zeros_like(x: Value, *, out: Encoding) -> Value:
    """LiteRT clears the bits, whatever the zero point."""
    return tosa.full(x.shape, -UNSIGNED_OFFSET * out.is_unsigned, out.dtype)


@lowers("tfl.pad", "tfl.padv2")
def pad(x: Operand, amounts: ir.SizeArray, filler: Operand | None, *, out: Encoding) -> Value:
    if amounts.shape != (x.rank, 2):
        raise InvalidModelError(f"paddings of shape {amounts.shape} do not fit {x.type}")
    number = out.stored_zero if filler is None else ir.require_constant(filler, "its value").item()
    return tosa.pad(x, amounts.tolist(), number)
