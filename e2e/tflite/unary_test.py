"""Ops on one tensor. A quantized one is tried on every value of its type, in several encodings."""

import itertools

import numpy as np
from absl.testing import parameterized

from e2e.tflite.tosa_case import (
    EIGHT_BITS,
    ENCODINGS,
    QUANTIZED,
    TosaTestCase,
    each_form,
    encoded,
    every_value,
    feed,
    random_input,
    random_values,
)
from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec

UNARY_ENCODINGS = [(source, target) for source, _, target in ENCODINGS]

SIGNED = ("int8", "int16")

QUANTIZED_FORMS = {
    "ABS": SIGNED,
    "ELU": ("int8",),
    "EXP": SIGNED,
    "GELU": QUANTIZED,
    "HARD_SWISH": EIGHT_BITS,
    "LEAKY_RELU": QUANTIZED,
    "LOG": SIGNED,
    "LOGISTIC": QUANTIZED,
    "NEG": SIGNED,
    "RELU": QUANTIZED,
    "RELU6": QUANTIZED,
    "RELU_0_TO_1": EIGHT_BITS,
    "RELU_N1_TO_1": EIGHT_BITS,
    "TANH": QUANTIZED,
}
OPTIONS = {
    "GELU": [{"approximate": False}, {"approximate": True}],
    "LEAKY_RELU": [{"alpha": 0.2}, {"alpha": -0.5}, {"alpha": 1.7}],
}


def result_spec(builtin, dtype, encoding):
    if builtin == "LOGISTIC":
        return encoded(dtype, 1 / 128 if dtype == "int16" else 1 / 256, -128)
    return encoded(dtype, 1 / 128) if builtin == "TANH" else encoded(dtype, *encoding)


class UnaryTest(TosaTestCase):
    def test_float(self):
        model = ModelWriter()
        x = model.feed(every_value("float32"))
        positive = model.feed(every_value("float32") + 8.01)
        builtins = [*QUANTIZED_FORMS.keys() - {"GELU", "LOG"}, "CEIL", "COS", "FLOOR"]
        results = [
            model.op(builtin, [x], **options)
            for builtin in [*sorted(builtins), "ROUND", "SIN", "SQUARE"]
            for options in OPTIONS.get(builtin, [{}])
        ]
        others = [model.op("LOG", [positive]), model.op("RSQRT", [positive])]
        self.check(model, [*results, *others, model.op("GELU", [x], approximate=True)])

    def test_integers_and_booleans(self):
        model = ModelWriter()
        x, flags = random_input(model, "int32", 20), random_input(model, "bool", 20)
        results = [model.op("ABS", [x]), model.op("NEG", [x]), model.op("LOGICAL_NOT", [flags])]
        self.check(model, results)

    @each_form(QUANTIZED_FORMS)
    def test_quantized(self, builtin, dtype):
        model, results = ModelWriter(), []
        for (source, target), options in zip(
            UNARY_ENCODINGS, itertools.cycle(OPTIONS.get(builtin, [{}]))
        ):
            x = feed(model, every_value(dtype), encoded(dtype, *source))
            results.append(model.op(builtin, [x], result_spec(builtin, dtype, target), **options))
        self.check(model, results)

    @parameterized.parameters("LOGISTIC", "TANH")
    def test_int16_scales_that_saturate_or_are_powers_of_two(self, builtin):
        model = ModelWriter()
        scales = [2.0**-13, 2.0**-12, 2.0**-11, 0.001, 0.3]
        inputs = [model.feed(every_value("int16"), scale=scale) for scale in scales]
        self.check(model, [model.op(builtin, [x], Spec("int16", 2.0**-15)) for x in inputs])

    @parameterized.parameters(("RSQRT", "int8"), ("RSQRT", "int16"), ("SQRT", "int8"))
    def test_roots(self, builtin, dtype):
        model, results = ModelWriter(), []
        for source, target in UNARY_ENCODINGS:
            spec = encoded(dtype, *source)
            x = feed(model, np.maximum(every_value(dtype), spec.zero_point), spec)
            results.append(model.op(builtin, [x], encoded(dtype, *target)))
        self.check(model, results)

    def test_int16_sqrt(self):
        model = ModelWriter()
        x = model.feed(np.arange(2**15).astype(np.int16), scale=0.0003)
        self.check(model, [model.op("SQRT", [x], Spec("int16", 0.00011))], export_steps=1)

    def test_quantized_tensors_that_are_empty_or_of_a_high_rank(self):
        model = ModelWriter()
        inputs = [random_input(model, "uint8", 0, 4), random_input(model, "int8", *[2] * 7)]
        results = [model.op("DEQUANTIZE", [x], np.float32) for x in inputs]
        self.check_beyond_tosa(model, results + [model.op("RELU6", [x]) for x in inputs])

    def test_quantized_rsqrt_of_a_negative_number_fails(self):
        model = ModelWriter()
        result = model.op("RSQRT", [model.feed(np.int8([4, -1]), scale=0.1)])
        self.check_failure(model, result, "positive")


