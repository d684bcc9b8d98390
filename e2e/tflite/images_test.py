"""Pooling, resizing, and the ops that move blocks of an image."""

from absl.testing import parameterized

from e2e.tflite.tosa_case import ALL_TYPES, TosaTestCase, random_input
from tflower import testing
from tflower_tflite.format.writer import ModelWriter

PLACEMENTS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


def pool_options(window, strides, padding, activation):
    return {
        **dict(zip(["filter_height", "filter_width", "stride_h", "stride_w"], window + strides)),
        "padding": padding,
        "fused_activation_function": activation,
    }


@parameterized.parameters(*ALL_TYPES)
class ImagesTest(TosaTestCase):
    def test_pooling(self, dtype):
        model = ModelWriter()
        x = random_input(model, dtype, 2, 10, 9, 8)
        geometries = [
            ((2, 2), (2, 2), "VALID", "NONE"),
            ((3, 4), (2, 1), "SAME", "RELU"),
            ((10, 9), (1, 1), "VALID", "NONE"),
            ((7, 6), (1, 1), "SAME", "NONE"),
            ((1, 12), (3, 2), "SAME", "RELU_N1_TO_1"),
        ]
        results = [
            model.op(builtin, [x], **pool_options(*geometry))
            for builtin in ("AVERAGE_POOL_2D", "MAX_POOL_2D")
            for geometry in geometries
        ]
        self.check(model, results)

    def test_resize_bilinear(self, dtype):
        self.check_resize("RESIZE_BILINEAR", dtype, export_steps=int(dtype == "int16"))

    def test_resize_nearest_neighbor(self, dtype):
        self.check_resize("RESIZE_NEAREST_NEIGHBOR", dtype)

    def test_blocks(self, dtype):
        model = ModelWriter()
        x, rows = random_input(model, dtype, 6, 4, 6, 8), random_input(model, dtype, 4, 5, 2)
        results = [
            model.op("SPACE_TO_BATCH_ND", [x, [3, 2], [[1, 1], [0, 2]]]),
            model.op("SPACE_TO_BATCH_ND", [rows, [2], [[1, 0]]]),
            model.op("BATCH_TO_SPACE_ND", [x, [3, 2], [[1, 2], [0, 1]]]),
            model.op("BATCH_TO_SPACE_ND", [rows, [2], [[0, 0]]]),
        ]
        if dtype != "int16":
            results += [
                model.op(n, [x], block_size=2) for n in ("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
            ]
        self.check(model, results)

    def check_resize(self, builtin, dtype, export_steps=0):
        """The last size is beyond `tosa.resize`. Float32 misplaces samples of the third."""
        model = ModelWriter()
        x = random_input(model, dtype, 2, 6, 42, 3)
        sizes = [[12, 84], [1, 29], [47, 54], [5, 2]]
        results = [model.op(builtin, [x, size], **each) for size in sizes for each in PLACEMENTS]
        self.check(model, results, export_steps)


if __name__ == "__main__":
    testing.main()
