"""Scalar operations on a device, against NumPy."""

import functools

import ml_dtypes
import numpy as np
import pytest

from tflower_compiler import expr, ir
from tflower_compiler.core.arithmetic import divide, remainder
from tflower_compiler.expr.scalars import convert
from tflower_compiler.vulkan.definitions import ROUNDED
from tflower_compiler.vulkan.elementary import FUNCTIONS

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2, 3, 2.5, 1e-20, 1e20, -1e30, np.inf, -np.inf, np.nan]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def operations(names):
    return [functools.partial(expr.apply, name) for name in names]


def pairs(random, dtype):
    """Each pair of special values, then ordinary ones."""
    grids = (grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL))
    ordinary = random.standard_normal((2, 4000)) * 10 ** random.uniform(-3, 2, (2, 4000))
    return [np.append(*parts).astype(dtype) for parts in zip(grids, ordinary)]


def hard_angles(random, dtype):
    """Some of every size, and the floats that lie closest to a whole number of quarter turns."""
    sizes = np.ldexp(random.uniform(0.5, 0.99, 2048), np.arange(2048) % np.finfo(dtype).maxexp + 1)
    closest = 16367173 * 2.0**72 if dtype is np.float32 else 6381956970095103 * 2.0**797
    return np.concatenate([sizes, -sizes, np.arange(100) * np.pi / 2, [closest]]).astype(dtype)


def flushed(x):
    """Vulkan lets a device turn subnormal results into zero."""
    return x if x.dtype.kind != "f" else np.where(abs(x) < np.finfo(x.dtype).tiny, 0, x)


def by_definition(name, arrays):
    """What a device whose own operations are `expr.OPERATIONS` makes of float32 operands."""
    index = expr.variable("i", arrays[0].size)
    loads = [expr.load(number, expr.F32, index) for number in range(len(arrays))]

    def expand(node):
        definition = FUNCTIONS[expr.F32].get(node.op)
        return definition(*node.args) if definition else None

    definition = ROUNDED.get(name) or FUNCTIONS[expr.F32][name]
    return expr.evaluate([expr.rewriter(expand)(definition(*loads))], [index], arrays)[0]


def assert_same(actual, expected, name=""):
    np.testing.assert_array_equal(actual, expected, name, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_float_operations(run, random, dtype):
    x, y = pairs(random, dtype)
    names = ["add", "sub", "mul", "div", "rem", "min", "max", "eq", "ne", "lt", "le"]
    for name, result in zip(names, run.each(operations(names), x, y)):
        assert_same(flushed(result), flushed(expr.OPERATIONS[name](x, y)), name)
    names = ["neg", "abs", "floor", "ceil", "round_even", "sqrt"]
    for name, result in zip(names, run.each(operations(names), x)):
        assert_same(result, expr.OPERATIONS[name](x), name)


@pytest.mark.parametrize("name", ["min", "max"])
def test_clamping_to_a_constant(run, name):
    info = np.finfo(np.float32)
    limits = np.float32([0, -0.0, 6, -6, info.max, info.min, np.inf, -np.inf])
    near = [np.nextafter(limits[2:], np.float32(end)) for end in (-np.inf, np.inf)]
    x = np.concatenate([np.float32([*SPECIAL, -np.nan]), limits, *near])
    clamps = [
        lambda a, c=float(limit): expr.apply(name, a, expr.const(c, a.type)) for limit in limits
    ]
    for limit, result in zip(limits, run.each(clamps, x)):
        assert_same(result, expr.OPERATIONS[name](x, limit), str(limit))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_at_every_magnitude(run, dtype):
    x = (2.0 ** np.arange(-2, 56)[:, None] + [-0.75, -0.5, 0, 0.25, 0.5, 1.5]).astype(dtype)
    x = np.append(x, -x)
    names = ["floor", "ceil", "round_even"]
    for name, result in zip(names, run.each(operations(names), x)):
        expected = expr.OPERATIONS[name](x)
        assert_same(result, expected, name)
        assert_same(np.signbit(result), np.signbit(expected), name)


def test_each_operation_rounds_by_itself(run, random):
    functions = [
        lambda a, b: a * b + a,
        lambda a, b: (a + 12582912.0) - 12582912.0,
        lambda a, b: a * 0.0 + (b - b),
        lambda a, b: a / 0.7 + b / 3.0,
        lambda a, b: (a + b) - b,
        lambda a, b: 1 / (a + 0.0),
    ]
    x, y = pairs(random, np.float32)
    for number, result in enumerate(run.each(functions, x, y)):
        assert_same(result, functions[number](x, y), f"function {number}")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_subnormals_count_as_zero_where_the_function_says_so(run, dtype):
    """The expected values are TensorFlow's."""
    run.attributes[ir.FLUSHES_SUBNORMALS] = True
    tiny = np.finfo(dtype).tiny
    cases = [
        (lambda a: a.eq(0), [True, True, True, False]),
        (lambda a: a < 0, [False] * 4),
        (lambda a: a * 0.5 > 0, [False] * 4),
        (lambda a: a * 0.5, [0, 0, 0, 0]),
        (lambda a: a * 2.0**100, [0, 0, 0, tiny * 2.0**100]),
        (lambda a: expr.select(a.eq(0), 0, 1 / a), [0, 0, 0, 1 / tiny]),
        (lambda a: float(tiny) / a, [np.inf, -np.inf, np.inf, 1]),
        (lambda a: expr.apply("floor", a), [0, 0, 0, 0]),
    ]
    x = np.array([tiny / 2, -tiny / 1024, 0, tiny], dtype)
    for number, result in enumerate(run.each([function for function, _ in cases], x)):
        np.testing.assert_array_equal(result, cases[number][1], f"function {number}")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions(run, random, dtype):
    x, y = pairs(random, dtype)
    cases = [
        (["exp", "expm1", "log", "log1p", "tanh", "logistic", "cbrt"], [x]),
        (["sin", "cos", "tan"], [np.append(x, hard_angles(random, dtype))]),
        (["pow", "atan2"], [x, y]),
    ]
    info = np.finfo(dtype)
    for names, arrays in cases:
        for name, result in zip(names, run.each(operations(names), *arrays)):
            exact = expr.OPERATIONS[name](*(array.astype(np.longdouble) for array in arrays))
            allowed = (16 if name == "pow" else 4) * info.eps
            np.testing.assert_allclose(
                result, exact.astype(dtype), allowed, info.tiny, err_msg=name
            )


@pytest.mark.parametrize(("name", "ulps"), [("div", 0), ("atan2", 4), ("log1p", 4)])
def test_a_device_may_divide_by_way_of_a_reciprocal(monkeypatch, random, name, ulps):
    """WGSL promises nothing for a divisor over 2**126, whose reciprocal may become zero."""
    x, y = pairs(random, np.float32)
    x[-4:], y[-4:] = [1e38, 3e38, np.inf, 1e30], [2e38, -1e38, 3e38, 3e38]
    arrays = [x] if name == "log1p" else [x, y]
    expected = flushed(expr.OPERATIONS[name](*np.float64(arrays)).astype(np.float32))
    monkeypatch.setitem(expr.OPERATIONS, "div", lambda a, b: a * flushed(1 / b))
    result = by_definition(name, arrays)
    np.testing.assert_allclose(flushed(result), expected, ulps * np.finfo(np.float32).eps)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "logistic", "sin", "pow"])
