"""Checks that a tf.Module of one's own gives the same results compiled as in TensorFlow.

Flags choose what to compare, as in `--target_backends=cpu,interpreter`.
"""

import tensorflow as tf

from tflower import testing


class Normalizer(tf.Module):
    """Standardizes features by a moving mean and variance."""

    def __init__(self):
        super().__init__()
        self.mean = tf.Variable(tf.zeros([4]))
        self.variance = tf.Variable(tf.ones([4]))

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def observe(self, batch):
        mean, variance = tf.nn.moments(batch, axes=[0])
        self.mean.assign_add(0.1 * (mean - self.mean))
        return self.variance.assign_add(0.1 * (variance - self.variance))

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def normalize(self, batch):
        return (batch - self.mean) * tf.math.rsqrt(self.variance + 1e-6)


class NormalizerTest(testing.TracedModuleTestCase):
    def test_learns_from_batches_of_any_size(self):
        # These calls run on TensorFlow, and then again on each backend, which must agree.
        def calls(module):
            for rows in (8, 3):
                module.observe(testing.uniform([rows, 4], low=5, high=9))
            module.normalize(testing.ndarange([2, 4]))

        self.compare_backends(calls, testing.compile_tf_module(Normalizer))


if __name__ == "__main__":
    testing.main()
