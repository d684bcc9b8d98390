"""Compiles a program of the `loops` level to machine code."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm

from tflower_compiler import ir
from tflower_compiler.cpu.llvm_program import ProgramEmitter
from tflower_compiler.cpu.targets import Target
from tflower_compiler.cpu.weights import WeightStore
from tflower_runtime.native import NativeProgram


def native_program(
    module: ir.Module, function: ir.Function, target: Target, store: WeightStore
) -> NativeProgram:
    emitter = ProgramEmitter(module, function, target)
    constants = emitter.constants
    # LLVM works without the GIL, and often takes about as long as the weights do.
    with ThreadPoolExecutor(1) as pool:
        code = pool.submit(_object_of, emitter.text, target.machine())
        weights = store.forms(constants.weights)
    return NativeProgram(code.result(), constants.own_block(), weights, emitter.signature())


def _object_of(text: str, machine: llvm.TargetMachine) -> bytes:
    # A context of its own takes the module's constants and types with it when it goes.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.verify()
        return bytes(machine.emit_object(parsed))
