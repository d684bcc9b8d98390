"""Convolutions and matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import Window
from tflower_compiler.expr.sizes import is_symbolic, same
from tflower_compiler.ir import Constant
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.lowerings import quantized
from tflower_tflite.lowerings.operands import Encoding, Operand, all_quantized
from tflower_tflite.lowerings.registry import lowers


def windows_of(op: ir.Op, image: ir.Shape, sizes: Sequence[int]) -> list[Window]:
    """The windows of `sizes` that the options of `op` slide over planes, rows and columns."""
    axes = "dhw" if op.name == "tfl.conv_3d" else "hw"
    if len(image) != len(axes) + 2 or len(sizes) != len(axes):
        raise InvalidModelError(
            f"it needs tensors of rank {len(axes) + 2}, but got the shape {image}"
        )
    windows = []
    for axis, size, extent in zip(axes, sizes, image[1:-1], strict=True):
        window = Window(size, int(op[f"stride_{axis}"]), int(op.get(f"dilation_{axis}_factor", 1)))
        windows.append(window.centered(extent) if op["padding"] == "SAME" else window)
    return windows


def _zero_points(
    x: Operand, weights: Operand, out: Encoding, is_convolution: bool = True
) -> tuple[int, int]:
    """LiteRT takes signed weights as symmetric, but in a matrix product with a single scale."""
    if ir.is_float(x.dtype) and not ir.is_float(weights.dtype):
        raise ir.Declined("its weights are quantized and its input is not")
    if not all_quantized(x, weights, out):
        return 0, 0
    has_offset = not is_convolution and len(weights.encoding.scales) == 1
    has_offset |= weights.encoding.is_unsigned
    return x.encoding.stored_zero, weights.encoding.stored_zero if has_offset else 0


def _marks(op: ir.Op) -> dict[str, bool]:
    return {tosa.COARSE: True} if op.get(tosa.COARSE) else {}


def _is_added_later(bias: Value, x: Operand) -> bool:
    """Only a constant can be an i48, so TOSA's 16-bit ops take no other bias."""
    return x.dtype == np.int16 and bias.dtype != np.int64 and ir.known(bias) is None


def _in_32_bits(totals: list[Value], bias: Value | None, x: Operand) -> list[Value]:
    """The i48 sums of each group as i32, with a bias that they lack so far."""
    narrow = [quantized.rescale(total, 1) for total in totals]
    if bias is None or not _is_added_later(bias, x):
        return narrow
    flat, size = tosa.reshape(tosa.cast(bias, np.int32), [bias.size]), narrow[0].shape[-1]
    return [total + tosa.slice_along(flat, 0, n * size, size) for n, total in enumerate(narrow)]


def _biases(bias: Value | None, x: Operand, count: int, groups: int = 1) -> list[Value]:
    """The bias of each group in the type of the accumulator, with zeros for one that is absent."""
    size = count // groups
    type_ = tosa.accumulator(x, [size])
    if bias is not None and (bias.size != count or ir.is_float(bias.dtype) != ir.is_float(x.dtype)):
        raise InvalidModelError(f"the bias {bias.type} does not fit {count} outputs of {x.dtype}")
    if bias is None or _is_added_later(bias, x):
        if is_symbolic(size) and not type_.special:
            return [tosa.full([size], 0, type_.dtype)] * groups
        return [tosa.constant(np.zeros(size), type_.dtype, type_.special)] * groups
    if type_.special:
        array = ir.require_constant(bias, "the bias of a 16-bit op")
        return [
            tosa.constant(part, type_.dtype, type_.special) for part in array.reshape(groups, size)
        ]
    if bias.dtype in (np.int8, np.int16):
        bias = tosa.cast(bias, type_.dtype)
    if bias.dtype != type_.dtype:
        raise ir.Declined(f"TOSA needs a bias of {type_.dtype} here")
    return [tosa.slice_along(tosa.reshape(bias, [count]), 0, n * size, size) for n in range(groups)]


def _ratios(x: Operand, weights: Operand, out: Encoding, count: int) -> np.ndarray:
    """What turns the accumulator of each output channel into steps of `out`."""
    scales = weights.encoding.scales
    if len(scales) not in (1, count):
        raise InvalidModelError(f"{len(scales)} scales do not fit {count} output channels")
    return x.scale * scales.astype(np.float64) / out.scale


