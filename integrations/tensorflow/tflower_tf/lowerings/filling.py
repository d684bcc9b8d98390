"""Ops that make a tensor from a few numbers."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import replaced
from tflower_compiler.expr.size_ranges import Range
from tflower_compiler.expr.sizes import any_symbolic, is_symbolic, whole
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.shapes import Integers, checked_shape


def zeros(shape: tuple[int, ...], dtype: np.dtype) -> Value:
    """TensorFlow's default elements: zeros, or empty strings."""
    return hlo.full(shape, b"" if dtype == ir.STRING else 0, dtype)


@lowers("tf.Fill")
def fill(shape: Integers, element: Value) -> Value:
    return hlo.broadcast_to(hlo.reshape(element, ()), checked_shape(shape))


@lowers("tf.ZerosLike")
def zeros_like(x: Value) -> Value:
    return zeros(x.shape, x.dtype)


@lowers("tf.OnesLike")
def ones_like(x: Value) -> Value:
    return hlo.full_like(x, 1)


@lowers("tf.Empty")
def empty(shape: Integers, *, op: ir.Op) -> Value:
    return zeros(checked_shape(shape), op.types[0].dtype)


@lowers("tf.Range")
def range_(start: ir.SizeArray, limit: ir.SizeArray, delta: Constant[np.ndarray]) -> Value:
    start, limit, delta = (bound.reshape(()) for bound in (start, limit, delta))
    numbers = [bound.item() for bound in (start, limit, delta)]
    if any_symbolic(numbers) and all(is_symbolic(n) or n % 1 == 0 for n in numbers):
        first, end, step = map(whole, numbers)
        if step and (end - first) * step >= 0:
            count = Range.between(first, end, step).length
            return hlo.iota([count], 0, delta.dtype) * step + first
    start, limit = (x.astype(delta.dtype) if x.dtype == object else x for x in (start, limit))
    is_valid = delta != 0 and (start <= limit if delta > 0 else start >= limit)
    hlo.check(hlo.constant(is_valid), f"steps of {delta} do not lead from {start} to {limit}")
    if not is_valid:
        return zeros((0,), start.dtype)
    if ir.is_float(start.dtype):
        steps = float(abs((limit - start) / delta))
        if not math.isfinite(steps):
            raise InvalidModelError(f"the range from {start} to {limit} has no end")
        count = math.ceil(steps)
    else:
        count = len(range(int(start), int(limit), int(delta)))
    return hlo.iota([count], 0, start.dtype) * delta + start


@lowers("tf.LinSpace")
def linspace(start: Value, stop: Value, count: Constant[int]) -> Value:
    """The last element is `stop` itself, whatever the steps round to."""
    if count < 1:
        raise InvalidModelError(f"the number of points must be positive, not {count}")
    start, stop = hlo.reshape(start, [1]), hlo.reshape(stop, [1])
    if count <= 2:
        return hlo.concatenate([start, stop][:count], 0)
    step = (stop - start) / (count - 1)
    inner = start + step * hlo.constant(np.arange(1, count - 1), start.dtype)
    return hlo.concatenate([start, inner, stop], 0)


@lowers("tf.OneHot")
def one_hot(
    indices: Value, depth: Constant[int], on: Value, off: Value, *, axis: int = -1
) -> Value:
    indices = hlo.expand_dims(indices, axis)
    if indices.dtype.itemsize < 4:
        indices = hlo.convert(indices, np.int32)
    axis = hlo.normalize_axis(axis, indices.rank)
    classes = hlo.iota(checked_shape(replaced(indices.shape, axis, depth)), axis, indices.dtype)
    return hlo.select(hlo.equal(indices, classes), on, off)
