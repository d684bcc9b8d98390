"""Turns a photo into the input that a model declares."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from tflower import InputError
from tflower.internal import Span
from tflower_compiler import ir
from tflower_compiler.frontend import Port
from tflower_runtime.inputs import describe

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LAYOUTS = ("NHWC", "NCHW", "HWC", "NHW", "CHW", "HW")
"""An input has the first of these that its shape allows."""


def read_image(
    file: Path | BinaryIO, port: Port, pixel_range: Sequence[float] | None, span: Span | None = None
) -> np.ndarray:
    """Upright, resized without cropping, and scaled for the input's type.

    An unknown height or width is the image's own, or the nearest to that in `span`.
    """
    image = _decode(file)
    layout, sizes = _layout(port)
    channels = 3 if sizes.get("C") == ir.UNKNOWN else sizes.get("C", 1)
    if image.has_transparency_data and channels != 4:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    allowed = dict(zip(layout, span or ()))

    def side(axis: str, own: int) -> int:
        if isinstance(within := allowed.get(axis), range):
            return min(max(own, within[0]), within[-1])
        return own if sizes[axis] == ir.UNKNOWN else sizes[axis]

    width, height = side("W", image.width), side("H", image.height)
    image = image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(image).reshape(1, height, width, channels)
    return _scaled(np.einsum(f"NHWC->{layout}", pixels), port.type, pixel_range)


def _decode(file: Path | BinaryIO) -> Image.Image:
    try:
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
    except Image.UnidentifiedImageError:
        raise InputError("not an image, a .npy or a .npz file") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"the image cannot be read: {error}") from None
    if image.mode == "F" or (image.mode, stored.format) == ("I", "TIFF"):
        raise InputError("its pixels are floats or signed, so white is not known: use a .npy file")
    if image.mode == "LAB":
        # Pillow converts it to nothing else.
        return image.convert("RGB")
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey to 8 bits, where it must be scaled.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image


def _layout(port: Port) -> tuple[str, dict[str, int]]:
    shape = port.type.shape if port.type.is_ranked else (ir.UNKNOWN,) * 4
    for layout in _LAYOUTS:
        sizes = dict(zip(layout, shape))
        if (
            len(layout) == len(shape)
            and port.type.dtype.kind not in "bc"
            and sizes.get("N", 1) in (1, ir.UNKNOWN)
            and sizes.get("C", 1) in (*_MODES, ir.UNKNOWN)
            and not {sizes["H"], sizes["W"]} & {0, 1}
            and ("C" in layout or "N" in layout or ir.UNKNOWN not in shape)
        ):
            return layout, sizes
    raise InputError(f"the input {port.name!r} is {describe(port.type)}, which is not one image")


def _scaled(pixels: np.ndarray, type_: ir.Type, pixel_range: Sequence[float] | None) -> np.ndarray:
    dtype, quantization = type_.dtype, type_.quantization
    if pixel_range is None and dtype == np.int8:
        return (pixels.astype(np.int16) - 128).astype(np.int8)
    if pixel_range is None and dtype.kind in "iu" and (dtype == np.uint8 or not quantization):
        return pixels.astype(dtype)
    black, white = pixel_range or (0.0, 1.0)
    real = black + pixels / 255 * (white - black)
    if ir.is_float(dtype):
        return real.astype(dtype)
    stored = real / quantization.scale + quantization.zero_point if quantization else real
    return np.asarray(np.rint(stored).clip(np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
