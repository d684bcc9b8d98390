"""Ops that rearrange, pick or repeat elements."""

import numpy as np
from absl.testing import parameterized

from e2e.tflite.tosa_case import ALL_TYPES, TosaTestCase, encoded, every_value, feed, random_input
from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec

STRIDED_SLICES = [
    ([1, 0, 2], [3, 5, 6], [1, 2, 3], {}),
    ([-1, 4, 9], [0, -9, 1], [-1, -2, -4], {}),
    ([1, 1, 1], [2, 2, 2], [1, -1, 9], {"begin_mask": 2, "end_mask": 7}),
    ([-1, 1], [0, 4], [1, 1], {"shrink_axis_mask": 1}),
    ([0, 0, 1], [0, 0, 5], [1, 1, 2], {"new_axis_mask": 1, "ellipsis_mask": 2}),
    ([1, 2, 1], [2, 2, 4], [1, 1, 2], {"offset": True}),
]


def number_like(model, x, number):
    spec = x.spec
    return model.constant(number, spec.dtype, scale=spec.scale, zero_point=spec.zero_point)


@parameterized.parameters(*ALL_TYPES, "int32")
class MovesTest(TosaTestCase):
    def test_shapes(self, dtype):
        model = ModelWriter()
        x = random_input(model, dtype, 2, 1, 3, 4)
        results = [
            model.op("RESHAPE", [x, [4, -1]]),
            model.op("EXPAND_DIMS", [x, -2]),
            model.op("SQUEEZE", [x]),
            model.op("SQUEEZE", [x], squeeze_dims=[-3]),
            model.op("TRANSPOSE", [x, [3, 1, 0, 2]]),
            model.op("REVERSE_V2", [x, [2, 3]]),
            model.op("PAD", [x, [[0, 1], [2, 0], [0, 0], [1, 1]]]),
            model.op("PADV2", [x, [[0, 0], [0, 1], [3, 0], [0, 0]], number_like(model, x, 5)]),
            model.op("BROADCAST_TO", [x, [2, 2, 5, 3, 4]], version=2),
            model.op("SHAPE", [x], np.int32, out_type=np.int32),
            model.op("RANK", [x], np.int32),
        ]
        if dtype != "int16":
            results.append(model.op("TILE", [x, [2, 3, 1, 2]]))
        self.check(model, results)

    def test_joining_and_splitting(self, dtype):
        model = ModelWriter()
        x, y = random_input(model, dtype, 2, 6, 3), random_input(model, dtype, 2, 6, 3)
        results = [
            model.op("CONCATENATION", [x, y, random_input(model, dtype, 2, 1, 3)], axis=-2),
            model.op("PACK", [x, y], axis=-1, values_count=2),
            *model.op("SPLIT", [1, x], [x.spec] * 3, num_splits=3),
            *model.op("SPLIT_V", [x, [1, -1, 2], 1], [x.spec] * 3, num_splits=3),
            *model.op("UNPACK", [x], [x.spec] * 2, axis=0, num=2),
        ]
        self.check(model, results)

    def test_slices(self, dtype):
        model = ModelWriter()
        x = random_input(model, dtype, 3, 5, 7)
        results = [
            model.op("STRIDED_SLICE", [x, *bounds], **masks) for *bounds, masks in STRIDED_SLICES
        ]
        self.check(model, [*results, model.op("SLICE", [x, [1, 2, 0], [2, -1, 4]])])

    def test_picking(self, dtype):
        model = ModelWriter()
        x, y = random_input(model, dtype, 3, 4, 5), random_input(model, dtype, 3, 4, 5)
        indices = model.feed(np.int32([[2, 0], [1, 3], [0, 0]]))
        results = [
            model.op("SELECT", [random_input(model, "bool", 3, 4, 5), x, y], x.spec),
            model.op("SELECT", [model.feed(np.array([True, False, True])), x, y], x.spec),
            model.op("SELECT_V2", [random_input(model, "bool", 4, 1), x, y], x.spec),
            model.op("GATHER", [x, indices], axis=1),
            model.op("GATHER", [x, indices], axis=-1, batch_dims=1),
            model.op("GATHER", [x, np.int64(2)], axis=0),
            model.op("GATHER_ND", [x, indices]),
        ]
        self.check(model, results)


class OtherMovesTest(TosaTestCase):
    def test_slices_whose_masks_hide_bounds_that_are_inputs(self):
        model = ModelWriter()
        x, bounds = random_input(model, "float32", 4, 5), model.feed(np.int32([2, 3]))
        results = [
            model.op("STRIDED_SLICE", [x, bounds, [3, 1], [2, -1]], begin_mask=3),
            model.op("STRIDED_SLICE", [x, [1, 3], bounds, [1, -2]], end_mask=3),
        ]
        self.check(model, results)

    def test_filling(self):
        model = ModelWriter()
        indices = model.feed(np.int32([[0, 3], [-1, 7]]))
        results = [
            model.op("FILL", [[2, 3], 1.5], np.float32),
            model.op("FILL", [[2, 3], random_input(model, "int32")], np.int32),
            model.op("ZEROS_LIKE", [random_input(model, "float32", 2, 3)]),
            model.op("ONE_HOT", [indices, 4, 2.0, -1.0], np.float32, axis=-1),
            model.op("ONE_HOT", [indices, 5, True, False], bool, axis=1),
        ]
        self.check(model, results)

    def test_booleans(self):
        model = ModelWriter()
        x = random_input(model, "bool", 4, 3)
        results = [
            model.op("BROADCAST_TO", [x, [2, 4, 3]], version=2),
            model.op("GATHER", [x, [3, 1]], axis=0),
        ]
        self.check(model, results)

    def test_broadcasting_keeps_the_sign_of_zero(self):
        model = ModelWriter()
        zeros = model.op("BROADCAST_TO", [model.feed(np.float32([-0.0, 0.0])), [3, 2]], version=2)
        inverses = model.op("DIV", [1.0, zeros], np.float32)
        self.check(model, [model.op("GREATER", [inverses, 0.0], bool)])

    @parameterized.parameters("uint8", "int16")
    def test_concatenation_rescales_only_uint8(self, dtype):
        model = ModelWriter()
        encodings = [(0.05, 3), (0.025, -128), (0.0713, 41), (0.1, 0)]
        parts = [feed(model, every_value(dtype)[:256], encoded(dtype, *each)) for each in encodings]
        self.check(
            model, [model.op("CONCATENATION", parts, part.spec, axis=0) for part in parts[:2]]
        )

    def test_more_operands_than_one_op_takes(self):
        model = ModelWriter()
        parts = model.op("UNPACK", [random_input(model, "float32", 70, 2)], [Spec()] * 70, num=70)
        self.check(model, [model.op("CONCATENATION", parts[::-1], axis=0)])

    @parameterized.parameters(("GATHER", [3]), ("GATHER", [-1]), ("GATHER_ND", [[3, 0]]))
    def test_an_index_out_of_bounds_fails(self, builtin, indices):
        model = ModelWriter()
        operands = [random_input(model, "float32", 3, 2), model.feed(np.int32(indices))]
        self.check_failure(model, model.op(builtin, operands), "(?i)gather")


if __name__ == "__main__":
    testing.main()
