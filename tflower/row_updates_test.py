"""A write to a few rows copies no cache, however the model spells it."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import tflower


def uniform(shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def put(rows, i, row):
    return tf.tensor_scatter_nd_update(rows, [[i]], row[None])


def put_in_layers(cache, i, row):
    layers = tf.unstack(tf.reshape(cache, [2, 2, -1, 8]))
    pairs = [tf.stack([put(pair[0], i, row), put(pair[1], i + 1, -row)]) for pair in layers]
    return tf.stack(pairs)


def put_transposed(cache, i, row):
    heads = tf.transpose(tf.reshape(cache, [4, -1, 2]), [1, 0, 2])
    return tf.transpose(put(heads, i, tf.reshape(row, [4, 2])), [1, 0, 2])


def put_between_slices(cache, i, row):
    heads, new = tf.reshape(cache, [2, -1, 2]), tf.reshape(row, [2, 2, 2])
    return tf.concat([heads[..., :i, :], new, heads[..., i + 2 :, :]], 1)


REWRITES = {
    "layers": put_in_layers,
    "transposed": put_transposed,
    "fixed_slices": lambda cache, i, row: tf.concat([cache[:5], row[None], cache[6:]], 0),
    "moving_slices": put_between_slices,
    "slices_of_the_variable": lambda cache, i, row: tf.concat(
        [cache[0:i], row[None], cache[i + 1 :]], 0
    ),
    "mask": lambda cache, i, row: tf.where(tf.range(4096)[:, None] == i, row, cache),
    "two_moving_slices": lambda cache, i, row: put_between_slices(
        tf.reshape(put_between_slices(cache, i, row), cache.shape), 2 * i, -row
    ),
    "complex": lambda cache, i, row: put(put(cache, i, row), i + 1, -row),
    "stages": lambda cache, i, row: put(cache, tf.strings.length(tf.as_string(i)), row),
}
"""None of these reaches `core` as a plain scatter into the cache."""


def allocated_by(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", REWRITES)
def test_a_variable_and_a_donated_array_are_not_copied(name):
    cache, row = uniform([4096, 8]), uniform([8])
    if name == "complex":
        cache, row = cache + 1j * cache[::-1], row * (1 + 2j)
    holder = tf.Module()
    holder.cache = tf.Variable(cache)

    def pure(cache, i):
        return tf.reshape(REWRITES[name](cache, i, tf.constant(row)), cache.shape)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)], autograph=False)
    def step(i):
        holder.cache.assign(pure(holder.cache, i))
        return holder.cache[:16]

    holder.step = step
    stateful, donating = (
        tflower.compile(holder),
        tflower.compile(tf.function(pure, autograph=False)),
    )
    for i in np.int32([3, 6]):
        expected = pure(tf.constant(cache.copy()), tf.constant(i))
        assert donating(tflower.donate(cache), i) is cache
        np.testing.assert_array_equal(cache, expected)
        np.testing.assert_array_equal(stateful.step(i), step(i))
    assert allocated_by(lambda: stateful.step(np.int32(4))) < cache.nbytes / 2


@pytest.mark.parametrize("name", ["moving_slices", "mask"])
def test_rows_at_and_past_the_ends(name):
    function = tf.function(REWRITES[name], autograph=False)
    module, cache, row = tflower.compile(function), uniform([4096, 8]), uniform([8])
    for i in np.int32([0, -1, -7, 4095, 8190, 8191]):
        np.testing.assert_array_equal(module(cache, i, row), REWRITES[name](cache, i, row))


@pytest.mark.parametrize("has_stages", [False, True])
@pytest.mark.parametrize("depends_on_the_write", [False, True])
def test_a_wrong_guess_finds_a_donated_array_as_it_was(has_stages, depends_on_the_write):
    def function(cache, i):
        one = tf.strings.length(tf.as_string(i)) - 1 if has_stages else 1
        cache = tf.tensor_scatter_nd_add(cache, [[0, 0]], [one])
        start = cache[0, 0] if depends_on_the_write else i
        return cache, cache[start : start + 2]

    module = tflower.compile(tf.function(function, autograph=False))
    for i, rows in (10, 2), (15, 1):
        cache = np.full([16, 8], i - 1, np.int32)
        whole, part = function(cache.copy(), i)
        assert len(part) == rows
        results = module(tflower.donate(cache), np.int32(i))
        np.testing.assert_array_equal(np.concatenate(results), np.concatenate([whole, part]))


def test_stages_return_no_array_twice_and_keep_none_that_is_donated():
    holder = tf.Module()
    holder.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, tf.zeros([8]))

    @tf.function(input_signature=[tf.TensorSpec([4, 8]), tf.TensorSpec([], tf.int32)])
    def step(cache, i):
        keys = tf.range(4, dtype=tf.int64)
        previous, cache = holder.table.lookup(keys), REWRITES["stages"](cache, i, tf.ones([8]))
        holder.table.insert(keys, cache)
        return cache, cache, previous

    holder.step, start = step, uniform([4, 8])
    module = tflower.compile(holder)
    for _ in range(2):
        cache = start.copy()
        results = module.step(tflower.donate(cache), np.int32(3))
        for actual, expected in zip(results, step(start, 3), strict=True):
            np.testing.assert_array_equal(actual, expected)
            actual[:] = 7
        cache[:] = 8
