"""The forms that an export takes must mean what the ops do."""

import numpy as np
import pytest

from tflower_compiler import ir, pipeline
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.export import export_module
from tflower_compiler.stablehlo.tracing import trace_module

SIZES = [0, 1e-6, 0.5, 1, 2, 3, 2**24 - 1, 1e30, np.inf]
VALUES = np.float32([*SIZES, *(-float(size) for size in SIZES), np.nan])


def run_export(function, *arrays):
    text = export_module(trace_module(function, list(map(ir.Type.of, arrays))))
    [result] = pipeline.InterpreterBackend().compile(ir.parse_module(text)).run(arrays, {})
    return result


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (hlo.power, np.power),
        (hlo.atan2, np.arctan2),
        (lambda x, _: hlo.sine(x), lambda x, _: np.sin(x)),
        (lambda x, _: hlo.tan(x), lambda x, _: np.tan(x)),
    ],
)
def test_signs_and_special_values(function, reference):
    x, y = np.meshgrid(VALUES, VALUES)
    with np.errstate(all="ignore"):
        expected = reference(x, y)
    actual, is_number = run_export(function, x, y), ~np.isnan(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-37)
    np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


def test_a_scatter_drops_what_falls_outside():
    dimensions = hlo.ScatterDimensions((1,), (0,), (), (), (0, 1), 1)
    starts = np.int32([[0, -1], [1, 2], [2, 0], [-1, 0], [1, 2**31 - 1], [0, -9]])
    updates = np.arange(1, 13, dtype=np.int32).reshape(6, 2)

    def scatter(*operands):
        return hlo.scatter(*operands, dimensions, "add")

    result = run_export(scatter, np.full([2, 3], 100, np.int32), starts, updates)
    assert result.tolist() == [[102, 100, 100], [100, 100, 103]]
