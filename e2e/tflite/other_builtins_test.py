"""The builtins that TOSA has no form of."""

import numpy as np
from absl.testing import parameterized
from flatbuffers import flexbuffers

from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec

INDEX, WIDE_INDEX, FLOAT = Spec(np.int32), Spec(np.int64), Spec(np.float32)


def floats(*shape, low=-2, high=2):
    return testing.uniform(shape, np.float32, low, high)


def integers(*shape, dtype=np.int32, low=-100, high=100):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def vector(*numbers, dtype=np.int32):
    return np.array(numbers, dtype)


def quantized(model, *shape):
    return model.feed(integers(*shape, dtype=np.int8), scale=0.1, zero_point=-7)


def each(model, builtins, inputs, results=None, **options):
    return [model.op(name, inputs, results, **options) for name in builtins.split()]


def elementwise(model):
    x, y = model.feed(floats(3, 5)), model.feed(floats(3, 5))
    return [
        *each(model, "SIN COS SIGN GELU RELU_N1_TO_1 RELU_0_TO_1", [x]),
        model.op("GELU", [x], approximate=True),
        model.op("SQRT", [model.feed(floats(4, low=0))]),
        model.op("ATAN2", [x, y]),
        model.op("BUCKETIZE", [x], INDEX, boundaries=[-1.0, 0.0, 0.5]),
    ]


def fake_quant(model):
    x = model.feed(floats(500, low=-3, high=3))
    ranges = [(-2, 2, 8), (-0.3, 2.5, 8), (0.5, 2, 4), (-2, -1, 16)]
    return [model.op("FAKE_QUANT", [x], min=a, max=b, num_bits=bits) for a, b, bits in ranges]


def bits(model):
    x = model.feed(integers(2, 4))
    amounts = model.feed(vector(-1, 3, 31, 40))
    return [
        model.op("BITWISE_XOR", [x, amounts]),
        model.op("RIGHT_SHIFT", [x, amounts]),
        *each(model, "BITWISE_XOR RIGHT_SHIFT", [quantized(model, 3, 2), np.int8([1, 5])]),
        model.op("BITCAST", [x], np.uint8),
        model.op("BITCAST", [model.feed(floats(3))], np.uint32),
        model.op("SIGN", [x]),
    ]


def spectrum(model):
    transform = model.op("RFFT2D", [model.feed(floats(2, 3, 9)), [4, 8]], np.complex64)
    return [transform, *each(model, "REAL IMAG COMPLEX_ABS", [transform], FLOAT)]


def reductions(model):
    x = model.feed(floats(3, 4, 5))
    return [
        model.op("ARG_MIN", [x, 1], WIDE_INDEX, output_type=np.int64),
        model.op("ARG_MIN", [quantized(model, 4, 9), -1], INDEX, output_type=np.int32),
        model.op("REDUCE_ALL", [model.feed(floats(6, 2) > -1), [1]], keep_dims=True),
        model.op("CUMSUM", [x, 1]),
        model.op("CUMSUM", [model.feed(integers(2, 5)), -1], exclusive=True, reverse=True),
        *model.op("TOPK_V2", [x, 2], [FLOAT, INDEX]),
        *model.op("TOPK_V2", [model.feed(vector(3, 7, 3, 7, 1)), 3], [INDEX, INDEX]),
    ]


def segments(model):
    x, ids = model.feed(floats(5, 2)), model.feed(vector(3, 0, -1, 3, 1))
    kinds = " ".join(f"UNSORTED_SEGMENT_{kind}" for kind in ("SUM", "PROD", "MAX", "MIN"))
    return [model.op("SEGMENT_SUM", [x, [0, 0, 1, 1, 2]]), *each(model, kinds, [x, ids, [4]])]


def padding(model):
    x, stored, amounts = model.feed(floats(3, 4)), quantized(model, 3, 4), [[1, 2], [3, 0]]
    filler = model.constant(np.int8(5), scale=0.1, zero_point=-7)
    return [
        model.op("PADV2", [x, amounts, 1.5]),
        model.op("PADV2", [stored, amounts, filler]),
        model.op("MIRROR_PAD", [x, amounts], mode="REFLECT"),
        model.op("MIRROR_PAD", [stored, amounts], mode="SYMMETRIC"),
        model.op("DILATE", [x, [2, 3], -1.0]),
    ]


def rearranging(model):
    x, diagonal = model.feed(floats(2, 3, 4)), model.feed(floats(2, 3))
    return [
        model.op("MATRIX_DIAG", [diagonal]),
        model.op("MATRIX_DIAG", [quantized(model, 3)]),
        model.op("MATRIX_SET_DIAG", [x, diagonal]),
        model.op("REVERSE_SEQUENCE", [x, model.feed(vector(2, 4))], seq_dim=2, batch_dim=0),
        model.op("DYNAMIC_UPDATE_SLICE", [x, floats(1, 2, 2), model.feed(vector(1, 9, -3))]),
    ]


