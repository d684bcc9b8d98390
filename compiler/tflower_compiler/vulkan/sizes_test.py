"""One program with symbolic sizes at several of their values, against NumPy."""

import functools
import operator

import numpy as np
import pytest

from tflower_compiler import core, expr, ir
from tflower_compiler.expr.size_scopes import Scope
from tflower_compiler.loops import program
from tflower_compiler.vulkan.targets import GPU, Processor
from tflower_runtime.errors import UnsupportedError
from tflower_runtime.vulkan.program import Pace


def whole_numbers(*shape, dtype=np.float32):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(dtype)


def results(code, *arrays):
    return code.for_shapes([array.shape for array in arrays]).run(arrays, {})


def f32(*shape):
    return ir.Type(shape, np.dtype(np.float32))


def matmul(a, b):
    def element(row, column):
        return expr.reduce(expr.CONTRACT, [a.shape[1]], lambda k: a[row, k] * b[k, column])

    return core.compute([a.shape[0], b.shape[1]], element)


def row_sums(x):
    return core.compute([x.shape[0]], lambda i: expr.reduce("add", [x.shape[1]], lambda k: x[i, k]))


def test_product_of_any_rows_depth_and_columns(run):
    scope = Scope()
    rows, depth, columns = (scope.symbol(hint, low=0) for hint in (70, 71, 72))
    code = run.general(matmul, f32(rows, depth), f32(depth, columns))
    for m, k, n in (1, 1, 1), (37, 1100, 9), (0, 3, 2), (5, 0, 19):
        a, b = whole_numbers(m, k), whole_numbers(k, n)
        np.testing.assert_array_equal(results(code, a, b)[0], a @ b, strict=True)


def test_product_of_any_rows_through_workgroup_memory(run):
    run.restrict(processor=Processor("small", 256, GPU.workgroup_size, is_software=False))
    b = whole_numbers(64, 68)
    code = run.general(lambda a: matmul(a, core.constant(b)), f32(Scope().symbol(130), 64))
    for a in whole_numbers(1, 64), whole_numbers(129, 64):
        np.testing.assert_array_equal(results(code, a)[0], a @ b, strict=True)


@pytest.mark.parametrize(("work", "columns"), [(1, 65535), (1 << 21, 3)])
def test_a_product_in_slices(run, work, columns):
    run.restrict(pace=Pace(work, workgroups=1), workgroups_per_dimension=columns)
    b = whole_numbers(64, 68)
    code = run.general(lambda a: matmul(a, core.constant(b)), f32(Scope().symbol(130), 64))
    for a in whole_numbers(1, 64), whole_numbers(700, 64), whole_numbers(2, 64):
        np.testing.assert_array_equal(results(code, a)[0], a @ b, strict=True)
    a = whole_numbers(500, 64)
    np.testing.assert_array_equal(run(matmul, a, b), a @ b, strict=True)


@pytest.mark.parametrize(("length", "dispatches"), [(1 << 19, 1), (1 << 22, 3)])
def test_no_invocation_loops_for_millions_of_steps(run, length, dispatches):
    device, rows = run.backend.device, np.broadcast_to(np.float32(1), (65, length))
    if device.target.is_old_lavapipe:
        pytest.skip("it has a lower limit")
    lowered = device.schedule(device.optimize(run.module(row_sums, [rows])))
    assert sum(op.name == program.DISPATCH for op in ir.walk(lowered)) == dispatches


def test_a_sum_is_split_once_it_is_long(run):
    short, long = (run.general(row_sums, f32(2, Scope().symbol(n))) for n in (300, 20_000))
    assert short.for_shapes([(2, 20_000)]) is None
    for code, length in (short, 1), (short, 5001), (long, 3), (long, 70_001):
        x = whole_numbers(2, length)
        np.testing.assert_array_equal(results(code, x)[0], x.sum(1), strict=True)


def test_bytes_at_divided_indices_in_rows_of_workgroups(run):
    run.restrict(workgroups_per_dimension=7)
    length = Scope().symbol(9)

    def rolled(x):
        return core.compute(x.shape, lambda i, j: x[(i - 5) % length, (j - length) % 3])

    code = run.general(rolled, ir.Type([length, 3], np.dtype(np.int8)))
    for rows in 1, 2, 1001:
        x = whole_numbers(rows, 3, dtype=np.int8)
        np.testing.assert_array_equal(results(code, x)[0], np.roll(x, (5, rows), (0, 1)))


def test_more_operands_than_bindings(run):
    run.restrict(bindings=4)

    def total(*xs):
        return core.elementwise(lambda *x: functools.reduce(operator.add, x), *xs)

    code = run.general(total, *[f32(Scope().symbol(9))] * 5)
    for length in 1, 70:
        xs = list(whole_numbers(5, length))
        np.testing.assert_array_equal(results(code, *xs)[0], sum(xs))


def test_the_size_of_a_binding_is_a_guard(run):
    run.restrict(binding_bytes=1024)
    code = run.general(row_sums, f32(Scope().symbol(9), 4))
    assert code.for_shapes([(64, 4)]) and not code.for_shapes([(65, 4)])
    with pytest.raises(UnsupportedError, match="several bindings"):
        run.general(row_sums, f32(Scope().symbol(65), 4))


def test_the_width_of_an_index_is_a_guard(run):
    def stretched(x):
        [length] = x.shape
        return core.compute(x.shape, lambda i: x[i * (length - 1) // (length + 1)])

    code = run.general(stretched, f32(Scope().symbol(9)))
    x = whole_numbers(40_000)
    np.testing.assert_array_equal(results(code, x)[0], x[np.arange(40_000) * 39_999 // 40_001])
    assert code.for_shapes([(50_000,)]) is None


def test_wide_indices_into_a_product_of_sizes(run):
    def taken(x, at):
        return core.compute([4], lambda i: x.flat(core.clamped_index(at[i], x.size - 1)))

    scope, at = Scope(), np.int64([-(2**40), 7, 2**32 + 1, 2**62])
    code = run.general(taken, f32(scope.symbol(5), scope.symbol(6)), ir.Type.of(at))
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_array_equal(results(code, x, at)[0], x.take(at, mode="clip"))


def test_the_length_of_loops_is_a_guard(run):
    run.restrict(loop_iterations=1000)
    code = run.general(row_sums, f32(100, Scope().symbol(9)))
    assert code.for_shapes([(100, 100)]) and not code.for_shapes([(100, 4000)])
