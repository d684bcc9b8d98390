"""Decodes JPEG files to the very pixels that TensorFlow gets.

TensorFlow asks libjpeg for its fast transform and for smooth colours. Pillow offers the fast
transform only with blocky colours, so the last two steps of decoding are done here, with
libjpeg's rounding.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tflower_runtime.errors import InputError, UnsupportedError
from tflower_runtime.routines import routine

_RATIOS = (1, 2, 4, 8)
"""The factors by which DecodeJpeg can shrink an image."""
_BLOCK = 8
"""The side of a JPEG block, in pixels."""
_ADOBE_RGB = 0
"""The transform in Adobe's marker that says that the file holds RGB, and no chroma."""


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
    rows, columns = _cropping(window, (image.height, image.width))
    if is_finished_here:
        # libjpeg decodes from the block where the window starts, and sees nothing to either side.
        spare = columns.start % (_BLOCK * max(layer[1] for layer in image.layer) // ratio)
        strip = [np.asarray(x)[:, columns.start - spare : columns.stop] for x in image.split()]
        return _with_smooth_colours(strip, image.layer, ratio)[rows, spare:]
    pixels = np.atleast_3d(np.asarray(image))[rows, columns]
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


def _with_smooth_colours(blocky: list[np.ndarray], layers: list[Any], ratio: int) -> np.ndarray:
    """RGB for YCbCr. Each of `layers` has a component's name, then its samples across and down."""
    rates = np.array([layer[1:3] for layer in layers])
    planes = []
    for plane, steps in zip(blocky, rates.max(0) // rates):
        # Where it shrinks an image, libjpeg shrinks a coarse component less.
        across, down = steps // np.gcd.reduce([*steps, ratio])
        coarse = plane[::down, ::across]
        is_smoothed = max(across, down) == 2 and (across == 1 or coarse.shape[1] > 2) and ratio < 8
        smooth = _interpolated(coarse, across == 2, down == 2) if is_smoothed else plane
        planes.append(smooth[: plane.shape[0], : plane.shape[1]])
    colours = np.empty((*blocky[0].shape, 3), np.uint8)
    _to_rgb(*planes, colours.shape[1], colours)
    return colours


def _byte(scaled: int) -> int:
    return min(max(scaled, 0) >> 16, 255)


@routine
def _to_rgb(
    lumas: np.ndarray, blues: np.ndarray, reds: np.ndarray, width: int, colours: np.ndarray
) -> None:
    """The matrix of the JFIF standard, with 16 fraction bits."""
    line: bytearray = bytearray()
    for start in range(0, len(lumas), width):
        line.clear()
        for at in range(start, start + width):
            luma, blue, red = (lumas[at] << 16) + (1 << 15), blues[at] - 128, reds[at] - 128
            line.append(_byte(luma + 91881 * red))
            line.append(_byte(luma - 22554 * blue - 46802 * red))
            line.append(_byte(luma + 116130 * blue))
        colours[3 * start : 3 * (start + width)] = bytes(line)


def _halves(plane: np.ndarray, axis: int) -> list[np.ndarray]:
    """Two lines for each: three parts of it, and one part of the nearer neighbour."""
    before, after = 3 * plane, 3 * plane
    lines, first, second = (x.swapaxes(0, axis) for x in (plane, before, after))
    first[1:] += lines[:-1]
    first[0] += lines[0]
    second[:-1] += lines[1:]
    second[-1] += lines[-1]
    return [before, after]


def _interpolated(plane: np.ndarray, is_across: bool, is_down: bool) -> np.ndarray:
    plane = plane.astype(np.uint16)
    if is_down:
        upper, lower = _halves(plane, 0)
        rows = [upper, lower] if is_across else [(upper + 1) >> 2, (lower + 2) >> 2]
        plane = np.stack(rows, 1).reshape(2 * len(plane), -1)
    if not is_across:
        return plane.astype(np.uint8)
    left, right = _halves(plane, 1)
    left, right = (
        ((left + 8) >> 4, (right + 7) >> 4) if is_down else ((left + 1) >> 2, (right + 2) >> 2)
    )
    # Each pair is one word, since NumPy is slow to interleave bytes.
    return np.ascontiguousarray(left | right << 8, "<u2").view(np.uint8)
