"""Each routine, at each kind of size, against NumPy and StableHLO."""

import itertools
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from tflower_compiler import ir, pipeline
from tflower_compiler.core.interpreter import Interpreter
from tflower_compiler.cpu import targets
from tflower_compiler.expr.size_scopes import Scope
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.tracing import trace_module
from tflower_runtime.errors import InvalidModelError

UNITS = [targets.AVX512, targets.AVX2, targets.NEON]
on_each_unit = pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def for_any_size(function, types, unit):
    backend = pipeline.CpuBackend(2, replace(targets.host_target(), unit=unit))
    executable = backend.compile(trace_module(function, types))
    return lambda *arrays: executable.for_shapes([x.shape for x in arrays]).run(arrays, {})


def three_ways(function, *arrays):
    """The results of the loops, of the definitions in `core`, and of the expansions."""
    module = trace_module(function, list(map(ir.Type.of, arrays)))
    defined = Interpreter(pipeline.entry_function(pipeline.lower_to_core(module, True)))
    backends = pipeline.CpuBackend(2), pipeline.InterpreterBackend()
    native, expanded = (backend.compile(module) for backend in backends)
    return [executable.run(arrays, {}) for executable in (native, defined, expanded)]


def assert_equal(results, expected):
    for result, truth in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, truth)


def largest(keys, k):
    return np.argsort(~keys, kind="stable")[..., :k]


