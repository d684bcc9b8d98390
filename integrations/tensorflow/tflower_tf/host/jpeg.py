"""Decodes JPEG files to the very pixels that TensorFlow gets.

TensorFlow asks libjpeg for its fast transform and for smooth colours. Pillow offers the fast
transform only with blocky colours, so the last two steps of decoding are done here, with
libjpeg's rounding.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tflower_runtime.errors import InputError, UnsupportedError

_RATIOS = (1, 2, 4, 8)
"""The factors by which DecodeJpeg can shrink an image."""
_BLOCK = 8
"""The side of a JPEG block, in pixels."""
_ADOBE_RGB = 0
"""The transform in Adobe's marker that says that the file holds RGB, and no chroma."""
_CHROMA_TO_RGB = ((0, 91881), (-22554, -46802), (116130, 0))
"""The matrix of the JFIF standard, for the blue and the red difference, with 16 fraction bits."""


def decode(
    image: Any,
    channels: int,
    window: np.ndarray | None,
    ratio: int = 1,
    is_smooth: bool = True,
    is_accurate: bool = False,
) -> np.ndarray:
    """`image` is open, but not loaded. `ratio` shrinks it, and 0 `channels` are the file's own."""
    if ratio not in _RATIOS:
        raise InputError(f"the ratio must be one of {_RATIOS}, not {ratio}")
    if is_accurate and not is_smooth:
        raise UnsupportedError("INTEGER_ACCURATE needs fancy_upscaling")
    if ratio > min(image.size):
        raise UnsupportedError(f"an image of {image.size} is too small for the ratio {ratio}")
    channels = channels or min(len(image.getbands()), 3)
    has_chroma = image.mode == "RGB" and image.info.get("adobe_transform") != _ADOBE_RGB
    is_finished_here = has_chroma and channels == 3 and is_smooth and not is_accurate
    mode = "YCbCr" if is_finished_here else "L" if channels == 1 else None
    image.draft(mode, (image.width // ratio, image.height // ratio))
    image.decoderconfig = (ratio, not is_accurate)
    pixels = np.atleast_3d(np.asarray(image))
    rows, columns = _cropping(window, pixels.shape)
    if is_finished_here:
        # libjpeg decodes from the block where the window starts, and sees nothing to either side.
        spare = columns.start % (_BLOCK * max(layer[1] for layer in image.layer) // ratio)
        strip = pixels[:, columns.start - spare : columns.stop]
        return _with_smooth_colours(strip, image.layer, ratio)[rows, spare:]
    pixels = pixels[rows, columns]
    if image.mode == "CMYK":
        return _without_black(pixels, "adobe" in image.info, channels)
    return np.repeat(pixels, channels // pixels.shape[2], 2)


def _cropping(window: np.ndarray | None, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """`window` is a row, a column, a height and a width."""
    box = [0, 0, *shape[:2]] if window is None else window.ravel().tolist()
    spans = [slice(start, start + size) for start, size in zip(box, box[2:])]
    if len(box) != 4 or not all(0 <= s.start < s.stop <= n for s, n in zip(spans, shape)):
        raise InputError(f"the window {box} does not fit an image of {shape[:2]}")
    return spans[0], spans[1]


def _without_black(inks: np.ndarray, is_adobes: bool, channels: int) -> np.ndarray:
    if channels != 3:
        raise InputError(f"a CMYK file cannot be read with {channels} channels")
    light = (255 - inks if is_adobes else inks).astype(np.int32)
    return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)


def _with_smooth_colours(pixels: np.ndarray, layers: list[Any], ratio: int) -> np.ndarray:
    """RGB for YCbCr. Each of `layers` has a component's name, then its samples across and down."""
    rates = np.array([layer[1:3] for layer in layers])
    planes = []
    for plane, steps in zip(np.moveaxis(pixels, 2, 0), rates.max(0) // rates):
        # Where it shrinks an image, libjpeg shrinks a coarse component less.
        across, down = steps // np.gcd.reduce([*steps, ratio])
        coarse = plane[::down, ::across]
        is_smoothed = max(across, down) == 2 and (across == 1 or coarse.shape[1] > 2) and ratio < 8
        smooth = _interpolated(coarse, across == 2, down == 2) if is_smoothed else plane
        planes.append(smooth[: plane.shape[0], : plane.shape[1]])
    luma, *chroma = planes
    blue, red = (np.subtract(plane, 128, dtype=np.int32) for plane in chroma)
    rounded = np.left_shift(luma, 16, dtype=np.int32) + (1 << 15)
    colours = np.empty(pixels.shape, np.uint8)
    for channel, factors in enumerate(_CHROMA_TO_RGB):
        total = sum(
            (plane * factor for plane, factor in zip((blue, red), factors) if factor), rounded
        )
        colours[..., channel] = (total >> 16).clip(0, 255)
    return colours


def _doubled(plane: np.ndarray, axis: int, biases: tuple[int, int]) -> np.ndarray:
    """Two lines for each: three parts of it, one part of the nearer neighbour, and a bias."""
    lines = np.arange(plane.shape[axis])
    neighbours = (plane.take(lines + step, axis, mode="clip") for step in (-1, 1))
    halves = [3 * plane + other + bias for other, bias in zip(neighbours, biases)]
    return np.stack(halves, axis + 1).reshape(len(plane) * (2 - axis), -1)


def _interpolated(plane: np.ndarray, is_across: bool, is_down: bool) -> np.ndarray:
    plane = plane.astype(np.int16)
    if is_across and is_down:
        return _doubled(_doubled(plane, 0, (0, 0)), 1, (8, 7)) >> 4
    return _doubled(plane, int(is_across), (1, 2)) >> 2
