"""The steps that the host drives cost the same, however large their lists and tensors are."""

import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf

import tflower
from tflower._loading.building import build_module
from tflower._loading.sources import Source
from tflower._staging.stages import Stage
from tflower_runtime.native_executable import NativeExecutable


def digits(i):
    """A host step, which makes the host drive the loop around it."""
    return tf.strings.length(tf.strings.as_string(i))


def grows_behind_a_break(count):
    array = tf.TensorArray(tf.int32, 0, dynamic_size=True)
    for i in tf.range(1000):
        if i == count:
            break
        array = array.write(i, i * i)
    return array.stack()


def grows_in_an_inner_loop(count):
    array = tf.TensorArray(tf.int32, 0, dynamic_size=True)
    for i in tf.range(count):
        for j in tf.range(2):
            array = array.write(array.size(), i + j)
    return array.stack()


def is_written_in_a_branch(count):
    array = tf.TensorArray(tf.int32, count, element_shape=[64])
    for i in tf.range(count):
        if digits(i) > 1:
            array = array.write(i, tf.fill([64], i))
    return array.stack()


@pytest.mark.parametrize(
    "python", [grows_behind_a_break, grows_in_an_inner_loop, is_written_in_a_branch]
)
def test_more_steps_compile_nothing_and_move_no_more_each(python, monkeypatch):
    function = tf.function(python, input_signature=[tf.TensorSpec([], tf.int32)])
    levels, moved, run = [], [], Stage.run

    def counted(stage, fitted, leaves, state):
        moved.append(sum(leaves[n].nbytes for n in stage.fed))
        return run(stage, fitted, leaves, state)

    monkeypatch.setattr(Stage, "run", counted)
    module = build_module(
        Source.of(function), "interpreter", observe=lambda at, _: levels.append(at)
    )
    largest = []
    for count in np.int32([12, 40]):
        levels.clear(), moved.clear()
        np.testing.assert_array_equal(module(count), function(count))
        largest.append(max(moved))
    assert "core" not in levels
    assert largest[0] == largest[1]


@pytest.mark.parametrize("keeps_last", [False, True])
def test_a_tensor_is_updated_in_place_unless_its_old_value_is_needed(keeps_last, monkeypatch):
    @tf.function(input_signature=[tf.TensorSpec([20, 8], tf.int32)])
    def function(rows):
        last = first = rows
        for i in tf.range(20):
            if i == 15:
                break
            if keeps_last:
                last = rows
            rows = tf.tensor_scatter_nd_update(rows, [[i]], tf.fill([1, 8], digits(i)))
        return first, last, rows

    reused, run = [], NativeExecutable.run_reusing
    monkeypatch.setattr(NativeExecutable, "run_reusing", lambda *a: reused.append(1) or run(*a))
    module, rows = tflower.compile(function), np.zeros([20, 8], np.int32)
    for _ in range(2):
        reused.clear()
        np.testing.assert_array_equal(module(rows), function(rows * 0))
    assert not rows.any()
    assert len(reused) == (0 if keeps_last else 14)


def test_rows_of_a_variable_of_strings_belong_to_one_copy():
    names = tf.Variable([["a", "b"], ["c", "d"], ["e", "f"]])

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32), tf.TensorSpec([2], tf.string)])
    def rename(index, row):
        names.scatter_update(tf.IndexedSlices(row[None], index[None]))
        return tf.gather(names, [2, index]), names.read_value()

    def calls(function, index, text):
        return [np.asarray(x).tolist() for x in function(index, [text, b"-"])]

    module = tflower.compile(rename, "interpreter")
    assert calls(module, 0, b"first") == calls(rename, 0, b"first")
    copies = copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    calls(module, 2, b"elsewhere")
    expected = calls(rename, 1, b"second")
    assert [calls(twin, 1, b"second") for twin in copies] == [expected, expected]


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_condition_runs_once_before_each_step_and_once_at_the_end(count):
    class Model(tf.Module):
        def __init__(self):
            self.tests = tf.Variable(0)

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
        def __call__(self, texts):
            def goes_on(step, _):
                self.tests.assign_add(1)
                return step < tf.size(texts)

            def add(step, total):
                return step + 1, total + tf.strings.length(texts[step]) * self.tests

            return tf.while_loop(goes_on, add, (0, 0))[1], self.tests.read_value()

    model, texts = Model(), np.array([b"a", b"bcd", b"", b"ef"][:count], object)
    module = tflower.compile(model)
    for _ in range(2):
        np.testing.assert_array_equal(module(texts), model(texts))


def test_a_result_that_a_step_only_reshaped_is_not_the_callers_array():
    function = tf.function(lambda x: tf.stack([x]), [tf.TensorSpec([2], tf.string)])
    texts = np.array([b"a", b"b"], object)
    result = tflower.compile(function)(texts)
    assert result.tolist() == [[b"a", b"b"]] and not np.shares_memory(result, texts)
