"""tf.linspace, whose axes and shapes become constant only by folding."""

import numpy as np
import tensorflow as tf

from tflower import testing


class Linspace(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([], tf.float32), tf.TensorSpec([], tf.float32)])
    def three(self, start, stop):
        return tf.linspace(start, stop, 3)

    @tf.function(input_signature=[tf.TensorSpec([2, 1]), tf.TensorSpec([3])])
    def along_axes(self, start, stop):
        return [tf.linspace(start, stop, count, axis=axis) for count, axis in [(1, 0), (5, -1)]]


class LinspaceTest(testing.TracedModuleTestCase):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._modules = testing.compile_tf_module(Linspace)

    def test_ends_known_at_run_time(self):
        def calls(module):
            module.three(np.float32(10), np.float32(12))
            module.three(np.float32(1.5), np.float32(-7))

        self.compare_backends(calls, self._modules)

    def test_broadcast_ends(self):
        def calls(module):
            module.along_axes(testing.uniform([2, 1]), testing.uniform([3]))

        self.compare_backends(calls, self._modules)


if __name__ == "__main__":
    testing.main()
