"""TOSA's convolutions, matrix product, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from tflower_compiler import core, expr, ir
from tflower_compiler.core import TO_CORE, Tensor, Window
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import any_symbolic, is_at_most
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.to_core.elementwise import ignores_nan, saturate
from tflower_compiler.tosa.to_core.reductions import without_nan
from tflower_compiler.tosa.to_core.shapes import Sizes
from tflower_runtime.errors import InvalidModelError


def _sum_type(result: expr.Scalar) -> expr.Scalar:
    return expr.F32 if result.is_float else expr.I64 if result is expr.I64 else expr.I32


def _kind_of_sum(op: ir.Op) -> str:
    if op.get("local_bound") and ir.is_float(op.types[0].dtype):
        return expr.DIRECT
    return expr.COARSE if op.get(tosa.COARSE) else expr.CONTRACT


def _centered(value: Expr, zero_point: Tensor, result: expr.Scalar) -> Expr:
    wide = _sum_type(result)
    return expr.cast(value, wide) - expr.cast(zero_point[0], wide)


def windows_of(op: ir.Op, sizes: Sequence[int]) -> list[Window]:
    pad, dilations = op["pad"], op.get("dilation", [1] * len(sizes))
    axes = zip(sizes, op["stride"], dilations, pad[::2], pad[1::2], strict=True)
    return [Window(*axis) for axis in axes]


def spreading_windows(op: ir.Op, sizes: Sequence[int]) -> list[Window]:
    """Those of a transposed convolution, whose weights are reversed."""
    axes = zip(sizes, op["stride"], op["out_pad"][::2], op["out_pad"][1::2], strict=True)
    return [
        Window(size, before=size - 1 + before, after=size - 1 + after, spread=step)
        for size, step, before, after in axes
    ]


def _convolve(
    operands: Sequence[Tensor],
    weight: Callable[[Sequence[Expr], Expr, Expr], Expr],
    windows: Sequence[Window],
    op: ir.Op,
    groups: int = 1,
) -> Tensor:
    """`weight(taps, input, output)` reads the weights, whose layout depends on the op."""
    x, bias, x_zero_point, weight_zero_point = operands
    result = Tensor(op.results[0])

    def product(value: Expr, taps: Sequence[Expr], channel: Expr, output: Expr) -> Expr:
        factor = _centered(weight(taps, channel, output), weight_zero_point, result.scalar)
        return _centered(value, x_zero_point, result.scalar) * factor

    def biased(total: Expr, addend: Expr) -> Expr:
        return expr.cast(total + expr.cast(addend, total.type), result.scalar)

    kernel = core.Filter(result.shape[-1], product, groups, _kind_of_sum(op))
    return core.elementwise(biased, core.convolve(x, kernel, windows, x_zero_point[0]), bias)


def _check_channels(x: Tensor, weights: Tensor, axis: int, outputs: int, op: ir.Op) -> None:
    if weights.shape[axis] != x.shape[-1] or outputs != op.types[0].shape[-1]:
        raise InvalidModelError(f"{x.type} convolved with {weights.type} is no {op.types[0]}")


@TO_CORE.lowers("tosa.conv2d", "tosa.conv3d")
def conv(x: Tensor, weights: Tensor, *rest: Tensor, op: ir.Op) -> Tensor:
    _check_channels(x, weights, -1, weights.shape[0], op)

    def weight(taps: Sequence[Expr], channel: Expr, output: Expr) -> Expr:
        return weights[output, *taps, channel]

    return _convolve([x, *rest], weight, windows_of(op, weights.shape[1:-1]), op)


@TO_CORE.lowers("tosa.depthwise_conv2d")
def depthwise_conv2d(x: Tensor, weights: Tensor, *rest: Tensor, op: ir.Op) -> Tensor:
    *sizes, channels, multiplier = weights.shape
    _check_channels(x, weights, 2, channels * multiplier, op)
    merged = core.view(weights, [*sizes, channels * multiplier])

    def weight(taps: Sequence[Expr], channel: Expr, output: Expr) -> Expr:
        return merged[*taps, output]

    return _convolve([x, *rest], weight, windows_of(op, sizes), op, groups=channels)


@TO_CORE.lowers("tosa.transpose_conv2d")
def transpose_conv2d(x: Tensor, weights: Tensor, *rest: Tensor, op: ir.Op) -> Tensor:
    _check_channels(x, weights, -1, weights.shape[0], op)
    sizes = weights.shape[1:-1]

    def weight(taps: Sequence[Expr], channel: Expr, output: Expr) -> Expr:
        return weights[output, *(n - 1 - k for n, k in zip(sizes, taps, strict=True)), channel]

    return _convolve([x, *rest], weight, spreading_windows(op, sizes), op)


@TO_CORE.lowers("tosa.matmul")
def matmul(
    a: Tensor, b: Tensor, a_zero_point: Tensor, b_zero_point: Tensor, *, op: ir.Op
) -> Tensor:
    result = Tensor(op.results[0]).scalar
    if a.shape[::2] != b.shape[:2]:
        raise InvalidModelError(f"cannot multiply {a.type} by {b.type}")

    def element(batch: Expr, row: Expr, column: Expr) -> Expr:
        def term(k: Expr) -> Expr:
            left = _centered(a[batch, row, k], a_zero_point, result)
            return left * _centered(b[batch, k, column], b_zero_point, result)

        return expr.reduce(_kind_of_sum(op), [a.shape[2]], term)

    total = core.compute([*a.shape[:2], b.shape[2]], element)
    return (
        total if total.scalar is result else core.elementwise(lambda e: expr.cast(e, result), total)
    )


def _pool(kind: str, x: Tensor, windows: Sequence[Window]) -> Tensor:
    filler = expr.const(expr.identity_of(kind, x.scalar), x.scalar)
    return core.pool(kind, x, [Window(1), *windows, Window(1)], filler)


@TO_CORE.lowers("tosa.max_pool2d")
def max_pool2d(x: Tensor, *, kernel: tuple[int, ...], op: ir.Op) -> Tensor:
    windows = windows_of(op, kernel)
    if ignores_nan(op):
        return without_nan("max", x, lambda kind, values: _pool(kind, values, windows))
    return _pool("max", x, windows)


def _covered(window: Window, size: int) -> np.ndarray:
    """How many elements of the input each window holds."""
    starts = np.arange(window.count(size)) * window.stride - window.before
    return np.minimum(starts + window.size, size) - np.maximum(starts, 0)


def _counts(
    windows: Sequence[Window], sizes: Sequence[int]
) -> tuple[np.ndarray, Callable[[np.ndarray, DTypeLike], Tensor]]:
    """The numbers of elements that windows hold, and what gives each window the value of its own.

    With symbolic sizes those are all that can occur, and the code finds out which a window has.
    """
    if not any_symbolic(sizes):
        return np.outer(*map(_covered, windows, sizes))[..., None], core.constant
    area = math.prod(window.size for window in windows)
    if all(is_at_most(amount, 0) for w in windows for amount in (w.before, w.after)):
        return np.array([area]), core.constant

    def place(*index: Expr) -> Expr:
        starts = [i * window.stride - window.before for i, window in zip(index, windows)]
        rows, columns = (
            expr.cast(expr.minimum(start + window.size, size) - expr.maximum(start, 0), expr.I32)
            for start, window, size in zip(starts, windows, sizes)
        )
        return core.clamped_index(rows * columns - 1, area - 1)

    def looked_up(values: np.ndarray, dtype: DTypeLike) -> Tensor:
        table, shape = core.constant(values, dtype), [*map(Window.count, windows, sizes), 1]
        return core.compute(shape, lambda *index: table[place(*index)])

    return np.arange(1, area + 1), looked_up


@TO_CORE.lowers("tosa.avg_pool2d")
def avg_pool2d(
    x: Tensor,
    input_zero_point: Tensor,
    output_zero_point: Tensor,
    *,
    kernel: tuple[int, ...],
    op: ir.Op,
) -> Tensor:
    windows = windows_of(op, kernel)
    centered = core.elementwise(lambda value: _centered(value, input_zero_point, x.scalar), x)
    totals = _pool("add", centered, windows)
    counts, by_window = _counts(windows, x.shape[1:3])
    if x.scalar.is_float:
        divisors = by_window(counts, np.float32)
        return core.elementwise(lambda total, n: expr.cast(total / n, x.scalar), totals, divisors)

    def average(total: Expr, multiplier: Expr, shift: Expr) -> Expr:
        doubled = expr.apply("mul_high", total << lift, multiplier, 0) >> shift
        return saturate(((doubled + 1) >> 1) + expr.cast(output_zero_point[0], expr.I32), x.scalar)

    # The specification's `reciprocal_scale`: a little more than 2**(30 + bits) / count.
    bits = np.ceil(np.log2(counts)).astype(np.int64)
    multipliers = by_window(((2**30 + 1) << bits) // counts, np.int32)
    # The totals of small windows are shifted up, so that even a count of 1 leaves a bit to round.
    lift = max(2 - int(bits.min()), 0)
    return core.elementwise(average, totals, multipliers, by_window(bits + lift - 2, np.int32))


def _lookup(positions: np.ndarray, size: int) -> Callable[[Expr], Expr]:
    """Maps an index of the output to one of an input axis of `size`."""
    inside = np.clip(positions, 0, size - 1)
    repeats = len(inside) // size
    if np.array_equal(inside, np.arange(size).repeat(repeats)):
        return lambda index: index // repeats
    table = core.constant(inside, np.int32)
    return lambda index: core.clamped_index(table[index], size - 1)


def _neighbours(
    sampling: tosa.Sampling, size: int, wide: expr.Scalar, is_local: bool
) -> list[tuple[Callable[[Expr], Expr], Tensor]]:
    """The two inputs beside each output on one axis, and their weights."""
    unit = sampling.unit if wide.is_float else 1
    return [
        (_lookup(places, size), core.constant(weights / unit, wide.dtype))
        for places, weights in sampling.neighbours(is_local)
    ]


@TO_CORE.lowers("tosa.resize")
def resize(
    x: Tensor, scale: Sizes, offset: Sizes, border: Sizes, *, mode: ir.Case, op: ir.Op
) -> Tensor:
    result, sizes = Tensor(op.results[0]), x.shape[1:3]
    samplings = list(map(tosa.Sampling, result.shape[1:3], scale[::2], scale[1::2], offset))
    if mode.value != "BILINEAR":
        row, column = (_lookup(s.nearest(n), n) for s, n in zip(samplings, sizes, strict=True))
        return core.compute(result.shape, lambda n, i, j, c: x[n, row(i), column(j), c])
    wide = _sum_type(result.scalar)
    is_local = bool(op.get(tosa.LOCAL_SAMPLES))
    rows, columns = (_neighbours(*axis, wide, is_local) for axis in zip(samplings, sizes))

    def element(batch: Expr, i: Expr, j: Expr, channel: Expr) -> Expr:
        first, *rest = (
            expr.cast(x[batch, row(i), column(j), channel], wide) * height[i] * width[j]
            for row, height in rows
            for column, width in columns
        )
        return expr.cast(sum(rest, first), result.scalar)

    return core.compute(result.shape, element)
