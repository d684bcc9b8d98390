"""Reading and writing JPEG, PNG, GIF and BMP files that are held in strings."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_runtime.errors import InputError, UnsupportedError
from tflower_tf.host import jpeg
from tflower_tf.host.registry import as_bytes, runs, scalar

_OTHERS = ("PNG", "GIF", "BMP")
_FORMATS = ("JPEG", *_OTHERS)
_END_OF_JPEG = b"\xff\xd9"
_PNG_DEPTH_AT, _PNG_COLOR_TYPE_AT = 24, 25
_PNG_PALETTE = 3
_PNG_CHANNELS = {0: 1, 2: 3, _PNG_PALETTE: 3, 4: 2, 6: 4}
_GREY_WEIGHTS = np.array([9797, 19234, 3737], np.int32)
"""0.299, 0.587 and 0.114 in the 15 bits that libpng gives them."""


@contextlib.contextmanager
def _opened(file: bytes) -> Iterator[Any]:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(file), formats=_FORMATS) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise InputError(f"the string is in none of the formats {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"the image cannot be decoded: {error}") from None


def _png(image: Any, file: bytes, channels: int, is_wide: bool) -> np.ndarray:
    """uint16 if `is_wide`, and otherwise uint8."""
    depth, color_type = file[_PNG_DEPTH_AT], file[_PNG_COLOR_TYPE_AT]
    has_alpha = _PNG_CHANNELS[color_type] % 2 == 0 or "transparency" in image.info
    channels = channels or _PNG_CHANNELS[color_type] + (color_type == _PNG_PALETTE and has_alpha)
    if image.mode == "I;16":
        grey = np.asarray(image)
        pixels = np.stack([grey, grey, grey, np.full_like(grey, 0xFFFF)], -1)
    elif depth == 16 and is_wide:
        raise UnsupportedError("only a grey PNG file can be read with all its 16 bits")
    else:
        pixels = np.asarray(image.convert("RGBA")).astype(np.uint16)
        if not has_alpha:
            pixels[..., 3] = min(2**depth - 1, 0xFF)
        if channels == 1:
            pixels[..., 0] = pixels[..., :3] @ _GREY_WEIGHTS >> 15
        pixels *= 0x101
    pixels = pixels[..., [0, 3] if channels == 2 else list(range(channels))]
    return pixels if is_wide else (pixels >> 8).astype(np.uint8)


def _bmp(image: Any, channels: int) -> np.ndarray:
    mode = {0: image.mode, 1: "L", 3: "RGB", 4: "RGBA"}[channels]
    if image.mode not in ("L", "RGB", "RGBA") or (mode == "L" and image.mode != "L"):
        raise InputError(f"a BMP file of the mode {image.mode} has no {channels} channels")
    return np.atleast_3d(np.asarray(image.convert(mode)))


def _pixels(
    contents: np.ndarray,
    channels: int,
    dtype: np.dtype,
    window: np.ndarray | None = None,
    **jpeg_options: Any,
) -> np.ndarray:
    """A GIF has an axis of frames in front. As in TensorFlow, any op reads any format."""
    from PIL import ImageSequence

    file = scalar(contents, "the image file")
    if channels not in (0, 1, 3, 4):
        raise InputError(f"an image has 1, 3 or 4 channels, not {channels}")
    with _opened(file) as image:
        if window is not None and image.format in _OTHERS:
            raise InputError(f"only a JPEG file can be cropped, not a {image.format} file")
        if image.format == "PNG":
            pixels = _png(image, file, channels, is_wide=dtype != np.uint8)
        elif image.format == "BMP":
            pixels = _bmp(image, channels)
        elif channels == 4 or (image.format == "GIF" and channels == 1):
            raise InputError(f"a {image.format} file cannot be read with {channels} channels")
        elif image.format == "GIF":
            pixels = np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(image)])
        else:
            pixels = jpeg.decode(image, channels, window, **jpeg_options)
    if dtype == np.float32:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels if pixels.dtype == dtype else pixels.astype(dtype) << 8


def _still(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 4 and len(pixels) > 1:
        raise InputError(f"the file has {len(pixels)} frames, and the op gives one")
    return pixels.reshape(pixels.shape[-3:])


@runs("tf.DecodeImage")
def decode_image(
    contents: np.ndarray, *, channels: int = 0, expand_animations: bool = True, op: ir.Op
) -> np.ndarray:
    pixels = _pixels(contents, channels, op.types[0].dtype)
    return pixels[0] if pixels.ndim == 4 and not expand_animations else pixels


@runs("tf.DecodePng", "tf.DecodeBmp")
def decode_still(contents: np.ndarray, *, channels: int = 0, op: ir.Op) -> np.ndarray:
    return _still(_pixels(contents, channels, op.types[0].dtype))


@runs("tf.DecodeGif")
def decode_gif(contents: np.ndarray, *, op: ir.Op) -> np.ndarray:
    pixels = _pixels(contents, 3, op.types[0].dtype)
    return pixels.reshape(-1, *pixels.shape[-3:])


@runs("tf.DecodeJpeg", "tf.DecodeAndCropJpeg")
def decode_jpeg(
    contents: np.ndarray,
    window: np.ndarray | None = None,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    dct_method: str = "",
    op: ir.Op,
) -> np.ndarray:
    if try_recover_truncated:
        # libjpeg makes up what is missing before this marker, and any decoder stops at a true end.
        contents = np.array(scalar(contents, "the image file") + _END_OF_JPEG, ir.STRING)
    is_accurate = dct_method == "INTEGER_ACCURATE"
    options = {"ratio": ratio, "is_smooth": fancy_upscaling, "is_accurate": is_accurate}
    return _still(_pixels(contents, channels, op.types[0].dtype, window, **options))


@runs("tf.ExtractJpegShape")
def jpeg_shape(contents: np.ndarray, *, op: ir.Op) -> np.ndarray:
    with _opened(scalar(contents, "the image file")) as image:
        if image.format in _OTHERS:
            raise InputError(f"the string is a {image.format} file, not a JPEG file")
        return np.array([image.height, image.width, len(image.getbands())], op.types[0].dtype)


def _encoded(
    pixels: np.ndarray, file_format: str, depths: tuple[int, ...], **options: Any
) -> bytes:
    from PIL import Image

    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] not in depths:
        raise InputError(f"a {file_format} file cannot hold an image of the shape {pixels.shape}")
    if pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"a {file_format} file cannot hold {pixels.dtype} pixels")
    file = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(file, file_format, **options)
    return file.getvalue()


@runs("tf.EncodePng")
def encode_png(images: np.ndarray, *, compression: int = -1) -> np.ndarray:
    if images.dtype == np.uint16 and images.shape[-1:] != (1,):
        raise UnsupportedError("only a grey PNG file can be written with 16 bits")

    def encode(index: tuple[int, ...]) -> bytes:
        return _encoded(images[index], "PNG", (1, 2, 3, 4), compress_level=compression)

    batch = images.shape[:-3]
    return np.array(list(map(encode, np.ndindex(batch))), ir.STRING).reshape(batch)


@runs("tf.EncodeJpeg")
def encode_jpeg(
    image: np.ndarray,
    *,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> np.ndarray:
    if not 0 <= quality <= 100:
        raise InputError(f"the quality must be in [0, 100], not {quality}")
    depths = {"grayscale": (1,), "rgb": (3,)}.get(format, (1, 3))
    inch = 1 if density_unit == "in" else 2.54
    file = _encoded(
        image,
        "JPEG",
        depths,
        quality=quality,
        progressive=progressive,
        optimize=optimize_size,
        subsampling="4:2:0" if chroma_downsampling and image.shape[-1:] == (3,) else "4:4:4",
        dpi=(x_density * inch, y_density * inch),
        xmp=as_bytes(xmp_metadata),
    )
    return np.array(file, ir.STRING)


@runs("tf.EncodeJpegVariableQuality")
def encode_jpeg_at(image: np.ndarray, quality: np.ndarray) -> np.ndarray:
    return encode_jpeg(image, quality=scalar(quality, "the quality"))
