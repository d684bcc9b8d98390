"""Compiles a small Keras image classifier, compares it with TensorFlow and times both."""

import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable

import numpy as np

import tflower

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import keras
import tensorflow as tf

IMAGE_SHAPE = (1, 96, 96, 3)
TOLERANCE = 1e-3
"""As a fraction of TensorFlow's largest score."""


def build_classifier() -> keras.Model:
    """Separable convolutions in the manner of MobileNet, with seeded random weights."""
    keras.utils.set_random_seed(0)
    seeded = {"depthwise_initializer": "he_normal", "pointwise_initializer": "he_normal"}
    image = keras.Input(batch_shape=IMAGE_SHAPE)
    features = keras.layers.Conv2D(16, 3, strides=2, padding="same", activation="relu6")(image)
    for channels, stride in [(32, 1), (64, 2), (64, 1), (128, 2), (128, 1)]:
        features = keras.layers.SeparableConv2D(channels, 3, stride, "same", **seeded)(features)
        features = keras.layers.BatchNormalization()(features)
        features = keras.layers.ReLU(6)(features)
    pooled = keras.layers.GlobalAveragePooling2D()(features)
    return keras.Model(image, keras.layers.Dense(10)(pooled))


def median_milliseconds(call: Callable[[], object]) -> float:
    return 1000 * statistics.median(timeit.repeat(call, number=1, repeat=50))


def main() -> int:
    model = build_classifier()
    image = np.random.default_rng(0).uniform(-1, 1, IMAGE_SHAPE).astype(np.float32)

    start = time.perf_counter()
    module = tflower.compile(model)
    print(f"Compiled {model.count_params():,} parameters in {time.perf_counter() - start:.1f} s")

    traced = tf.function(model)
    expected = traced(image).numpy()
    error = np.abs(module(image) - expected).max() / np.abs(expected).max()
    verdict = "matches" if error <= TOLERANCE else "DOES NOT MATCH"
    print(f"The result {verdict} TensorFlow's: off by {error:.1e} of the largest score")

    print(f"TensorFlow  {median_milliseconds(lambda: traced(image)):7.3f} ms")
    print(f"tflower     {median_milliseconds(lambda: module(image)):7.3f} ms")
    return 0 if error <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
