"""Elementary functions in generated code, against NumPy in a wider type."""

import numpy as np
import pytest

from tflower_compiler import ir, pipeline
from tflower_compiler.cpu import targets
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.tracing import trace_module

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, 1, -1, 1e-30, 3e38, 2**17, 2**24, np.inf, -np.inf, np.nan]
TRUTHS = {
    hlo.sine: np.sin,
    hlo.cosine: np.cos,
    hlo.tan: np.tan,
    hlo.exponential: np.exp,
    hlo.exponential_minus_one: np.expm1,
    hlo.tanh: np.tanh,
    hlo.log: np.log,
    hlo.log_plus_one: np.log1p,
}


def run(function, *arrays, target=None):
    backend = pipeline.CpuBackend(1, target or targets.host_target())
    return backend.compile(trace_module(function, list(map(ir.Type.of, arrays)))).run(arrays, {})


def samples(dtype):
    """All magnitudes in turn, the usual range, neighbours of quarter turns, and special values."""
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    patterns = np.arange(50_001, dtype=bits) * (np.iinfo(bits).max // 50_001)
    turns = np.arange(90_000) * (np.pi / 2)
    parts = patterns.view(dtype), np.linspace(-750, 750, 50_001), turns, turns * 129, SPECIAL
    return np.concatenate(parts, dtype=dtype)


def assert_within_four_ulp(result, truth, *inputs):
    expected = truth(*map(np.longdouble, inputs)).astype(result.dtype)
    limits = np.finfo(result.dtype)
    np.testing.assert_allclose(result, expected, 4 * limits.eps, limits.smallest_subnormal)
    is_zero = expected == 0
    np.testing.assert_array_equal(np.signbit(result[is_zero]), np.signbit(expected[is_zero]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cpu", ["host", "baseline"])
def test_any_argument(dtype, cpu):
    """The oldest x86-64 has no fused multiply-add."""
    x, host = samples(dtype), targets.host_target()
    target = host if cpu == "host" else targets.target_for(host.triple, None)
    results = run(lambda x: [function(x) for function in TRUTHS], x, target=target)
    for result, truth in zip(results, TRUTHS.values(), strict=True):
        assert_within_four_ulp(result, truth, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_angle_of_any_point(dtype):
    values = np.concatenate([samples(dtype)[:100_000:251], SPECIAL], dtype=dtype)
    y, x = np.meshgrid(values, values)
    assert_within_four_ulp(*run(hlo.atan2, y, x), np.arctan2, y, x)


def test_huge_angles_in_sums_scalars_and_products():
    def function(x, scalar, weights):
        rows = hlo.reduce_sum(hlo.sine(x) * hlo.cosine(scalar), [1])
        return [rows, hlo.tan(scalar), hlo.cosine(hlo.matmul(x, weights))]

    x = np.geomspace(1, 1e9, 37 * 40, dtype=np.float32).reshape(37, 40)
    scalar, weights = np.array(1e20, np.float32), np.eye(40, dtype=np.float32)
    truths = np.sin(x).sum(1) * np.cos(scalar), np.tan(scalar), np.cos(x)
    for result, truth in zip(run(function, x, scalar, weights), truths, strict=True):
        np.testing.assert_allclose(result, truth, 1e-5, 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_chain(dtype):
    def chain(x, atan2):
        for _ in range(14):
            x = atan2(x, 0.9)
        return x

    x = np.linspace(-2, 2, 40, dtype=dtype)
    [result] = run(lambda x: hlo.reduce_max(chain(x, hlo.atan2), [0]), x)
    np.testing.assert_allclose(result, chain(x, np.arctan2).max(), 1e-5)
