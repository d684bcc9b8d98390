"""TOSA's convolutions, matrix product, pooling and resizing. Channels come last."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import Window
from tflower_compiler.expr.sizes import is_symbolic
from tflower_compiler.ir.attributes import Spelled
from tflower_compiler.tosa.ops.profiles import element_name
from tflower_compiler.tosa.ops.shapes import slice_
from tflower_compiler.tosa.ops.values import Value, constant, emit, shape_constant
from tflower_runtime.errors import InvalidModelError

_LARGEST_RESIZED = 16383
"""The largest height or width that TOSA's specification allows RESIZE."""
_LARGEST_NUMERATOR = 2048
"""The largest numerator of a scale that it allows."""
_LARGEST_SCALE = 256
"""The largest scale in its 8K level."""

COARSE = "tflower.coarse"
"""Marks a product with integer weights that may round its float inputs: see `expr.COARSE`."""


def accumulator(x: ir.Value, shape: Sequence[int]) -> ir.Type:
    """The type of sums of products of `x`."""
    if x.dtype == np.int16:
        return ir.Type.of_special("i48", shape)
    return ir.Type(shape, np.int32 if x.dtype == np.int8 else x.dtype)


def _accumulator_attribute(result: ir.Type) -> Spelled:
    return Spelled("f32" if ir.is_float(result.dtype) else element_name(result))


def _zero_points(operands: Sequence[ir.Value], zero_points: Sequence[int]) -> list[Value]:
    pairs = list(zip(operands, zero_points, strict=True))
    if any(zero_point and operand.dtype != np.int8 for operand, zero_point in pairs):
        raise ir.Declined("TOSA has zero points only for 8-bit types")
    return [constant([zero_point], operand.dtype) for operand, zero_point in pairs]


def _check_weights(x: ir.Value, weights: ir.Value) -> None:
    if weights.dtype != (x.dtype if ir.is_float(x.dtype) else np.int8):
        raise ir.Declined(f"TOSA does not convolve {x.type} with {weights.type}")


def _fit(x: ir.Value, windows: Sequence[Window]) -> tuple[Value, list[int], dict[str, Any]]:
    """Trims what no window reaches, as TOSA demands. Also gives output sizes and attributes."""
    counts, sizes, fitted = [], [], []
    for window, size in zip(windows, x.shape[1:-1], strict=True):
        counts.append(window.count(size))
        reach = (counts[-1] - 1) * window.stride + (window.size - 1) * window.dilation + 1
        # A symbolic size is left whole, and the window's padding may then be negative.
        sizes.append(size if is_symbolic(size) else min(size, reach - window.before))
        fitted.append(replace(window, after=reach - window.before - sizes[-1]))
    if 0 in counts:
        raise ir.Declined("TOSA has no empty tensors")
    attributes = {
        "pad": tuple(amount for window in fitted for amount in (window.before, window.after)),
        "stride": tuple(window.stride for window in fitted),
    }
    return slice_(x, [0] * x.rank, [x.shape[0], *sizes, x.shape[-1]]), counts, attributes


def convolve(
    name: str,
    x: ir.Value,
    weights: ir.Value,
    bias: ir.Value,
    windows: Sequence[Window],
    zero_points: Sequence[int] = (0, 0),
    **marks: bool,
) -> Value:
    """`name` is conv2d, conv3d or depthwise_conv2d. `bias` has one element for each output."""
    _check_weights(x, weights)
    trimmed, counts, attributes = _fit(x, windows)
    result = accumulator(x, [x.shape[0], *counts, bias.size])
    return emit(
        name,
        [trimmed, weights, bias, *_zero_points([x, weights], zero_points)],
        result,
        **attributes,
        **marks,
        dilation=tuple(window.dilation for window in windows),
        acc_type=_accumulator_attribute(result),
    )


def transpose_conv2d(
    x: ir.Value,
    weights: ir.Value,
    bias: ir.Value,
    strides: Sequence[int],
    crops: Sequence[int],
    sizes: Sequence[int],
    zero_points: Sequence[int] = (0, 0),
    **marks: bool,
) -> Value:
    """The `sizes` rows and columns of the full result that follow the first `crops`."""
    _check_weights(x, weights)
    out_pad: list[int] = []
    for axis, (stride, crop, size) in enumerate(zip(strides, crops, sizes, strict=True), 1):
        taps = weights.shape[axis]
        out_pad += [-crop, crop + size - (x.shape[axis] - 1) * stride - taps]
        if any(amount <= -taps for amount in out_pad[-2:]):
            raise ir.Declined("the output's size is outside what tosa.transpose_conv2d allows")
    result = accumulator(x, [x.shape[0], *sizes, bias.size])
    return emit(
        "transpose_conv2d",
        [x, weights, bias, *_zero_points([x, weights], zero_points)],
        result,
        **marks,
        out_pad=tuple(out_pad),
        stride=tuple(strides),
        acc_type=_accumulator_attribute(result),
    )


