"""A sample of each family of ops, and whole models, for the `iree` target.

IREE takes seconds to compile a function, so each one here holds many ops.
"""

import keras
import numpy as np
import tensorflow as tf

from e2e.models import keras_models
from e2e.tensorflow.function_case import FunctionTestCase, with_gradients
from tflower import testing
from tflower.testing import uniform


class OpsTest(FunctionTestCase):
    def test_elementwise(self):
        def compute(x, n):
            floats = tf.tanh, tf.math.erf, tf.math.lgamma, tf.asin, tf.round, tf.math.is_finite
            integers = [
                n // 3,
                n % -4,
                n**2,
                tf.bitwise.right_shift(n, 1),
                tf.cast(n, tf.uint8) * 3,
            ]
            narrow = tf.cast(x, tf.bfloat16) * 2, tf.cast(x, tf.float16) + 1
            return [[function(x) for function in floats], integers, narrow, tf.where(n > 0, x, 0)]

        self.compare(compute, uniform([2, 5]), uniform([5], np.int32, -50, 50))

    def test_reductions_and_order(self):
        def compute(x, ids):
            return [
                [tf.reduce_mean(x, 0), tf.reduce_any(x > 0), tf.argmax(x, 1), tf.cumsum(x, 1)],
                [tuple(tf.math.top_k(x, 2)), tf.argsort(x), tf.searchsorted(tf.sort(x), x)],
                tf.math.unsorted_segment_sum(x, ids, 4),
            ]

        self.compare(compute, uniform([3, 40]), np.int32([2, 0, 2]))

    def test_shapes_and_indexing(self):
        def compute(x, rows):
            return [
                tf.concat([tf.transpose(x)[::-2], tf.tile(x[:1, :3], [2, 1])], 0),
                [tf.pad(x, [[1, 0], [2, 1]], mode) for mode in ("CONSTANT", "REFLECT")],
                [tf.gather(x, rows), tf.gather(x, rows, batch_dims=1), x[rows[0]]],
                [tf.tensor_scatter_nd_add(x, rows[:, None], x), tf.one_hot(rows, 3)],
            ]

        self.compare(compute, uniform([3, 4]), np.int32([2, 0, 2]))

    def test_linear_algebra(self):
        def compute(a):
            gram = tf.einsum("bij,bkj->bik", a, a)
            return [tf.linalg.cholesky(gram), tf.linalg.inv(a), tf.linalg.svd(a, compute_uv=False)]

        self.compare(compute, uniform([2, 3, 3]) + 3 * np.eye(3, dtype=np.float32))

    def test_complex_numbers_and_spectra(self):
        def compute(z, samples):
            return [tf.exp(z) / z, tf.signal.ifft(z), tf.abs(tf.signal.stft(samples, 20, 10))]

        self.compare(compute, uniform([6], np.complex64), uniform([60]))

    def test_layers_and_gradients(self):
        def layers(images, kernel):
            x = tf.nn.relu(tf.nn.conv2d(images, kernel, 2, "SAME"))
            x = tf.nn.max_pool2d(tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME"), 2, 1, "VALID")
            return tf.nn.softmax(tf.image.resize(tf.nn.avg_pool2d(x, 2, 1, "SAME"), [4, 5]))

        self.compare(with_gradients(layers), uniform([1, 7, 7, 2]), uniform([3, 3, 2, 2]))

    def test_control_flow(self):
        def compute(x):
            sums = tf.scan(lambda total, row: total * 0.5 + row, x)
            [grown] = tf.while_loop(lambda y: y < 100, lambda y: [y * y + 2], [x[0, 0]])
            return [tf.cond(x[0, 0] > 0, lambda: sums, lambda: -x), grown]

        x = uniform([4, 2])
        self.compare_calls(compute, [[x], [-x]])

    def test_random_numbers(self):
        def sample(seed):
            return [tf.random.stateless_normal([5], seed), tf.random.uniform([3], seed=1)]

        self.compare_calls(sample, [[np.int32([1, 2])]] * 2)


class Trainer(tf.Module):
    def __init__(self):
        self.model = keras.Sequential(
            [keras.Input([4]), keras.layers.Dense(5, "tanh"), keras.layers.Dense(1)]
        )
        self.optimizer = keras.optimizers.Adam(0.05)
        self.optimizer.build(self.model.trainable_variables)

    @tf.function(input_signature=[tf.TensorSpec([6, 4])])
    def step(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self.model(x) - x[:, :1]) ** 2)
        weights = self.model.trainable_variables
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return loss


class ModelsTest(testing.TracedModuleTestCase):
    def compare_model(self, build, x):
        self.compare_backends(
            lambda module: module(x, tolerance=1e-3), testing.compile_tf_module(build)
        )

    def test_mobilenet(self):
        images = keras_models.images("MobileNetV2", 32, 1)
        self.compare_model(lambda: keras_models.build("MobileNetV2", 32), images)

    def test_lstm(self):
        def build():
            embedding = keras.layers.Embedding(9, 4, mask_zero=True)
            return keras.Sequential(
                [keras.Input([5], dtype="int32"), embedding, keras.layers.LSTM(3)]
            )

        self.compare_model(build, np.int32([[3, 1, 8, 0, 0], [2, 2, 5, 7, 1]]))

    def test_training(self):
        def calls(module):
            x = uniform([6, 4])
            for _ in range(3):
                module.step(x)

        self.compare_backends(calls, testing.compile_tf_module(Trainer, ["step"]))


if __name__ == "__main__":
    testing.main()