def _finish(
    totals: list[Value], x: Operand, weights: Operand, bias: Value | None, op: ir.Op, out: Encoding
) -> Value:
    """Brings the sums of each group of a convolution to the type of its result, and joins them."""
    if x.is_quantized:
        bias_type = op.get("quantized_bias_type") if bias is None else bias.dtype
        is_late = bias is not None and _is_added_later(bias, x)
        if is_late or (x.dtype == np.int16 and bias_type == np.int32):
            # Such a bias makes LiteRT accumulate, and round, in 32 bits.
            totals = _in_32_bits(totals, bias, x)
        ratios = _ratios(x, weights, out, sum(total.shape[-1] for total in totals))
        parts = np.split(ratios, len(totals)) if ratios.size > 1 else [ratios] * len(totals)
        totals = [quantized.rescale(*pair, out) for pair in zip(totals, parts, strict=True)]
    return quantized.activate(tosa.concatenate(totals, x.rank - 1), op, out)


@lowers("tfl.conv_2d")
def conv_2d(x: Operand, weights: Operand, bias: Value | None, *, op: ir.Op, out: Encoding) -> Value:
    zero_points = _zero_points(x, weights, out)
    windows = windows_of(op, x.shape, weights.shape[1:-1])
    outputs, inputs = weights.shape[0], weights.shape[-1]
    groups = x.shape[-1] // max(inputs, 1)
    if not groups or groups * inputs != x.shape[-1] or outputs % groups:
        raise InvalidModelError(f"cannot convolve {x.type} with {weights.type}")
    count = outputs // groups
    if groups > 1 and inputs == 1:
        [addend] = _biases(bias, x, outputs)
        by_channel = tosa.transpose(weights, [1, 2, 0, 3])
        kernel = tosa.reshape(by_channel, [*weights.shape[1:3], groups, count])
        total = tosa.convolve("depthwise_conv2d", x, kernel, addend, windows, zero_points)
        return _finish([total], x, weights, bias, op, out)
    parts = [
        tosa.convolve(
            "conv2d",
            tosa.slice_along(x, 3, group * inputs, inputs),
            tosa.slice_along(weights, 0, group * count, count),
            addend,
            windows,
            zero_points,
            **_marks(op),
        )
        for group, addend in enumerate(_biases(bias, x, outputs, groups))
    ]
    return _finish(parts, x, weights, bias, op, out)


@lowers("tfl.conv_3d")
def conv_3d(x: Operand, weights: Operand, bias: Value | None, *, op: ir.Op, out: Encoding) -> Value:
    """LiteRT has it only for floats. Quantized, it rounds as `conv_2d` does."""
    zero_points = _zero_points(x, weights, out)
    windows = windows_of(op, x.shape, weights.shape[:-2])
    if x.shape[-1] != weights.shape[-2]:
        raise InvalidModelError(f"cannot convolve {x.type} with {weights.type}")
    [addend] = _biases(bias, x, weights.shape[-1])
    kernel = tosa.transpose(weights, [4, 0, 1, 2, 3])
    total = tosa.convolve("conv3d", x, kernel, addend, windows, zero_points)
    return _finish([total], x, weights, bias, op, out)


