"""Ops on two tensors. An 8-bit one is tried on all 65,536 pairs, in several encodings."""

import itertools

import numpy as np
from absl.testing import parameterized

from e2e.tflite.tosa_case import (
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

ACTIVATIONS = ("NONE", "RELU6", "RELU_N1_TO_1", "RELU")
FUSING = ("ADD", "DIV", "MUL", "SUB")
COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
SHARED = (*FUSING, "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")

QUANTIZED_FORMS = {
    **dict.fromkeys([*FUSING, "MAXIMUM", "MINIMUM", "PRELU"], QUANTIZED),
    **dict.fromkeys(["FLOOR_DIV", "FLOOR_MOD"], ("int8", "int16")),
    "SQUARED_DIFFERENCE": ("int8",),
}


def pairs(model, dtype, first, second, result, builtin=""):
    """Every pair of 8-bit values, or as many random ones. No divisor is zero."""
    specs = encoded(dtype, *first), encoded(dtype, *second)
    if dtype == "int16":
        x, y = random_values(dtype, 2, 256, 256)
    else:
        x, y = np.meshgrid(every_value(dtype), every_value(dtype))
    if builtin == "PRELU" and dtype == "int16":
        y, specs = random_values("int8", 256, 256), (specs[0], encoded("int8", second[0]))
    if builtin in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        zero = specs[1].zero_point if builtin == "DIV" else 0
        y = np.where(y == zero, zero + 1, y)
    return [feed(model, x, specs[0]), feed(model, y, specs[1])]


class BinaryTest(TosaTestCase):
    @parameterized.parameters("float32", "int32")
    def test_broadcasting(self, dtype):
        model = ModelWriter()
        divisors = random_values(dtype, 3, 1, 5)
        divisors[abs(divisors) < 0.3] = 3
        operands = [random_input(model, dtype, 2, 1, 4, 5), model.feed(divisors)]
        results = [
            *(model.op(builtin, operands) for builtin in SHARED),
            *(model.op(builtin, operands, bool) for builtin in COMPARISONS),
            *(
                model.op(builtin, operands, fused_activation_function=activation)
                for builtin, activation in zip(FUSING, itertools.cycle(ACTIVATIONS[1:]))
            ),
            model.op("ADD_N", [random_input(model, dtype, 2, 3) for _ in range(3)]),
        ]
        self.check(model, results)

    def test_a_floored_quotient_that_rounds_up_to_a_whole_number(self):
        model = ModelWriter()
        divisors = np.float32([0.1, -0.1, 0.3, 1e-9, -7, 2.5, 1e20])
        multiples = np.float32([0, 1, -3, 10, 77, -4097, 563_937, 3e6])[:, None] * divisors
        dividends = np.stack([multiples * np.float32(1 + step * 2**-23) for step in (-1, 0, 1)])
        x = model.feed(dividends)
        results = [model.op("FLOOR_DIV", [x, y]) for y in (model.feed(divisors), divisors)]
        self.check(model, [model.op("CAST", [result], "int32") for result in results])

    def test_power_prelu_and_logic(self):
        model = ModelWriter()
        x, slopes = random_input(model, "float32", 2, 3, 4), random_values("float32", 1, 4)
        exponents = model.feed(np.float32([-2, -1, 0, 0.5, 3]))
        flags = [random_input(model, "bool", 4, 1), random_input(model, "bool", 6)]
        results = [
            model.op("POW", [model.op("ABS", [x]), slopes]),
            model.op("POW", [x, [-3.0, 2.0, 3.0, 0.0]]),
            model.op("POW", [model.feed(np.float32([[-1.5], [0], [2]])), exponents]),
            model.op("PRELU", [x, slopes]),
            model.op("DIV", [x, model.feed(np.float32(0))]),
            *(
                model.op(name, flags)
                for name in ("EQUAL", "LOGICAL_AND", "LOGICAL_OR", "NOT_EQUAL")
            ),
        ]
        self.check(model, results)

    @each_form(QUANTIZED_FORMS)
    def test_quantized(self, builtin, dtype):
        model, results = ModelWriter(), []
        for (first, second, result), activation in zip(ENCODINGS, itertools.cycle(ACTIVATIONS)):
            options = {"fused_activation_function": activation} if builtin in FUSING else {}
            if builtin in ("ADD", "SUB"):
                options["pot_scale_int16"] = False
            operands = pairs(model, dtype, first, second, result, builtin)
            results.append(model.op(builtin, operands, encoded(dtype, *result), **options))
        self.check(model, results)

    @parameterized.parameters(*QUANTIZED)
    def test_quantized_comparisons(self, dtype):
        model = ModelWriter()
        operands = [pairs(model, dtype, *encodings) for encodings in ENCODINGS]
        self.check(model, [model.op(name, pair, bool) for name in COMPARISONS for pair in operands])

    @parameterized.parameters(*QUANTIZED)
    def test_quantized_broadcasting(self, dtype):
        model = ModelWriter()
        operands = [
            random_input(model, dtype, 2, 1, 4, 1, 3),
            random_input(model, dtype, 5, 1, 2, 3, scale=0.03),
        ]
        result = encoded(dtype, 0.07, 5)
        self.check(model, [model.op(name, operands, result) for name in ("ADD", "MUL", "SUB")])

    def test_int16_sums_with_power_of_two_scales(self):
        model = ModelWriter()
        fine, coarse = (model.feed(random_values("int16", 5000), scale=2.0**n) for n in (-15, -12))
        results = [
            model.op(builtin, operands, Spec("int16", 2.0**-12), pot_scale_int16=True)
            for builtin in ("ADD", "SUB")
            for operands in ([fine, coarse], [coarse, fine])
        ]
        self.check(model, results)

    @parameterized.parameters(*QUANTIZED)
    def test_quotients_far_below_a_step_or_far_out_of_range(self, dtype):
        model, results = ModelWriter(), []
        for scales in [(0.0019, 0.9, 7), (1e-6, 1, 100), (1e3, 1e-4, 1e-4)]:
            first, second, result = ((scale, 2) for scale in scales)
            operands = pairs(model, dtype, first, second, result, "DIV")
            results.append(model.op("DIV", operands, encoded(dtype, *result)))
        self.check(model, results)

    @parameterized.parameters(*QUANTIZED)
    def test_every_dividend_fails_with_a_quantized_zero_divisor(self, dtype):
        """These are the pairs that `pairs` leaves out. One alone fails a call."""
        model, spec = ModelWriter(), encoded(dtype, 0.05, 3)
        operands = [feed(model, np.zeros(1, dtype), spec) for _ in range(2)]
        dividends = every_value(dtype)[:: 256 if dtype == "int16" else 1]
        calls = [(np.array([x]), np.array([spec.zero_point], dtype)) for x in dividends]
        self.check_failure(model, model.op("DIV", operands), "(?i)div", calls)

    @parameterized.parameters(("DIV", "int32"), ("FLOOR_DIV", "float32"), ("FLOOR_MOD", "int32"))
    def test_a_zero_divisor_fails(self, builtin, dtype):
        model = ModelWriter()
        operands = [model.feed(np.array(values, dtype)) for values in ([1, 2], [3, 0])]
        self.check_failure(model, model.op(builtin, operands), "(?i)div")


if __name__ == "__main__":
    testing.main()
