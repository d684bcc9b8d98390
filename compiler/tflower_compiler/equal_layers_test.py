"""Equal layers go through the passes once, and come out as if each had gone through them."""

import types
from collections import Counter

import numpy as np
import pytest

from tflower_compiler import ir, pipeline
from tflower_compiler.core.kernels import MAP, SCATTER
from tflower_compiler.cpu import passes
from tflower_compiler.cpu.targets import host_target
from tflower_compiler.expr.size_scopes import Scope
from tflower_compiler.layers.rolling import once_for_equal_layers
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.tracing import trace_module
from tflower_runtime.errors import InputError

WIDTH, ROWS, SLOTS = 40, 32, 256


def updated(cache, rows, start):
    return np.concatenate([cache[:start], rows, cache[start + len(rows) :]])


def name_node(name):
    ir.current_builder().node = name


NUMPY = types.SimpleNamespace(
    matmul=np.matmul,
    tanh=np.tanh,
    sums=lambda x: x.sum(1, keepdims=True),
    rows=lambda x, start, stop: x[start:stop],
    update=updated,
    constant=np.float64,
    check=lambda condition, message: None,
    name=lambda name: None,
)
HLO = types.SimpleNamespace(
    matmul=hlo.matmul,
    tanh=hlo.tanh,
    sums=lambda x: hlo.reduce("add", x, [1], keep_dims=True),
    rows=lambda x, start, stop: hlo.slice_axis(x, 0, start, stop),
    update=lambda cache, rows, start: hlo.dynamic_update_slice(cache, rows, [start, 0]),
    constant=lambda values: hlo.constant(values, np.float32),
    check=hlo.check,
    name=name_node,
)


def model(ops, x, position, *caches, odd=(), infinite=(), rows=ROWS, gains=WIDTH):
    """Layers with weights, gains and a cache of their own. The `odd` ones have a further op."""
    random, written = np.random.default_rng(0), []

    def weights(*shape):
        return ops.constant(random.uniform(-0.2, 0.2, shape).astype(np.float32))

    shared = ops.tanh(x) * 0.5 + 1
    x = ops.matmul(x, weights(WIDTH, WIDTH))
    for number, cache in enumerate(caches):
        ops.name(f"mix{number}")
        y = x * weights(WIDTH) / (ops.sums(x * x) + 1)
        written.append(ops.update(cache, ops.matmul(y, weights(WIDTH, WIDTH)), position))
        ops.check(ops.sums(y * y) >= 0, "it is no number")
        gain = random.uniform(1, 2, gains)
        gain[0] = np.inf if number in infinite else gain[0]
        y = ops.matmul(ops.rows(written[-1], 2, 2 + ROWS), weights(WIDTH, WIDTH))
        y = y * ops.constant(gain)
        y = ops.tanh(ops.tanh(y) if number in odd else y)
        ops.name(f"out{number}")
        x = x + ops.matmul(y * shared, weights(WIDTH, WIDTH)) * weights(WIDTH) + weights(WIDTH)
    return [ops.rows(x, 0, rows), *written]


def arguments(count):
    random = np.random.default_rng(1)
    x, *caches = (random.random((n, WIDTH), np.float32) for n in [ROWS] + [SLOTS] * count)
    return [x, np.array(3, np.int32), *caches]


def traced(count, **options):
    types_ = list(map(ir.Type.of, arguments(count)))
    return trace_module(lambda *values: model(HLO, *values, **options), types_)


@pytest.fixture
def optimised(monkeypatch):
    """The number of ops in each function that the passes are given."""
    sizes, optimize = [], passes.optimize

    def counting(module, unit):
        sizes.append(len(list(ir.walk(module))))
        return optimize(module, unit)

    monkeypatch.setattr(passes, "optimize", counting)
    return sizes


def kernels(module):
    """Each kernel with its nodes, known by all that it is computed from."""
    block = pipeline.entry_function(module).body.block
    names, found = {x: number for number, x in enumerate(block.args)}, Counter()
    for op in ir.body_ops(block):
        name = hash((op.name, *map(names.get, op.operands), *op.attributes.items()))
        names.update(dict.fromkeys(op.results, name))
        if op.name in (MAP, SCATTER):
            found[name, op.node] += 1
    return found


def assert_as_if_each_were_optimised(module):
    def optimize(part):
        return passes.optimize(pipeline.lower_to_core(part), host_target().unit)

    assert kernels(once_for_equal_layers(module, optimize)) == kernels(optimize(module))


def test_the_passes_do_no_more_for_more_layers(optimised):
    for count in 8, 20:
        pipeline.lower_to_loops(traced(count), host_target())
    [few, many] = optimised
    assert few == many


@pytest.mark.parametrize("options", [{}, {"odd": [2, 5, 6]}, {"rows": 1}], ids=str)
def test_kernels_and_their_names_are_those_of_the_whole_function(options, optimised):
    assert_as_if_each_were_optimised(traced(14, **options))
    [short, whole] = optimised
    assert short < whole / 2


