"""Compiles a program of the `loops` level to machine code."""

from __future__ import annotations

from tflower_compiler import expr, ir
from tflower_compiler.cpu import elf
from tflower_compiler.cpu.kernel_objects import KernelCache, KernelObjects
from tflower_compiler.cpu.llvm_program import ProgramEmitter
from tflower_compiler.cpu.targets import Target
from tflower_compiler.cpu.weights import WeightStore, workers
from tflower_compiler.loops import program
from tflower_runtime.native import NativeProgram


def native_program(
    module: ir.Module,
    function: ir.Function,
    target: Target,
    store: WeightStore,
    cache: KernelCache | None = None,
) -> NativeProgram:
    """This thread builds and prints the kernels. Others pack weights and run LLVM meanwhile."""
    flushes = ir.flushes_subnormals(function)
    values = (op["value"] for op in ir.walk(function) if op.name == program.CONSTANT)
    with workers() as pool, expr.flushing_subnormals(flushes), expr.remembering():
        forms = store.start(
            (value for value in values if isinstance(value, ir.weights.Weight)), pool
        )
        kernels = KernelObjects(target, flushes, pool, cache)
        emitter = ProgramEmitter(module, function, target, kernels.functions(module, function))
        code = elf.joined([kernels.generator.object_of(emitter.text), *kernels.finish()])
        made = forms()
    weights = {weight.name: made[weight.name] for weight in emitter.constants.weights}
    return NativeProgram(code, emitter.constants.own_block(), weights, emitter.signature())
