"""Matrices that are solved in parts, on `cpu`. The other backends take minutes for these sizes."""

import numpy as np
import tensorflow as tf

import tflower


def test_a_spectrum_with_repeated_values():
    size, random = 403, np.random.default_rng(0)
    turn, _ = np.linalg.qr(random.normal(size=(size, size)))
    spectrum = np.sort(random.integers(-90, 90, size) / 90)
    a = turn * spectrum @ turn.T
    function = tf.function(tf.linalg.eigh, [tf.TensorSpec(a.shape, a.dtype)], autograph=False)
    values, vectors = tflower.compile(function)(a)
    np.testing.assert_allclose(values, spectrum, atol=1e-13)
    np.testing.assert_allclose(vectors * values @ vectors.T, a, atol=1e-13)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(size), atol=1e-13)