def test_each_layer_has_its_own_weights_and_updates_its_cache_in_place(optimised):
    inputs, module = arguments(10), traced(10, odd=[3, 6], gains=1)
    executable = pipeline.CpuBackend(1).compile(module)
    [short] = optimised
    assert short < len(list(ir.walk(pipeline.lower_to_core(module)))) * 0.6
    expected = model(NUMPY, *inputs, odd=[3, 6], gains=1)
    results = executable.run_reusing(inputs, {}, range(2, len(inputs)))
    assert all(result is cache for result, cache in zip(results[1:], inputs[2:], strict=True))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-4, 1e-5)
    inputs[6][2] = np.nan
    with pytest.raises(InputError, match="mix5: it is no number"):
        executable.run(inputs, {})


def test_variables_stay_in_place(optimised):
    x, position, *caches = arguments(10)
    state = {f"cache{number}": cache for number, cache in enumerate(caches)}

    def stateful(*values):
        loaded = [hlo.Value(ir.variables.load(n, ir.Type.of(v)).ssa) for n, v in state.items()]
        result, *written = model(HLO, *values, *loaded)
        for name, value in zip(state, written, strict=True):
            ir.variables.store(name, value)
        return result

    members = [ir.variables.declare(*variable) for variable in state.items()]
    module = trace_module(stateful, [ir.Type.of(x), ir.Type.of(position)], members)
    executable = pipeline.CpuBackend(1).compile(module)
    assert optimised[0] < len(list(ir.walk(pipeline.lower_to_core(module)))) * 0.6
    assert sorted(executable.program.signature.in_place) == sorted(state)
    expected = model(NUMPY, x, position, *caches)
    results = [*executable.run([x, position], state), *map(np.asarray, state.values())]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-4, 1e-5)


def test_a_fact_of_one_layers_weights_is_not_taken_for_all(optimised):
    """A finite gain is folded into the weights before it, and an infinite one is not."""
    assert_as_if_each_were_optimised(traced(8, infinite=[4]))
    [given_up, again, whole] = optimised
    assert given_up < again == whole


def test_layers_that_shrink_to_one_row_are_not_computed_whole():
    def by_rows(x):
        random = np.random.default_rng(0)
        for _ in range(16):
            matrix = hlo.constant(random.random((WIDTH, WIDTH)), np.float32)
            x = x + hlo.matmul(hlo.tanh(x) * x, matrix)
        return hlo.slice_axis(x, 0, 0, 1)

    assert_as_if_each_were_optimised(trace_module(by_rows, [ir.Type((16, WIDTH), np.float32)]))


def test_each_layer_pads_into_a_tensor_of_its_own(optimised):
    def padding(x):
        random = np.random.default_rng(0)
        for _ in range(16):
            matrix = hlo.constant(random.random((WIDTH + 8, WIDTH)), np.float32)
            x = x + hlo.matmul(hlo.pad_axis(hlo.tanh(x), 0.5, 1, 4, 4), matrix)
        return x

    assert_as_if_each_were_optimised(trace_module(padding, [ir.Type((16, WIDTH), np.float32)]))
    [short, whole] = optimised
    assert short < whole / 2


def test_a_chain_of_products_is_cut_between_them(optimised):
    def chain(x):
        random = np.random.default_rng(0)
        for _ in range(24):
            matrix = hlo.constant(random.random((WIDTH, WIDTH)), np.float32)
            x = hlo.tanh(hlo.matmul(x, matrix) + hlo.constant(random.random(WIDTH), np.float32))
        return x

    assert_as_if_each_were_optimised(trace_module(chain, [ir.Type((4, WIDTH), np.float32)]))
    [short, whole] = optimised
    assert short < whole / 4


def test_layers_may_hold_loops(optimised):
    def looping(x, scale):
        random = np.random.default_rng(0)
        shared = hlo.tanh(scale)
        for _ in range(12):
            y = hlo.matmul(x, hlo.constant(random.uniform(-0.2, 0.2, (WIDTH, WIDTH)), np.float32))
            x = x + hlo.for_loop(3, [y], lambda _, y: [hlo.tanh(y) * shared])[0]
        return x

    inputs = list(np.random.default_rng(1).random((2, 4, WIDTH), np.float32))
    module = trace_module(looping, list(map(ir.Type.of, inputs)))
    ir.clean_up(pipeline.entry_function(module).body.block)
    [result] = pipeline.CpuBackend(1).compile(module).run(inputs, {})
    [expected] = pipeline.InterpreterBackend().compile(module).run(inputs, {})
    np.testing.assert_allclose(result, expected, 1e-4, 1e-5)
    assert optimised[0] < len(list(ir.walk(pipeline.lower_to_core(module)))) * 0.6


def test_layers_of_symbolic_size(optimised):
    x, position, *caches = arguments(10)
    cache = ir.Type([Scope().symbol(SLOTS, 2 * ROWS), WIDTH], np.float32)
    types_ = [ir.Type.of(x), ir.Type.of(position), *[cache] * len(caches)]
    module = trace_module(lambda *values: model(HLO, *values), types_)
    executable = pipeline.CpuBackend(1).compile(module)
    [size] = optimised
    assert size < len(list(ir.walk(pipeline.lower_to_core(module)))) * 0.6
    for slots in 2 * ROWS, 101:
        inputs = [x, position, *(one[:slots] for one in caches)]
        results = executable.for_shapes([one.shape for one in inputs]).run(inputs, {})
        for result, expected in zip(results, model(NUMPY, *inputs), strict=True):
            np.testing.assert_allclose(result, expected, 1e-4, 1e-5)
