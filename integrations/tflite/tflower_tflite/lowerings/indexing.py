"""Ops that pick elements by a condition or an index. They move stored values as they are."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo.hlo import normalize_axis
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.lowerings.operands import Operand
from tflower_tflite.lowerings.registry import lowers


@lowers("tfl.select")
def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """A vector as the condition picks whole rows."""
    trailing = [1] * (if_true.rank - condition.rank)
    shape = [*condition.shape, *trailing] if if_true.rank else []
    return tosa.select(tosa.reshape(condition, shape), if_true, if_false)


@lowers("tfl.select_v2")
def select_v2(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return tosa.select(condition, if_true, if_false)


def _as_i32(indices: Value) -> Value:
    if indices.dtype.kind != "i":
        raise InvalidModelError(f"indices cannot be {indices.type}")
    array = ir.known(indices) if indices.dtype == np.int64 else None
    if array is None:
        return tosa.cast(indices, np.int32)
    return tosa.constant(np.clip(array, -1, np.iinfo(np.int32).max), np.int32)


def _checked(indices: Value, sizes: int | Sequence[int]) -> Value:
    narrow = _as_i32(indices)
    tosa.check((narrow >= 0) & (narrow < sizes), "an index is out of bounds")
    return narrow


@lowers("tfl.gather")
def gather(x: Operand, indices: Value, *, axis: int, batch_dims: int = 0) -> Value:
    axis = normalize_axis(axis, x.rank)
    batch_rank = int(batch_dims) + indices.rank * (batch_dims < 0)
    if not 0 <= batch_rank <= axis or x.shape[:batch_rank] != indices.shape[:batch_rank]:
        raise InvalidModelError(f"{x.type} and {indices.type} do not share {batch_dims} batch axes")
    return tosa.take(x, _checked(indices, x.shape[axis]), axis, batch_rank)


@lowers("tfl.gather_nd")
def gather_nd(x: Operand, indices: Value) -> Value:
    if indices.rank == 0 or indices.shape[-1] > x.rank:
        raise InvalidModelError(f"{indices.type} cannot index {x.type}")
    sizes, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    rows = tosa.reduce("sum", _checked(indices, sizes) * strides, [indices.rank - 1])
    table = tosa.reshape(x, [math.prod(sizes), *rest])
    return tosa.take(table, tosa.reshape(rows, indices.shape[:-1]))


@lowers("tfl.one_hot")
def one_hot(indices: Value, depth: Constant[int], on: Operand, off: Operand, *, axis: int) -> Value:
    axis = normalize_axis(axis, indices.rank + 1)
    spread = tosa.reshape(_as_i32(indices), [*indices.shape[:axis], 1, *indices.shape[axis:]])
    ir.limits.check_shape([*indices.shape, max(depth, 0)], "a one-hot tensor")
    classes = tosa.counting(depth, np.int32)
    positions = tosa.reshape(classes, [classes.size, *[1] * (indices.rank - axis)])
    return tosa.select(tosa.equal(spread, positions), tosa.reshape(on, ()), tosa.reshape(off, ()))
