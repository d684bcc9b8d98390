"""Makes Keras's `TimeDistributed` trace to a graph that gives its eager results.

Where the number of steps is unknown, Keras 3 takes as many steps as the batch has rows.
"""

from __future__ import annotations

import contextlib
from typing import Any
from unittest import mock

import tensorflow as tf


def with_every_step() -> contextlib.AbstractContextManager[Any]:
    """In this context the layer loops over such steps, and gives Keras one at a time."""
    import keras

    keras_call = keras.layers.TimeDistributed.call

    def call(layer: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if inputs.shape[1] is not None:
            return keras_call(layer, inputs, training, mask)

        @tf.function(input_signature=[tf.TensorSpec([], tf.int32)], autograph=False)
        def step(index: Any) -> Any:
            step_inputs = tf.gather(inputs, index[None], axis=1)
            step_mask = None if mask is None else tf.gather(mask, index[None], axis=1)
            return keras_call(layer, step_inputs, training, step_mask)[:, 0]

        dtype = step.get_concrete_function().output_dtypes
        steps = tf.map_fn(step, tf.range(tf.shape(inputs)[1]), fn_output_signature=dtype)
        return tf.transpose(steps, [1, 0, *range(2, steps.shape.rank)])

    return mock.patch.object(keras.layers.TimeDistributed, "call", call)
