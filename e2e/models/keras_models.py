"""Keras's application models with seeded weights, for tests and benchmarks.

As Keras initialises them, these models forget their input within a few layers, and any result
would match. So every bias and scale is drawn at random here, and every batch normalization gets
the statistics of sample images.
"""

import inspect
import tempfile

import keras
import numpy as np
import tensorflow as tf

CALIBRATION_IMAGES = 16


def images(name, size, count, seed=0):
    """Blurred blobs of colour with some grain, preprocessed for the model `name`."""
    generator = np.random.default_rng(seed)
    blobs = tf.image.resize(generator.uniform(0, 255, (count, 3, 3, 3)), (size, size)).numpy()
    pixels = np.clip(blobs + generator.normal(0, 20, blobs.shape), 0, 255).astype(np.float32)
    family = inspect.getmodule(getattr(keras.applications, name))
    return np.ascontiguousarray(family.preprocess_input(pixels))


def build(name, size, seed=0):
    """`keras.applications.<name>` for square images of `size`. It gives logits."""
    keras.utils.set_random_seed(seed)
    application = getattr(keras.applications, name)
    model = application(weights=None, input_shape=(size, size, 3), classifier_activation=None)
    generator = np.random.default_rng(seed)
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            low, high = (0.5, 1.0) if weight.name == "gamma" else (-0.1, 0.1)
            weight.assign(generator.uniform(low, high, weight.shape))
    normalizations = [
        layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)
    ]
    for layer in normalizations:
        layer.momentum = 0.0
    if normalizations:
        model(images(name, size, CALIBRATION_IMAGES, seed), training=True)
    return model


def to_tflite(model, calibration=None):
    """The model for a batch of one: in float, or all in int8 if there are `calibration` images."""
    signature = [tf.TensorSpec((1, *model.input_shape[1:]), tf.float32)]
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, input_signature=signature, verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        if calibration is not None:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([image[None]] for image in calibration)
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
            converter.inference_input_type = converter.inference_output_type = tf.int8
        return converter.convert()
