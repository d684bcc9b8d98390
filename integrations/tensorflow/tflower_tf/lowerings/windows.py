"""The data formats and padding rules that convolutions, poolings and normalizations share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import is_symbolic
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value, Window
from tflower_runtime.errors import InvalidModelError

_T = TypeVar("_T")

_CHANNELS_LAST = ("NHWC", "NDHWC", "CHANNELS_LAST")
_CHANNELS_FIRST = ("NCHW", "NCDHW", "CHANNELS_FIRST")


def image_shape(x: Value) -> ir.Shape:
    """The batch, height, width and channels."""
    if x.rank != 4:
        raise InvalidModelError(f"{x.type} is not a batch of images")
    return x.shape


def has_channels_first(op: ir.Op) -> bool:
    data_format = op.get("data_format", "NHWC")
    if data_format not in _CHANNELS_LAST + _CHANNELS_FIRST:
        raise ir.Declined(f"its data format is {data_format}")
    return data_format in _CHANNELS_FIRST


def channels_last(x: Value, op: ir.Op) -> Value:
    """An image in the data format of `op`, as (batch, *spatial, channels)."""
    return hlo.move_axis(x, 1, -1) if has_channels_first(op) else x


def in_data_format(x: Value, op: ir.Op) -> Value:
    """The inverse of `channels_last`."""
    return hlo.move_axis(x, -1, 1) if has_channels_first(op) else x


def reordered(items: Sequence[_T], op: ir.Op) -> tuple[_T, ...]:
    """As `channels_last`, for one item for each axis."""
    return (*items[:1], *items[2:], *items[1:2]) if has_channels_first(op) else tuple(items)


def sliding_windows(
    op: ir.Op,
    shape: Sequence[int],
    sizes: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int] | None = None,
) -> list[Window]:
    """A window for each axis of `shape`, padded as `op` says. Channels come last in each list."""
    dilations = dilations or [1] * len(shape)
    if {len(sizes), len(strides), len(dilations)} != {len(shape)}:
        raise InvalidModelError(
            f"a window of {tuple(sizes)} with the strides {tuple(strides)} "
            f"does not go with the shape {tuple(shape)}"
        )
    if min(*sizes, *strides, *dilations) < 1:
        raise InvalidModelError("a window's sizes, strides and dilations must be positive")
    windows = list(map(Window, sizes, strides, dilations))
    padding, explicit = op["padding"], op.get("explicit_paddings", ())
    if padding == "VALID":
        return windows
    if padding == "SAME":
        return list(map(Window.centered, windows, shape))
    if padding == "EXPLICIT" and "explicit_paddings" not in op.attributes:
        raise ir.Declined("its padding is explicit, and it has no explicit_paddings")
    if padding != "EXPLICIT" or len(explicit) != 2 * len(shape):
        raise InvalidModelError(f"the padding {padding!r} {list(explicit)} is not valid")
    edges = zip(windows, reordered(explicit[::2], op), reordered(explicit[1::2], op), strict=True)
    return [replace(window, before=before, after=after) for window, before, after in edges]


def spatial(windows: Sequence[Window]) -> Sequence[Window]:
    """Leaves out the windows of the batch and the channels, which must do nothing."""
    if {windows[0], windows[-1]} != {Window(1)}:
        raise InvalidModelError("a window can only slide along the spatial axes")
    return windows[1:-1]


def counts(windows: Sequence[Window], shape: Sequence[int]) -> ir.Shape:
    """The shape that has one element for each place of the windows."""
    return tuple(window.count(size) for window, size in zip(windows, shape, strict=True))


def transposed(window: Window, extent: int) -> Window:
    """Takes the results of `window` back to its `extent` inputs, with the taps reversed."""
    reach = (window.size - 1) * window.dilation
    spread_extent = max((window.count(extent) - 1) * window.stride + 1, 0)
    before, after = reach - window.before, extent + window.before - spread_extent
    return Window(window.size, 1, window.dilation, before, after, spread=window.stride)


def tap_positions(window: Window, extent: int) -> hlo.Operand:
    """The index that each tap of each window reads, in the padded input."""
    count = window.count(extent)
    if is_symbolic(count):
        places: hlo.Operand = hlo.iota([count, 1], 0, np.int32)
    else:
        places = np.arange(count)[:, None]
    return places * window.stride + np.arange(window.size) * window.dilation


def patches(x: Value, windows: Sequence[Window], filler: hlo.Operand) -> Value:
    """Every window of an image, as (batch, *places, *taps, channels)."""
    before, after = [w.before for w in windows], [w.after for w in windows]
    extents, rank = x.shape[1:-1], len(windows)
    x = hlo.pad(x, filler, [0, *before, 0], [0, *after, 0])
    for number, (window, extent) in enumerate(zip(windows, extents, strict=True)):
        x = hlo.take(x, tap_positions(window, extent), axis=1 + 2 * number)
    return hlo.transpose(x, [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), x.rank - 1])
