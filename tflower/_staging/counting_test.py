"""On cpu and vulkan, sizes that depend on data stay inside one call of one program."""

import copy
import dataclasses
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tflower
from tflower._loading.building import build_module
from tflower._loading.sources import Source
from tflower._staging.staged_execution import Runner
from tflower_compiler import ir, pipeline

VECTOR = tf.TensorSpec([None], tf.float32)
WEIGHTS = np.random.default_rng(0).standard_normal([4, 8], np.float32)


def kept(x):
    return tf.boolean_mask(x, x > 0)


def count(x):
    return tf.reduce_sum(tf.cast(x > 0, tf.int32))


def ids(x):
    return tf.cast(kept(x) * 20, tf.int32)


def rows(x):
    return kept(x)[:, None] * [1.0, 2, 3, 4]


def masked(x):
    both = kept(x) + tf.boolean_mask(x * x, x > 0)
    return both, tf.reduce_max(both), tf.reduce_mean(both), tf.concat([both, kept(-x), x], 0)


def layers(x):
    images = tf.reshape(rows(x) @ WEIGHTS, [-1, 4, 2, 1])
    features = tf.nn.conv2d(images, WEIGHTS.reshape(2, 2, 1, 8), 1, "SAME")
    return tf.nn.softmax(tf.reshape(features, [tf.shape(features)[0], -1]))


def distinct(x):
    return tf.unique_with_counts(ids(x)), tf.math.bincount(ids(x)), tf.cumsum(tf.sort(kept(x)))


def suppressed(x):
    return tf.gather(rows(x), tf.image.non_max_suppression(rows(x), tf.sin(9 * kept(x)), 20, 0.3))


def computed_shapes(x):
    return tf.range(2 * count(x)), tf.ones([count(x), 3]), x[: count(x)], kept(x)[1:4]


def partitioned(x):
    sides = tf.cast(x > 0, tf.int32)
    low, high = tf.dynamic_partition(x, sides, 2)
    return tf.dynamic_stitch(tf.dynamic_partition(tf.range(tf.size(x)), sides, 2), [-low, high * 2])


def ragged(x):
    numbers = tf.ragged.range(ids(x))
    return numbers.to_tensor(-1), tf.reduce_sum(numbers, 1)


def sparse(x):
    values = tf.sparse.from_dense(tf.nn.relu(x[:, None] * [1.0, 0, 2, 3]))
    return tf.sparse.sparse_dense_matmul(values, WEIGHTS), tf.sparse.transpose(values).values


def branches(x):
    first = tf.cond(tf.size(kept(x)) > 0, lambda: kept(x)[0], lambda: 7.0)
    return first, tf.cond(tf.reduce_sum(x) > 0, lambda: kept(x), lambda: tf.tile(x, [2])) + 1


def grows_and_shrinks(x):
    def step(left, seen):
        return left[1::2], tf.concat([seen * 0.5, tf.stack([left, -left], 1)], 0)

    shapes = VECTOR.shape, tf.TensorShape([None, 2])
    initial = kept(x), tf.zeros([0, 2])
    return tf.while_loop(lambda left, _: tf.size(left) > 0, step, initial, shapes)


def appended(x):
    found = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for element in x:
        if element > 0:
            found = found.write(found.size(), element * WEIGHTS)
    return found.stack()


def joined(x):
    found = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
    for level in tf.range(3):
        found = found.write(level, rows(x - tf.cast(level, tf.float32) / 4))
    return found.concat(), found.read(1), found.size()


def joined_or_empty(x):
    found = tf.TensorArray(
        tf.float32, 0, dynamic_size=True, infer_shape=False, element_shape=[None, 4]
    )
    for level in tf.range(tf.minimum(count(x), 3)):
        found = found.write(level, rows(x - tf.cast(level, tf.float32) / 4))
    return found.concat()