def scattering(model):
    indices = model.feed(np.array([[0, 1], [2, 2], [0, 1]], np.int32))
    places = model.feed(vector(4, 1))
    return [
        model.op("SCATTER_ND", [indices, model.feed(floats(3, 2)), [3, 3, 2]], FLOAT),
        model.op("SPARSE_TO_DENSE", [places, [6], model.feed(floats(2)), -1.0], FLOAT),
        model.op("SPARSE_TO_DENSE", [[[0, 1], [1, 0]], [2, 3], 7, 0], INDEX),
    ]


def shapes(model):
    shape = model.op("SHAPE", [model.feed(floats(3, 1))], INDEX, out_type=np.int32)
    return [
        model.op("BROADCAST_ARGS", [shape, [2, 1, 4]]),
        model.op("RANGE", [10, 1, -3]),
        model.op("RANGE", [0.5, 2.0, 0.25]),
        model.op("RANGE", [0.0, 2000.0, 0.1]),
    ]


def sizes_that_depend_on_data(model):
    return [
        model.op("WHERE", [model.feed(floats(3, 4) > 0)], WIDE_INDEX),
        *model.op("UNIQUE", [model.feed(vector(4, 1, 4, 4, 9, 1))], [INDEX, INDEX]),
        model.op("SEGMENT_SUM", [model.feed(floats(4)), model.feed(vector(0, 0, 1, 2))]),
    ]


def lookups(model):
    ids, table = model.feed(vector(4, 0, 4, 2)), floats(5, 2, 3)
    indices = [[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 1, 2]]
    sparse = [ids, indices, [2, 2, 3], model.feed(floats(4, low=0.5)), table]
    return [
        model.op("EMBEDDING_LOOKUP", [ids, table], FLOAT),
        *model.op("HASHTABLE_LOOKUP", [ids, [-3, 0, 1, 3, 4], table], [FLOAT, Spec(np.uint8)]),
        *(
            model.op("EMBEDDING_LOOKUP_SPARSE", sparse, FLOAT, combiner=combiner)
            for combiner in ("SUM", "MEAN", "SQRTN")
        ),
    ]


def windows(model):
    x, counts = model.feed(floats(1, 5, 6, 4)), model.feed(integers(1, 5, 6, 4, low=0, high=9))
    pool = {"stride_h": 2, "stride_w": 1, "filter_height": 3, "filter_width": 2}
    geometry = [vector(*sizes, dtype=np.int64) for sizes in [(1, 2, 2, 1), (1, 2, 1, 1)] * 2][:3]
    return [
        model.op("L2_POOL_2D", [x], padding="SAME", fused_activation_function="RELU6", **pool),
        model.op("L2_NORMALIZATION", [x]),
        model.op("L2_NORMALIZATION", [model.feed(np.zeros([1, 3], np.float32))]),
        model.op("REDUCE_WINDOW", [x, 1.0, *geometry], reduce_function="ADD"),
        model.op("REDUCE_WINDOW", [x, 0.5, *geometry], reduce_function="MAXIMUM"),
        model.op("REDUCE_WINDOW", [counts, 2, *geometry], reduce_function="ALL"),
        model.op("AVERAGE_POOL_2D", [model.feed(integers(1, 5, 6, 1, dtype=np.uint8))], **pool),
    ]


def local_response(model):
    options = {"radius": 1, "bias": 2, "alpha": 0.5, "beta": 0.75}
    return [model.op("LOCAL_RESPONSE_NORMALIZATION", [model.feed(floats(1, 2, 3, 5))], **options)]


def volumes(model):
    x, strides = model.feed(floats(1, 3, 4, 5, 2)), {"stride_d": 1, "stride_h": 2, "stride_w": 2}
    spread = [[1, 3, 8, 9, 3], floats(2, 3, 2, 3, 2), x, floats(3)]
    kernel, dilated = floats(2, 2, 3, 2, 3), {"dilation_d_factor": 2, "padding": "VALID"}
    return [
        model.op("CONV_3D", [x, kernel, floats(3)], fused_activation_function="RELU", **strides),
        model.op("CONV_3D", [x, kernel], **dilated, **strides),
        model.op("CONV_3D_TRANSPOSE", spread, FLOAT, **strides),
    ]


