"""Conversions between RGB and HSV, adjustments of colour, and boxes drawn in colour."""

from __future__ import annotations

import functools

import numpy as np

from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.windows import image_shape

# Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia, in halves.
_BOX_COLORS = "220 002 200 020 101 110 100 001 022 202"


def _channels(x: Value) -> list[Value]:
    if x.shape[-1:] != (3,):
        raise InvalidModelError(f"{x.type} does not have three channels")
    return [hlo.slice_axis(x, -1, channel, channel + 1) for channel in range(3)]


def _hue_and_range(rgb: Value) -> tuple[Value, Value, Value]:
    """The hue as a fraction of a turn, the largest channel, and its distance from the smallest."""
    red, green, blue = channels = _channels(rgb)
    value = functools.reduce(hlo.maximum, channels)
    chroma = value - functools.reduce(hlo.minimum, channels)
    sixth = 1 / chroma * (1 / 6)
    not_red = hlo.select(
        hlo.equal(green, value), sixth * (blue - red) + 2 / 6, sixth * (red - green) + 4 / 6
    )
    hue = hlo.select(hlo.equal(red, value), sixth * (green - blue), not_red)
    hue = hlo.select(chroma > 0, hue, 0)
    return hlo.select(hue < 0, hue + 1, hue), value, chroma


def _pure_color(hue: Value) -> Value:
    """The RGB of a hue at full saturation and value: a trapezoid for each channel."""
    distance = abs(hue * 6 - [3, 2, 4])
    return hlo.clamp(distance * [1, -1, -1] + [-1, 2, 2], 0, 1)


def _hsv(rgb: Value) -> list[Value]:
    hue, value, chroma = _hue_and_range(rgb)
    return [hue, hlo.select(value > 0, chroma / value, 0), value]


def _rgb(hue: Value, saturation: Value, value: Value) -> Value:
    return (1 - saturation + saturation * _pure_color(hue)) * value


@lowers("tf.RGBToHSV")
def rgb_to_hsv(rgb: Value) -> Value:
    return hlo.concatenate(_hsv(rgb), -1)


@lowers("tf.HSVToRGB")
def hsv_to_rgb(hsv: Value) -> Value:
    return _rgb(*_channels(hsv))


@lowers("tf.AdjustHue")
def adjust_hue(rgb: Value, turn: Value) -> Value:
    """Keeps the largest and the smallest channel, whatever their range."""
    hue, value, chroma = _hue_and_range(hlo.convert(rgb, turn.dtype))
    hue += turn
    return hlo.convert(value - chroma + chroma * _pure_color(hue - hlo.floor(hue)), rgb.dtype)


@lowers("tf.AdjustSaturation")
def adjust_saturation(rgb: Value, factor: Value) -> Value:
    hue, saturation, value = _hsv(hlo.convert(rgb, factor.dtype))
    return hlo.convert(_rgb(hue, hlo.clamp(saturation * factor, 0, 1), value), rgb.dtype)


@lowers("tf.AdjustContrastv2")
def adjust_contrast(images: Value, factor: Value) -> Value:
    wide = hlo.convert(images, factor.dtype)
    mean = hlo.reduce_sum(wide, [-3, -2], keep_dims=True) / (wide.shape[-3] * wide.shape[-2])
    return hlo.convert((wide - mean) * factor + mean, images.dtype)


@lowers("tf.DrawBoundingBoxes", "tf.DrawBoundingBoxesV2")
def draw_boxes(images: Value, boxes: Value, colors: Value | None) -> Value:
    """Outlines of one pixel. The boxes take the colours in turn, and the last is on top."""
    batch, height, width, depth = image_shape(images)
    if boxes.rank != 3 or boxes.shape[::2] != (batch, 4) or depth not in (1, 3, 4):
        raise InvalidModelError(f"cannot draw {boxes.type} on {images.type}")
    if colors is None or colors.size == 0:
        usual = [[*(int(digit) / 2 for digit in color), 1] for color in _BOX_COLORS.split()]
        colors = hlo.constant([[1]] if depth == 1 else usual, np.float32)
    corners = hlo.convert(boxes * np.subtract([height, width] * 2, 1), np.int32)
    top, left, bottom, right = (hlo.slice_axis(corners, 2, n, n + 1) for n in range(4))
    numbers = hlo.iota(top.shape, 1, np.int32)

    def last_lines(ends: list[Value], span: list[Value], count: int, length: int) -> Value:
        """For each pixel of `count` lines, the last box that has one of its two `ends` there."""
        along = hlo.iota([length], 0, np.int32)
        is_drawn = (along >= span[0]) & (along <= span[1]) & (ends[0] <= ends[1])
        strokes = hlo.concatenate([hlo.select(is_drawn, numbers, -1)] * 2, 1)
        blank = hlo.full([batch, count, length], -1, np.int32)
        dimensions = hlo.ScatterDimensions([2], [1], [0], [0], [1], 2)
        return hlo.scatter(blank, hlo.concatenate(ends, 1), strokes, dimensions, "maximum")

    rows = last_lines([top, bottom], [left, right], height, width)
    columns = last_lines([left, right], [top, bottom], width, height)
    last = hlo.maximum(rows, hlo.transpose_matrices(columns))
    turns = hlo.remainder(hlo.iota([boxes.shape[1] + 1], 0, np.int32), colors.shape[0])
    ink = hlo.take(hlo.take(hlo.slice_axis(colors, 1, 0, depth), turns), last)
    return hlo.select(hlo.expand_dims(last >= 0, 3), hlo.convert(ink, images.dtype), images)
