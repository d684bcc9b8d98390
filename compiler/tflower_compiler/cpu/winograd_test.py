"""A convolution may ask for direct sums, so that an infinity spoils only its own windows."""

import numpy as np
import pytest

from tflower_compiler import ir, pipeline

IMAGE, FILTER, RESULT = "tensor<1x66x66x32xf32>", "tensor<32x3x3x32xf32>", "tensor<1x64x64x32xf32>"
WEIGHTS = np.random.default_rng(0).uniform(1, 2, 32 * 3 * 3 * 32).astype(np.float32).tobytes().hex()

TOSA = f"""
  %w = "tosa.const"() {{values = dense<"0x{WEIGHTS}"> : {FILTER}}} : () -> {FILTER}
  %0 = "tosa.const"() {{values = dense<0.0> : tensor<1xf32>}} : () -> tensor<1xf32>
  %y = "tosa.conv2d"(%x, %w, %0, %0, %0) {{local_bound = OPTION, acc_type = f32,
    pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>}}
    : ({IMAGE}, {FILTER}, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> {RESULT}"""
STABLEHLO = f"""
  %w = stablehlo.constant dense<"0x{WEIGHTS}"> : {FILTER}
  %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[o, 0, 1, i]->[b, 0, 1, f],
    window = {{}} {{batch_group_count = 1 : i64, feature_group_count = 1 : i64,
    precision_config = [#stablehlo<precision OPTION>, #stablehlo<precision OPTION>]}}
    : ({IMAGE}, {FILTER}) -> {RESULT}"""


@pytest.mark.parametrize(
    ("body", "usual", "strict"),
    [(TOSA, "false", "true"), (STABLEHLO, "DEFAULT", "HIGHEST")],
    ids=["tosa", "stablehlo"],
)
def test_an_infinity_stays_in_its_windows_on_request(body, usual, strict):
    image = np.ones([1, 66, 66, 32], np.float32)
    image[0, 21, 21, 0] = np.inf

    def result(option):
        text = f"func.func @main(%x: {IMAGE}) -> {RESULT} {{ {body}\n return %y : {RESULT} }}"
        module = ir.parse_module(text.replace("OPTION", option))
        return pipeline.CpuBackend(1).compile(module).run([image], {})[0][0, :, :, 0]

    assert np.isnan(result(usual)).any()
    spoiled = np.argwhere(~np.isfinite(direct := result(strict)))
    assert spoiled.tolist() == [[row, column] for row in (19, 20, 21) for column in (19, 20, 21)]
    assert not np.isnan(direct).any()