def suppression(model):
    corners = floats(30, 2, low=0, high=1)
    boxes = model.feed(np.concatenate([corners, corners + floats(30, 2, low=0.2, high=0.6)], 1))
    operands = [boxes, model.feed(floats(30, low=0, high=1)), 20, 0.3, 0.2]
    halves = [[0.0, 0, 1, 2], [0, 0, 1, 1]], model.feed(vector(0.9, 0.8, dtype=np.float32))
    return [
        *model.op("NON_MAX_SUPPRESSION_V4", operands, [INDEX, INDEX]),
        *model.op("NON_MAX_SUPPRESSION_V4", [*halves, 2, 0.5, 0.0], [INDEX, INDEX]),
        *model.op("NON_MAX_SUPPRESSION_V5", [*operands, 0.0], [INDEX, FLOAT, INDEX]),
        *model.op("NON_MAX_SUPPRESSION_V5", [*operands, 0.5], [INDEX, FLOAT, INDEX]),
    ]


FAMILIES = [
    *(elementwise, fake_quant, bits, spectrum, reductions, segments, padding, rearranging),
    *(scattering, shapes, sizes_that_depend_on_data, lookups, windows, volumes, suppression),
    local_response,
]


def every_value(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


class OtherBuiltinsTest(testing.TracedModuleTestCase):
    def check(self, model, results, calls=1):
        def trace(module):
            for _ in range(calls):
                module(*model.samples)

        content = model.finish(*results)
        self.compare_backends(trace, testing.compile_tflite_model(content))

    @parameterized.named_parameters((family.__name__, family) for family in FAMILIES)
    def test_family(self, family):
        model = ModelWriter()
        self.check(model, family(model))

    @parameterized.parameters(
        ("GELU", np.int8, {}),
        ("GELU", np.uint8, {"approximate": True}),
        ("GELU", np.int16, {}),
        ("RELU_0_TO_1", np.int8, {}),
        ("RELU_0_TO_1", np.uint8, {}),
        ("RELU_N1_TO_1", np.int8, {}),
        ("RELU_N1_TO_1", np.uint8, {}),
        ("SQRT", np.int8, {}),
        ("SQRT", np.int16, {}),
    )
    def test_quantized_on_every_value(self, builtin, dtype, options):
        model, results = ModelWriter(), []
        values, steps = every_value(dtype), 256 ** (np.dtype(dtype).itemsize - 1)
        for scale, result_scale, offset in [(0.05, 0.03, 0), (0.011, 0.007, 17), (0.2, 0.3, -90)]:
            zero_point = {np.int8: offset, np.uint8: 128 + offset, np.int16: 0}[dtype]
            sample = np.maximum(values, zero_point) if builtin == "SQRT" else values
            x = model.feed(sample, scale=scale / steps, zero_point=zero_point)
            result = Spec(dtype, result_scale / steps, zero_point)
            results.append(model.op(builtin, [x], result, **options))
        self.check(model, results)

    @parameterized.parameters((np.int8, 0), (np.uint8, 128))
    def test_quantized_l2_normalization(self, dtype, middle):
        model, results = ModelWriter(), []
        for depth, spread in [(1, 2), (3, 2), (5, 120), (700, 120)]:
            sample = integers(64, depth, low=middle + 3 - spread, high=middle + 3 + spread)
            x = model.feed(sample.astype(dtype), scale=0.1, zero_point=middle + 3)
            results.append(model.op("L2_NORMALIZATION", [x], Spec(dtype, 1 / 128, middle)))
        self.check(model, results)

    def test_seeded_random_numbers_continue_from_call_to_call(self):
        model, seeds = ModelWriter(), {"seed": 12, "seed2": 345}
        logits = model.feed(floats(2, 5))
        results = [
            *each(model, "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", [[3, 3]], FLOAT, **seeds),
            model.op("MULTINOMIAL", [logits, 7], WIDE_INDEX, **seeds),
        ]
        self.check(model, results, calls=3)

    def test_numeric_verify_measures_or_fails(self):
        model, stored = ModelWriter(), vector(-7, 3, dtype=np.int8)
        operands = [model.feed(stored, scale=0.1, zero_point=-7), model.input([2])]
        options = bytes(flexbuffers.Dumps({"tolerance": 2.0, "log_if_failed": True}))
        error = model.op("CUSTOM:NumericVerify", operands, FLOAT, custom_options=options)

        def trace(module):
            module(stored, vector(0.1, 1.15, dtype=np.float32))
            with self.assertRaisesRegex(Exception, "Mismatch|off by over 2 steps"):
                module(stored, vector(0.1, 1.25, dtype=np.float32))

        self.compare_backends(trace, testing.compile_tflite_model(model.finish(error)))

    def test_an_index_out_of_range_fails_the_call(self):
        model = ModelWriter()
        rows = model.op("EMBEDDING_LOOKUP", [model.input([2], np.int32), floats(3, 2)], FLOAT)

        def trace(module):
            module(vector(0, 2))
            with self.assertRaisesRegex(Exception, "out of bounds"):
                module(vector(0, 3))

        self.compare_backends(trace, testing.compile_tflite_model(model.finish(rows)))


if __name__ == "__main__":
    testing.main()
