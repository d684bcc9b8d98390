import tensorflow as tf

from tflower import testing


class Dense(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(testing.uniform([4, 3]))

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def predict(self, features):
        return tf.nn.softmax(features @ self.weights)


class DenseTest(testing.TracedModuleTestCase):
    def test_a_batch(self):
        modules = testing.compile_tf_module(Dense)
        self.compare_backends(lambda module: module.predict(testing.uniform([2, 4])), modules)


if __name__ == "__main__":
    testing.main()
