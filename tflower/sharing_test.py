"""What copies, shapes and threads share of a module, and what each has to itself."""

import copy
import gc
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tflower
from tflower._staging import custom_ops
from tflower._staging.stage_versions import Versions
from tflower_compiler import pipeline
from tflower_runtime import native, workspaces
from tflower_runtime.locks import COMPILER_LOCK, LLVM_LOCK
from tflower_tflite.format.writer import ModelWriter

LEDGER = Path(__file__).parent / "testdata" / "ledger.mlir"
PATIENCE = 60
"""Seconds after which a thread counts as stuck."""

DOUBLING = """
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %y = "tf.While"(%x) {cond = @is_small, body = @step} : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
func.func private @is_small(%x: tensor<f32>) -> tensor<i1> {
  %limit = "tf.Const"() {value = dense<100.0> : tensor<f32>} : () -> tensor<f32>
  %is_small = "tf.Less"(%x, %limit) : (tensor<f32>, tensor<f32>) -> tensor<i1>
  return %is_small : tensor<i1>
}
func.func private @step(%x: tensor<f32>) -> tensor<f32> {
  %twice = "tf.AddV2"(%x, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %twice : tensor<f32>
}
"""
POSITIVES = """
func.func @main(%x: tensor<4xf32>) -> tensor<?x1xf32> {
  %zero = "tf.Const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %mask = "tf.Greater"(%x, %zero) : (tensor<4xf32>, tensor<f32>) -> tensor<4xi1>
  %places = "tf.Where"(%mask) : (tensor<4xi1>) -> tensor<?x1xi64>
  %kept = "tf.Gather"(%x, %places) : (tensor<4xf32>, tensor<?x1xi64>) -> tensor<?x1xf32>
  return %kept : tensor<?x1xf32>
}
"""


def two_layers(width, hidden):
    """A model whose hidden layer lies in the arena, and the same in NumPy. Its sums are exact."""
    random, model = np.random.default_rng(0), ModelWriter()
    first, second = (np.float32(random.integers(-2, 3, (hidden, width))) for _ in range(2))
    x = model.op("FULLY_CONNECTED", [model.input([-1, width]), first])
    y = model.op("FULLY_CONNECTED", [model.op("RELU", [x]), second.T.copy()])
    return model.finish(y), lambda x: np.maximum(x @ first.T, 0) @ second


@pytest.fixture
def compiled_text(tmp_path):
    def compile_(text, *options):
        (tmp_path / "model.mlir").write_text(text)
        return tflower.compile(tmp_path / "model.mlir", *options)

    return compile_


@pytest.fixture
def held_bytes(monkeypatch):
    """Tells how many bytes of arrays have been allocated during the test, and are still held."""

    def measure():
        # The table of expressions holds the values that they load, until one pass frees them.
        while gc.collect():
            pass
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        return sum(t.size for t in tracemalloc.take_snapshot().filter_traces([arrays]).traces)

    # The margins around huge pages are never touched, but tracemalloc would count them.
    monkeypatch.setattr(native, "_HUGE_PAGE_BYTES", 4096)
    yield measure
    tracemalloc.stop()


def in_thread(function, *arguments):
    results = []
    thread = threading.Thread(target=lambda: results.append(function(*arguments)), daemon=True)
    thread.start()
    thread.join(PATIENCE)
    assert results, "the call is stuck, or has failed"
    return results[0]


def during_endless_call(module, function):
    """Runs `function` while this thread is inside the loop of `DOUBLING`."""

    def handler(number, frame):
        function()
        raise TimeoutError

    module(1)
    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(TimeoutError):
            module(0)
    finally:
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("backend", sorted(pipeline.BACKENDS))
@pytest.mark.parametrize("is_loaded", [False, True])
def test_copies_own_their_state_and_share_later_code(backend, is_loaded, tmp_path, monkeypatch):
    module = tflower.compile(LEDGER, backend, exported_names=["add", "pick"])
    module.add(10)
    if is_loaded:
        module.save(tmp_path / "ledger.tflower")
        module = tflower.load(tmp_path / "ledger.tflower")
    (twin, add), third = copy.deepcopy((module, module.add)), copy.copy(module)
    assert [twin.add(1), add(1), third.add(5), module.add(0)] == [11, 12, 15, 10]
    assert twin.pick([4, 5], 1) == 5
    monkeypatch.delattr(pipeline.BACKENDS[backend], "compile")
    del twin, add
    third.reset()
    assert [module.pick([6, 7], 0), module.add(0), third.add(0)] == [6, 11, 0]


