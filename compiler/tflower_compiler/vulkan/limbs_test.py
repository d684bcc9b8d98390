"""64-bit integers on a device that has none, against NumPy."""

import functools

import numpy as np
import pytest

from tflower_compiler import core, expr
from tflower_compiler.core.arithmetic import divide, remainder
from tflower_compiler.expr.scalars import convert

pytestmark = [
    pytest.mark.parametrize("dtype", [np.int64, np.uint64]),
    pytest.mark.parametrize("run", ["gpu"], indirect=True),
]

assert_same = functools.partial(np.testing.assert_array_equal, strict=True)

EDGES = [0, 1, 3, 2**24 + 1, 2**31, 2**32, 2**40 + 2**16, 2**63, 2**63 + 2**39]


@pytest.fixture(autouse=True)
def without_64_bit_types(run):
    run.restrict(features=frozenset())


@pytest.fixture
def pairs(dtype):
    """Each pair of values at and beside an edge, then values of every length."""
    random = np.random.default_rng(0)
    edges = [
        sign * (edge + step) % 2**64 for edge in EDGES for step in (-1, 0, 1) for sign in (1, -1)
    ]
    grids = np.meshgrid(*[np.array(edges, np.uint64).astype(dtype)] * 2)
    values = random.integers(0, 2**64, (2, 20_000), np.uint64).astype(dtype)
    values >>= random.integers(0, 64, values.shape, dtype)
    return [np.append(*parts) for parts in zip(grids, values)]


def test_operations(run, pairs, dtype):
    x, y = pairs
    divisor = np.where((y == 0) | ((x == np.iinfo(dtype).min) & (y == -1)), 1, y)
    cases = {
        "add sub mul min max and or xor eq ne lt le": [x, y],
        "shl shr": [x, y & dtype(63)],
        "neg abs popcount leading_zeros": [x],
    }
    for names, arrays in cases.items():
        functions = [functools.partial(expr.apply, name) for name in names.split()]
        for name, result in zip(names.split(), run.each(functions, *arrays)):
            assert_same(result, expr.OPERATIONS[name](*arrays), name)
    for name, result in zip(["div", "rem"], run.each([divide, remainder], x, divisor)):
        assert_same(result, expr.OPERATIONS[name](x, divisor), name)


def test_operands_that_are_constant_or_short(run, pairs, dtype):
    functions = [
        lambda x, short: (x << 31) ^ (x << 32) ^ (x << 45),
        lambda x, short: (x >> 1) ^ (x >> 32) ^ (x >> 63),
        lambda x, short: x * 0x1_2345_6789 - 2**32,
        lambda x, short: x + short * short,
        lambda x, short: x + short * 2**16 * short,
        lambda x, short: x - (short & 0xFFFF) * 0xFFFF,
    ]
    x, short = pairs[0], pairs[1].astype(np.int16)
    widening = [lambda x, short, f=f: f(x, expr.cast(short, dtype)) for f in functions]
    for number, result in enumerate(run.each(widening, x, short)):
        assert_same(result, functions[number](x, short.astype(dtype)), f"function {number}")


def test_casts(run, pairs, dtype):
    x, others = pairs[0], [bool, np.int8, np.uint16, np.int32, np.uint32, np.float32]
    casts = [functools.partial(expr.cast, dtype=other) for other in others]
    for other, result in zip(others, run.each(casts, x)):
        assert_same(result, x.astype(other), str(other))
    sources = [x.astype(other) for other in others]
    sources.append(np.append(sources[-1] / 3, np.float32([np.nan, np.inf, -np.inf, -0.7, -1e30])))
    widen = functools.partial(expr.cast, dtype=dtype)
    results = run(lambda *arrays: [core.elementwise(widen, array) for array in arrays], *sources)
    for source, result in zip(sources, results):
        assert_same(result, convert(source, expr.scalar_of(dtype)), str(source.dtype))


def test_reductions_and_scatters(run, pairs, dtype):
    def function(x, rows):
        def update(i):
            return core.Update([core.clamped_index(rows[i], 7) // 3], x[i])

        return [
            core.compute([], lambda: expr.reduce("add", x.shape, lambda k: x[k])),
            core.compute([], lambda: expr.reduce("max", x.shape, lambda k: x[k])),
            core.scatter(
                core.constant(np.zeros(3, dtype)), x.shape, update, combine="add", unique=False
            ),
        ]

    x, rows = (values[-3000:] for values in pairs)
    total, largest, sums = run(function, x, rows)
    assert (total, largest) == (x.sum(), x.max())
    assert_same(sums, np.array([x[np.clip(rows, 0, 7) // 3 == n].sum() for n in range(3)]))
