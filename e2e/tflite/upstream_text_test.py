"""Models as TensorFlow translates them to MLIR, which must compute what the models do.

The translator leaves out constants of more than 16 elements, so these have none.
"""

import pathlib
import tempfile

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tensorflow.compiler.mlir.lite.python.wrap_converter import wrapped_flat_buffer_file_to_mlir

from e2e.tflite.tosa_case import random_values
from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec

RANDOM = np.random.default_rng(0)


def unsigned_weights(model):
    x = model.feed(random_values("uint8", 3, 4), scale=0.02, zero_point=120)
    weights = model.constant(
        np.uint8([[255, 3, 130, 90], [1, 200, 128, 240]]), scale=0.01, zero_point=131
    )
    y = model.op("FULLY_CONNECTED", [x, weights, None], Spec(np.uint8, 0.05, 100))
    return model.op("MIRROR_PAD", [y, [[1, 0], [0, 1]]], mode="SYMMETRIC")


def wide_bias(model):
    """The translator stores an int64 bias in as few bits as hold it."""
    x = model.feed(random_values("int16", 1, 20, 20, 2), scale=1e-4)
    weights = model.constant(random_values("int8", 2, 2, 2, 2), scale=0.01)
    bias = model.constant(np.int64([-3000, 70]), scale=np.float32(0.01) * np.float32(1e-4))
    return model.op("CONV_2D", [x, weights, bias], Spec(np.int16, 3e-4), stride_h=1, stride_w=1)


def lstm(model, is_integer=False):
    def stored(dtype, scale, *shape):
        if not is_integer:
            return RANDOM.uniform(-1, 1, shape).astype(np.float32)
        return model.constant(RANDOM.integers(-127, 128, shape), dtype, scale=scale)

    weights = [stored(np.int8, 0.008, 4, size) for size in (3, 4) for _ in range(4)]
    biases = [stored(np.int32, 1e-4, 4) for _ in range(4)]
    if is_integer:
        x, y = model.feed(random_values("int8", 1, 2, 3), scale=0.02), Spec(np.int8, 0.005, -9)
        hidden = model.variable([1, 4], np.int8, scale=0.005, zero_point=-9)
        cell = model.variable([1, 4], np.int16, scale=2.0**-11)
        more = {"intermediates": [*[Spec(np.int16, 3e-4, shape=[0])] * 4, y]}
    else:
        x, y, more = model.feed(random_values("float32", 1, 2, 3)), Spec(), {}
        hidden, cell = model.variable([1, 4]), model.variable([1, 4])
    operands = [x, *weights, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
    builtin = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    return model.op(builtin, operands, y, fused_activation_function="TANH", **more)


def integer_lstm(model):
    return lstm(model, is_integer=True)


class Running(tf.Module):
    def __init__(self):
        self.total = tf.Variable([1.0, -2.0, 3.0])

    @tf.function(input_signature=[tf.TensorSpec([3])])
    def add(self, x):
        for _ in tf.range(3):
            x = x * 0.5 if tf.reduce_sum(x) > 1 else x + self.total
        self.total.assign_add(x)
        return self.total + 0


def by_rows(x):
    parts = tf.dynamic_partition(x, [0, 1, 0], 2)
    return tf.map_fn(lambda row: tf.cond(row > 0, lambda: row * parts[1][0], lambda: -row), x)


class UpstreamTextTest(testing.TracedModuleTestCase):
    def check(self, text, reference, *inputs):
        """Three calls, so that state counts."""
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "translated.mlir")
            path.write_text(text)
            expected = [np.array(reference(*inputs)) for _ in range(3)]
            for module in testing.compile_model(path).tar_modules:
                for result in expected:
                    np.testing.assert_allclose(module(*inputs), result, 1e-5, 1e-6)

    @parameterized.named_parameters(
        (build.__name__, build) for build in (unsigned_weights, wide_bias, lstm, integer_lstm)
    )
    def test_tflite(self, build):
        model = ModelWriter()
        content = model.finish(build(model))
        reference = testing.compile_tflite_model(content, resolver="reference").ref_module
        self.check(wrapped_flat_buffer_file_to_mlir(content, False), reference, *model.samples)

    def test_converted_loop_with_a_variable(self):
        module = Running()
        function = module.add.get_concrete_function()
        content = tf.lite.TFLiteConverter.from_concrete_functions([function], module).convert()
        text = wrapped_flat_buffer_file_to_mlir(content, False)
        self.check(text, module.add, np.float32([0.5, 1, 2]))

    def test_sparse_weights(self):
        weights = np.zeros((12, 8), np.float32)
        weights[[0, 3, 3, 11], [5, 0, 7, 2]] = 1.5, -2, 3, 0.25
        function = tf.function(lambda x: tf.matmul(x, weights.T, transpose_b=False))
        concrete = function.get_concrete_function(tf.TensorSpec([2, 8]))
        converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], function)
        converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
        text = wrapped_flat_buffer_file_to_mlir(converter.convert(), False)
        self.assertIn("tfl.pseudo_sparse_const", text)
        self.check(text, function, random_values("float32", 2, 8))

    @parameterized.parameters("", "tf-standard-pipeline,tf-functional-control-flow-to-regions")
    def test_function(self, passes):
        concrete = tf.function(by_rows).get_concrete_function(tf.TensorSpec([3]))
        text = tf.mlir.experimental.convert_function(concrete, passes, show_debug_info=True)
        self.assertIn("tf.WhileRegion" if passes else "tf_executor.island", text)
        self.check(text, concrete, np.float32([2, -3, 0.5]))

    def test_saved_model(self):
        module = Running()
        with tempfile.TemporaryDirectory() as folder:
            tf.saved_model.save(module, folder)
            text = tf.mlir.experimental.convert_saved_model(folder, "add", False)
        self.check(text, module.add, np.float32([0.5, 1, 2]))


if __name__ == "__main__":
    testing.main()
