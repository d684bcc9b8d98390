"""Attention as people write it, with enough keys that `cpu` takes them in blocks."""

import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from e2e.tensorflow.function_case import FunctionTestCase
from tflower import testing
from tflower.testing import uniform

LENGTH = 70


def heads(*shape):
    return uniform(shape, low=-1, high=1)


def repeated_heads(q, k, v, mask):
    k, v = (tf.repeat(tf.transpose(x, [1, 0, 2]), 2, 0) for x in (k, v))
    scores = tf.matmul(q, k, transpose_b=True) / 3 + (1 - tf.cast(mask, tf.float32)) * -1e4
    return tf.nn.softmax(scores) @ v


def tiled_heads_and_a_cap(q, k, v, mask):
    k, v = (tf.tile(x, [1, 2, 1]) for x in (k, v))
    scores = 5 * tf.tanh(tf.einsum("hqd,khd->hqk", q, k) / 5)
    return tf.einsum("hqk,khd->qhd", tf.nn.softmax(tf.where(mask, scores, -np.inf)), v)


def keys_first(q, k, v, mask):
    scores = tf.einsum("khd,hqd->khq", k * 0.5, q[:2] * 0.5)
    weights = tf.nn.softmax(tf.where(tf.transpose(mask)[:, None], scores, -1e9), 0)
    return tf.einsum("khd,khq->hdq", v, weights)


def one_head_at_a_time(q, k, v, mask):
    scores = (tf.matmul(q[n], k[:, n], transpose_b=True) for n in range(2))
    return tf.concat([tf.nn.softmax(x) @ v[:, n] for n, x in enumerate(scores)], 1)


FORMS = [repeated_heads, tiled_heads_and_a_cap, keys_first, one_head_at_a_time]


class AttentionTest(FunctionTestCase):
    @parameterized.named_parameters(
        (f"{form.__name__}_{rows}", form, rows) for form in FORMS for rows in (1, 20)
    )
    def test_form(self, form, rows):
        operands = heads(4, rows, 8), heads(LENGTH, 2, 8), heads(LENGTH, 2, 6)
        self.compare(form, *operands, np.tri(rows, LENGTH, 5, bool))

    @parameterized.named_parameters(
        ("plain", lambda: keras.layers.MultiHeadAttention(2, 4)),
        ("dropout", lambda: keras.layers.MultiHeadAttention(2, 4, dropout=0.1)),
        ("grouped", lambda: keras.layers.GroupQueryAttention(4, 4, 2)),
    )
    def test_keras_with_padding_on_the_left(self, make_layer):
        def model():
            x, mask = keras.Input([LENGTH, 8]), keras.Input([1, LENGTH], dtype="bool")
            y = make_layer()(x, x, attention_mask=mask, use_causal_mask=True)
            return keras.Model([x, mask], y)

        def calls(module):
            module(heads(2, LENGTH, 8), np.arange(LENGTH) >= [[[0]], [[40]]])

        self.compare_backends(calls, testing.compile_tf_module(model))


if __name__ == "__main__":
    testing.main()
