"""TOSA with unknown sizes, which Arm's tools validate but do not run.

So the interpreter runs the text for each shape, and the result is compared with TensorFlow's.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tflower
from e2e.tensorflow.sizes_test import CASES
from tflower import testing
from tflower.testing import uniform
from tflower_tools import cli

TARGET = "specification_version=1.1.draft profiles=pro_int,pro_fp extensions=shape,controlflow,fft"
SAMPLE = """
    attention convolution cumulative gathers map moves pools positions resizes top_k
    transposed_convolution
"""
"""Of the cases in e2e/tensorflow/sizes_test.py."""


def exported(model, *options):
    """The validated text, read back."""
    path = model.with_suffix(".mlir")
    assert cli.main(["import", str(model), "--to=tosa", *options, "--output", str(path)]) == 0
    checks = [f"--tosa-attach-target={TARGET}", "--tosa-validate=strict-op-spec-alignment"]
    validator = Path(os.environ["TFLOWER_TOSA_TOOLS"], "tosa-opt")
    subprocess.run([validator, path, *checks, "-o", os.devnull], check=True)
    return tflower.compile(path, backend="interpreter")


class UnknownSizesTest(testing.TracedModuleTestCase):
    def test_one_text_serves_several_sizes(self):
        kernel = uniform([3, 3, 2, 4])

        @tf.function(input_signature=[tf.TensorSpec([None, None, None, 2])], autograph=False)
        def describe(images):
            features = tf.nn.max_pool2d(tf.nn.conv2d(images, kernel, 2, "SAME"), 3, 2, "SAME")
            return features - tf.reduce_mean(features, [1, 2], keepdims=True)

        folder = Path(self.create_tempdir())
        model = folder / "model.tflite"
        functions = [describe.get_concrete_function()]
        model.write_bytes(
            tf.lite.TFLiteConverter.from_concrete_functions(functions, describe).convert()
        )
        text = exported(model, "--input-shape=?x?x1..64x2")
        for shape in [1, 1, 1, 2], [2, 5, 8, 2], [3, 12, 7, 2]:
            result = text(images := uniform(shape))
            np.testing.assert_allclose(result, describe(images), rtol=1e-5, atol=1e-5)

    @parameterized.named_parameters((name, name) for name in SAMPLE.split())
    def test_tensorflow(self, name):
        module, model = tf.Module(), Path(self.create_tempdir(), "model")
        module.call = CASES[name].traced()
        module.kept = module.call.get_concrete_function().variables
        tf.saved_model.save(module, model, signatures=module.call)
        text = exported(model)
        for shape in CASES[name].shapes:
            expected = tf.nest.flatten(module.call(x := uniform(shape)))
            for ours, theirs in zip(tf.nest.flatten(text(x)), expected, strict=True):
                np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4, err_msg=str(shape))


if __name__ == "__main__":
    testing.main()
