"""Reductions and softmax."""

import numpy as np
from absl.testing import parameterized

from e2e.tflite.tosa_case import ALL_TYPES, EIGHT_BITS, TosaTestCase, encoded, feed, random_input
from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec

AXES = [([1, 2], True), ([-1], False), ([0, 2, 2], False), ([0, 1, 2, 3], False)]
SOFTMAX_INPUTS = [((400, 10), 0.05), ((4, 1001), 0.11), ((2, 300, 2), 0.004), ((200, 7), 0.9)]


class ReductionsTest(TosaTestCase):
    @parameterized.parameters(*ALL_TYPES)
    def test_mean_and_sum(self, dtype):
        model = ModelWriter()
        x = random_input(model, dtype, 6, 7, 3, 40)
        specs = [x.spec, encoded(dtype, 0.0071, -128), encoded(dtype, 0.31, 20)]
        results = [
            model.op(builtin, [x, axes], spec, keep_dims=keeps)
            for builtin in ("MEAN", "SUM")
            for axes, keeps in AXES
            for spec in specs[: 1 if dtype == "float32" else None]
        ]
        self.check(model, results)

    @parameterized.parameters(*ALL_TYPES, "int32")
    def test_extremes(self, dtype):
        model = ModelWriter()
        x = random_input(model, dtype, 2, 5, 3, 4)
        results = [
            model.op(builtin, [x, axes], keep_dims=keeps)
            for builtin in ("REDUCE_MAX", "REDUCE_MIN")
            for axes, keeps in AXES
        ]
        self.check(model, results)

    def test_any_and_all(self):
        model = ModelWriter()
        x = random_input(model, "bool", 2, 2, 2, 3)
        results = [
            model.op(builtin, [x, axes], keep_dims=keeps)
            for builtin in ("REDUCE_ALL", "REDUCE_ANY")
            for axes, keeps in AXES
        ]
        self.check(model, results)

    @parameterized.parameters("float32", "int8", "int16")
    def test_product(self, dtype):
        model = ModelWriter()
        x = random_input(model, dtype, 2, 2, 3, 4)
        spec = encoded(dtype, 0.09, 4)
        self.check(model, [model.op("REDUCE_PROD", [x, a], spec, keep_dims=k) for a, k in AXES[:3]])

    def test_arg_max_takes_the_first_of_equals(self):
        model = ModelWriter()
        values = np.random.default_rng(0).integers(0, 4, (5, 6, 7)) * 70
        results = [
            model.op("ARG_MAX", [x, axis], np.int32, output_type=np.int32)
            for x in [model.feed(values.astype(dtype)) for dtype in ("float32", *EIGHT_BITS)]
            for axis in (0, -1)
        ]
        self.check(model, results)

    @parameterized.parameters(
        *((dtype, dtype) for dtype in ALL_TYPES), *((dtype, "int16") for dtype in EIGHT_BITS)
    )
    def test_softmax(self, source, target):
        spec = encoded(target, 1 / 256, -128)
        if target == "int16":
            spec = Spec(target, 2.0**-15) if source == target else Spec(target, 2.0**-16, -32768)
        model = ModelWriter()
        results = [
            model.op("SOFTMAX", [random_input(model, source, *shape, scale=scale)], spec, beta=beta)
            for (shape, scale), beta in zip(SOFTMAX_INPUTS, [1.0, 1.0, 2.5, 0.3])
        ]
        self.check(model, results)

    @parameterized.parameters(
        ("SOFTMAX", "int8", Spec("int8", 2.0**-8, -128)),
        ("SOFTMAX", "int8", Spec("int16", 2.0**-16, -32768)),
        ("SOFTMAX", "int16", Spec("int16", 2.0**-15)),
        ("LOG_SOFTMAX", "int8", Spec("int8", 2.0**-4, 127)),
    )
    def test_rows_whose_exponentials_add_up_to_more_than_32_bits(self, builtin, dtype, spec):
        """LiteRT overflows on these, so the definition is the reference."""
        counts = np.array([[4095], [4097], [9000], [66000], [70000]])
        is_high = np.arange(70000) < counts
        model, limits = ModelWriter(), np.iinfo(dtype)
        x = feed(
            model, np.where(is_high, limits.max, limits.min).astype(dtype), encoded(dtype, 0.2)
        )
        result = model.op(builtin, [x], spec, **({"beta": 1.0} if builtin == "SOFTMAX" else {}))
        reals = is_high / counts if builtin == "SOFTMAX" else -np.log(counts)
        for module in testing.compile_tflite_model(model.finish(result)).tar_modules:
            steps = module(*model.samples).astype(np.int32) - spec.zero_point
            np.testing.assert_allclose((steps - reals / spec.scale)[is_high], 0, atol=1)

    @parameterized.parameters("float32", *EIGHT_BITS)
    def test_log_softmax(self, dtype):
        model = ModelWriter()
        inputs = [
            random_input(model, dtype, *shape, scale=scale) for shape, scale in SOFTMAX_INPUTS
        ]
        self.check(
            model, [model.op("LOG_SOFTMAX", [x], encoded(dtype, 1 / 16, 127)) for x in inputs]
        )


if __name__ == "__main__":
    testing.main()
