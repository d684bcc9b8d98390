"""An input that a .tflite file calls static takes other sizes wherever it does in LiteRT."""

import pickle

import numpy as np
import pytest

import tflower
from tflower._staging import custom_ops
from tflower_tflite import reference
from tflower_tflite.format.writer import ModelWriter, Spec


def dense():
    """As in a converted file, each result declares its shape."""
    model = ModelWriter()
    weights = np.float32([[1, 2, 3], [4, 5, 6]])
    operands = [model.input([1, 3], name="x"), weights, None]
    y = model.op("FULLY_CONNECTED", operands, Spec(shape=[1, 2]), keep_num_dims=True)
    return model.finish(model.op("NEG", [y], Spec(shape=[1, 2])))


def rows(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.fixture(params=["compiled", "interpreted", "saved", "cached"])
def module(request, tmp_path, monkeypatch):
    if request.param == "cached":
        monkeypatch.setenv("TFLOWER_CACHE", str(tmp_path))
        tflower.compile(dense())
    module = tflower.compile(dense(), "interpreter" if request.param == "interpreted" else "cpu")
    return pickle.loads(pickle.dumps(module)) if request.param == "saved" else module


def test_it_runs_what_litert_runs_and_names_the_cause_of_the_rest(module):
    for count in (4, 1, 0, 19):
        x = rows(count, 3)
        np.testing.assert_array_equal(module(x), reference.load(dense())(x), strict=True)
        with pytest.raises(tflower.InputError, match=r"'x' .* got float32\[2, 6\].*fully_conn"):
            module(rows(2, 6))
    with pytest.raises(tflower.UnsupportedError, match="LiteRT cannot run"):
        reference.load(dense())(rows(2, 6))
    with pytest.raises(tflower.InputError, match=r"must be float32\[1, 3\], but got float32\[3\]"):
        module(rows(3))


def test_a_misfit_that_shows_only_in_core_is_the_calls_fault_too():
    model = ModelWriter()
    options = {"offset_dims": [0], "start_index_map": [0], "slice_sizes": [3]}
    module = tflower.compile(
        model.finish(model.op("STABLEHLO_GATHER", [model.input([4]), [0]], **options))
    )
    np.testing.assert_array_equal(module(rows(5)), rows(3))
    with pytest.raises(tflower.InputError, match=r"got float32\[2\].*does not fit"):
        module(rows(2))


def test_a_shape_that_the_file_declares_is_not_taken_on_trust(monkeypatch):
    monkeypatch.setattr(custom_ops, "_FUNCTIONS", {})
    tflower.custom_op("Twice")(lambda x: np.concatenate([x, x]))
    model = ModelWriter()
    doubled = model.op("CUSTOM:Twice", [model.input([2])], Spec(shape=[4]))
    shape = model.op("SHAPE", [doubled], np.int32, out_type=np.int32)
    module = tflower.compile(model.finish(shape))
    assert [module(rows(count)).item() for count in (2, 3, 5, 2)] == [4, 6, 10, 4]
