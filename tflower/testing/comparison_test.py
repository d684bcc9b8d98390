"""What counts as equal."""

from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest

from tflower._comparison import Tolerance
from tflower.testing import ndarange, set_random_seed, uniform
from tflower.testing.comparison import compare

LOOSE = Tolerance(rtol=1e-2, atol=1e-3)
INF, NAN = np.inf, np.nan
X = np.float32([1, 2])


def problems(expected, actual, tolerance=LOOSE):
    verdicts = compare(expected, actual, tolerance)
    return [f"{verdict.output} {verdict.problem}" for verdict in verdicts if verdict.problem]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.complex64])
def test_floats_within_the_tolerance_and_equal_special_values_match(dtype):
    expected = np.array([100, 0, NAN, INF, -INF]).astype(dtype)
    assert problems(expected, np.array([100.5, 9e-4, NAN, INF, -INF]).astype(dtype)) == []
    assert problems(expected, np.array([102, 0, NAN, INF, -INF]).astype(dtype)) != []


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (1.0, NAN),
        (NAN, 1.0),
        (INF, -INF),
        (INF, 1e300),
        (1.0, INF),
        (0.0, 2e-3),
        (1j, -1j),
        (1000, 1001),
        (2**62, 2**62 + 1),
        (np.int8(127), np.int8(-128)),
        (np.uint8(0), np.uint8(1)),
        (True, False),
        (b"a\0", b"a"),
    ],
)
def test_values_that_differ(expected, actual):
    [problem] = problems(expected, actual)
    assert "1 of 1 elements differ" in problem


def test_the_message_has_the_count_the_worst_index_and_both_values():
    expected = np.float32([[1000, 1], [1, 1]])
    actual = np.float32([[1009, 1.5], [3, 1]])
    assert problems({"y": [expected]}, {"y": [actual]}) == [
        "['y'][0] 2 of 4 elements differ; the worst is at [1, 0]: expected 1.0, but got 3.0"
    ]


def test_a_fraction_of_the_largest_value_ignores_infinities():
    tolerance = Tolerance(of_largest=1e-2)
    assert problems(np.array([100, 0, INF]), np.array([100, 0.9, INF]), tolerance) == []
    assert problems(np.array([100, 0, INF]), np.array([100, 1.1, INF]), tolerance) != []


@pytest.mark.parametrize(
    ("expected", "actual", "message"),
    [
        (X, X[None], "the shape (2,), but got (1, 2)"),
        (np.zeros((0, 2)), np.zeros((0, 3)), "the shape (0, 2), but got (0, 3)"),
        (X, X.astype(np.float64), "the type float32, but got float64"),
        (X, [X], "an array, but got a list of 1"),
        ((X, X), [X, X], "a tuple of 2, but got a list of 2"),
        ([X], [X, X], "a list of 1, but got a list of 2"),
        ({"a": X}, {"b": X}, "the keys ['a'], but got a dict with the keys ['b']"),
        (None, X, "None, but got an array"),
        (namedtuple("Pair", "a b")(X, X), (X, X), "the fields ['a', 'b'], but got a tuple"),
    ],
)
def test_shapes_types_and_structures_that_differ(expected, actual, message):
    [problem] = problems(expected, actual)
    assert message in problem


def test_generated_inputs():
    set_random_seed(1)
    first = uniform([100])
    set_random_seed(1)
    np.testing.assert_array_equal(uniform([100]), first, strict=True)
    assert first.dtype == np.float32 and -1 <= first.min() < -0.5 < 0.5 < first.max() <= 1
    assert set(uniform([100], np.int8, -2, 2).tolist()) == {-2, -1, 0, 1, 2}
    assert set(uniform([100], bool).tolist()) == {False, True}
    assert isinstance(uniform([]), np.ndarray)
    np.testing.assert_array_equal(ndarange([2, 1], np.int32), np.int32([[0], [1]]), strict=True)
