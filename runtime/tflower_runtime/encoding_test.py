"""Values survive an archive, with their types."""

import collections

import numpy as np
import pytest

from tflower_runtime import archive, elements
from tflower_runtime.encoding import Document, Tagged
from tflower_runtime.errors import InvalidModelError, UnsupportedError
from tflower_runtime.native import ALIGNMENT


def encoded(value):
    return b"".join(archive.encode(value))


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 1, 1.0, -0.0, 2**70, 0.1, float("nan"), -float("inf"), 1 - 2j],
        ["", "é\udcff", b"\0\xff", (), (1, (2, [3]))],
        [{"$tuple": [1]}, {b"key": 1, 2: "b"}, {"only": {}}, Tagged("symbol", "main")],
        [np.float32(0.1), np.int64(3), np.bool_(True), np.dtype(np.uint16), elements.STRING],
        collections.namedtuple("Pair", ["low", "high"])(1, (2,)),
    ],
)
def test_python_values(value):
    assert repr(archive.decode(encoded(value))) == repr(value)


@pytest.mark.parametrize("dtype", elements.BY_NAME.values(), ids=list(elements.BY_NAME))
def test_arrays(dtype):
    items = [b"", b"a\0", b"bc", b"\xff", b"d", b""] if dtype == elements.STRING else range(6)
    array = np.array(items, dtype).reshape(2, 3)
    arrays = [array, array.T, array[:0], array[1, 2, ...], np.broadcast_to(array[:, :1], (2, 5))]
    for decoded, original in zip(archive.decode(encoded(arrays)), arrays, strict=True):
        np.testing.assert_array_equal(decoded, original, strict=True)
        if decoded.size and dtype != elements.STRING:
            assert decoded.ctypes.data % ALIGNMENT == 0


def test_repeats_take_no_room():
    weights = np.arange(1000.0)
    content = encoded([weights, weights.copy(), np.broadcast_to(1.0, [1000, 1000])])
    assert len(content) < 1.1 * weights.nbytes


def test_a_document_passes_through():
    document = archive.decode(encoded(Document(lambda: {"a": np.int8([1, 2])})))
    assert archive.decode(encoded(document)).read()["a"].tolist() == [1, 2]


def test_other_objects_are_refused():
    with pytest.raises(UnsupportedError, match="a set cannot be saved"):
        encoded({1})


@pytest.mark.parametrize(
    "fault", [{"range": [64, 4096]}, {"range": [1, 1]}, {"shape": [2]}, {"dtype": "O"}]
)
def test_an_array_that_its_file_does_not_hold(fault):
    sound = {"dtype": "int8", "shape": [1], "range": [64, 1]}
    assert archive.decode(encoded([np.int8([7]), Tagged("array", sound)]))[1] == 7
    with pytest.raises(InvalidModelError, match="does not follow the format"):
        archive.decode(encoded([np.int8([7]), Tagged("array", sound | fault)]))