def assert_same(found, expected):
    for ours, theirs in zip(*map(tf.nest.flatten, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-4, atol=1e-6, strict=True)


def noise(size, shift=0.0):
    return np.random.default_rng(size).uniform(-0.5, 0.5, size).astype("f4") + np.float32(shift)


@pytest.fixture
def without_stages(monkeypatch):
    monkeypatch.setattr(Runner, "call", lambda *_: pytest.fail("it ran in stages"))


@pytest.fixture(params=["cpu", "vulkan"])
def backend(request):
    return request.param


@pytest.mark.usefixtures("without_stages")
@pytest.mark.parametrize(
    "python",
    [
        *(masked, layers, distinct, suppressed, computed_shapes, partitioned, ragged, sparse),
        *(branches, grows_and_shrinks, appended, joined, joined_or_empty),
    ],
)
def test_one_compile_serves_every_count(python, backend):
    function, levels = tf.function(python, input_signature=[VECTOR]), []
    module = build_module(Source.of(function), backend, observe=lambda at, _: levels.append(at))
    for x in noise(9), noise(30, -1), noise(2, 1), noise(700), noise(12, -0.4), noise(33, 1):
        assert_same(module(x), function(x))
    assert levels.count("loops") == 1


@pytest.mark.usefixtures("without_stages")
def test_a_device_takes_long_sums_and_scatters_of_a_count():
    def python(x):
        places = tf.range(count(x))[:, None] % 5
        return tf.reduce_max(kept(x)), tf.tensor_scatter_nd_update(x[:5], places, kept(x))

    function = tf.function(python, input_signature=[tf.TensorSpec([20_000])])
    module = tflower.compile(function, "vulkan")
    for x in noise(20_000, -0.499), noise(20_000, 1), noise(20_000, -1):
        assert_same(module(x), function(x))


def test_equal_ops_share_their_count():
    def python(x):
        return [tf.boolean_mask(x * n, x > 0) for n in (1, 2)] + [tf.unique(x).y for _ in "ab"]

    function, counts = tf.function(python, input_signature=[tf.TensorSpec([9])]), []

    def observe(level, module):
        counts.extend(op for op in ir.walk(module) if op.name == "loops.measure")

    module = build_module(Source.of(function), "cpu", observe=observe)
    assert_same(module(noise(9)), function(noise(9)))
    assert len(counts) == 2


def test_a_count_past_the_limits_of_a_device_is_left_to_stages():
    backend = pipeline.VulkanBackend()
    backend.device.target = dataclasses.replace(backend.device.target, binding_bytes=1 << 14)
    function = tf.function(rows, input_signature=[tf.TensorSpec([1500])])
    module = build_module(Source.of(function), backend)
    for x in noise(1500), noise(1500, 1), noise(1500, -0.3):
        assert_same(module(x), function(x))


@pytest.mark.parametrize(
    "python",
    [
        lambda x: x[: count(x) - 4],
        lambda x: kept(x) + kept(tf.reverse(x, [0]))[:1] * kept(x[:1] + 9),
        lambda x: tf.TensorArray(tf.float32, 0, True, element_shape=[]).write(count(x), 1).stack(),
    ],
    ids=["a negative bound", "a count that broadcasts", "a gap in a list"],
)
def test_what_the_code_did_not_expect_is_still_right(python, backend):
    function = tf.function(python, input_signature=[VECTOR], autograph=False)
    module = tflower.compile(function, backend)
    for x in noise(9, 1), noise(9, -0.3), noise(9, -1), noise(20):
        assert_same(module(x), function(x))


@pytest.mark.usefixtures("without_stages")
def test_a_call_that_outgrows_its_memory_changes_state_and_arguments_once(backend):
    total = tf.Variable(tf.zeros([10_000]))

    @tf.function(input_signature=[tf.TensorSpec([500])])
    def function(x):
        total.scatter_nd_add([[3]], [1.0])
        x = tf.tensor_scatter_nd_add(x, [[0]], [1.0])
        return x, tf.cond(x[0] > 0, lambda: rows(x), lambda: WEIGHTS[:, :4]), total[:5]

    module = tflower.compile(function, backend)
    for shift in -0.45, 0, 1:
        assert_same(module(tflower.donate(noise(500, shift))), function(noise(500, shift)))


def test_a_count_past_the_limit_is_refused(backend):
    function = tf.function(
        lambda n: tf.ones([n, n, n]), input_signature=[tf.TensorSpec([], tf.int32)]
    )
    module = tflower.compile(function, backend)
    for size in 1 << 13, 1 << 30:
        with pytest.raises(tflower.Error, match=r"the limit is|too large"):
            module(np.int32(size))
    assert module(np.int32(2)).shape == (2, 2, 2)


@pytest.mark.usefixtures("without_stages")
def test_threads_and_copies_keep_their_counts_apart():
    module = tflower.compile(tf.function(kept, input_signature=[tf.TensorSpec([4000])]))
    inputs = [noise(4000, shift) for shift in np.linspace(-0.5, 0.5, 200)]
    callers = [module, copy.deepcopy(module)] * 100
    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(inputs, pool.map(lambda call, x: call(x), callers, inputs)):
            np.testing.assert_array_equal(found, x[x > 0])


def test_a_saved_module_counts_without_the_compiler(tmp_path):
    function = tf.function(lambda x: tf.unique(kept(x)).y, input_signature=[VECTOR])
    tflower.compile(function, input_shapes=[(None,)]).save(tmp_path / "kept.tflower")
    program = (
        "import sys, numpy, tflower; module = tflower.load(sys.argv[1])\n"
        "for x in [-1], [3, -1, 2, 3], [1] * 900: print(module(numpy.float32(x)).tolist())\n"
        "print('tflower_compiler.pipeline' in sys.modules)"
    )
    command = [sys.executable, "-c", program, tmp_path / "kept.tflower"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines == ["[]", "[3.0, 2.0]", "[1.0]", "False"]
