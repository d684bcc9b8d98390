"""Forms of TOSA's builtins that TOSA cannot say: int64, high ranks, run-time indices."""

import numpy as np
from absl.testing import parameterized

from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec

WIDE = Spec(np.int64)


def floats(*shape):
    return testing.uniform(shape, np.float32, -2, 2)


def wide(*shape):
    return np.random.default_rng(shape).integers(-(2**40), 2**40, shape)


def each(model, builtins, inputs, results=None, **options):
    return [model.op(name, inputs, results, **options) for name in builtins.split()]


def int64_arithmetic(model):
    x, y = model.feed(wide(2, 3)), model.feed(np.array([7, -2000, 3], np.int64))
    comparisons = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
    return [
        *each(model, "ADD SUB MUL FLOOR_MOD MAXIMUM MINIMUM", [x, y]),
        model.op("ADD", [x, y], fused_activation_function="RELU"),
        *each(model, comparisons, [x, y], bool),
        *each(model, "NEG ZEROS_LIKE", [x]),
        *each(model, "SUM MEAN REDUCE_MAX REDUCE_MIN", [x, [1]]),
        model.op("REDUCE_PROD", [y, [0]], keep_dims=True),
        model.op("CAST", [x], np.float32),
        model.op("CAST", [x], np.int32),
    ]


def int32_arithmetic(model):
    x, y = model.feed(np.array([-7, 7, 9], np.int32)), model.feed(np.array([2, 3, 1], np.int32))
    return each(model, "POW DIV FLOOR_DIV FLOOR_MOD SQUARED_DIFFERENCE", [x, y])


