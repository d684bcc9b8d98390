"""An attention that is too long for one round, against NumPy in float64."""

import numpy as np
import pytest

from tflower_compiler import ir, pipeline
from tflower_compiler.expr.size_scopes import Scope
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.tracing import trace_module
from tflower_compiler.vulkan import attention, passes
from tflower_compiler.vulkan.targets import GPU, Target


def attend(queries, keys, values):
    """Causal. Queries are [groups, heads, rows, depth], and a group's heads share the others."""
    groups, heads, rows, depth = queries.shape
    scores = hlo.matmul(hlo.reshape(queries, [groups, -1, depth]), keys, transpose_rhs=True)
    scores = hlo.reshape(scores, [groups, heads, rows, -1])
    is_open = hlo.iota(scores.shape, 3, np.int32) <= hlo.iota(scores.shape, 2, np.int32)
    scores = hlo.select(is_open, scores, -np.inf)
    powers = hlo.exponential(scores - hlo.reduce("maximum", scores, [3], keep_dims=True))
    weights = powers / hlo.reduce("add", powers, [3], keep_dims=True)
    result = hlo.matmul(hlo.reshape(weights, [groups, heads * rows, -1]), values)
    return hlo.transpose(hlo.reshape(result, [groups, heads, rows, -1]), [2, 0, 1, 3])


def traced(shapes):
    return trace_module(attend, [ir.Type(shape, np.dtype(np.float32)) for shape in shapes])


@pytest.mark.parametrize("rows_at_once", [8, 50], ids=["parts_of_a_head", "two_heads"])
def test_rounds_cover_every_query(run, monkeypatch, rows_at_once):
    monkeypatch.setattr(attention, "_MOST_SCORES", rows_at_once * 24)
    assert_attends(in_rounds(run, 23, 24), 23, 24)


def test_rounds_cover_any_number_of_queries_and_keys(run, monkeypatch):
    monkeypatch.setattr(attention, "_MOST_SCORES", 8 * 24)
    scope = Scope()
    general = in_rounds(run, scope.symbol(23), scope.symbol(24))
    for lengths in (2, 3), (35, 41):
        assert_attends(general.for_shapes(shapes_for(*lengths)), *lengths)


def shapes_for(queries, keys):
    return [(2, 3, queries, 8), (2, keys, 8), (2, keys, 12)]


def in_rounds(run, *lengths):
    texts = {}
    executable = run.backend.compile(
        traced(shapes_for(*lengths)),
        lambda level, module: texts.update({level: ir.print_module(module)}),
    )
    assert "core.while" in texts["core"]
    return executable


def assert_attends(executable, *lengths):
    shapes = shapes_for(*lengths)
    arrays = [np.random.default_rng(n).normal(size=shape) for n, shape in enumerate(shapes)]
    [result] = executable.run([np.float32(array) for array in arrays], {})
    powers = np.exp(np.einsum("ghre,gke->ghrk", *arrays[:2])) * np.tri(*lengths)
    expected = np.einsum("ghrk,gke->rghe", powers / powers.sum(-1, keepdims=True), arrays[2])
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_working_memory_is_far_less_than_the_scores_of_a_long_sequence():
    """They would take 4 GiB, and more indices than a shader has."""
    module = pipeline.lower_to_core(traced([(2, 8, 8192, 16), (2, 8192, 16), (2, 8192, 16)]))
    [function] = ir.functions(passes.schedule(passes.optimize(module), Target(GPU))).values()
    assert ir.attributes_of(function)["arena_bytes"] < 50e6