def matmul(a: ir.Value, b: ir.Value, zero_points: Sequence[int] = (0, 0), **marks: bool) -> Value:
    """(batch, rows, depth) times (batch, depth, columns)."""
    if (a.shape[0], a.shape[2], a.dtype) != (*b.shape[:2], b.dtype):
        raise InvalidModelError(f"cannot multiply {a.type} by {b.type}")
    result = accumulator(a, [*a.shape[:2], b.shape[2]])
    return emit("matmul", [a, b, *_zero_points([a, b], zero_points)], result, **marks)


def _pool(
    name: str, x: ir.Value, extra: Sequence[Value], windows: Sequence[Window], **more: Any
) -> Value:
    trimmed, counts, attributes = _fit(x, windows)
    result = x.type.with_shape([x.shape[0], *counts, x.shape[-1]])
    kernel = tuple(window.size for window in windows)
    return emit(name, [trimmed, *extra], result, kernel=kernel, **attributes, **more)


def max_pool2d(x: ir.Value, windows: Sequence[Window]) -> Value:
    return _pool("max_pool2d", x, [], windows)


def avg_pool2d(x: ir.Value, windows: Sequence[Window], zero_point: int = 0) -> Value:
    """Padding does not count. Halves round away from `zero_point`."""
    acc_type = Spelled("f32" if ir.is_float(x.dtype) else "i32")
    return _pool(
        "avg_pool2d", x, _zero_points([x, x], [zero_point] * 2), windows, acc_type=acc_type
    )


class Sampling(NamedTuple):
    """Output `n` of `outputs` lies at `(n * step + offset) / unit` in the input."""

    outputs: int
    unit: int
    step: int
    offset: int = 0

    @classmethod
    def up_to(cls, size: int, border: int, unit: int, step: int, offset: int) -> Sampling:
        """With the outputs that `tosa.resize` has for an axis of `size`."""
        return cls(((size - 1) * unit - offset + border) // step + 1, unit, step, offset)

    def positions(self) -> np.ndarray:
        """In multiples of `1 / unit`."""
        return np.arange(self.outputs) * self.step + self.offset

    def nearest(self, size: int) -> np.ndarray:
        return np.clip((2 * self.positions() + self.unit) // (2 * self.unit), 0, size - 1)

    def neighbours(self, is_local: bool) -> list[tuple[np.ndarray, np.ndarray]]:
        """The two inputs beside each output, which may lie outside, and `unit` shared out."""
        below, past = np.divmod(self.positions(), self.unit)
        return [(below, self.unit - past), (below + (past > 0 if is_local else 1), past)]

    def border(self, size: int) -> int:
        return int(self.positions()[-1]) - (size - 1) * self.unit

    def conditions(self, size: int) -> Iterator[tuple[bool, str]]:
        """What `tosa.resize` requires to sample an axis of `size`, and whether each holds."""
        unit, largest = self.unit, max(size, self.outputs)
        yield largest <= _LARGEST_RESIZED, f"heights and widths are at most {_LARGEST_RESIZED}"
        yield 0 < unit <= _LARGEST_NUMERATOR, f"a numerator is from 1 to {_LARGEST_NUMERATOR}"
        yield 0 < self.step < 16 * unit, "a scale is more than 1/16"
        yield -unit <= self.offset < 16 * unit, "an offset is from -1 to below 16 pixels"
        yield -16 * unit <= self.border(size) < unit, "a border is from -16 to below 1 pixel"

    def is_allowed(self, size: int) -> bool:
        """Whether the conditions hold, within the 8K level."""
        is_in_level = self.unit <= _LARGEST_SCALE * self.step
        return is_in_level and all(holds for holds, _ in self.conditions(size))


LOCAL_SAMPLES = "tflower.local_samples"
"""Marks a resize whose samples, where they lie on a pixel, read no other, as in LiteRT.

TOSA's reads the next pixel with a weight of zero, which matters if that is infinite or NaN.
"""


def resize(x: ir.Value, samplings: Sequence[Sampling], mode: str, is_local: bool = False) -> Value:
    """`mode` is NEAREST_NEIGHBOR or BILINEAR, which leaves integers multiplied by both units."""
    pairs = list(zip(samplings, x.shape[1:3], strict=True))
    if not all(sampling.is_allowed(size) for sampling, size in pairs):
        raise ir.Declined("the scale is outside the range of tosa.resize")
    shape = [x.shape[0], *(sampling.outputs for sampling in samplings), x.shape[3]]
    operands = [
        x,
        shape_constant([part for each in samplings for part in (each.unit, each.step)]),
        shape_constant([sampling.offset for sampling in samplings]),
        shape_constant([sampling.border(size) for sampling, size in pairs]),
    ]
    result = accumulator(x, shape) if mode == "BILINEAR" else x.type.with_shape(shape)
    marks = {LOCAL_SAMPLES: True} if is_local else {}
    return emit("resize", operands, result, mode=ir.Case("tosa.resize_mode", mode), **marks)
