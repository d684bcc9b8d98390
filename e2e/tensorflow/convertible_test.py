"""Programs that TensorFlow's converter takes, so that LiteRT can be a target beside our own."""

import tensorflow as tf

from tflower import testing


class Classifier(tf.Module):
    def __init__(self):
        self.kernel = tf.Variable(tf.random.normal([3, 3, 2, 8], stddev=0.3))
        self.weights = tf.Variable(tf.random.normal([8, 4]))

    @tf.function(input_signature=[tf.TensorSpec([1, 9, 9, 2])])
    def classify(self, image):
        features = tf.nn.relu6(tf.nn.conv2d(image, self.kernel, 2, "SAME"))
        logits = tf.reduce_mean(features, [1, 2]) @ self.weights
        return {"best": tf.argmax(logits, -1), "scores": tf.nn.softmax(logits)}


class Accumulator(tf.Module):
    def __init__(self):
        self.total = tf.Variable(1.0)

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def add(self, values):
        return self.total.assign_add(tf.reduce_sum(values))

    @tf.function(input_signature=[tf.TensorSpec([])])
    def doublings_until(self, limit):
        count, value = 0, self.total.read_value()
        while value < limit:
            count, value = count + 1, value * 2
        return count


class ConvertibleTest(testing.TracedModuleTestCase):
    def test_small_network(self):
        def calls(module):
            module.classify(testing.uniform([1, 9, 9, 2]))

        self.compare_backends(calls, testing.compile_tf_module(Classifier))

    def test_state_and_a_loop(self):
        def calls(module):
            module.doublings_until(100.0)
            module.add(testing.ndarange([3]))
            module.add(testing.ndarange([5]))
            module.doublings_until(100.0)

        self.compare_backends(calls, testing.compile_tf_module(Accumulator))


if __name__ == "__main__":
    testing.main()