def test_copies_and_shapes_add_no_weights_and_no_arena(held_bytes):
    content, expected = two_layers(16, 4096)
    module, inputs = tflower.compile(content), [np.ones((n, 16), np.float32) for n in (48, 72, 96)]
    module(inputs[0])
    tracemalloc.start()
    twins = [copy.deepcopy(module) for _ in inputs]
    for twin, x in zip(twins, inputs):
        np.testing.assert_array_equal(twin(x), expected(x))
    largest_hidden_layer = 96 * 4096 * 4
    assert held_bytes() < 1.5 * largest_hidden_layer


def test_cached_shapes_hold_no_file_descriptors(tmp_path, monkeypatch):
    monkeypatch.setenv("TFLOWER_CACHE", str(tmp_path))
    content, expected = two_layers(128, 1536)
    modules = [tflower.compile(content) for _ in ("fills the cache", "hits it")]
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    for module in modules:
        for x in np.ones((1, 128)), np.ones((2, 128)):
            np.testing.assert_array_equal(module(x), expected(x))
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_a_call_without_state_runs_beside_one_that_never_ends(compiled_text, backend):
    module, results = compiled_text(DOUBLING, backend), []
    during_endless_call(module, lambda: results.append(in_thread(module, 3)))
    assert results == [192]


def test_the_threads_that_a_copy_needed_end_with_it(compiled_text, monkeypatch):
    def thread_count():
        return len(os.listdir("/proc/self/task"))

    monkeypatch.setattr(workspaces, "available_threads", lambda: 6)
    module, counts = compiled_text(DOUBLING, "cpu", 4), []
    twins = [copy.deepcopy(module)]
    gc.collect()
    before = thread_count()
    during_endless_call(module, lambda: counts.extend([twins[0](3), thread_count() - before]))
    twins.clear()
    assert [*counts, thread_count() - before] == [192, 6 // 2 - 1, 0]


@pytest.mark.parametrize("backend", sorted(pipeline.BACKENDS))
def test_calls_side_by_side_keep_their_values_apart(backend, compiled_text, monkeypatch):
    monkeypatch.setattr(workspaces, "available_threads", lambda: 8)
    content, expected = two_layers(32, 256)
    layers, positives = tflower.compile(content, backend, 2), compiled_text(POSITIVES, backend)

    def work(number):
        random = np.random.default_rng(number)
        for _ in range(40 if backend == "cpu" else 5):
            x = np.float32(random.integers(-3, 4, (24 << number % 2, 32)))
            np.testing.assert_array_equal(layers(x), expected(x))
            values = random.permutation(np.float32([-1, 0, 1 + number, number % 2]))
            np.testing.assert_array_equal(positives(values)[:, 0], values[values > 0])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def during_each_stages_compile(monkeypatch, action):
    make = Versions.make
    monkeypatch.setattr(Versions, "make", lambda *given: action() or make(*given))


def test_a_call_gives_up_its_turn_while_it_compiles_a_stage(monkeypatch):
    ledger = tflower.compile(LEDGER, exported_names=["add", "double_in_stages"])
    totals = []
    during_each_stages_compile(monkeypatch, lambda: totals.append(in_thread(ledger.add, 10)))
    assert ledger.double_in_stages(30) == 120
    # Each of the others ran before the whole call, whose two steps count once.
    assert len(totals) > 1
    assert totals == list(range(10, 10 * len(totals) + 1, 10))
    assert ledger.add(0) == totals[-1] + 2


def test_a_call_that_has_run_a_custom_op_does_not_start_again(monkeypatch):
    monkeypatch.setattr(custom_ops, "_FUNCTIONS", {})
    audits, others = [], []
    tflower.custom_op("Audit")(lambda total: audits.append(float(total)) or total)
    ledger = tflower.compile(LEDGER, "interpreter", exported_names=["add", "enter"])

    def overtake():
        others.append(threading.Thread(target=ledger.add, args=[10]))
        others[-1].start()
        others[-1].join(0.05)

    during_each_stages_compile(monkeypatch, overtake)
    ledger.enter([1, 2, 3], 0, 0)
    for thread in others:
        thread.join()
    assert len(audits) == 1
    assert ledger.add(0) == 10 * len(others) + 1


def test_ready_code_does_not_wait_for_a_compile():
    ledger = tflower.compile(LEDGER, exported_names=["add", "pick"])
    ledger.pick([1], 0), ledger.pick([2], 0)
    # Freeing the code of earlier tests would take LLVM's lock.
    gc.collect()
    with ThreadPoolExecutor(1) as pool, COMPILER_LOCK, LLVM_LOCK:
        compiling = pool.submit(ledger.pick, [4, 5, 6], 2)
        assert [in_thread(ledger.pick, [7], 0), in_thread(ledger.add, 10)] == [7, 13]
        assert in_thread(lambda: copy.deepcopy(ledger).add(1)) == 14
        assert not compiling.done()
    assert [compiling.result(), ledger.add(0)] == [6, 14]
