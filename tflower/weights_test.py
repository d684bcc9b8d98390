"""A module holds, hashes and packs each weight once, however many shapes it has code for."""

import copy

import numpy as np
import pytest

import tflower
from tflower_compiler import pipeline
from tflower_compiler.ir import weights
from tflower_tflite.format.writer import ModelWriter

SIZE = 192
RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.normal(size=(SIZE, SIZE)).astype(np.float32)
ROWS = RANDOM.normal(size=(40, SIZE)).astype(np.float32)


def layer():
    model = ModelWriter()
    return model.finish(model.op("FULLY_CONNECTED", [model.input([-1, SIZE]), MATRIX]))


def check(module, count, matrix=MATRIX):
    np.testing.assert_allclose(module(ROWS[:count]), ROWS[:count] @ matrix.T, atol=1e-4)


def spy(monkeypatch, owner, name, describe):
    seen, original = [], getattr(owner, name)

    def record(*arguments):
        result = original(*arguments)
        seen.append(describe(result, *arguments))
        return result

    monkeypatch.setattr(owner, name, record)
    return seen


@pytest.fixture
def programs(monkeypatch):
    """Those that have been generated."""
    return spy(monkeypatch, pipeline, "native_program", lambda program, *_: program)


@pytest.fixture
def made(monkeypatch):
    """The names of the weights that have been computed or read."""
    return spy(monkeypatch, weights.Weight, "contents", lambda _, weight: weight.name)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFLOWER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_new_shape_neither_packs_nor_hashes(cache, programs, made, monkeypatch):
    module = tflower.compile(layer())
    check(module, 1)
    made.clear()
    hashed = spy(monkeypatch, weights, "_digest", lambda _, kind, content: content.size)
    for count in (2, 7, 40):
        check(module, count)
    assert not made and max(hashed) < MATRIX.nbytes / 100
    assert len({form.ctypes.data for one in programs for form in one.weights.values()}) == 1


def test_a_device_gets_each_weight_once_for_all_shapes_and_copies(made):
    module = tflower.compile(layer(), "vulkan")
    check(module, 1)
    assert made
    made.clear()
    for count in (2, 7, 40):
        check(copy.deepcopy(module), count)
    assert not made


def test_a_file_holds_each_form_once_and_lends_it_to_new_shapes(tmp_path, made):
    module = tflower.compile(layer())
    for count in (1, 3, 12):
        check(module, count)
    module.save(tmp_path / "file")
    assert (tmp_path / "file").stat().st_size < 2.5 * MATRIX.nbytes
    made.clear()
    loaded = tflower.load(tmp_path / "file")
    for count in (3, 5):
        check(loaded, count)
    assert not made


def test_the_cache_holds_each_form_once_and_may_lose_it(cache, programs):
    def serve():
        module = tflower.compile(layer())
        for count in (2, 9):
            check(module, count)
        return len(programs)

    assert serve() == serve() == 2
    # The model's own entry has no weights.
    [form] = [entry for entry in cache.iterdir() if entry.stat().st_size > MATRIX.nbytes]
    form.unlink()
    assert serve() == serve() == 3


def test_weights_that_differ_in_one_element_stay_apart():
    model, other = ModelWriter(), MATRIX.copy()
    other[100, 100] += 1
    x = model.input([4, SIZE])
    content = model.finish(*(model.op("FULLY_CONNECTED", [x, one]) for one in (MATRIX, other)))
    expected = [ROWS[:4] @ MATRIX.T, ROWS[:4] @ other.T]
    np.testing.assert_allclose(tflower.compile(content)(ROWS[:4]), expected, atol=1e-4)
