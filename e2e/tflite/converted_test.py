"""What TensorFlow's converter writes: loops over tensor lists, and Flex ops. Also tf.While as TOSA.

LiteRT's Python package has no Flex kernels, so TensorFlow is the reference.
"""

import pathlib
import tempfile
import tracemalloc

import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tflower
import tflower_tf
import tflower_tflite
from tflower import testing
from tflower.testing import flags
from tflower_compiler import ir, pipeline
from tflower_tflite import passes

LAYERS = {
    "lstm": lambda: keras.layers.LSTM(4, return_sequences=True),
    "bidirectional_gru": lambda: keras.layers.Bidirectional(keras.layers.GRU(3)),
}

ROW_WRITES = {
    "scatter": lambda v, i, row: v.assign(tf.tensor_scatter_nd_add(v, [[i]], row)),
    "scatter_in_a_loop": lambda v, i, row: v.assign(
        tf.while_loop(
            lambda n, _: n < i,
            lambda n, rows: (n + 1, tf.tensor_scatter_nd_update(rows, [[n]], row)),
            (0, v.read_value()),
        )[1]
    ),
    "flex_slice": lambda v, i, row: v[i : i + 1].assign(row),
    "slices": lambda v, i, row: v.assign(
        tf.reshape(tf.concat([v[:i], row, v[i + 1 :]], 0), v.shape)
    ),
}


def convert(function, shape, flex=False, dtype=tf.float32):
    traced = tf.function(function).get_concrete_function(tf.TensorSpec(shape, dtype))
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    if flex:
        converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
        converter._experimental_lower_tensor_list_ops = False
    return converter.convert()


def backends():
    return flags.value("target_backends") or pipeline.BACKENDS


def op_names(module):
    return [op.name for op in ir.walk(module)]


class ConvertedTest(testing.TracedModuleTestCase):
    def check(self, function, content, *shapes):
        for backend in backends():
            module = tflower.compile(content, backend=backend)
            for x in map(testing.uniform, shapes):
                np.testing.assert_allclose(module(x), function(tf.constant(x)), 1e-5, 1e-5)

    @parameterized.parameters(("lstm", 1), ("bidirectional_gru", 2))
    def test_a_keras_layer_is_native_loops(self, name, loops):
        model = keras.Sequential([keras.Input([5, 3], batch_size=2), LAYERS[name]()])
        content = convert(lambda x: model(x), [2, 5, 3])
        self.check(model, content, [2, 5, 3])
        source = tflower_tflite.load(content)
        lowered = op_names(ir.convert_module(source.default.graph.module, source.rules))
        self.assertEqual(lowered.count("tosa.while_loop") + lowered.count("stablehlo.while"), loops)

    def test_a_tensorflow_loop_runs_by_way_of_tosa(self):
        """The data decide the number of steps, so none of it folds."""

        @tf.function(input_signature=[tf.TensorSpec([4])])
        def function(x):
            return tf.while_loop(
                lambda total, _: tf.reduce_sum(total) < 50,
                lambda total, gain: (total * gain + tf.abs(x), gain + tf.tanh(total) / 8),
                (x * x, tf.ones([4])),
            )[0]

        module = passes.legalize_tf_while(tflower_tf.load(function).default.graph.module)
        self.assertEqual(op_names(module).count("tfl.while"), 1)
        lowered = passes.legalize_tf(module)
        self.assertIn("tosa.while_loop", op_names(lowered))
        self.assertNoCommonElements(
            {name.partition(".")[0] for name in op_names(lowered)}, {"stablehlo", "tf", "tfl"}
        )
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "loop.mlir")
            path.write_text(ir.print_module(lowered))
            self.check(function, path, [4], [4], [4])

    def test_a_keras_lstm_with_flex_tensor_lists(self):
        model = keras.Sequential([keras.Input([5, 3]), LAYERS["lstm"]()])
        content = convert(lambda x: model(x), [None, 5, 3], flex=True)
        self.assertIn(b"FlexTensorListSetItem", content)
        self.check(model, content, [1, 5, 3], [3, 5, 3])

    @parameterized.named_parameters(ROW_WRITES.items())
    def test_a_row_of_a_variable_is_written_in_place(self, write):
        cache = tf.Module()
        cache.rows = tf.Variable(testing.uniform([4096, 8]))

        @tf.function(input_signature=[tf.TensorSpec([], tf.int32)], autograph=False)
        def step(i):
            write(cache.rows, i, tf.fill([1, 8], tf.cast(i, tf.float32)))
            return cache.rows[:8]

        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [step.get_concrete_function()], cache
        )
        converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
        content = converter.convert()
        modules = {backend: tflower.compile(content, backend=backend) for backend in backends()}
        for i in np.int32([3, 5, 3]):
            expected = step(i)
            for module in modules.values():
                np.testing.assert_allclose(module(i), expected, 1e-6)
        if "cpu" in modules:
            tracemalloc.start()
            self.addCleanup(tracemalloc.stop)
            modules["cpu"](np.int32(6))
            self.assertLess(tracemalloc.get_traced_memory()[1], cache.rows.numpy().nbytes / 2)

    def test_flex_ops_from_a_string_input_to_a_string_result(self):
        def function(x):
            words = tf.strings.split(tf.strings.lower(tf.strings.strip(x)), " ").values
            cleaned = tf.strings.regex_replace(words, "[^a-z]", "")
            buckets = tf.strings.to_hash_bucket_fast(cleaned, 97)
            return tf.strings.join([cleaned, tf.strings.as_string(buckets + 1)], ":")

        content = convert(function, [2], flex=True, dtype=tf.string)
        for backend in backends():
            module = tflower.compile(content, backend=backend)
            for texts in ([b" One, two!", b"THREE"], [b"", b"a b c d "]):
                expected = function(tf.constant(texts)).numpy()
                self.assertEqual(module(texts).tolist(), expected.tolist())

    def test_flex_ops_with_attributes_and_strings(self):
        def function(x):
            patches = tf.image.extract_patches(x, [1, 2, 2, 1], [1, 1, 2, 1], [1] * 4, "SAME")
            text = tf.strings.as_string(tf.cast(patches * 1000, tf.int32), width=2, fill="0")
            return tf.math.erf(patches) + tf.cast(tf.strings.length(text), tf.float32)

        content = convert(function, [1, 3, 4, 2], flex=True)
        names = op_names(tflower_tflite.load(content).default.graph.module)
        self.assertContainsSubset(["tf.ExtractImagePatches", "tf.AsString", "tf.Erf"], names)
        self.check(function, content, [1, 3, 4, 2])


if __name__ == "__main__":
    testing.main()