def test_a_device_may_round_the_product_of_a_multiply_add(monkeypatch, random, name):
    arrays = pairs(random, np.float32)[: 1 + (name == "pow")]
    expected = expr.OPERATIONS[name](*np.float64(arrays)).astype(np.float32)
    monkeypatch.setitem(expr.OPERATIONS, "fma", lambda a, b, c: a * b + c)
    info = np.finfo(np.float32)
    allowed = (16 if name == "pow" else 4) * info.eps
    np.testing.assert_allclose(by_definition(name, arrays), expected, allowed, info.tiny)


def test_small_whole_powers_are_exact(run):
    base, exponent = np.meshgrid(np.float32(range(-10, 11)), np.float32(range(7)))
    assert_same(run.each(operations(["pow"]), base, exponent), base**exponent)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operations(run, random, dtype):
    info = np.iinfo(dtype)
    x, y = random.integers(info.min, info.max, (2, 203), dtype, endpoint=True)
    x[:3], y[y == 0] = (info.min, info.max, 0), 1
    x[100:] >>= random.integers(0, info.bits, 103, dtype)
    cases = [
        (["add", "sub", "mul", "min", "xor", "lt"], [x, y]),
        (["shl", "shr"], [x, y & dtype(info.bits - 1)]),
        (["neg", "abs", "popcount", "leading_zeros"], [x]),
    ]
    for names, arrays in cases:
        for name, result in zip(names, run.each(operations(names), *arrays)):
            assert_same(result, expr.OPERATIONS[name](*arrays), name)
    for name, result in zip(["div", "rem"], run.each([divide, remainder], x, y)):
        assert_same(result, expr.OPERATIONS[name](x, y), name)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_casts_from_integers(run, random, dtype):
    info = np.iinfo(dtype)
    x = random.integers(info.min, info.max, 64, dtype, endpoint=True)
    targets = [*INTEGERS, bool, np.float32, np.float64]
    casts = [functools.partial(expr.cast, dtype=target) for target in targets]
    for target, result in zip(targets, run.each(casts, x)):
        assert_same(result, x.astype(target), str(target))


@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_a_widened_integer_compares_with_a_constant(run, dtype):
    functions = [lambda a: a < 6, lambda a: a >= 0, lambda a: a > -3, lambda a: a <= 2**40]
    x = np.array([np.iinfo(dtype).min, -3, -1, 0, 5, 6, np.iinfo(dtype).max], dtype)
    results = run.each([lambda a, f=f: f(expr.cast(a, np.int64)) for f in functions], x)
    assert_same(np.array(results), np.array([f(np.int64(x)) for f in functions]))


def test_multiply_high_needs_no_64_bit_types(run, random):
    run.restrict(features=frozenset())
    a = random.integers(-(2**31), 2**31, 5000, np.int32)
    b, nudge = random.integers(0, 2**31, (2, 5000), np.int32)
    a[:2], b[:2], nudge[:2] = (-(2**31), 2**31 - 1), 2**31 - 1, 2**30
    expected = (a.astype(np.int64) * b + nudge) >> 31
    assert_same(run.each(operations(["mul_high"]), a, b, nudge), expected.astype(np.int32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_casts_from_floats(run, random, dtype):
    x = np.append(pairs(random, dtype)[0], [2.0**31, 2.0**63, 65519, 65520, 3e-8, 6e-5])
    x = x.astype(dtype)
    targets = [*INTEGERS, bool, np.float16, ml_dtypes.bfloat16]
    casts = [functools.partial(expr.cast, dtype=target) for target in targets]
    for target, result in zip(targets, run.each(casts, x)):
        expected = convert(x, expr.scalar_of(target))
        assert_same(result.astype(np.float64), expected.astype(np.float64), str(target))


def test_every_half_widens_exactly(run):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_same(run.each([lambda a: expr.cast(a, np.float32)], x), x.astype(np.float32))