class ConversionTest(TosaTestCase):
    @parameterized.parameters(*QUANTIZED)
    def test_quantize_at_and_beside_every_half(self, dtype):
        model, results = ModelWriter(), []
        for encoding, _ in UNARY_ENCODINGS:
            spec = encoded(dtype, *encoding)
            steps = np.concatenate([np.arange(-300, 300) + 0.5, [-40000, 0, 40000]])
            halves = np.float32(steps * np.float32(spec.scale))
            values = np.stack([np.nextafter(halves, -np.inf), halves, np.nextafter(halves, np.inf)])
            results.append(model.op("QUANTIZE", [model.feed(values)], spec))
        self.check(model, results, export_steps=1)

    @parameterized.parameters(*QUANTIZED)
    def test_dequantize(self, dtype):
        model = ModelWriter()
        inputs = [
            feed(model, every_value(dtype), encoded(dtype, *each)) for each, _ in UNARY_ENCODINGS
        ]
        self.check(model, [model.op("DEQUANTIZE", [x], np.float32) for x in inputs], tolerance=0)

    @parameterized.parameters(
        *itertools.product(EIGHT_BITS, EIGHT_BITS),
        *[("int16", "int8"), ("int16", "int16"), ("int16", "int32")],
        *[("int32", "int8"), ("int32", "int16")],
    )
    def test_requantize(self, source, target):
        def spec(dtype, encoding):
            return (
                Spec(dtype, encoding[0] / 1024) if dtype == "int32" else encoded(dtype, *encoding)
            )

        values = np.arange(-(2**17), 2**17, 5, source) if source == "int32" else every_value(source)
        model = ModelWriter()
        results = [
            model.op("QUANTIZE", [feed(model, values, spec(source, before))], spec(target, after))
            for before, after in UNARY_ENCODINGS
        ]
        self.check(model, results)

    def test_a_scale_for_each_channel(self):
        model = ModelWriter()
        quantization = {"scale": [0.01, 0.02, 0.4], "zero_point": [0, -3, 9], "axis": 1}
        stored = [
            model.op(
                "QUANTIZE",
                [random_input(model, "float32", 4, 3, 5)],
                Spec("int8", shape=(4, 3, 5), **quantization),
            ),
            model.constant(random_values("int8", 2, 3), **quantization),
            model.constant(np.float16(random_values("float32", 7))),
        ]
        self.check(model, [model.op("DEQUANTIZE", [x], np.float32) for x in stored], tolerance=0)

    def test_float16_quantizes_as_float32(self):
        model = ModelWriter()
        x = model.feed(np.float16(random_values("float32", 999) * 9))
        specs = [encoded(dtype, 0.13, 2) for dtype in QUANTIZED]
        self.check(model, [model.op("QUANTIZE", [x], spec) for spec in specs], export_steps=1)

    def test_int16_zero_points(self):
        model = ModelWriter()
        x = model.feed(every_value("int16"), scale=0.001, zero_point=-321)
        real = model.feed(every_value("float32"))
        results = [
            model.op("QUANTIZE", [x], Spec("int8", 0.3, 5)),
            model.op("QUANTIZE", [real], Spec("int16", 2.0**-9, 77)),
        ]
        self.check(model, results)

    def test_packed_types(self):
        model = ModelWriter()
        x = model.feed(every_value("float32") * 3)
        narrowed = [model.op("CAST", [x], element) for element in ("INT2", "INT4", "UINT4")]
        steps = [model.op("QUANTIZE", [x], Spec(element, 0.5, 2)) for element in ("INT4", "UINT4")]
        results = [
            *(model.op("CAST", [each], np.float32) for each in narrowed),
            *(model.op("DEQUANTIZE", [each], np.float32) for each in steps),
        ]
        self.check(model, results, tolerance=0)

    def test_casts_of_floats_saturate(self):
        model = ModelWriter()
        values = np.float32([-np.inf, -1e10, -4e4, -300, -3.7, 130, 300, 4e4, 1e10, np.inf, np.nan])
        x = model.feed(values)
        self.check(model, [model.op("CAST", [x], dtype) for dtype in (*QUANTIZED, "int32")])

    def test_cast(self):
        model, dtypes = ModelWriter(), ["bool", "int8", "uint8", "int16", "int32", "float32"]
        inputs = [model.feed(random_values(dtype, 40)) for dtype in dtypes[:-1]]
        inputs.append(model.feed(np.arange(0, 10, 0.25, np.float32)))
        results = [model.op("CAST", [x], dtype) for x in inputs for dtype in dtypes]
        self.check(
            model, [*results, model.op("CAST", [model.feed(every_value("float32"))], "int32")]
        )


if __name__ == "__main__":
    testing.main()