@lowers("tfl.depthwise_conv_2d")
def depthwise_conv_2d(
    x: Operand, weights: Operand, bias: Value | None, *, op: ir.Op, out: Encoding
) -> Value:
    """The shapes give the multiplier, which old converters left out of the options."""
    zero_points = _zero_points(x, weights, out)
    windows = windows_of(op, x.shape, weights.shape[1:-1])
    channels, outputs = x.shape[-1], weights.shape[-1]
    kernel = tosa.reshape(weights, [*weights.shape[1:3], channels, outputs // max(channels, 1)])
    [addend] = _biases(bias, x, outputs)
    total = tosa.convolve("depthwise_conv2d", x, kernel, addend, windows, zero_points)
    return _finish([total], x, weights, bias, op, out)


@lowers("tfl.transpose_conv")
def transpose_conv(
    shape: Constant[tuple[int, ...]],
    weights: Operand,
    x: Operand,
    bias: Value | None,
    *,
    op: ir.Op,
    out: Encoding,
) -> Value:
    zero_points = _zero_points(x, weights, out)
    windows = windows_of(op, shape, weights.shape[1:-1])
    if x.rank != 4 or x.shape[3] != weights.shape[3]:
        raise InvalidModelError(f"cannot convolve {x.type} with {weights.type}")
    strides, crops = [w.stride for w in windows], [w.before for w in windows]
    [addend] = _biases(bias, x, weights.shape[0])
    total = tosa.transpose_conv2d(
        x, weights, addend, strides, crops, shape[1:3], zero_points, **_marks(op)
    )
    return _finish([total], x, weights, bias, op, out)


@lowers("tfl.fully_connected")
def fully_connected(
    x: Operand,
    weights: Operand,
    bias: Value | None,
    *,
    keep_num_dims: bool = False,
    weights_format: str = "DEFAULT",
    sparse_weights: bool = False,
    op: ir.Op,
    out: Encoding,
) -> Value:
    """LiteRT scales the sums in float64, but those of sparse weights as a convolution's."""
    if weights_format != "DEFAULT":
        raise ir.Declined(f"its weights are in the format {weights_format}")
    zero_points = _zero_points(x, weights, out, is_convolution=False)
    if 0 in (x.size, weights.size):
        raise ir.Declined("TOSA has no empty tensors")
    if weights.rank != 2 or x.size % weights.shape[1]:
        raise InvalidModelError(f"cannot multiply {x.type} by {weights.type}")
    outputs, depth = weights.shape
    kernel = tosa.reshape(weights, [outputs, 1, 1, depth])
    rows = tosa.reshape(x, [x.size // depth, 1, 1, depth])
    [addend] = _biases(bias, x, outputs)
    total = tosa.convolve(
        "conv2d", rows, kernel, addend, [Window(1)] * 2, zero_points, **_marks(op)
    )
    if bias is not None and _is_added_later(bias, x):
        [total] = _in_32_bits([total], bias, x)
    if x.is_quantized and sparse_weights:
        total = quantized.rescale(total, _ratios(x, weights, out, outputs), out)
    elif x.is_quantized:
        total = tosa.scale(total, _ratios(x, weights, out, outputs), out.dtype, out.zero_point)
    leading = x.shape[:-1] if keep_num_dims else rows.shape[:1]
    return tosa.reshape(quantized.activate(total, op, out), [*leading, outputs])


def _matrices(x: Value, is_transposed: bool, batch: ir.Shape) -> Value:
    """`x` as (batch, rows, columns), repeated to fill `batch`."""
    full = tosa.with_rank(x, len(batch) + 2)
    repeats = [wanted // size for wanted, size in zip(batch, full.shape, strict=False)]
    stacked = tosa.reshape(tosa.tile(full, [*repeats, 1, 1]), [math.prod(batch), *x.shape[-2:]])
    return tosa.transpose(stacked, [0, 2, 1]) if is_transposed else stacked


@lowers("tfl.batch_matmul")
def batch_matmul(
    a: Operand, b: Operand, *, adj_x: bool = False, adj_y: bool = False, op: ir.Op, out: Encoding
) -> Value:
    """A result of int32 holds the products of the stored values, whatever their zero points."""
    is_raw = (
        out.dtype == np.int32 and a.encoding.declared.dtype == b.encoding.declared.dtype == np.int8
    )
    zero_points = (0, 0) if is_raw else _zero_points(a, b, out, is_convolution=False)
    if min(a.rank, b.rank) < 2:
        raise InvalidModelError(f"cannot multiply {a.type} by {b.type}")
    if 0 in (a.size, b.size):
        raise ir.Declined("TOSA has no empty tensors")
    batch = tosa.common_shape(a.shape[:-2], b.shape[:-2])
    left = _matrices(a, adj_x, batch)
    shape = [*batch, left.shape[1], b.shape[-2 if adj_y else -1]]
    right = tosa.cast(b, a.dtype) if a.dtype == np.int16 else b
    if same(math.prod(b.shape[:-2]), 1):
        # One matrix on the right: the batch is only more rows.
        left, batch = (
            tosa.reshape(left, [1, left.size // left.shape[2], left.shape[2]]),
            b.shape[:-2],
        )
    total = tosa.matmul(left, _matrices(right, adj_y, batch), zero_points, **_marks(op))
    if a.is_quantized and not is_raw:
        total = quantized.rescale(total, a.scale * b.scale / out.scale, out)
    return tosa.reshape(total, shape)
