"""Resizing, cropping, warping, colours and image files."""

import functools
import io
import itertools

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image

from e2e.tensorflow import op_cases
from e2e.tensorflow.function_case import FunctionTestCase, with_gradients
from tflower import testing
from tflower.testing import uniform

ops = tf.raw_ops

SIZES = [[3, 16], [10, 2], [1, 7]]
SAMPLINGS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


class ResizingTest(FunctionTestCase):
    @parameterized.product(
        sampling=SAMPLINGS, name=["ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic"]
    )
    def test_values_and_gradients(self, name, sampling):
        def resize(size, x):
            return getattr(ops, name)(images=x, size=size, **sampling)

        def every_size(x):
            return [with_gradients(functools.partial(resize, size))(x) for size in SIZES]

        self.compare(every_size, uniform([2, 5, 7, 3]))

    @parameterized.parameters(False, True)
    def test_area(self, align_corners):
        def resize(x):
            return [
                ops.ResizeArea(images=x, size=size, align_corners=align_corners) for size in SIZES
            ]

        self.compare(resize, uniform([2, 5, 7, 3]))

    @parameterized.parameters(np.uint8, np.int32, np.float16, np.float64)
    def test_types(self, dtype):
        def resize(x):
            methods = ["nearest", "bilinear", "bicubic", "area", "gaussian"]
            return [tf.image.resize(x, [6, 3], method) for method in methods]

        self.compare(resize, uniform([3, 4, 2], dtype, 0, 9))

    def test_positions_on_the_edges_of_pixels(self):
        def resize(x):
            return [tf.image.resize(x, [1, width], "nearest") for width in (21, 35, 47, 98, 147)]

        self.compare(resize, testing.ndarange([1, 1, 42, 1]))

    @parameterized.parameters(
        "box",
        "triangle",
        "gaussian",
        "keyscubic",
        "mitchellcubic",
        "lanczos1",
        "lanczos3",
        "lanczos5",
    )
    def test_scale_and_translate(self, kernel):
        def resample(antialias, x):
            geometry = {"size": [5, 14], "scale": [0.4, 1.7], "translation": [0.3, 2.0]}
            return ops.ScaleAndTranslate(
                images=x, kernel_type=kernel, antialias=antialias, **geometry
            )

        def both(x):
            return [with_gradients(functools.partial(resample, True))(x), resample(False, x)]

        self.compare(both, uniform([1, 12, 6, 2]))

    def test_preprocessing(self):
        def prepare(x):
            boxed = tf.image.resize_with_pad(x, 8, 8, antialias=True)
            return tf.image.per_image_standardization(
                tf.image.rot90(tf.image.central_crop(boxed, 0.75))
            )

        self.compare(prepare, uniform([10, 15, 3], np.uint8, 0, 255))


BOXES = np.float32(
    [[0, 0, 1, 1], [0.1, 0.25, 0.8, 0.7], [0.9, 0.8, 0.2, 0.1], [-0.3, 0.4, 0.6, 1.3]]
)


class WarpingTest(FunctionTestCase):
    @parameterized.product(method=["bilinear", "nearest"], size=[[3, 4], [1, 1]])
    def test_crop_and_resize(self, method, size):
        def crop(images, boxes, indices):
            def layer(*trainable):
                return tf.image.crop_and_resize(*trainable, indices, size, method, 0.5)

            return with_gradients(layer)(images, boxes)

        images, indices = uniform([2, 5, 6, 3]), np.int32([0, 1, 1, 0])
        self.compare_calls(crop, [[images, BOXES, indices]], [[images, BOXES, indices + 1]])

    def test_cropping_bytes(self):
        def crop(images, boxes):
            return tf.image.crop_and_resize(
                images, boxes, tf.zeros(boxes.shape[0], tf.int32), [2, 3]
            )

        images = uniform([1, 5, 6, 3], np.uint8, 0, 255)
        self.compare_calls(crop, [[images, BOXES], [images, BOXES[:0]]])

    @parameterized.parameters("CONSTANT", "NEAREST", "REFLECT", "WRAP")
    def test_projective_transform(self, fill_mode):
        def transform(images, transforms):
            operands = {"images": images, "output_shape": [6, 7], "fill_mode": fill_mode}
            return [
                ops.ImageProjectiveTransformV3(
                    transforms=transforms, fill_value=0.25, interpolation="BILINEAR", **operands
                ),
                ops.ImageProjectiveTransformV2(
                    transforms=transforms[:1], interpolation="NEAREST", **operands
                ),
            ]

        transforms = np.float32(
            [[2.8, -0.6, -7.2, 0.6, 3.1, -6.3, 0.02, 0.01], [1, 0.2, 0.4, 0, 1, -1.5, -0.25, 0]]
        )
        self.compare(transform, uniform([2, 4, 5, 2]), transforms)


