"""The quantized forms that LiteRT has no kernel for, against NumPy."""

import numpy as np
import pytest

import tflower
from tflower_tflite.format.writer import ModelWriter, Spec

SCALE, RESULT_SCALE = 2.0**-9, 2.0**-8


@pytest.mark.parametrize(
    ("builtin", "count", "function"),
    [
        ("ADD_N", 3, lambda x: 3 * x),
        ("CEIL", 1, np.ceil),
        ("COS", 1, np.cos),
        ("HARD_SWISH", 1, lambda x: x * np.clip(x + 3, 0, 6) / 6),
        ("LOG_SOFTMAX", 1, lambda x: x - np.log(np.exp(x).sum())),
        ("ROUND", 1, np.rint),
        ("SQUARE", 1, np.square),
    ],
)
def test_int16_is_the_nearest_step(builtin, count, function):
    stored = np.arange(-2048, 2048, 32, np.int16)
    model = ModelWriter()
    result = model.op(builtin, [model.feed(stored, scale=SCALE)] * count, Spec("i2", RESULT_SCALE))
    steps = tflower.compile(model.finish(result), backend="interpreter")(stored)
    np.testing.assert_allclose(steps, function(stored * SCALE) / RESULT_SCALE, 0, 0.501)
