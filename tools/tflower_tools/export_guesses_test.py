"""A slice at a position known only at run time has a guessed size, which no export can check."""

import re

import numpy as np
import pytest
import tensorflow as tf

import tflower

X = np.float32([3, 1, 4, 1, 5, 9, 2, 6])


def summed(start, goes_on, stride, part):
    def function(x, i):
        def step(n, total):
            return n + stride, total + tf.reduce_sum(part(x, n))

        return tf.while_loop(lambda n, _: goes_on(n, x, i), step, [start, 0.0])[1]

    return function


def pair(x, n):
    return x[n : n + 2]


def spliced(x, n):
    return tf.concat([x[:n], [7.0, 8.0], x[n + 2 :]], 0)


RIGHT = {
    "clamped": lambda x, i: pair(x, tf.clip_by_value(i, 0, 6)),
    "ring": lambda x, i: spliced(x, i % 7),
    "counted": summed(0, lambda n, x, i: (n < 8) & (n < i), 2, pair),
    "backward": summed(6, lambda n, x, i: (n >= 0) & (n > i), -1, spliced),
    "any_length": summed(0, lambda n, x, i: n + 2 <= tf.size(x), 1, pair),
    # The last slice is short, so only unrolling gives this one.
    "overhanging": summed(0, lambda n, x, i: n < 8, 1, pair),
}
DOUBTFUL = {
    "free": pair,
    "free_splice": spliced,
    "loosely_clamped": lambda x, i: pair(x, tf.clip_by_value(i, 0, 7)),
    "signed_ring": lambda x, i: pair(x, tf.truncatemod(i, 7)),
    "wide_ring": lambda x, i: spliced(x, i % 8),
    "one_too_far": summed(0, lambda n, x, i: (n < 8) & (n < i), 1, pair),
    "any_length_too_far": summed(0, lambda n, x, i: n < tf.size(x), 1, pair),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module, folder = tf.Module(), tmp_path_factory.mktemp("guesses")
    for name, function in (RIGHT | DOUBTFUL).items():
        signature = [tf.TensorSpec([None if "any" in name else 8]), tf.TensorSpec([], tf.int32)]
        setattr(module, name, tf.function(function, signature, autograph=False))
    tf.saved_model.save(module, str(folder))
    return folder


@pytest.mark.parametrize("name", RIGHT)
def test_a_guess_that_cannot_be_wrong_is_exported(command, saved, tmp_path, name):
    command(["import", saved, "--function", name, "--to=stablehlo", "-o", tmp_path / "out.mlir"])
    assert ("stablehlo.while" in (tmp_path / "out.mlir").read_text()) == (
        name in ("counted", "backward", "any_length")
    )
    exported = tflower.compile(tmp_path / "out.mlir", backend="interpreter")
    for i in np.int32([-9, -1, 3, 6, 7, 50]):
        assert np.all(exported(X, i) == RIGHT[name](tf.constant(X), tf.constant(i)))


@pytest.mark.parametrize("name", DOUBTFUL)
def test_any_other_becomes_a_size_that_depends_on_data(command, saved, tmp_path, name):
    command(["import", saved, "--function", name, "--to=stablehlo", "-o", tmp_path / "out.mlir"])
    exported = tflower.compile(tmp_path / "out.mlir", backend="interpreter")
    for i in np.int32([0, 3, 7, 50]):
        found, status = exported(X, i)
        assert status == 0
        expected = DOUBTFUL[name](tf.constant(X), tf.constant(i))
        np.testing.assert_array_equal(found, expected.numpy(), strict=True)


def test_the_last_result_tells_of_a_negative_bound(command, saved, tmp_path):
    command(["import", saved, "--function=free", "--to=stablehlo", "-o", tmp_path / "out.mlir"])
    _, status = tflower.compile(tmp_path / "out.mlir", backend="interpreter")(X, np.int32(-1))
    assert re.search(
        rf"(?m)^// {status}: .*a size is not from 0", (tmp_path / "out.mlir").read_text()
    )


def test_tosa_has_no_such_size(command, saved):
    error = command(["import", saved, "--function=free", "--to=tosa"], status=2)
    assert "reaches past the end of its axis" in error
