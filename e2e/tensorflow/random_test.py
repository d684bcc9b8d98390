"""Random ops. With seeds they give TensorFlow's own numbers, call after call."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from e2e.tensorflow import op_cases
from e2e.tensorflow.function_case import BFLOAT16, FunctionTestCase
from tflower import testing
from tflower.testing import uniform

ops = tf.raw_ops

SEEDS = [[np.int32([1, 2])], [np.int32([-7, 2**31 - 1])]]


class StatelessTest(FunctionTestCase):
    @parameterized.parameters(np.float16, BFLOAT16, np.float32, np.float64)
    def test_floats(self, dtype):
        def sample(seed):
            kinds = "uniform", "normal", "truncated_normal"
            samplers = (getattr(tf.random, f"stateless_{kind}") for kind in kinds)
            return [sampler([7, 11], seed, dtype=dtype) for sampler in samplers]

        self.compare_calls(sample, SEEDS)

    @parameterized.parameters(np.int32, np.int64)
    def test_integers(self, dtype):
        def sample(seed, low):
            return [
                tf.random.stateless_uniform([9], seed, low, np.iinfo(dtype).max, dtype),
                tf.random.stateless_uniform([3], seed, None, None, dtype),
                tf.random.split(seed, 3),
                tf.random.fold_in(seed, 5),
            ]

        seed = np.array([3, 4], dtype)
        self.compare_calls(sample, [[seed, dtype(-10)]], [[seed, dtype(np.iinfo(dtype).max)]])

    def test_binomial(self):
        def sample(seed, counts, chances):
            return tf.random.stateless_binomial([4, 3, 5], seed, counts, chances)

        chances = np.float32([0, 0.1, 0.5, 0.8, 1])
        self.compare(sample, *SEEDS[0], np.float32([[0], [12], [400]]), chances)

    def test_ops_that_take_the_seed_itself(self):
        def sample(seed):
            given = {"shape": [5], "seed": seed}
            return [
                ops.StatelessRandomUniform(**given),
                ops.StatelessRandomNormal(**given),
                ops.StatelessTruncatedNormal(**given),
                ops.StatelessRandomUniformInt(**given, minval=2, maxval=9),
                ops.StatelessRandomUniformFullInt(**given),
                ops.StatelessRandomGammaV2(**given, alpha=2.0),
                tuple(ops.StatelessRandomGetKeyCounterAlg(seed=seed)),
                ops.StatelessRandomGetAlg(),
            ]

        self.compare_calls(sample, SEEDS)

    def test_empty_and_scalar(self):
        def sample(seed):
            return [tf.random.stateless_truncated_normal(shape, seed) for shape in ([], [2, 0])]

        self.compare_calls(sample, SEEDS[:1])

    def test_choices(self):
        def sample(logits, seed):
            return [
                tf.random.stateless_categorical(logits, 9, seed),
                tf.random.experimental.stateless_shuffle(tf.transpose(logits), seed),
                tf.nn.experimental.stateless_dropout(logits, 0.4, seed),
            ]

        logits = uniform([2, 40])
        logits[0, :30] = -np.inf
        self.compare_calls(sample, [[logits, *seed] for seed in SEEDS])

    def test_a_long_shuffle(self):
        self.compare(tf.random.experimental.stateless_shuffle, np.arange(3000), np.int32([1, 2]))

    def test_rejection(self):
        def sample(parameters, seed):
            shape = [30, *parameters.shape]
            return [
                tf.random.stateless_gamma(shape, seed, parameters),
                tf.random.stateless_poisson(shape, seed, parameters),
            ]

        self.compare_calls(sample, [[np.float32([0.2, 1, 1.1, 8, 45]), *seed] for seed in SEEDS])


class Samplers(tf.Module):
    def __init__(self):
        self.generator = tf.random.Generator.from_key_counter(5, [2**64 - 300, 7], "philox")

    @tf.function(input_signature=[])
    def generate(self):
        rng = self.generator
        floats = [rng.normal([5]), rng.uniform([2, 2]), rng.truncated_normal([3])]
        return [*floats, rng.uniform([4], 0, 9, tf.int32), rng.make_seeds(2), rng.state + 0]

    @tf.function(input_signature=[])
    def generate_in_one_op(self):
        state = {"resource": self.generator.state.handle, "algorithm": 1}
        ops.RngSkip(**state, delta=3)
        return [
            ops.StatefulUniform(**state, shape=[3]),
            ops.StatefulStandardNormalV2(**state, shape=[3]),
            ops.StatefulTruncatedNormal(**state, shape=[3]),
            ops.StatefulUniformInt(**state, shape=[3], minval=0, maxval=50),
            ops.StatefulUniformFullInt(**state, shape=[3]),
        ]


class StatefulTest(FunctionTestCase):
    def test_generator(self):
        def calls(module):
            module.generate()
            module.generate_in_one_op()
            module.generate()

        self.compare_backends(calls, testing.compile_tf_module(Samplers))

    def test_seeded_ops_continue_their_sequences(self):
        def sample(x):
            return [
                tf.random.uniform([5], seed=1),
                tf.random.uniform([5], 3, 30, tf.int64, seed=2),
                tf.random.normal([5], seed=3),
                tf.random.truncated_normal([5], seed=4),
                tf.random.shuffle(x, seed=5),
                tf.random.categorical(x[None], 6, seed=6),
                tf.random.gamma([2], x, seed=7),
                tf.random.poisson([2], x * 9, seed=8),
            ]

        self.compare_calls(sample, [[uniform([7], low=0.1, high=3)]] * 3)

    def test_seeded_ops_of_two_functions_have_their_own_sequences(self):
        class Twins(tf.Module):
            def __init__(self):
                self.first = tf.function(lambda: tf.random.uniform([3], seed=1), [])
                self.second = tf.function(lambda: tf.random.uniform([3], seed=1), [])

        def calls(module):
            module.first()
            module.second()
            module.first()

        self.compare_backends(calls, testing.compile_tf_module(Twins))

    def test_unseeded_ops_are_right_in_distribution(self):
        def moments():
            first, second = (ops.RandomStandardNormal(shape=[40000], dtype=float) for _ in range(2))
            even = ops.RandomUniform(shape=[40000], dtype=tf.float32)
            terms = first, first**2, first * second, first[1:] * first[:-1], even, even**2
            return [tf.reduce_mean(term) for term in terms]

        # Six standard deviations of the difference between two estimates of the variance.
        self.compare_calls(moments, [[]], atol=0.06)


OPS = """
    Multinomial RandomGamma RandomPoissonV2 RandomShuffle RandomStandardNormal RandomUniform
    RandomUniformInt RngReadAndSkip RngSkip StatefulStandardNormalV2 StatefulTruncatedNormal
    StatefulUniform StatefulUniformFullInt StatefulUniformInt StatelessMultinomial
    StatelessRandomBinomial StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomGetAlg
    StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg StatelessRandomNormal
    StatelessRandomNormalV2 StatelessRandomPoisson StatelessRandomUniform
    StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2 StatelessRandomUniformInt
    StatelessRandomUniformIntV2 StatelessRandomUniformV2 StatelessShuffle StatelessTruncatedNormal
    StatelessTruncatedNormalV2 TruncatedNormal
"""

if __name__ == "__main__":
    op_cases.main(OPS)
