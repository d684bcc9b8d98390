"""What TensorFlow's converter writes: loops over tensor lists, and Flex ops.

LiteRT's Python package has no Flex kernels, so TensorFlow is the reference.
"""

import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tflower
import tflower_tflite
from tflower import testing
from tflower.testing import flags
from tflower_compiler import ir, pipeline

LAYERS = {
    "lstm": lambda: keras.layers.LSTM(4, return_sequences=True),
    "bidirectional_gru": lambda: keras.layers.Bidirectional(keras.layers.GRU(3)),
}


def convert(function, shape, flex=False):
    traced = tf.function(function).get_concrete_function(tf.TensorSpec(shape))
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    if flex:
        converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
        converter._experimental_lower_tensor_list_ops = False
    return converter.convert()


def op_names(module):
    return [op.name for op in ir.walk(module)]


class ConvertedTest(testing.TracedModuleTestCase):
    def check(self, function, content, *shapes):
        for backend in flags.value("target_backends") or pipeline.BACKENDS:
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

    def test_a_keras_lstm_with_flex_tensor_lists(self):
        model = keras.Sequential([keras.Input([5, 3]), LAYERS["lstm"]()])
        content = convert(lambda x: model(x), [None, 5, 3], flex=True)
        self.assertIn(b"FlexTensorListSetItem", content)
        self.check(model, content, [1, 5, 3], [3, 5, 3])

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