def int64_movement(model):
    x, mask = model.feed(wide(2, 4)), model.feed(np.array([True, False]))
    return [
        model.op("RESHAPE", [x, [-1, 2]]),
        model.op("TRANSPOSE", [x, [-1, 0]]),
        model.op("SQUEEZE", [model.op("EXPAND_DIMS", [x, -1])]),
        model.op("CONCATENATION", [x, x], axis=-1),
        model.op("PACK", [x, x], values_count=2, axis=1),
        *model.op("SPLIT", [1, x], [WIDE] * 2, num_splits=2),
        *model.op("SPLIT_V", [x, [1, -1], 1], [WIDE] * 2, num_splits=2),
        model.op("TILE", [x, [2, 1]]),
        model.op("PAD", [x, [[1, 0], [0, 2]]]),
        model.op("REVERSE_V2", [x, [1]]),
        model.op("SLICE", [x, [0, 1], [-1, 2]]),
        model.op("STRIDED_SLICE", [x, [1, 3], [2, 0], [1, -2]], shrink_axis_mask=1),
        model.op("STRIDED_SLICE", [x, [1, 1], [1, 2], [1, 1]], offset=True),
        model.op("BROADCAST_TO", [x, [3, 2, 4]], version=2),
        model.op("FILL", [[2, 2], model.feed(np.int64(2**35))], WIDE),
        model.op("SELECT", [mask, x, wide(2, 4) // 3], WIDE),
        model.op("SELECT_V2", [[True, False] * 2, x, np.int64(1)], WIDE),
        model.op("SHAPE", [x], WIDE, out_type=np.int64),
        model.op("RANK", [x], np.int32),
    ]


def int64_blocks(model):
    x, amounts = model.feed(wide(4, 2, 2, 4)), [[1, 1], [0, 0]]
    return [
        *each(model, "SPACE_TO_DEPTH DEPTH_TO_SPACE", [x], block_size=2),
        *each(model, "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", [x, [2, 2], amounts]),
    ]


def int64_indices(model):
    x, indices = model.feed(floats(2, 3, 4)), model.feed(np.array([[1, 2], [0, 0]], np.int64))
    return [
        model.op("GATHER", [x, indices], axis=2),
        model.op("GATHER", [x, indices], axis=1, batch_dims=1),
        model.op("GATHER_ND", [x, indices]),
        model.op("ONE_HOT", [indices, 3, 1.0, -1.0], np.float32, axis=1),
        model.op("ARG_MAX", [x, 1], WIDE, output_type=np.int64),
    ]


def run_time_operands(model):
    x = model.feed(floats(4, 6))
    begin, size = model.feed(np.array([1, 2], np.int32)), model.feed(np.array([2, 3], np.int32))
    return [
        model.op("SLICE", [x, begin, [2, 3]]),
        model.op("SLICE", [x, begin, size]),
        model.op("STRIDED_SLICE", [x, begin, size, [1, 1]], offset=True),
        model.op("TILE", [x, size]),
        model.op("FILL", [size, 2.5], np.float32),
    ]


def starts_that_litert_settles_first(model):
    x, begin = model.feed(wide(2, 3, 5)), model.feed(np.int32([-1, 0, -3]))
    masks = {"new_axis_mask": 1, "ellipsis_mask": 2, "shrink_axis_mask": 4, "begin_mask": 4}
    return [
        model.op("STRIDED_SLICE", [x, begin, [1, 2, 3], [1] * 3], offset=True),
        model.op("STRIDED_SLICE", [x, [1, -9, -1], [1, 2, -2], [1, 1, -1]], offset=True),
        model.op("STRIDED_SLICE", [x, [1, 1, 1], [1, 2, 3], [1] * 3], offset=True, begin_mask=4),
        model.op("STRIDED_SLICE", [x, [0, 0, 3, -2], [0, 0, 4, 5], [1] * 4], **masks),
    ]


def high_ranks(model):
    x = model.feed(floats(2, 1, 2, 1, 2, 3, 2))
    return [
        *each(model, "ABS EXP TANH LOGISTIC RELU RELU6 ELU SQUARE FLOOR CEIL ROUND", [x]),
        *each(model, "ADD MUL", [x, x]),
        model.op("ADD_N", [x, x, x]),
        model.op("LEAKY_RELU", [x], alpha=0.1),
        model.op("SOFTMAX", [x], beta=0.5),
        model.op("LOG_SOFTMAX", [x]),
        model.op("MEAN", [x, [0, -2]]),
    ]


def grouped_convolution(model):
    operands = [model.feed(floats(1, 5, 5, 4)), floats(6, 3, 2, 2), floats(6)]
    return [model.op("CONV_2D", operands, stride_h=2, stride_w=1, fused_activation_function="RELU")]


def other_floats(model):
    return [
        model.op("CAST", [model.feed(floats(3).astype(np.float64))], np.float32),
        model.op("CAST", [model.feed(floats(3))], np.complex64),
        model.op("CAST", [model.feed(floats(3))], np.float16),
        model.op("CAST", [model.feed(np.float64([-1e6, 3.7, 1e6, np.nan]))], np.uint16),
    ]


def int16_weights(model):
    x = model.feed((floats(50, 5) * 16000).astype(np.int16), scale=1e-3)
    results = []
    for scales, zero, activation in [(1e-5, 30, "NONE"), (floats(8) * 1e-6 + 1e-5, 0, "RELU")]:
        weights = model.constant(floats(8, 5) * 4000, np.int16, scale=scales, zero_point=zero)
        operands = [x, weights, model.constant(wide(8) >> 16, scale=scales * 1e-3)]
        options = {"fused_activation_function": activation}
        results.append(model.op("FULLY_CONNECTED", operands, Spec(np.int16, 3e-4), **options))
    return results


def scalars(model):
    x = model.feed(np.float32(1.5))
    return [
        *each(model, "SUM REDUCE_MAX", [x, [0]]),
        model.op("SELECT", [model.feed(np.array([False])), x, 2.0], np.float32),
    ]


def empty_batches(model):
    results, window = [], {"stride_h": 1, "stride_w": 2}
    for dtype, bias_type, scale in [(np.float32, np.float32, None), (np.int8, np.int32, 0.5)]:
        x = model.feed(np.zeros([0, 2, 4, 3], dtype), scale=scale, zero_point=7)
        bias = model.constant(np.ones(3), bias_type, scale=scale and scale**2)
        kernel, matrix, taps = (
            model.constant(np.ones(shape), dtype, scale=scale)
            for shape in [(3, 1, 1, 3), (3, 12), (1, 2, 2, 3)]
        )
        results += [
            *each(model, "ADD MUL PRELU", [x, x]),
            *each(model, "RELU HARD_SWISH", [x]),
            *each(model, "SUM REDUCE_MAX", [x, [0]]),
            *each(
                model, "MAX_POOL_2D AVERAGE_POOL_2D", [x], filter_height=2, filter_width=2, **window
            ),
            model.op("LESS", [x, x], bool),
            model.op("CONV_2D", [x, kernel, bias], **window),
            model.op("DEPTHWISE_CONV_2D", [x, taps, bias], **window),
            model.op("FULLY_CONNECTED", [x, matrix, bias]),
        ]
    return [*results, model.op("DEQUANTIZE", [x], np.float32)]


def quantized(model, dtype, *shape, scale=0.05):
    return model.feed(
        (floats(*shape) * 127).astype(np.int8).astype(dtype), scale=scale, zero_point=5
    )


def quantized_high_ranks(model):
    shape = (2, 1, 2, 3, 2, 2, 4)
    x, result = quantized(model, np.int8, *shape), Spec(np.int8, 0.07, -3)
    operands = [x, model.constant(floats(3, 4) * 127, np.int8, scale=0.004), None]
    parts = [quantized(model, np.uint8, *shape, scale=scale) for scale in (0.1, 0.23)]
    return [
        model.op("SOFTMAX", [x], Spec(np.int8, 1 / 256, -128), beta=1.0),
        model.op("LOG_SOFTMAX", [x], Spec(np.int8, 1 / 16, 127)),
        model.op("L2_NORMALIZATION", [x], Spec(np.int8, 1 / 128)),
        *each(model, "MEAN SUM REDUCE_PROD", [x, [2]], result),
        model.op("FULLY_CONNECTED", operands, result),
        model.op("FULLY_CONNECTED", operands, result, keep_num_dims=True),
        model.op("CONCATENATION", parts, axis=1),
    ]


def quantized_empty_operands(model):
    x, rows = quantized(model, np.int8, 0, 2, 2, 3), quantized(model, np.int8, 2, 0)
    kernel = model.constant(np.ones([4, 1, 1, 3]), np.int8, scale=0.5)
    parts = [quantized(model, np.uint8, size, 3, scale=0.1 + size) for size in (0, 2)]
    return [
        model.op("L2_NORMALIZATION", [x], Spec(np.int8, 1 / 128)),
        model.op("TRANSPOSE_CONV", [[0, 2, 2, 4], kernel, x], x.spec, stride_h=1, stride_w=1),
        model.op("BATCH_MATMUL", [rows, rows], adj_y=True),
        model.op("CONCATENATION", parts),
        model.op(
            "FULLY_CONNECTED", [model.feed(floats(2, 0)), model.feed(floats(3, 0)), floats(3)]
        ),
    ]


def shuffled_weights(model):
    weights = model.constant(floats(1024, 32) * 127 + 128, np.uint8, scale=0.0043, zero_point=128)
    bias = model.constant(floats(1024) * 9000, np.int32, scale=0.0043 * 0.0171)
    results = []
    for batch, activation in [(1, "RELU6"), (4, "NONE")]:
        values = (floats(batch, 32) * 127 + 128).astype(np.uint8)
        x = model.feed(values, scale=0.0171, zero_point=128)
        specs = [Spec(np.int16, 2.0**-12), Spec(np.uint8, 1, shape=[batch, 32])]
        options = {"weights_format": "SHUFFLED4x16INT8", "fused_activation_function": activation}
        results.append(model.op("FULLY_CONNECTED", [x, weights, bias], specs, **options)[0])
    return results


FAMILIES = [
    *(int64_arithmetic, int32_arithmetic, int64_movement, int64_blocks, int64_indices),
    *(run_time_operands, high_ranks, grouped_convolution, other_floats),
    *(int16_weights, shuffled_weights, scalars, empty_batches),
    *(quantized_high_ranks, quantized_empty_operands, starts_that_litert_settles_first),
]


class GeneralFormsTest(testing.TracedModuleTestCase):
    @parameterized.named_parameters((family.__name__, family) for family in FAMILIES)
    def test_family(self, family):
        model = ModelWriter()
        modules = testing.compile_tflite_model(model.finish(*family(model)))
        self.compare_backends(lambda module: module(*model.samples), modules)

    def test_unknown_dimensions(self):
        model = ModelWriter()
        x = model.input([-1, -1, 2])
        shape = model.op("SHAPE", [x], np.int32, out_type=np.int32)
        swapped = model.op("RESHAPE", [x, model.op("REVERSE_V2", [shape, [0]])])

        def trace(module):
            for sizes in [(1, 1), (3, 4), (2, 5), (3, 4)]:
                module(floats(*sizes, 2))

        self.compare_backends(trace, testing.compile_tflite_model(model.finish(swapped)))


if __name__ == "__main__":
    testing.main()
