"""Nothing piles up over many calls, many shapes or many modules."""

import gc
import os
import sys
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest

import tflower
from tflower._staging import recent
from tflower_compiler import pipeline
from tflower_compiler.expr import nodes
from tflower_compiler.ir import reclaiming
from tflower_runtime import linker, native
from tflower_runtime.vulkan import client
from tflower_tflite.format.writer import ModelWriter

LEDGER = Path(__file__).parent / "testdata" / "ledger.mlir"


@pytest.fixture(params=sorted(pipeline.BACKENDS))
def backend(request):
    return request.param


@pytest.fixture
def executables(backend, monkeypatch):
    """Those that have been compiled and are still alive."""
    alive, compile_ = weakref.WeakSet(), pipeline.BACKENDS[backend].compile

    def record(*arguments):
        alive.add(executable := compile_(*arguments))
        return executable

    monkeypatch.setattr(pipeline.BACKENDS[backend], "compile", record)
    return alive


def dense(size, batch=-1):
    model, weights = ModelWriter(), np.random.default_rng(0).normal(size=(size, size))
    return model.finish(
        model.op("FULLY_CONNECTED", [model.input([batch, size]), np.float32(weights)])
    )


def census():
    while gc.collect():
        pass
    worker, maps = client.running_worker(), Path("/proc/self/maps").read_bytes().splitlines()
    return {
        "objects": len(gc.get_objects()),
        "expressions": len(nodes._INTERNED),
        "threads": len(os.listdir("/proc/self/task")),
        "files": len(os.listdir("/proc/self/fd")),
        "executable mappings": sum(b" r-x" in line for line in maps),
        "handles": worker and len(worker.handles()),
    }


def test_calls_leave_nothing_behind(backend):
    ledger = tflower.compile(LEDGER, backend, exported_names=["pick", "double_in_stages"])
    values, index, wrong = np.float32([1, 2]), np.array(1, np.int32), np.array(2, np.int32)

    def blocks_after(count):
        for _ in range(count):
            ledger.pick(values, index)
            ledger.double_in_stages(60)
            try:
                ledger.pick(values, wrong)
            except tflower.InputError:
                continue
            raise AssertionError("the index was out of range")
        gc.collect()
        # Python's cache of attribute lookups holds on to names, and fills at random.
        sys._clear_type_cache()
        return sys.getallocatedblocks()

    # The interpreter's caches and free lists take a while to settle.
    blocks, references = blocks_after(100), sys.getrefcount(values)
    assert blocks_after(200) - blocks < 100
    assert sys.getrefcount(values) == references


def test_discarded_modules_leave_nothing_behind(backend, tmp_path):
    def use(size):
        module = tflower.compile(dense(size), backend, threads=3)
        module(np.ones((1, size)))
        module.save(tmp_path / "dense.tflower")
        tflower.load(tmp_path / "dense.tflower", threads=3)(np.ones((1, size)))

    use(5), use(6)
    before = census()
    for size in (7, 9, 10, 11):
        use(size)
    after = census()
    assert after.pop("objects") - before.pop("objects") < 50
    assert after == before


def test_a_large_compile_frees_its_copies_and_discarded_modules(backend, executables, monkeypatch):
    size, ones = 700, np.ones((1, 700), np.float32)
    content = dense(size)
    monkeypatch.setattr(reclaiming, "_BYTES_WORTH_A_COLLECTION", 4 * size**2)
    # The margins around huge pages are never touched, but tracemalloc would count them.
    monkeypatch.setattr(native, "_HUGE_PAGE_BYTES", 4096)
    tflower.compile(content, backend)(ones)
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(3):
            module = tflower.compile(content, backend)
            module(ones)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert len(executables) == 1
    assert held < 1.5 * len(content)


def test_a_compile_frees_the_modules_that_were_discarded(backend, executables):
    size = 1100
    content = dense(size)
    gc.disable()
    try:
        for _ in range(3):
            tflower.compile(content, backend)(np.ones((1, size), np.float32))
    finally:
        gc.enable()
    assert len(executables) == 1


def test_code_outlasts_the_linker_that_loaded_it(monkeypatch):
    monkeypatch.setattr(linker, "_LIBRARIES_PER_ENGINE", 1)
    first = tflower.compile(dense(3, batch=3))
    for size in (4, 5):
        tflower.compile(dense(size, batch=1))
    gc.collect()
    weights = np.random.default_rng(0).normal(size=(3, 3))
    np.testing.assert_allclose(first(np.eye(3)), weights.T, 1e-6)


def test_only_recent_shapes_keep_their_code(backend, executables, monkeypatch):
    monkeypatch.setattr(recent, "CAPACITY", 4)
    pick = tflower.compile(LEDGER, backend, exported_names=["pick"])
    for size in [*range(1, 8), 1]:
        assert pick(np.arange(size), size - 1) == size - 1
    gc.collect()
    # In generated code, the second size gets a version for all.
    assert len(executables) == (4 if backend == "interpreter" else 2)


def test_large_weights_take_room_unless_they_are_shared():
    def kept(size, is_shared=False):
        store = recent.Recent()
        for key in range(300):
            store.put(key, key, {0 if is_shared else key: size})
        return len(store.items())

    assert [kept(size) for size in (1000, 100 << 20, 8 << 30)] == [256, 20, 4]
    assert kept(100 << 20, is_shared=True) == 256