def colors():
    grays_and_ties = np.float32([[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
    return np.concatenate([uniform([25, 3], low=0), grays_and_ties]).reshape(2, 3, 5, 3)


class ColorsTest(FunctionTestCase):
    @parameterized.parameters(np.float32, np.float64)
    def test_hsv(self, dtype):
        self.compare(
            lambda x: [tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x)], colors().astype(dtype)
        )

    def test_adjustments(self):
        def adjust(x, amount):
            return [
                ops.AdjustHue(images=x, delta=amount - 1),
                tf.image.adjust_saturation(x, amount),
                tf.image.adjust_contrast(x, amount),
            ]

        calls = [[colors(), np.float32(0.3)], [colors() * 3 - 1, np.float32(1.7)]]
        self.compare_calls(adjust, calls)


class DrawingTest(FunctionTestCase):
    @parameterized.parameters(1, 4)
    def test_boxes(self, depth):
        def draw(images, boxes):
            colors = tf.constant([[0.1, 0.2, 0.3, 0.4], [0.5, 0.6, 0.7, 0.8]])
            usual = ops.DrawBoundingBoxes(images=images, boxes=boxes)
            return usual, tf.image.draw_bounding_boxes(images, boxes, colors)

        corners = uniform([2, 12, 2], np.float32, -0.3, 0.9)
        boxes = np.concatenate([corners, corners + uniform([2, 12, 2], np.float32, -0.1, 0.5)], 2)
        images = uniform([2, 20, 24, depth])
        self.compare_calls(draw, [[images, boxes], [images, boxes[:, :0]]])


def files(file_format, modes, sizes=((21, 13),), **options):
    """Noise, which shows every difference in rounding, as the argument lists of a decoder."""
    calls = []
    for mode, (width, height) in itertools.product(modes, sizes):
        noise = np.random.default_rng(0).integers(0, 256, (height, width, 4), np.uint8)
        image, file = Image.fromarray(noise), io.BytesIO()
        if mode == "I;16":
            image = Image.fromarray(noise.view(np.uint16)[..., 0])
        image.convert(mode).save(file, file_format, **options)
        calls.append([np.array(file.getvalue(), object)])
    return calls


class FilesTest(FunctionTestCase):
    def test_jpeg(self):
        def decode(file):
            return [
                *(tf.io.decode_jpeg(file, channels) for channels in (0, 1, 3)),
                *(tf.io.decode_jpeg(file, ratio=ratio) for ratio in (2, 8)),
                tf.io.decode_jpeg(file, fancy_upscaling=False),
                tf.io.decode_jpeg(file, dct_method="INTEGER_ACCURATE"),
                tf.io.extract_jpeg_shape(file),
            ]

        calls = files("JPEG", ["L", "RGB"], progressive=True) + files(
            "JPEG", ["RGB"], keep_rgb=True
        )
        for subsampling in ("4:4:4", "4:2:2", "4:2:0"):
            calls += files("JPEG", ["RGB"], [(37, 19), (8, 16)], subsampling=subsampling)
        rejected = [[np.array(file, object)] for file in (b"", calls[-1][0].item()[:-60])]
        self.compare_calls(decode, calls, rejected)

    def test_a_jpeg_that_is_cut_short(self):
        """In place of what is missing, TensorFlow decodes some earlier bytes again."""
        whole = files("JPEG", ["L", "RGB"], [(70, 51)])
        calls = [[np.array(file.item()[:-cut], object)] for [file] in whole for cut in (2, 90)]
        self.compare_calls(
            lambda file: tf.io.decode_jpeg(file, try_recover_truncated=True)[:32], whole + calls
        )

    def test_cropped_jpeg(self):
        def decode(file, window):
            return [tf.io.decode_and_crop_jpeg(file, window, channels) for channels in (1, 3)]

        windows = np.int32([[0, 0, 51, 70], [3, 5, 20, 9], [16, 32, 16, 16], [17, 33, 34, 37]])
        calls = [
            [file, window]
            for subsampling in ("4:4:4", "4:2:2", "4:2:0")
            for [file] in files("JPEG", ["RGB"], [(70, 51)], subsampling=subsampling)
            for window in windows
        ]
        outside = np.int32([[0, 0, 52, 1], [-1, 0, 1, 1], [0, 0, 0, 1]])
        self.compare_calls(decode, calls, [[calls[0][0], window] for window in outside])

    def test_png(self):
        def decode(file):
            narrow = [tf.io.decode_png(file, channels) for channels in (0, 1, 3, 4)]
            return [*narrow, tf.io.decode_png(file, dtype=tf.uint16)]

        calls = files("PNG", ["1", "L", "LA", "I;16", "P", "RGB", "RGBA"])
        self.compare_calls(decode, calls + files("PNG", ["L"], transparency=95))

    def test_any_format(self):
        def decode(file):
            still = functools.partial(tf.io.decode_image, file, 3, expand_animations=False)
            return tf.io.decode_image(file), still(tf.float32), still(tf.uint16)

        frames = {"save_all": True, "append_images": [Image.new("RGB", (21, 13), "teal")]}
        calls = files("JPEG", ["RGB", "CMYK"], [(21, 13), (3, 2)]) + files("PNG", ["RGBA"])
        self.compare_calls(decode, calls + files("BMP", ["RGB"]) + files("GIF", ["RGB"], **frames))
        self.compare_calls(tf.io.decode_gif, files("GIF", ["RGB"], **frames) + files("PNG", ["L"]))
        self.compare_calls(tf.io.decode_bmp, files("BMP", ["L", "RGB"]))

    @parameterized.parameters(1, 3)
    def test_encoding(self, depth):
        def encode(image, quality):
            options = {"quality": 50, "chroma_downsampling": False, "optimize_size": True}
            return [
                tf.io.encode_jpeg(image),
                tf.io.encode_jpeg(image, progressive=True, x_density=72, **options),
                tf.image.adjust_jpeg_quality(image, quality),
                tf.io.decode_png(tf.io.encode_png(image)),
            ]

        self.compare(encode, uniform([11, 18, depth], np.uint8, 0, 255), np.int32(30))


OPS = """
    AdjustContrastv2 AdjustHue AdjustSaturation CropAndResize CropAndResizeGradBoxes
    CropAndResizeGradImage DecodeAndCropJpeg DecodeBmp DecodeGif DecodeImage DecodeJpeg DecodePng
    DrawBoundingBoxes DrawBoundingBoxesV2 EncodeJpeg EncodeJpegVariableQuality EncodePng
    ExtractJpegShape HSVToRGB ImageProjectiveTransformV2 ImageProjectiveTransformV3 RGBToHSV
    ResizeArea ResizeBicubic ResizeBicubicGrad ResizeBilinear ResizeBilinearGrad
    ResizeNearestNeighbor ResizeNearestNeighborGrad ScaleAndTranslate ScaleAndTranslateGrad
"""

if __name__ == "__main__":
    op_cases.main(OPS)
