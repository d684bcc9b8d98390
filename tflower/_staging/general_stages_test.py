"""Stages take any size, whether an input, a host step, a loop or the data decides it."""

import numpy as np
import pytest
import tensorflow as tf

from tflower._loading.building import build_module
from tflower._loading.sources import Source
from tflower_compiler import pipeline

VECTOR = tf.TensorSpec([None], tf.float32)


def masked(x):
    kept = tf.boolean_mask(x, x > 0)
    return kept * 2, tf.reduce_sum(kept)


def distinct(x):
    return tf.unique_with_counts(tf.round(x * 3))


def suppressed(x):
    boxes = tf.stack([x, x, x + 0.5, x + 0.7], 1)
    return tf.gather(boxes, tf.image.non_max_suppression(boxes, tf.sin(9 * x), 20, 0.3, -0.5))


def prefixes(x):
    total = 0.0
    for i in tf.range(tf.size(x)):
        total += tf.reduce_max(x[: i + 1])
    return total


def grown(x):
    seen = tf.ones([1])
    for element in x:
        tf.autograph.experimental.set_loop_options(shape_invariants=[(seen, VECTOR.shape)])
        seen = tf.concat([seen * 0.5, [element]], 0)
    return seen


def printed(x):
    texts = tf.strings.as_string(x, precision=1)
    return tf.concat([texts, ["end"]], 0)[1:], tf.strings.length(texts) * 2


def ragged(x):
    return tf.ragged.range(tf.cast(tf.abs(x) * 3, tf.int32)).to_tensor(-1)


def filled(x):
    rows = tf.cast(tf.abs(x) * 3, tf.int64) % 6
    indices = tf.stack([rows, tf.range(tf.size(x, tf.int64))], 1)
    return tf.raw_ops.SparseFillEmptyRows(
        indices=indices, values=x, dense_shape=[6, 1000], default_value=9.0
    )


def listed(x):
    """The lists are made before a stage ends, and used after it."""
    blank = tf.TensorArray(tf.float32, tf.size(x), element_shape=[])
    full = tf.TensorArray(tf.float32, tf.size(x)).unstack(x)
    count = tf.size(tf.where(tf.concat([x, [1]], 0) > 0))
    for i in tf.range(tf.size(x)):
        blank = blank.write(i, full.read(i) * tf.cast(count, tf.float32))
    return blank.stack(), full.size(), tf.concat([x, [7, 8]], 0)[-count - 1 :]


@pytest.mark.parametrize(
    "python", [masked, distinct, suppressed, prefixes, grown, printed, ragged, filled, listed]
)
def test_new_sizes_compile_nothing(python, monkeypatch):
    monkeypatch.setattr(pipeline, "takes_counts", lambda backend: False)
    function = tf.function(python, input_signature=[VECTOR])
    levels, random = [], np.random.default_rng(0)
    module = build_module(Source.of(function), "cpu", observe=lambda at, _: levels.append(at))

    def compiles(inputs):
        levels.clear()
        for x in inputs:
            results = map(tf.nest.flatten, (module(x), function(x)))
            for found, expected in zip(*results, strict=True):
                assert np.shape(found) == expected.shape
                if expected.dtype.is_floating:
                    np.testing.assert_allclose(found, expected, rtol=1e-5)
                else:
                    np.testing.assert_array_equal(found, expected)
        return levels.count("loops")

    def noise(*sizes):
        return [random.standard_normal(size, np.float32) for size in sizes]

    assert compiles(noise(9, 14))
    assert compiles([*noise(5, 300, 33, 7, 64, 17), np.float32([0.7])]) == 0
    compiles([np.float32([]), np.float32([-0.1, -0.1])])


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.int64, bool])
def test_many_rows_are_told_apart_as_tensorflow_does(dtype):
    rows = np.random.default_rng(0).integers(-3, 3, [300, 2])
    x = (rows << 33 if dtype is np.int64 else rows).astype(dtype)
    function = tf.function(lambda x: tf.raw_ops.UniqueV2(x=x, axis=[0]), autograph=False)
    if dtype is np.float64:
        x = np.concatenate([x[:, 0], [np.nan, -0.0, np.nan]])
    module = build_module(Source.of(function), "interpreter")
    for found, expected in zip(module(x), function(x), strict=True):
        np.testing.assert_array_equal(found, expected)
