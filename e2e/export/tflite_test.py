"""TFLite ops whose exports IREE gets wrong or refuses, unless they take a form of their own."""

from pathlib import Path

import numpy as np
import tflower_iree

from e2e.tflite.tosa_case import TosaTestCase, random_input, random_values
from tflower import testing
from tflower_tflite import reference
from tflower_tflite.format.writer import ModelWriter, Spec
from tflower_tools import cli

STEPS = {"stride_h": 1, "stride_w": 1}


def layer(model, builtin, x, shape, dtype="int8", **options):
    weights = model.constant(random_values("int8", *shape), scale=0.001)
    channels = shape[0] if builtin == "CONV_2D" else shape[-1]
    bias = model.constant(np.zeros(channels, "i4" if dtype == "int8" else "i8"), scale=2e-5)
    return model.op(builtin, [x, weights, bias], Spec(dtype, 0.02, 0), **STEPS, **options)


class ExportTest(TosaTestCase):
    def test_depthwise_kernels_of_either_size(self):
        model = ModelWriter()
        x = random_input(model, "int8", 1, 3, 3, 512)
        shapes = [1, 1, 2, 512], [1, 3, 3, 512]
        self.check(
            model, [layer(model, "DEPTHWISE_CONV_2D", x, s, depth_multiplier=1) for s in shapes]
        )

    def test_floats_that_are_rounded_to_integers(self):
        model = ModelWriter()
        x = random_input(model, "uint8", 4, 6, 42, 16)
        self.check(model, [model.op("RESIZE_BILINEAR", [x, [47, 54]], half_pixel_centers=True)])

    def test_integers_of_unknown_size(self):
        for dtype in "int8", "int16":
            model = ModelWriter()
            x = model.input([-1, -1, -1, 3], dtype, scale=0.02)
            x = layer(model, "CONV_2D", x, [4, 2, 2, 3], dtype)
            x = model.op("MAX_POOL_2D", [x], filter_height=2, filter_width=2, **STEPS)
            source = self.create_tempfile("model.tflite", content := model.finish(x), "wb")
            text = Path(self.create_tempdir(), "model.mlir")
            options = ["--to=stablehlo", "--input-shape=?x?x?x3", f"--output={text}"]
            self.assertEqual(cli.main(["import", source.full_path, *options]), 0)
            exported = tflower_iree.compile(text.read_text("utf-8"))
            for shape in [1, 3, 3, 3], [2, 5, 8, 3]:
                image = random_values(dtype, *shape)
                expected = reference.load(content, resolver="reference")(image)
                np.testing.assert_array_equal(exported(image), [expected])


if __name__ == "__main__":
    testing.main()
