"""Random programs give the same results fused, scheduled and in one arena as they do op by op.

The interpreter runs `core` as it was lowered, so it is an oracle for every pass below that.
"""

import numpy as np
import pytest

from tflower_compiler import ir, pipeline
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.tracing import trace_module

SIZES = [1, 2, 3, 5, 8, 17, 24]


class Generator:
    """Each step makes a value of rank 3 from one that exists."""

    def __init__(self, seed, values, depth=0):
        self.random, self.values, self.depth = np.random.default_rng(seed), list(values), depth

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def grow(self, steps):
        names = [name for name in vars(Generator) if name.startswith("step_")]
        for _ in range(steps):
            source = self.pick(self.values[-3:])
            self.values.append(
                getattr(self, self.pick(names))(source, int(self.random.integers(3)))
            )
        return self.values[-1]

    def like(self, x):
        return self.pick([value for value in self.values if value.shape == x.shape])

    def weights(self, *shape):
        return hlo.constant(self.random.uniform(-0.5, 0.5, shape), np.float32)

    def nested(self, x):
        """A value of the shape of `x`, from a program of its own."""
        inner = Generator(self.random.integers(2**32), [*self.values, x], self.depth + 1)
        inner.grow(3)
        return inner.like(x) * 0.5 + 0.25

    def step_combine(self, x, axis):
        return self.pick([hlo.add, hlo.maximum, hlo.subtract])(hlo.tanh(x), self.like(x))

    def step_scale(self, x, axis):
        return x * self.weights(x.shape[-1]) + self.weights(x.shape[1], 1)

    def step_transpose(self, x, axis):
        return hlo.transpose(x, self.random.permutation(3))

    def step_reshape(self, x, axis):
        return hlo.reshape(x, self.random.permutation(x.shape))

    def step_reverse(self, x, axis):
        return hlo.reverse(x, [axis])

    def step_slice(self, x, axis):
        return hlo.slice_axis(x, axis, x.shape[axis] // 3, x.shape[axis], self.pick([1, 2, 5]))

    def step_pad(self, x, axis):
        return hlo.pad(x, 0.5, *self.random.integers(0, 3, (2, 3)), [axis == 0, 0, 0])

    def step_concatenate(self, x, axis):
        return hlo.concatenate([x, -self.like(x)], axis) if x.size < 4000 else x

    def step_reduce(self, x, axis):
        total = hlo.reduce(self.pick(["add", "maximum"]), x, [axis], keep_dims=True) / 8
        return self.pick([total, x - total])

    def step_matmul(self, x, axis):
        if axis == 0 and x.shape[1] < 40:
            return hlo.matmul(x, self.like(x), transpose_rhs=True) / 8
        return hlo.matmul(x, self.weights(x.shape[-1], self.pick(SIZES)))

    def step_attend(self, x, axis):
        """The keys are padded to several blocks, of which a band is open."""
        keys, values = (hlo.pad_axis(self.like(x), 0.5, 1, 0, 90 * axis + 16) for _ in range(2))
        scores = hlo.tanh(hlo.matmul(x, keys, transpose_rhs=True) / 8)
        distance = hlo.iota(scores.shape, 2, np.int32) - hlo.iota(scores.shape, 1, np.int32)
        scores = hlo.select(abs(distance) < self.pick([2, 70]), scores, -1e9)
        powers = hlo.exponential(scores - hlo.reduce("maximum", scores, [2], keep_dims=True))
        return hlo.matmul(powers / hlo.reduce("add", powers, [2], keep_dims=True), values)

    def step_convolve(self, x, axis):
        groups = self.pick([1, x.shape[-1]])
        kernel = self.weights(3, x.shape[-1] // groups, groups * self.pick([1, 2]))
        window = hlo.Window(3, self.pick([1, 2]), before=1, after=1)
        return hlo.convolution(x, kernel, [window], feature_groups=groups)

    def step_pool(self, x, axis):
        windows = [hlo.Window(2, 2, after=1) if n == axis else hlo.Window(1) for n in range(3)]
        return hlo.reduce_window("maximum", x, windows)

    def step_update(self, x, axis):
        part = hlo.slice_axis(self.like(x), axis, 0, 1)
        return hlo.dynamic_update_slice(x, part + 1, [self.pick([0, 2])] * 3)

    def step_loop(self, x, axis):
        def step(count, a, b):
            row = hlo.dynamic_slice(a, [count] * 3, [1, *a.shape[1:]])
            updated = hlo.dynamic_update_slice(b, row * 0.5, [count] * 3)
            return [count + 1, *(self.pick([a, b, x, updated, self.nested(a)]) for _ in range(2))]

        if self.depth > 1:
            return x
        initial = [hlo.constant(0, np.int32), x, self.like(x)]
        return hlo.subtract(*hlo.while_loop(initial, lambda count, *_: count < 3, step)[1:])

    def step_branch(self, x, axis):
        if self.depth > 1:
            return x
        is_taken = hlo.slice_(self.values[0], [0] * 3, [1] * 3) > 0
        return hlo.add(*hlo.if_(is_taken, lambda: [self.nested(x)] * 2, lambda: [x, self.like(x)]))


def check_program(seed):
    random = np.random.default_rng(seed)
    inputs = [random.standard_normal(random.choice(SIZES, 3)).astype(np.float32)]

    def program(x):
        generator = Generator(seed, [x])
        return [generator.grow(10), generator.pick(generator.values), generator.values[-2]]

    module = trace_module(program, [ir.Type.of(array) for array in inputs])
    expected = pipeline.InterpreterBackend().compile(module).run(inputs, {})
    levels = {}
    backend = pipeline.CpuBackend(2)
    backend.compile(module, lambda level, seen: levels.update({level: ir.print_module(seen)}))
    results = backend.compile(ir.parse_module(levels[("core", "loops")[seed % 2]])).run(inputs, {})
    for result, truth in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, truth, atol=1e-5 * max(abs(truth).max(), 1))


@pytest.mark.parametrize("seed", range(24))
def test_random_program_by_way_of_text(seed):
    check_program(seed)
