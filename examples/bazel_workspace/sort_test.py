import tensorflow as tf

from tflower import testing


class Sorter(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([8])])
    def sort(self, values):
        return tf.sort(values)


class SortTest(testing.TracedModuleTestCase):
    def test_ascending(self):
        modules = testing.compile_tf_module(Sorter)
        self.compare_backends(lambda module: module.sort(testing.uniform([8])), modules)


if __name__ == "__main__":
    testing.main()
