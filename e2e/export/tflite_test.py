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


def pools(model, x):
    window, halving = {"filter_height": 2, "filter_width": 2}, {"stride_h": 2, "stride_w": 2}
    return [
        model.op("MAX_POOL_2D", [x], **window, **STEPS),
        model.op("MAX_POOL_2D", [x], **window, **halving),
        model.op("AVERAGE_POOL_2D", [x], **window, **halving, padding="VALID"),
    ]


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

    def check_at_any_size(self, model, outputs, dtype):
        content = model.finish(*outputs)
        source = self.create_tempfile("model.tflite", content, "wb")
        text = Path(self.create_tempdir(), "model.mlir")
        options = ["--to=stablehlo", "--input-shape=?x?x?x3", f"--output={text}"]
        self.assertEqual(cli.main(["import", source.full_path, *options]), 0)
        exported = tflower_iree.compile(text.read_text("utf-8"))
        for shape in [1, 3, 3, 3], [2, 5, 8, 3]:
            image = random_values(dtype, *shape)
            expected = reference.load(content, resolver="reference")(image)
            for ours, theirs in zip(exported(image), expected, strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)

    def test_integers_of_unknown_size(self):
        for dtype in "int8", "int16":
            model = ModelWriter()
            x = model.input([-1, -1, -1, 3], dtype, scale=0.02)
            x = layer(model, "CONV_2D", x, [4, 2, 2, 3], dtype)
            self.check_at_any_size(model, pools(model, x)[1:], dtype)

    def test_pools_of_unknown_size_beside_a_branch(self):
        model = ModelWriter()
        x = model.input([-1, -1, -1, 3], "int8", scale=0.02)
        pooled = pools(model, layer(model, "CONV_2D", x, [4, 2, 2, 3]))
        top = model.op("REDUCE_MAX", [model.op("DEQUANTIZE", [x], Spec("float32")), [0, 1, 2, 3]])
        regions = {}
        for side, builtin in ("then", "ADD"), ("else", "MUL"):
            graph = model.subgraph()
            number = graph.input([])
            regions[f"{side}_subgraph_index"] = graph.outputs(graph.op(builtin, [number, number]))
        is_low = model.op("LESS", [top, model.constant(np.float32(2.5))], Spec(bool))
        chosen = model.op("IF", [is_low, top], top.spec, **regions)
        self.check_at_any_size(model, [*pooled[:2], chosen], "int8")


if __name__ == "__main__":
    testing.main()
