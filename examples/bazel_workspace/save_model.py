"""Writes a SavedModel that turns rows of red, green and blue into their brightness."""

import sys

import tensorflow as tf

module = tf.Module()
module.weights = tf.Variable([0.299, 0.587, 0.114])
module.source = tf.saved_model.Asset(__file__)
module.brightness = tf.function(
    lambda colours: tf.linalg.matvec(colours, module.weights),
    input_signature=[tf.TensorSpec([None, 3], name="colours")],
    autograph=False,
)
tf.saved_model.save(module, sys.argv[1], module.brightness)
