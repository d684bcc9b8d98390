"""The calling convention and the thread pool, with programs from the compiler."""

import gc
import os
import time

import numpy as np
import pytest

from tflower_compiler import ir, pipeline
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.tracing import trace_module

MATRIX = np.random.default_rng(0).integers(-4, 4, (160, 160)).astype(np.float32)


def compiled(function, array, threads):
    return pipeline.CpuBackend(threads).compile(trace_module(function, [ir.Type.of(array)]))


def square(threads):
    return compiled(lambda x: hlo.matmul(x, x), MATRIX, threads)


def thread_count():
    return len(os.listdir("/proc/self/task"))


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_every_task_runs_once_on_any_number_of_threads(threads):
    executable = square(threads)
    for scale in range(300):
        np.testing.assert_array_equal(
            executable.run([MATRIX * (scale % 5)], {})[0], MATRIX @ MATRIX * (scale % 5) ** 2
        )


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_a_loop_over_large_weights_is_right_in_both_directions(threads):
    random, row = np.random.default_rng(0), np.float32([range(600)])
    weights = np.float32(random.permutation(np.eye(600)) + random.uniform(0, 1e-3, (600, 600)))

    def shuffle(x):
        def step(count, y):
            return [count + 1, hlo.matmul(y, hlo.constant(weights))]

        return hlo.while_loop([hlo.constant(0, np.int32), x], lambda count, _: count < 9, step)[1]

    [result] = compiled(shuffle, row, threads).run([row], {})
    np.testing.assert_allclose(result, row @ np.linalg.matrix_power(weights, 9), 1e-4)


def test_workers_end_with_their_module():
    before = set(os.listdir("/proc/self/task"))

    def new_threads(expected):
        """Linux lists a thread for a moment after it was joined."""
        for _ in range(500):
            if (count := len(set(os.listdir("/proc/self/task")) - before)) == expected:
                break
            time.sleep(0.01)
        return count

    executable = square(4)
    assert new_threads(3) == 3
    del executable
    gc.collect()
    assert new_threads(0) == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_workers_of_its_own():
    executable, expected = square(3), MATRIX @ MATRIX
    executable.run([MATRIX], {})
    if (child := os.fork()) == 0:
        is_right = np.array_equal(executable.run([MATRIX], {})[0], expected)
        os._exit(0 if is_right and thread_count() >= 3 else 1)
    assert os.waitpid(child, 0)[1] == 0
