"""A pass that makes code leave its buffers is caught before any of that code is generated."""

import dataclasses

import numpy as np
import pytest
from xdsl.rewriter import Rewriter

from tflower_compiler import expr, ir, pipeline
from tflower_compiler.core import rewriting
from tflower_compiler.cpu import passes as cpu_passes
from tflower_compiler.cpu.kernel_objects import KernelCache
from tflower_compiler.cpu.targets import AVX2, host_target
from tflower_compiler.cpu.weights import WeightStore
from tflower_compiler.loops import accesses, program, statements
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.tracing import trace_module
from tflower_compiler.vulkan import passes as vulkan_passes
from tflower_compiler.vulkan import statements as vulkan_statements
from tflower_compiler.vulkan.targets import GPU, Target
from tflower_runtime.cache import Cache

SCHEDULERS = {
    "cpu": lambda module: cpu_passes.schedule(module, AVX2),
    "cpu, kernel by kernel": lambda module: generated(cpu_passes.schedule(module, AVX2, True)),
    "vulkan": lambda module: vulkan_passes.schedule(module, Target(GPU)),
}


@pytest.fixture(params=SCHEDULERS)
def schedule(request):
    return SCHEDULERS[request.param]


def generated(module, cache=None):
    function = pipeline.entry_function(module)
    return pipeline.native_program(module, function, host_target(), WeightStore(), cache)


def row_sums():
    def function(x):
        return hlo.reduce_sum(-x, [1])

    return pipeline.lower_to_core(trace_module(function, [ir.Type((7, 67), np.float32)]))


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_load_that_is_off_by_one(schedule, shift):
    def shifted(node):
        return expr.load(node.data, node.type, node.args[0] + shift) if node.op == "load" else None

    schedule(row_sums())
    module = rewriting.rewrite_kernels(
        row_sums(), lambda op, kernel: kernel.rewritten(expr.rewriter(shifted))
    )
    with pytest.raises(AssertionError, match="outside the 1876 bytes of in0"):
        schedule(module)


def test_a_store_that_is_off_by_one(schedule, monkeypatch):
    def one_further(choose):
        return lambda kernel, target: choose(
            dataclasses.replace(kernel, position=kernel.position + 1), target
        )

    for passes in (cpu_passes, vulkan_passes):
        monkeypatch.setattr(passes, "choose_schedule", one_further(passes.choose_schedule))
    with pytest.raises(AssertionError, match="outside the 1876 bytes of out"):
        schedule(row_sums())


def test_an_arena_that_is_too_small(schedule, monkeypatch):
    monkeypatch.setattr(program, "plan_arena", lambda lifetimes, _: ([0] * len(lifetimes), 1875))
    with pytest.raises(AssertionError, match="leaves the arena"):
        schedule(row_sums())


def test_a_cached_kernel_is_proved_again_for_a_smaller_buffer(tmp_path):
    cache = KernelCache(Cache(tmp_path, 1 << 20), "any version")
    generated(cpu_passes.schedule(row_sums(), AVX2, True), cache)
    module = cpu_passes.schedule(row_sums(), AVX2, True)
    [argument] = pipeline.entry_function(module).body.block.args
    Rewriter.replace_value_with_new_type(argument, ir.Type((7, 66), np.float32))
    with pytest.raises(AssertionError, match="outside the 1848 bytes of in0"):
        generated(module, cache)


def test_workgroup_memory_that_is_too_small(monkeypatch):
    declare = vulkan_statements.declare
    monkeypatch.setattr(vulkan_statements, "declare", lambda name, _: declare(name, 1))
    with pytest.raises(AssertionError, match="outside the 4 bytes of partials"):
        SCHEDULERS["vulkan"](row_sums())


@pytest.mark.parametrize("changes", [False, True])
def test_a_condition_counts_only_until_what_it_reads_changes(changes):
    local = expr.local("a", expr.U8)
    position = expr.cast(local, expr.INDEX)

    def guarded():
        if changes:
            statements.assign(local, expr.const(200, expr.U8))
        statements.store(position, expr.const(0, expr.F32))

    def build_kernel(kernel):
        statements.assign(local, expr.load("in0", expr.U8, expr.ZERO))
        statements.when(position < 7, guarded)
        return {}

    module = program.lower_to_loops(row_sums(), build_kernel, 4)
    found = accesses.escapes(module, pipeline.entry_function(module), accesses.CPU_MEMORY)
    assert [escape.is_shown for escape in found] == [True] * changes
