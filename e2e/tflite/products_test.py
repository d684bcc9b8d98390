"""Convolutions and matrix products."""

import numpy as np
from absl.testing import parameterized

from e2e.tflite.tosa_case import (
    ALL_TYPES,
    TosaTestCase,
    encoded,
    every_value,
    feed,
    random_input,
    random_values,
)
from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec

GEOMETRIES = [
    ((3, 3), (1, 1), (1, 1), "SAME", "NONE"),
    ((3, 2), (2, 3), (1, 1), "SAME", "RELU6"),
    ((1, 1), (2, 2), (1, 1), "SAME", "RELU"),
    ((2, 3), (3, 2), (2, 1), "VALID", "RELU_N1_TO_1"),
    ((3, 3), (1, 1), (2, 3), "SAME", "NONE"),
]
"""Kernels, strides, dilations, paddings and activations."""


def options(strides, dilations, padding, activation):
    return {
        "padding": padding,
        "fused_activation_function": activation,
        **{f"stride_{axis}": stride for axis, stride in zip("hw", strides)},
        **{f"dilation_{axis}_factor": factor for axis, factor in zip("hw", dilations)},
    }


def parameters(model, x, shape, axis=0, per_channel=True, wide_bias="int64"):
    """Weights and a bias for the input `x`, quantized as the converter would."""
    dtype, count = x.spec.dtype, shape[axis]
    if np.dtype(dtype) == np.float32:
        return [random_values("float32", *shape), random_values("float32", count)]
    if np.dtype(dtype) == np.uint8:
        scales = 0.0043
        weights = model.constant(random_values("uint8", *shape), scale=scales, zero_point=121)
    else:
        scales = np.linspace(0.001, 0.007, count) if per_channel else 0.0043
        values = np.maximum(random_values("int8", *shape), -127)
        weights = model.constant(values, scale=scales, axis=axis)
    bias = random_values("int16", count).astype(wide_bias if dtype == np.int16 else "int32")
    return [weights, model.constant(bias // 4, scale=np.float32(scales) * np.float32(x.spec.scale))]


def result(dtype, number=0):
    return encoded(dtype, 0.0371, [-5, -128][number % 2])


@parameterized.parameters(*ALL_TYPES)
class ProductsTest(TosaTestCase):
    def test_conv_2d(self, dtype):
        model = ModelWriter()
        x = random_input(model, dtype, 2, 10, 9, 6)
        results = [
            model.op(
                "CONV_2D",
                [x, *parameters(model, x, (5, *kernel, 6))],
                result(dtype, n),
                **options(*rest),
            )
            for n, (kernel, *rest) in enumerate(GEOMETRIES)
        ]
        self.check(model, results)

    def test_conv_2d_with_groups_one_scale_or_a_narrow_bias(self, dtype):
        model = ModelWriter()
        x = random_input(model, dtype, 1, 9, 9, 6)
        operands = [
            parameters(model, x, (4, 3, 3, 3)),
            parameters(model, x, (12, 3, 3, 1)),
            parameters(model, x, (4, 2, 2, 6), per_channel=False),
            parameters(model, x, (8, 2, 2, 6), wide_bias="int32"),
        ]
        same = options(*GEOMETRIES[0][1:])
        self.check(
            model, [model.op("CONV_2D", [x, *rest], result(dtype), **same) for rest in operands]
        )

    def test_depthwise_conv_2d(self, dtype):
        model, results = ModelWriter(), []
        x = random_input(model, dtype, 2, 10, 9, 4)
        for number, (kernel, *rest) in enumerate(GEOMETRIES):
            multiplier = 1 + number % 3
            operands = [x, *parameters(model, x, (1, *kernel, 4 * multiplier), axis=3)]
            more = {"depth_multiplier": multiplier, **options(*rest)}
            results.append(model.op("DEPTHWISE_CONV_2D", operands, result(dtype, number), **more))
        self.check(model, results)

    def test_transpose_conv(self, dtype):
        model, results = ModelWriter(), []
        x = random_input(model, dtype, 2, 4, 5, 3)
        for kernel, strides, padding, size, activation in [
            ((3, 3), (2, 2), "SAME", (8, 10), "NONE"),
            ((4, 3), (2, 3), "SAME", (7, 13), "RELU"),
            ((3, 2), (2, 1), "VALID", (10, 6), "RELU6"),
            ((1, 2), (3, 3), "SAME", (12, 15), "NONE"),
        ]:
            weights, bias = parameters(model, x, (4, *kernel, 3))
            operands = [[2, *size, 4], weights, x] + [bias] * (padding == "SAME")
            more = options(strides, (), padding, activation)
            results.append(model.op("TRANSPOSE_CONV", operands, result(dtype), **more))
        self.check(model, results)

    def test_fully_connected(self, dtype):
        model, results = ModelWriter(), []
        x = random_input(model, dtype, 20, 10, 12)
        for per_channel, bias, more in [
            (True, "int64", {}),
            (True, "int32", {"keep_num_dims": True}),
            (False, "int64", {"fused_activation_function": "RELU6"}),
            (False, "int32", {"fused_activation_function": "RELU"}),
        ]:
            operands = [x, *parameters(model, x, (30, 12), 0, per_channel, bias)]
            results.append(model.op("FULLY_CONNECTED", operands, result(dtype), **more))
        unbiased = [x, parameters(model, x, (3, 24))[0], None]
        results.append(model.op("FULLY_CONNECTED", unbiased, result(dtype)))
        self.check(model, results, export_steps=int(dtype == "int16"))


class OtherProductsTest(TosaTestCase):
    def test_conv_3d(self):
        model, results = ModelWriter(), []
        x = random_input(model, "float32", 2, 5, 10, 9, 3)
        for n, (kernel, *rest) in enumerate(GEOMETRIES):
            operands = [x, *parameters(model, x, (2, *kernel, 3, 4), axis=4)[: 1 + n % 2]]
            depth = {"stride_d": 1 + n % 2, "dilation_d_factor": 1 + n // 3}
            results.append(model.op("CONV_3D", operands, **depth, **options(*rest)))
        self.check(model, results)

    @parameterized.parameters(
        ("CONV_2D", (4, 3, 3, 4)),
        ("CONV_2D", (4, 3, 3, 2)),
        ("CONV_2D", (4, 3, 3, 1)),
        ("FULLY_CONNECTED", (4, 20)),
    )
    def test_int16_with_a_bias_that_is_an_input(self, builtin, shape):
        model = ModelWriter()
        x = random_input(model, "int16", 1, 5, 5, 4)
        scale = np.float32(0.0043) * np.float32(x.spec.scale)
        bias = model.feed(np.int32([-900_000, 7, 250_001, 1_300_000]), scale=scale)
        weights, _ = parameters(model, x, shape, per_channel=False)
        more = options(*GEOMETRIES[0][1:]) if builtin == "CONV_2D" else {}
        y = model.op(builtin, [x, weights, bias], result("int16"), **more)
        self.check(model, [y], export_steps=int(not more))

    @parameterized.parameters("int8", "uint8", "int16")
    def test_fully_connected_at_halves(self, dtype):
        model = ModelWriter()
        x = feed(model, every_value(dtype)[:, None], encoded(dtype, 0.5, 3))
        weights = model.constant(
            np.arange(1, 9)[:, None], "uint8" if dtype == "uint8" else "int8", scale=0.5
        )
        results = [
            model.op("FULLY_CONNECTED", [x, weights, None], encoded(dtype, scale, -1))
            for scale in (0.2, 0.5, 1, 1.5, 2.5, 3.5, 4, 24.5)
        ]
        self.check(model, results, export_steps=1)

    @parameterized.parameters("int8", "uint8")
    def test_scales_are_combined_in_float64(self, dtype):
        model, results = ModelWriter(), []
        same = options(*GEOMETRIES[0][1:])
        for builtin, scales, more in [
            ("CONV_2D", (0.0324, 0.019, 0.051), same),
            ("FULLY_CONNECTED", (0.0891, 0.017, 0.0382), {}),
        ]:
            source, stored, target = (encoded(dtype, scale) for scale in scales)
            x = feed(model, every_value(dtype).reshape(1, 1, -1, 1), source)
            values = every_value(dtype)[129::4].reshape(-1, *[1] * (3 if more else 1))
            weights = model.constant(values, scale=stored.scale, zero_point=stored.zero_point)
            bias = model.constant(np.zeros(32, np.int32), scale=source.scale * stored.scale)
            results.append(model.op(builtin, [x, weights, bias], target, **more))
        self.check(model, results)

    def test_channels_with_extreme_scales_and_biases(self):
        model = ModelWriter()
        x = random_input(model, "int8", 1, 8, 8, 1, scale=1.0)
        scales = np.array([1e-12, 3e-10, 1e-8, 0.25, 0.49, 0.5, 0.9, 1, 3.7], np.float32)
        weights = model.constant(np.ones((9, 1, 1, 1), np.int8), scale=scales)
        bias = model.constant(
            np.int32([2**30, 2**31 - 200, -(2**31) + 200, *[0] * 6]), scale=scales
        )
        same = options(*GEOMETRIES[0][1:])
        specs = [Spec("int8", 1.0, zero_point) for zero_point in (-128, 0, 20)]
        self.check(model, [model.op("CONV_2D", [x, weights, bias], spec, **same) for spec in specs])

    @parameterized.parameters(
        ((0.004, 0, 0.002, 0.003), 0), ((0.004,) * 4, (1, 2, 3, 4)), (0.004, 9)
    )
    def test_weights_with_a_zero_scale_or_with_zero_points(self, scales, zero_points):
        model, same = ModelWriter(), options((1, 1), (), "SAME", "NONE")
        x = random_input(model, "int8", 1, 4, 4, 2)
        bias = model.constant(np.int32([900, 5, -70, 0]), scale=np.float32(scales) * 0.02)

        def weights(*shape, axis=0):
            values = random_values("int8", *shape)
            return model.constant(values, scale=scales, zero_point=zero_points, axis=axis)

        spread = [[1, 4, 4, 4], weights(4, 2, 2, 2), x]
        results = [
            model.op("FULLY_CONNECTED", [x, weights(4, 8), bias]),
            model.op("DEPTHWISE_CONV_2D", [x, weights(1, 2, 2, 4, axis=3), bias], **same),
            model.op("TRANSPOSE_CONV", spread, x.spec, **same),
        ]
        self.check(model, results)

    def test_batch_matmul_to_int32_ignores_zero_points(self):
        model = ModelWriter()
        operands = [random_input(model, "int8", 3, 4), random_input(model, "int8", 4, 2)]
        self.check(model, [model.op("BATCH_MATMUL", operands, Spec("int32", 0.0004))])

    def test_windows_beyond_the_8k_level(self):
        model, steps = ModelWriter(), options((9000, 1), (), "VALID", "NONE")
        x = random_input(model, "int8", 1, 9001, 1, 1)
        window = {"filter_height": 9000, "filter_width": 1, **steps}
        results = [
            model.op("CONV_2D", [x, *parameters(model, x, (2, 1, 1, 1))], **steps),
            *(model.op(f"{kind}_POOL_2D", [x], **window) for kind in ("AVERAGE", "MAX")),
        ]
        self.check_beyond_tosa(model, results)

    def test_int16_channels_too_steep_for_a_rescale(self):
        model = ModelWriter()
        x = model.feed(np.arange(-6, 7, dtype=np.int16).reshape(1, 1, -1, 1), scale=1.0)
        scales = np.array([0.3, 1, 8191, 8192, 9000.5, 16383], np.float32)
        weights = model.constant(np.ones((6, 1, 1, 1), np.int8), scale=scales)
        bias = model.constant(np.zeros(6, np.int64), scale=scales)
        same = options(*GEOMETRIES[0][1:])
        self.check(model, [model.op("CONV_2D", [x, weights, bias], Spec("int16", 1.0), **same)])

    @parameterized.parameters(("MUL", "int8"), ("BATCH_MATMUL", "int16"))
    def test_a_multiplier_that_litert_cannot_shift_by_saturates(self, builtin, dtype):
        model, limits = ModelWriter(), np.iinfo(dtype)
        x = model.feed(np.array([[-100], [-1], [0], [1], [100]], dtype), scale=1.0)
        one = model.constant([[1]], dtype, scale=1.0)
        content = model.finish(model.op(builtin, [x, one], Spec(dtype, 1e-12)))
        for module in testing.compile_tflite_model(content).tar_modules:
            expected = [limits.min, limits.min, 0, limits.max, limits.max]
            self.assertEqual(module(*model.samples).ravel().tolist(), expected)

    @parameterized.parameters("float32", "int8", "int16")
    def test_batch_matmul(self, dtype):
        model, results = ModelWriter(), []
        for left, right, adj_x, adj_y in [
            ((2, 30, 8), (2, 8, 50), False, False),
            ((2, 1, 4, 3), (3, 5, 4), True, True),
            ((2, 3, 4, 6), (4, 5), True, False),
            ((3, 4), (2, 5, 4), False, True),
        ]:
            operands = [
                random_input(model, dtype, *left),
                random_input(model, dtype, *right, scale=0.0071, zero_point=11),
            ]
            results.append(
                model.op("BATCH_MATMUL", operands, result(dtype), adj_x=adj_x, adj_y=adj_y)
            )
        self.check(model, results)


if __name__ == "__main__":
    testing.main()
