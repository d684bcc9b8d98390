"""Reductions."""

from __future__ import annotations

import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import counts_in, is_symbolic, maximum
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import normalize_axis
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Multiplier, Value
from tflower_tflite.lowerings import finite, fixed_point
from tflower_tflite.lowerings.operands import Encoding, Operand, all_quantized
from tflower_tflite.lowerings.quantized import rescale, saturate
from tflower_tflite.lowerings.registry import lowers

Axes = Constant[tuple[int, ...]]

_SELECTING = {f"tfl.reduce_{kind}": kind for kind in ("all", "any", "max", "min")}


def _axes(x: Value, axes: tuple[int, ...]) -> set[int]:
    return {normalize_axis(axis, x.rank) for axis in axes if x.rank}


def _shape(x: Value, reduced: set[int], keep_dims: bool) -> list[int]:
    sizes = enumerate(x.shape)
    return [1 if n in reduced else size for n, size in sizes if keep_dims or n not in reduced]


def _reduce(kind: str, x: Value, axes: tuple[int, ...], keep_dims: bool) -> Value:
    reduced = _axes(x, axes)
    return tosa.reshape(tosa.reduce(kind, x, reduced), _shape(x, reduced, keep_dims))


def _unless_empty(x: Value, result: Value, otherwise: float) -> Value:
    """Only code that counts gets here with an `x` that may have no elements."""
    if not counts_in(x.shape):
        return result
    has_any = tosa.constant(x.size, np.int32) > 0
    return tosa.select(has_any, result, tosa.constant(otherwise, result.dtype))


@lowers(*_SELECTING)
def select(x: Operand, axes: Axes, *, keep_dims: bool = False, op: ir.Op) -> Value:
    """LiteRT starts from the finite limit, or over all axes from the first element.

    It takes each float that beats what it has, which NaN never does.
    """
    kind = _SELECTING[op.name]
    if not ir.is_float(x.dtype):
        return _reduce(kind, x, axes, keep_dims)
    limit = finite.largest(x.dtype) * (-1 if kind == "max" else 1)
    start: Value | float = limit
    if not x.is_empty and len(_axes(x, axes)) == x.rank:
        flat = tosa.reshape(x, [x.size])
        first = hlo.resize(flat, [1]) if counts_in(x.shape) else tosa.slice_along(flat, 0, 0, 1)
        start = tosa.reshape(first, ())
    candidates = tosa.select(x > start if kind == "max" else x < start, x, start)
    return _unless_empty(x, _reduce(kind, candidates, axes, keep_dims), limit)


@lowers("tfl.sum")
def sum_(x: Operand, axes: Axes, *, keep_dims: bool = False, out: Encoding) -> Value:
    if not all_quantized(x, out):
        return _reduce("sum", x, axes, keep_dims)
    total = _reduce("sum", x.centered(), axes, keep_dims)
    return _unless_empty(x, rescale(total, x.scale / out.scale, out), 0)


def _divided_at_run_time(total: Value, count: int, fraction: int, exponent: int) -> Value:
    """What `mean` does with a count that is a number. The multiplier takes 64 bits to divide."""
    divisor = tosa.constant(count, np.int32)
    bits = tosa.minimum(31 - tosa.leading_zeros(divisor), 31 + exponent)
    raised = hlo.shift_left(hlo.constant(fraction, np.int64), hlo.convert(bits, np.int64))
    factor = Value(hlo.convert(raised / hlo.convert(divisor, np.int64), np.int32).ssa)
    product = fixed_point.times(total << tosa.maximum(exponent - bits, 0), factor)
    return fixed_point.shift_rounding_by(product, tosa.maximum(bits - exponent, 0))


@lowers("tfl.mean")
def mean(x: Operand, axes: Axes, *, keep_dims: bool = False, out: Encoding) -> Value:
    is_quantized = all_quantized(x, out)
    if x.is_empty or not (is_quantized or ir.is_float(x.dtype)):
        raise ir.Declined("TOSA has no mean of nothing, nor the 64-bit sums that integers need")
    total = _reduce("sum", x.centered() if is_quantized else x, axes, keep_dims)
    count = math.prod(x.shape[axis] for axis in _axes(x, axes))
    if not is_quantized:
        return total / count
    fraction, exponent = Multiplier.of(x.scale / out.scale)
    if is_symbolic(count):
        steps = _divided_at_run_time(total, maximum(count, 1), fraction.item(), exponent.item())
        return _unless_empty(x, saturate(steps + out.zero_point, out), 0)
    bits = np.minimum(math.floor(math.log2(count)), 31 + exponent)
    result = rescale(total, Multiplier((fraction << bits) // count, exponent - bits), out)
    return _unless_empty(x, result, 0)


def _running_product(factors: Value, ratio: float) -> Value:
    """The product of the rows, times `ratio` at each step so that it stays small."""
    [fraction], [shift] = Multiplier.of(ratio).in_16_bits()
    if shift < 0:
        raise ir.Declined("its output's scale is too small for its input's")
    count = factors.shape[0]

    def step(row: Value, total: Value) -> list[Value]:
        return [row + 1, tosa.multiply(total, tosa.take(factors, row) * fraction, shift)]

    initial = [tosa.constant(1, np.int32), tosa.take(factors, tosa.constant(0, np.int32))]
    _, total = tosa.while_loop(initial, lambda row, _: row < count, step)
    return tosa.multiply(total, fraction, shift)


@lowers("tfl.reduce_prod")
def product(x: Operand, axes: Axes, *, keep_dims: bool = False, out: Encoding) -> Value:
    if not all_quantized(x, out):
        return _reduce("product", x, axes, keep_dims)
    reduced = _axes(x, axes)
    order = sorted(range(x.rank), key=lambda axis: axis not in reduced)
    count = math.prod(x.shape[axis] for axis in reduced)
    factors = tosa.reshape(tosa.transpose(x.centered(), order), [count, x.size // count])
    total = _running_product(factors, x.scale / out.scale ** (1 / count))
    return tosa.reshape(saturate(total + out.zero_point, out), _shape(x, reduced, keep_dims))


@lowers("tfl.arg_max")
def arg_max(x: Operand, axis: Constant[int]) -> Value:
    return tosa.argmax(x, normalize_axis(axis, x.rank))