def rows_of_each_kind(random, length, dtype):
    limits = np.iinfo(dtype)
    spread = random.integers(limits.min, limits.max, length, dtype, endpoint=True)
    rising, runs = np.sort(spread), map(np.sort, np.array_split(spread // 64, 2))
    ends = np.where(spread & 1, dtype(limits.min), dtype(limits.max))
    return np.stack([spread, spread % 3, rising, rising[::-1], ~np.hstack([*runs]), ends])


@on_each_unit
def test_the_largest_of_any_number(random, unit):
    scope = Scope()
    rows, length, k = (scope.symbol(hint, 0) for hint in (6, 500, 20))
    types = [ir.Type(shape, np.int32) for shape in ([rows, length], [k])]
    run = for_any_size(lambda keys, _: hlo.positions_of_largest(keys, k), types, unit)
    for size in [0, 1, 2, 15, 17, 48, 49, 64, 65, 129, 1000, 5003]:
        keys = np.tile(rows_of_each_kind(random, size, np.int32), (3, 1))
        for count, height in itertools.product([0, 1, 16, 17, 300, size], [0, 1, 6, 17]):
            count = min(count, size)
            [best] = run(keys[:height], np.zeros(count, np.int32))
            np.testing.assert_array_equal(best, largest(keys[:height], count))


@pytest.mark.parametrize(
    ("dtype", "length", "k"),
    [(np.int64, 20_000, 20_000), (np.int8, 700, 40), (np.uint64, 999, 3), (np.uint16, 5, 5)],
)
def test_the_largest_of_each_type(random, dtype, length, k):
    keys = rows_of_each_kind(random, length, dtype)
    for results in three_ways(lambda x: hlo.positions_of_largest(x, k), keys):
        assert_equal(results, [largest(keys, k)])


def by_logic(a, b, c, d):
    return (c > d) | (hlo.equal(d, c) & (b > a))


def by_choice(a, b, c, d):
    return hlo.select(hlo.not_equal(c, d), ~(c <= d), a < b)


def by_difference(a, b, c, d):
    return hlo.select(hlo.equal(c, d), a - b < 0, c > d)


@pytest.mark.parametrize("precedes", [by_logic, by_choice, by_difference])
def test_only_a_comparator_of_keys_becomes_a_routine(random, precedes):
    minor = random.choice(np.float32([-2, -0.0, 0, 1]), [2, 300])
    major = random.integers(-2, 2, minor.shape, np.int32)
    module = trace_module(lambda *x: hlo.sort(x, precedes), [*map(ir.Type.of, (minor, major))])
    text = ir.print_module(pipeline.lower_to_core(module, with_routines=True))
    assert text.count("core.top_k") == (0 if precedes is by_difference else 2)
    order = np.lexsort([minor, -major])
    results = pipeline.CpuBackend(1).compile(module).run([minor, major], {})
    for result, x in zip(results, (minor, major), strict=True):
        assert result.tobytes() == np.take_along_axis(x, order, 1).tobytes()


@on_each_unit
def test_scans_of_any_length(random, unit):
    def function(x):
        return [hlo.cumulative("add", x, 1), hlo.cumulative("maximum", x, 0, reverse=True)]

    scope = Scope()
    run = for_any_size(function, [ir.Type([scope.symbol(50, 0) for _ in "ab"], np.float32)], unit)
    for shape in itertools.product([0, 1, 13, 70], repeat=2):
        x = random.standard_normal(shape, np.float32)
        assert_equal(
            run(x), [np.float32(x.cumsum(1, np.float64)), np.maximum.accumulate(x[::-1])[::-1]]
        )


@pytest.mark.parametrize(
    ("combiner", "function", "dtype", "columns"),
    [
        ("add", np.add, np.int32, 67),
        ("multiply", np.multiply, np.int8, 3),
        ("xor", np.logical_xor, bool, 1),
        ("minimum", np.minimum, ml_dtypes.bfloat16, 21),
    ],
)
def test_scans_of_each_type(random, combiner, function, dtype, columns):
    x = random.integers(-3, 9, [3, 40, columns]).astype(dtype)
    for results in three_ways(lambda x: hlo.cumulative(combiner, x, 1), x):
        assert_equal(results, [function.accumulate(x, 1, dtype)])


def test_the_true_among_any_number(random):
    type_ = ir.Type([Scope().symbol(500, 0)], bool)
    run = for_any_size(hlo.positions_of_true, [type_], targets.NEON)
    for size, share in itertools.product([0, 1, 17, 1023, 1024, 2999], [0, 0.02, 0.5, 1]):
        mask = random.random(size) < share
        others = three_ways(hlo.positions_of_true, mask) if (size, share) == (2999, 0.5) else []
        for [positions] in [run(mask), *others]:
            np.testing.assert_array_equal(positions[: mask.sum()], np.flatnonzero(mask))


def test_swaps_of_any_number(random):
    run = for_any_size(hlo.after_swaps, [ir.Type([Scope().symbol(50, 0)], np.int32)], targets.AVX2)
    for size in 0, 1, 2, 500:
        partners, held = random.integers(np.arange(size), size).astype(np.int32), np.arange(size)
        for place, partner in enumerate(partners):
            held[[place, partner]] = held[[partner, place]]
        for results in [run(partners), *(three_ways(hlo.after_swaps, partners) if size else ())]:
            assert_equal(results, [held])


@pytest.mark.parametrize("usual_count", [3, 500])
def test_sums_of_any_segments(random, usual_count):
    scope, unit = Scope(), targets.AVX2
    length, count = scope.symbol(901, 0), scope.symbol(usual_count, 0)
    types = [ir.Type([length, 1], np.float32), *(ir.Type([n], np.int64) for n in (length, count))]
    run = for_any_size(lambda x, ids, like: hlo.sum_segments(x, ids, like.size), types, unit)
    for size, segments in itertools.product([0, 1, 7, 1001], [0, 1, 40]):
        x, ids = random.random([size, 1], np.float32), random.integers(-2, segments + 2, size)
        ids[:1] = 2**32
        expected = [x[ids == segment].sum(0, np.float64) for segment in range(segments)]
        [sums] = run(x, ids, np.arange(segments))
        np.testing.assert_allclose(sums, np.reshape(expected, [segments, 1]), 1e-7)


def firsts(rows):
    seen = {}
    return [seen.setdefault(row.tobytes(), number) for number, row in enumerate(rows)]


def test_equal_rows_of_any_number(random):
    scope = Scope()
    type_ = ir.Type([scope.symbol(500, 0), scope.symbol(3, 0)], np.int64)
    run = for_any_size(hlo.first_equal, [type_], targets.AVX2)
    for count, width, kinds in itertools.product([0, 1, 2, 9, 3000], [0, 1, 3], [2, 2000]):
        rows = random.integers(kinds, size=[count, width]) << 40
        assert_equal(run(rows), [firsts(rows)])


def test_equal_rows_each_way(random):
    rows = random.integers(-9, 9, [400, 2], np.int8)
    for results in three_ways(hlo.first_equal, rows):
        assert_equal(results, [firsts(rows)])


def scene(random, size, sets=1, dtype=np.float32):
    """Boxes, some of them flipped or flat, and scores with ties, NaN and both zeros."""
    corners = random.integers(0, 12, [2, sets, size, 2])
    boxes = np.concatenate([corners, corners + random.integers(-2, 9, corners.shape)], 3)
    scores = random.choice([np.nan, -0.0, -np.inf, *np.arange(-4, 60) / 8], [2, 3, size])
    return boxes.astype(dtype), scores.astype(dtype)


def suppression(count, *limits):
    def function(boxes, scores):
        return hlo.suppress(boxes, scores, count, *(hlo.constant(x, scores.dtype) for x in limits))

    return function


@pytest.mark.parametrize(
    ("size", "sets", "dtype", "limits"),
    [
        (4200, 1, np.float32, (0.3, -1)),
        (70, 3, np.float16, (0.5, 5)),
        (150, 1, np.float32, (0.8, 0.5, -2)),
        (1, 1, np.float64, (0.5, -1, 0)),
    ],
)
def test_suppression_each_way(random, size, sets, dtype, limits):
    *others, expected = three_ways(suppression(40, *limits), *scene(random, size, sets, dtype))
    assert expected[2].max() > size // 10 or expected[2].max() == 40
    for positions, scores, counts in others:
        assert_equal([positions, counts], expected[::2])
        np.testing.assert_allclose(scores, expected[1], 1e-5)


@on_each_unit
def test_suppression_of_any_number(random, unit):
    size, function = Scope().symbol(100, 0), suppression(20, 0.2, 0)
    types = [ir.Type(shape, np.float32) for shape in ([2, 1, size, 4], [2, 3, size])]
    run = for_any_size(function, types, unit)
    for count in [0, 1, 15, 65, 270_000]:
        arrays = scene(random, count)
        if count > 100:
            # The boxes that are left to beat lie on either side of the last level's first entry.
            arrays[1][..., 100:-100] = 0
        module = trace_module(function, list(map(ir.Type.of, arrays)))
        defined = Interpreter(pipeline.entry_function(pipeline.lower_to_core(module, True)))
        assert_equal(run(*arrays), defined.run(arrays, {}))


def hessenberg_planes(random, size):
    """A random matrix, a cycle and zeros, each with the identity."""
    planes = np.zeros([3, 4, size, size], np.float32)
    planes[0, :2] = np.triu(random.uniform(-1, 1, [2, size, size]), -1)
    planes[1, 0], planes[:, 2] = np.roll(np.eye(size), 1, 0), np.eye(size)
    return planes


def assert_schur_form(planes, result):
    h, _, t, adjoint = (x[:, n] + 1j * x[:, n + 1] for x in (planes, result) for n in (0, 2))
    np.testing.assert_array_equal(t, np.triu(t))
    np.testing.assert_allclose(adjoint.conj().mT @ t @ adjoint, h, atol=2e-5)
    np.testing.assert_allclose(adjoint.conj().mT @ adjoint - np.eye(h.shape[-1]), 0, atol=2e-5)


def test_the_schur_form_each_way(random):
    planes = hessenberg_planes(random, 5)
    for [result] in three_ways(hlo.schur_of_hessenberg, planes):
        assert_schur_form(planes, result)


@on_each_unit
def test_the_schur_form_of_any_size(random, unit):
    size = Scope().symbol(20, 1)
    run = for_any_size(hlo.schur_of_hessenberg, [ir.Type([3, 4, size, size], np.float32)], unit)
    for planes in (hessenberg_planes(random, count) for count in (1, 2, 16, 17, 33)):
        assert_schur_form(planes, *run(planes))


def test_the_loops_are_proved_to_stay_inside_as_text_too(random):
    def function(boxes, scores):
        keys = hlo.convert(hlo.reshape(boxes, [300, 4]), np.int32)
        ranks = hlo.positions_of_largest(hlo.transpose(keys, [1, 0]), 99)
        firsts = hlo.cumulative("add", hlo.first_equal(keys), 0)
        found = hlo.slice_axis(hlo.positions_of_true(firsts > 9), 0, 0, 99)
        return [ranks, found, *suppression(9, 0.5, 0, -1)(boxes, scores)]

    arrays, backend = scene(random, 150), pipeline.CpuBackend(1)
    module = trace_module(function, list(map(ir.Type.of, arrays)))
    text = ir.print_module(pipeline.lower_to_loops(module, backend.target))
    expected = pipeline.InterpreterBackend().compile(module).run(arrays, {})
    for result, truth in zip(backend.compile(ir.parse_module(text)).run(arrays, {}), expected):
        np.testing.assert_allclose(result, truth, 1e-5)


def test_a_routine_of_the_wrong_types_is_refused():
    module = ir.parse_module("""
        func.func @main(%x: tensor<2x9xi32>) -> tensor<3x4xi32> {
          %y = "core.top_k"(%x) : (tensor<2x9xi32>) -> tensor<3x4xi32>
          return %y : tensor<3x4xi32>
        }""")
    with pytest.raises(InvalidModelError, match="it cannot take"):
        pipeline.CpuBackend(1).compile(module)
