"""Conversions between RGB and HSV, and adjustments of hue, saturation and contrast."""

from __future__ import annotations

import functools

from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.registry import lowers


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
