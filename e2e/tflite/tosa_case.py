"""What the tests of the ops that lower to TOSA share. They also run on the `tosa` target."""

import numpy as np
from absl.testing import parameterized

import tflower
from tflower import testing
from tflower.testing.modules import takes_tosa
from tflower_tflite.format.writer import Spec

EIGHT_BITS = ("int8", "uint8")
QUANTIZED = (*EIGHT_BITS, "int16")
ALL_TYPES = ("float32", *QUANTIZED)

ENCODINGS = [
    ((0.05, 3), (0.05, 3), (0.05, 3)),
    ((0.0235, -128), (0.0471, 17), (0.0613, -100)),
    ((0.0625, 0), (0.03125, 0), (0.125, 0)),
    ((0.0713, 41), (0.0019, -128), (0.0397, -128)),
    ((0.0031, -20), (0.0197, -9), (0.0043, 127)),
    ((0.0405, 0), (0.0159, 0), (0.0324, 0)),
]
"""Scales and zero points, of two inputs and of a result. The last tells float32 from float64."""


def each_form(forms):
    """Runs a test for each builtin in `forms`, with each of the types that it lists."""
    return parameterized.named_parameters(
        (f"{name}_{dtype}", name, dtype) for name, dtypes in forms.items() for dtype in dtypes
    )


def encoded(dtype, scale, zero_point=0):
    """The type of `dtype` with the range that this scale and zero point give int8."""
    if dtype == "float32":
        return Spec(dtype)
    if dtype == "int16":
        return Spec(dtype, scale / 256)
    return Spec(dtype, scale, zero_point + 128 * (dtype == "uint8"))


def random_values(dtype, *shape):
    """All over the range of a small integer type, or else near zero."""
    if dtype in ("float32", "int32", "bool"):
        values = np.random.uniform(-2, 2, shape)  # noqa: NPY002
        return (
            values > 0
            if dtype == "bool"
            else (values * (50 if dtype == "int32" else 1)).astype(dtype)
        )
    return np.random.randint(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)  # noqa: NPY002


def every_value(dtype):
    if dtype == "float32":
        return np.arange(-8, 8, 1 / 16, np.float32)
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


def feed(model, values, spec):
    return model.feed(values, scale=spec.scale, zero_point=spec.zero_point)


def random_input(model, dtype, *shape, scale=0.02, zero_point=-7):
    spec = encoded(dtype, scale, zero_point) if dtype in ALL_TYPES else Spec(dtype)
    return feed(model, random_values(dtype, *shape), spec)


class TosaTestCase(testing.TracedModuleTestCase):
    def check(self, model, results, export_steps=0, **tolerances):
        """Compares on the model's samples. `export_steps` is the error that the export states."""
        modules = testing.compile_tflite_model(model.finish(*results), resolver="reference")
        exact = [x for x in modules.tar_modules if not (export_steps and takes_tosa(x.backend))]
        self.compare_backends(
            lambda module: module(*model.samples, **tolerances), modules._replace(tar_modules=exact)
        )
        for exported in set(modules.tar_modules) - set(exact):
            pairs = zip(exported(*model.samples), modules.ref_module(*model.samples), strict=True)
            for actual, expected in pairs:
                np.testing.assert_allclose(np.float64(actual), expected, 0, export_steps)

    def check_beyond_tosa(self, model, results):
        """The model runs on our backends, and its export is refused."""
        modules = testing.compile_tflite_model(model.finish(*results), resolver="reference")
        ours = [each for each in modules.tar_modules if each.backend != "tosa"]
        self.compare_backends(lambda m: m(*model.samples), modules._replace(tar_modules=ours))
        for exported in set(modules.tar_modules) - set(ours):
            with self.assertRaises(tflower.UnsupportedError):
                exported(*model.samples)

    def check_failure(self, model, result, message, calls=None):
        """Each of `calls` fails, or else the model's samples do. An export has no checks."""
        modules = testing.compile_tflite_model(model.finish(result), resolver="reference")
        checked = [each for each in modules.tar_modules if each.backend != "tosa"]
        if not checked:
            self.skipTest("an export has no checks")

        def trace(module):
            for inputs in calls or [model.samples]:
                with self.assertRaisesRegex(Exception, message):
                    module(*inputs)

        self.compare_backends(trace, modules._replace(tar_modules=checked))
