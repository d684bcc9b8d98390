"""Ops that sample images at positions which are known only at run time."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.gathering import check_indices, select_rows
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.scattering import sum_along
from tflower_tf.lowerings.shapes import Integers
from tflower_tf.lowerings.windows import image_shape


def _pixel_numbers(shape: ir.Shape, image: Value, y: Value, x: Value) -> Value:
    """Counts pixels through the whole batch. Positions outside the image move to its edge."""
    _, height, width, _ = shape
    row = hlo.convert(hlo.clamp(y, 0, height - 1), np.int32)
    column = hlo.convert(hlo.clamp(x, 0, width - 1), np.int32)
    return (image * height + row) * width + column


def _pixels(images: Value, image: Value, y: Value, x: Value) -> Value:
    """All the channels at whole-numbered positions."""
    batch, height, width, channels = images.shape
    flat = hlo.reshape(images, [batch * height * width, channels])
    return hlo.take(flat, _pixel_numbers(images.shape, image, y, x))


def _is_inside(shape: ir.Shape, y: Value, x: Value) -> Value:
    return (y >= 0) & (y <= shape[1] - 1) & (x >= 0) & (x <= shape[2] - 1)


def _over_channels(x: Value) -> Value:
    return hlo.expand_dims(x, -1)


def _fraction(position: Value) -> Value:
    return _over_channels(position - hlo.floor(position))


def _columns(matrix: Value, count: int) -> list[Value]:
    """The parameters of each image, shaped to broadcast over its rows and columns."""
    if matrix.rank != 2 or matrix.shape[1] != count:
        raise InvalidModelError(f"{matrix.type} does not have {count} numbers in each row")
    return [hlo.expand_dims(hlo.slice_axis(matrix, 1, n, n + 1), 2) for n in range(count)]


def _grid(size: tuple[int, ...]) -> tuple[Value, Value]:
    """The row and the column of each pixel of the result."""
    if len(size) != 2 or any(length < 1 for length in size):
        raise InvalidModelError(f"{size} is not the size of an image")
    return hlo.iota([size[0], 1], 0, np.float32), hlo.iota([1, size[1]], 1, np.float32)


class _Crops:
    """Where the pixels of each box lie, as (box, row, column)."""

    def __init__(self, shape: ir.Shape, boxes: Value, images: Value, size: tuple[int, ...]) -> None:
        top, left, bottom, right = _columns(boxes, 4)
        if images.shape != boxes.shape[:1]:
            raise InvalidModelError(f"{images.type} does not name an image for each box")
        hlo.check(hlo.is_finite(boxes), "a box is not finite")
        self.image = hlo.reshape(check_indices(images, shape[0]), top.shape)
        self.rows, self.columns = _grid(size)
        self.y = self._between(top, bottom, self.rows, shape[1])
        self.x = self._between(left, right, self.columns, shape[2])
        self.is_inside = _is_inside(shape, self.y, self.x)

    @staticmethod
    def _between(start: Value, end: Value, steps: Value, extent: int) -> Value:
        if steps.size == 1:
            return (start + end) * 0.5 * (extent - 1)
        return start * (extent - 1) + steps * ((end - start) * (extent - 1) / (steps.size - 1))

    def corners(self) -> list[tuple[Value, Value]]:
        """Top left, top right, bottom left and bottom right."""
        ys, xs = ([hlo.floor(at), hlo.ceil(at)] for at in (self.y, self.x))
        return list(itertools.product(ys, xs))

    def nearest(self) -> tuple[Value, Value]:
        return hlo.round_nearest_afz(self.y), hlo.round_nearest_afz(self.x)

    def read(self, images: Value, at: tuple[Value, Value]) -> Value:
        return hlo.convert(_pixels(images, self.image, *at), np.float32)

    def inside(self, values: Value, elsewhere: float) -> Value:
        return select_rows(self.is_inside, values, hlo.full_like(values, elsewhere))


def _interpolate(low: Value, high: Value, fraction: Value) -> Value:
    return low + (high - low) * fraction


@lowers("tf.CropAndResize")
def crop_and_resize(
    images: Value,
    boxes: Value,
    box_images: Value,
    size: Integers,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    crops = _Crops(image_shape(images), boxes, box_images, size)
    if method == "nearest":
        return crops.inside(crops.read(images, crops.nearest()), extrapolation_value)
    corners = [crops.read(images, corner) for corner in crops.corners()]
    top = _interpolate(corners[0], corners[1], _fraction(crops.x))
    bottom = _interpolate(corners[2], corners[3], _fraction(crops.x))
    return crops.inside(_interpolate(top, bottom, _fraction(crops.y)), extrapolation_value)


@lowers("tf.CropAndResizeGradImage")
def crop_image_gradient(
    gradient: Value,
    boxes: Value,
    box_images: Value,
    shape: Integers,
    *,
    method: str = "bilinear",
    op: ir.Op,
) -> Value:
    if len(shape) != 4:
        raise InvalidModelError(f"{shape} is not the shape of a batch of images")
    crops = _Crops(shape, boxes, box_images, image_shape(gradient)[1:3])
    gradient = crops.inside(gradient, 0)
    if method == "nearest":
        places, shares = [crops.nearest()], [gradient]
    else:
        down, across = _fraction(crops.y), _fraction(crops.x)
        pairs = itertools.product([1 - down, down], [1 - across, across])
        places, shares = crops.corners(), [gradient * first * second for first, second in pairs]
    numbers = [_pixel_numbers(shape, crops.image, *place) for place in places]
    total = sum_along(0, shape[0] * shape[1] * shape[2], hlo.stack(numbers), hlo.stack(shares))
    return hlo.convert(hlo.reshape(total, shape), op.types[0].dtype)


@lowers("tf.CropAndResizeGradBoxes")
def crop_boxes_gradient(gradient: Value, images: Value, boxes: Value, box_images: Value) -> Value:
    _, height, width, _ = image_shape(images)
    crops = _Crops(images.shape, boxes, box_images, image_shape(gradient)[1:3])
    top_left, top_right, bottom_left, bottom_right = (
        crops.read(images, corner) for corner in crops.corners()
    )
    slope_down = _interpolate(bottom_left - top_left, bottom_right - top_right, _fraction(crops.x))
    slope_across = _interpolate(
        top_right - top_left, bottom_right - bottom_left, _fraction(crops.y)
    )

    def of_edges(slope: Value, steps: Value, extent: int) -> list[Value]:
        """The gradients of the two edges that the steps lead between."""
        moved = crops.inside(slope * gradient, 0) * (extent - 1)
        progress = _over_channels(steps / (steps.size - 1) if steps.size > 1 else steps + 0.5)
        return [hlo.reduce_sum(moved * share, [1, 2, 3]) for share in (1 - progress, progress)]

    top, bottom = of_edges(slope_down, crops.rows, height)
    left, right = of_edges(slope_across, crops.columns, width)
    return hlo.stack([top, left, bottom, right], 1)


def _reflect(position: Value, size: int) -> Value:
    period = 2 * size
    folded = position - hlo.truncate(position / period) * period
    below = hlo.select(folded < -size, folded + period, -folded - 1)
    above = hlo.select(folded >= size, period - folded - 1, folded)
    return hlo.select(position < 0, below, above)


def _wrap(position: Value, size: int) -> Value:
    """TensorFlow counts the turns by `size - 1`, and then takes them off by `size`."""
    turns = hlo.truncate(position / (size - 1))
    above = hlo.select(position > size - 1, position - turns * size, position)
    return hlo.select(position < 0, position + (1 - turns) * size, above)


_FILL_MODES: dict[str, Callable[[Value, int], Value]] = {
    "NEAREST": lambda position, size: position,
    "REFLECT": _reflect,
    "WRAP": _wrap,
}


def _brought_inside(position: Value, size: int, mode: str) -> Value:
    if mode == "CONSTANT":
        return position
    if mode not in _FILL_MODES:
        raise InvalidModelError(f"{mode!r} is not a fill mode")
    return hlo.clamp(_FILL_MODES[mode](position, size) if size > 1 else position, 0, size - 1)


@lowers("tf.ImageProjectiveTransformV2", "tf.ImageProjectiveTransformV3")
def projective_transform(
    images: Value,
    transforms: Value,
    size: Integers,
    fill_value: Value | None,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Value:
    """Each row of `transforms` takes a position in the result to one in the image."""
    batch, height, width, _ = image_shape(images)
    filler = hlo.convert(
        hlo.as_value(0 if fill_value is None else fill_value, np.float32), images.dtype
    )
    (row, column), image = _grid(size), hlo.iota([batch, 1, 1], 0, np.int32)
    a0, a1, a2, b0, b1, b2, c0, c1 = _columns(transforms, 8)
    depth = c0 * column + c1 * row + 1
    x = _brought_inside((a0 * column + a1 * row + a2) / depth, width, fill_mode)
    y = _brought_inside((b0 * column + b1 * row + b2) / depth, height, fill_mode)

    def read(y: Value, x: Value) -> Value:
        is_inside = _over_channels(_is_inside(images.shape, y, x))
        return hlo.select(is_inside, _pixels(images, image, y, x), filler)

    def blend(position: Value, sample: Callable[[Value], Value]) -> Value:
        low = hlo.floor(position)
        first, second = (hlo.convert(sample(at), np.float32) for at in (low, low + 1))
        return _over_channels(low + 1 - position) * first + _fraction(position) * second

    if interpolation == "NEAREST":
        result = read(hlo.round_nearest_afz(y), hlo.round_nearest_afz(x))
    else:
        result = blend(y, lambda at_y: blend(x, lambda at_x: read(at_y, at_x)))
    is_finite = _over_channels(hlo.not_equal(depth, 0))
    return hlo.select(is_finite, hlo.convert(result, images.dtype), filler)
