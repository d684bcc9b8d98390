"""Reductions along axes and over windows."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import Window, replaced
from tflower_compiler.expr.sizes import any_symbolic, is_at_most, same
from tflower_compiler.stablehlo.to_core.reductions import combiner_of, windows_of
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo.elementwise import combine, kind_for
from tflower_compiler.tosa.from_stablehlo.operands import lowers, number_in, signed, widened
from tflower_compiler.tosa.from_stablehlo.shapes import padded, part, strided
from tflower_compiler.tosa.ops import Value
from tflower_compiler.tosa.ops.profiles import MAX_WINDOW

_POINT = Window(1)


def operand_for(kind: str, x: Value) -> Value:
    """Choosing among elements needs only their order. Sums of halves are taken in float32."""
    if kind in ("max", "min", "set"):
        return signed(x)
    return tosa.cast(x, np.float32) if ir.is_float(x.dtype) else widened(signed(x), x.dtype)


def identity(kind: str, dtype: np.dtype) -> Value:
    return tosa.constant(np.asarray(expr.identity_of(kind, expr.scalar_of(dtype))).astype(dtype))


def _is_identity(kind: str, initial: Value) -> bool:
    return bool(number_in(initial) == number_in(identity(kind, initial.dtype)))


def _own_reduction(kind: str, dtype: np.dtype) -> str | None:
    if dtype.kind == "b":
        return {"and": "all", "or": "any"}.get(kind_for(kind, dtype))
    if kind == "mul":
        return "product" if ir.is_float(dtype) else None
    return {"add": "sum", "max": "max", "min": "min"}.get(kind)


def reduced(kind: str, x: Value, axes: Collection[int]) -> Value:
    """The axes stay, with size 1. What TOSA has no reduction for is folded in halves."""
    if name := _own_reduction(kind, x.dtype):
        return tosa.reduce(name, x, axes)
    for axis in axes:
        while (size := int(x.shape[axis])) > 1:
            half = size // 2
            pairs = combine(kind, part(x, axis, 0, half), part(x, axis, half, half))
            x = tosa.concatenate([pairs, part(x, axis, size - 1, 1)], axis) if size % 2 else pairs
    return x


@lowers("reduce")
def reduce(x: Value, initial: Value, *, dimensions: tuple[int, ...], op: ir.Op) -> Value:
    kind = combiner_of(op.blocks[0])
    first = operand_for(kind, initial)
    if same(x.size, 0):
        return first
    total = tosa.reshape(reduced(kind, operand_for(kind, x), dimensions), op.types[0].shape)
    return total if _is_identity(kind, first) else combine(kind, total, first)


def _by_doubling(kind: str, x: Value, axis: int, window: Window) -> Value:
    """Any window without padding, from runs of 1, 2, 4 and more taps."""
    count, size = window.count(x.shape[axis]), int(window.size)
    reach = (count - 1) * window.stride + 1
    pieces, done = [], 0
    for bit in range(size.bit_length()):
        if bit:
            gap = window.dilation << bit - 1
            length = x.shape[axis] - gap
            x = combine(kind, part(x, axis, 0, length), part(x, axis, gap, length))
        if size >> bit & 1:
            pieces.append(part(x, axis, done * window.dilation, reach))
            done += 1 << bit
    total, *others = pieces
    for other in others:
        total = combine(kind, total, other)
    strides = replaced([1] * x.rank, axis, window.stride)
    return strided(total, [0] * x.rank, strides, replaced(x.shape, axis, count))


def _has_pool(kind: str, dtype: np.dtype, window: Window) -> bool:
    """Whether one of TOSA's ops slides the window, if it has no padding."""
    if not is_at_most(window.size * window.dilation, MAX_WINDOW) or window.stride > MAX_WINDOW:
        return False
    if kind == "add":
        return ir.is_float(dtype)
    takes_type = ir.is_float(dtype) or dtype in (np.int8, np.int16)
    return kind in ("max", "min") and takes_type and window.dilation == 1


def has_short_padding(window: Window) -> bool:
    """As TOSA's pools require."""
    ends = window.before, window.after
    return all(is_at_most(0, end) and is_at_most(end + 1, window.size) for end in ends)


def _pool(kind: str, image: Value, windows: Sequence[Window]) -> Value:
    if kind == "max":
        return tosa.max_pool2d(image, windows)
    if kind == "min":
        flip = Value.__neg__ if ir.is_float(image.dtype) else Value.__invert__
        return flip(tosa.max_pool2d(flip(image), windows))
    channels = image.shape[3]
    ones = tosa.full([*(window.size for window in windows), channels, 1], 1, image.dtype)
    zeros = tosa.full([channels], 0, image.dtype)
    return tosa.convolve("depthwise_conv2d", image, ones, zeros, windows)


def _is_bounded(kind: str, x: Value, initial: Value) -> bool:
    """Whether no element of `x` is below the number that a maximum starts from."""
    clamp, first = x.producer, number_in(initial)
    is_clamped = kind == "max" and clamp is not None and clamp.name == "tosa.clamp"
    return bool(is_clamped and clamp and first is not None and clamp["min_val"] >= first)


@lowers("reduce_window")
def reduce_window(
    x: Value, initial: Value, *, window_dimensions: tuple[int, ...], op: ir.Op
) -> Value:
    """Two neighbouring axes at a time where TOSA has a pool, and else one by one."""
    kind = combiner_of(op.blocks[0])
    x, first = operand_for(kind, x), operand_for(kind, initial)
    windows = windows_of(op, window_dimensions, "window_dilations", "base_dilations")
    is_neutral = _is_identity(kind, first) or _is_bounded(kind, x, first)
    pools = {axis for axis, w in enumerate(windows) if w != _POINT and _has_pool(kind, x.dtype, w)}
    outermost = min(pools, default=x.rank)
    if kind == "add" and any_symbolic(x.shape[outermost + 1 + (outermost + 1 in pools) :]):
        # A sum is a convolution, whose weights must be constant.
        pools = set()
    pools_pad = (is_neutral or kind != "add") and not same(x.size, 0)
    if not pools_pad or not all(
        w == _POINT or (axis in pools and w.spread == 1 and has_short_padding(w))
        for axis, w in enumerate(windows)
    ):
        ends = [w.before for w in windows], [w.after for w in windows]
        x = padded(x, first, *ends, [w.spread - 1 for w in windows])
        windows = [replace(w, before=0, after=0, spread=1) for w in windows]
    for axis, window in enumerate(windows):
        if window == _POINT:
            continue
        if axis not in pools:
            x = _by_doubling(kind, x, axis, window)
            continue
        end = axis + 1 + (axis + 1 in pools)
        outer, inner = x.shape[:axis], x.shape[end:]
        plane = (*x.shape[axis:end], 1)[:2]
        image = tosa.reshape(x, [math.prod(outer), *plane, math.prod(inner)])
        pooled = _pool(kind, image, [*windows[axis:end], _POINT][:2])
        x = tosa.reshape(pooled, [*outer, *pooled.shape[1 : 1 + end - axis], *inner])
        windows[end - 1] = _POINT
    return x if is_neutral else combine(kind, x, first)
