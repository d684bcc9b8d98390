"""One code for symbolic sizes, on each vector unit and at each kind of end, against NumPy."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tflower_compiler import ir, pipeline
from tflower_compiler.core.windows import Window
from tflower_compiler.cpu import targets
from tflower_compiler.expr.size_scopes import Scope
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.tracing import trace_module

UNITS = [targets.AVX512, targets.AVX2, targets.NEON]
on_each_unit = pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)


def noise(shape, dtype=np.float32):
    return np.random.default_rng(0).uniform(-9, 9, shape).astype(dtype)


def compiled(function, types, unit):
    """What runs the code, and the text of its `loops`. A guard would fail the calls."""
    backend, texts = pipeline.CpuBackend(2, replace(targets.host_target(), unit=unit)), {}
    module = trace_module(function, types)
    executable = backend.compile(module, lambda level, x: texts.update({level: ir.print_module(x)}))
    return lambda *arrays: executable.for_shapes([x.shape for x in arrays]).run(arrays, {}), texts[
        "loops"
    ]


def assert_close(results, expected):
    for result, truth in zip(results, expected, strict=True):
        assert result.shape == truth.shape
        np.testing.assert_allclose(result, truth, 0, 1e-5 * abs(truth).max(initial=1))


@on_each_unit
def test_rows_and_vectors_of_any_number(unit):
    weights, scope = noise([24, 48]), Scope()

    def function(x, y):
        turned = hlo.transpose(y, [1, 0])
        centred = y - hlo.reduce("add", y, [1], keep_dims=True)
        flat = abs(hlo.reshape(turned, [y.size]))
        return [hlo.matmul(x, hlo.constant(weights)), hlo.matmul(turned, x), centred, flat]

    rows, columns = scope.symbol(20, 0), scope.symbol(30, 0)
    types = [ir.Type([rows, size], np.float32) for size in (24, columns)]
    run, _ = compiled(function, types, unit)
    for height, width in itertools.product([*range(19), 29], [0, 1, 2, 5, 15, 16, 17, 63, 66, 90]):
        x, y = noise([height, 24]), noise([height, width])
        assert_close(
            run(x, y), [x @ weights, y.T @ x, y - y.sum(1, keepdims=True), abs(y.T).ravel()]
        )


@pytest.mark.parametrize(
    ("unit", "dtype", "groups", "hint"),
    [
        (targets.AVX512, np.float32, 1, 8),
        (targets.NEON, np.float32, 1, 24),
        (targets.AVX512, np.float32, 1, 100),
        (targets.AVX2, np.int8, 1, 100),
        (targets.AVX512, np.int8, 1, 30),
        (targets.AVX2, np.float32, 32, 30),
    ],
    ids=["straddling", "by lines", "Winograd", "Winograd in integers", "integers", "depthwise"],
)
def test_an_image_of_any_size(unit, dtype, groups, hint):
    weights, scope = noise([3, 3, 32 // groups, 32], dtype), Scope()
    total = np.float32 if dtype is np.float32 else np.int32

    def function(x):
        windows = [Window(3, before=1, after=1)] * 2
        return hlo.convolution(x, hlo.constant(weights), windows, None, groups, total)

    shape = [scope.symbol(1, 0), scope.symbol(hint), scope.symbol(hint), 32]
    run, _ = compiled(function, [ir.Type(shape, dtype)], unit)
    dense = np.float64(weights) * (1 if groups == 1 else np.eye(32))
    for size in [(0, 3, 3), (1, 1, 1), (2, 3, 2), (1, 2, 7), (3, 5, 4), (1, 9, 17), (2, 22, 31)]:
        image = noise([*size, 32], dtype)
        if dtype is np.float32:
            image[:, ::7, ::5, 3] = 1e7
        padded = np.pad(np.float64(image), [(0, 0), (1, 1), (1, 1), (0, 0)])
        windows = sliding_window_view(padded, (3, 3), (1, 2))
        truth, scale = (
            np.tensordot(f(windows), f(dense), [(4, 5, 3), (0, 1, 2)]) for f in (np.array, abs)
        )
        [result] = run(image)
        assert result.shape == truth.shape
        assert np.all(abs(result - truth) <= 1e-5 * scale * (dtype is np.float32))


def test_a_cache_of_any_size_is_written_in_place():
    def function(cache, row, position):
        is_due = hlo.equal(hlo.iota(cache.shape, 0, np.int32), position)
        return hlo.select(is_due, hlo.broadcast_to(row, cache.shape), cache)

    shapes = [Scope().symbol(200), 64], [64]
    types = [*(ir.Type(shape, np.float32) for shape in shapes), ir.Type([], np.int32)]
    run, text = compiled(function, types, targets.AVX2)
    assert "unless_same" in text
    for length, position in (1, 0), (9, 8), (9, 9), (300, -1), (300, 77):
        cache, row = noise([length, 64]), noise([64]) + 1
        expected = np.where(np.arange(length)[:, None] == position, row, cache)
        assert_close(run(cache, row, np.array(position, np.int32)), [expected])


@on_each_unit
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.float64])
def test_transposes_of_any_size(unit, dtype):
    scope = Scope()
    types = [
        ir.Type([3, scope.symbol(20, 0), scope.symbol(30, 0)], dtype),
        ir.Type([9, 2, 37], dtype),
    ]
    run, _ = compiled(
        lambda x, y: [hlo.transpose(x, [0, 2, 1]), hlo.transpose(y, [2, 1, 0]) + 1], types, unit
    )
    for height, width in itertools.product([0, 1, 5, 16, 35], [1, 3, 4, 18]):
        x, y = noise([3, height, width], dtype), noise([9, 2, 37], dtype)
        assert_close(run(x, y), [x.swapaxes(1, 2), y.T + 1])


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize("combiner", ["set", "add", "maximum"])
def test_scatters_of_any_number_of_elements(combiner, dtype):
    def function(base, places, updates):
        dimensions = hlo.ScatterDimensions((), [0], (), (), [0], 1)
        return [hlo.scatter(base, hlo.take(places, abs(places)), updates, dimensions, combiner)]

    length = Scope().symbol(100, 1)
    types = [ir.Type([7], dtype), ir.Type([length], np.int32), ir.Type([length], dtype)]
    run, text = compiled(function, types, targets.AVX2)
    assert "ahead" in text
    combine = {"set": lambda _, new: new, "add": np.add, "maximum": np.maximum}[combiner]
    for size in *range(1, 11), 101:
        expected, places, updates = noise(7, dtype), noise(size, np.int32), noise(size, dtype)[::-1]
        for place, update in zip(places.take(abs(places), mode="clip"), updates, strict=True):
            if 0 <= place < 7:
                expected[place] = combine(expected[place], update)
        np.testing.assert_array_equal(run(noise(7, dtype), places, updates.copy())[0], expected)


def test_only_a_kernel_that_takes_a_row_does_not_count_towards_a_poll():
    def skimming(step):
        def function(x):
            return hlo.for_loop(9, [x], lambda n, y: [hlo.with_element_at(y, 0, n, step(n, y))])

        module = trace_module(function, [ir.Type([50_000, 4], np.float32)])
        program = pipeline.lower_to_loops(module, pipeline.CpuBackend(1).target)
        return [op for op in ir.walk(program) if op.name == "loops.dispatch" and op.get("skims")]

    assert len(skimming(lambda n, y: hlo.element_at(y, 0, n + 1))) == 2
    assert len(skimming(lambda n, y: hlo.reduce_max(y, [0], keep_dims=True))) == 1
