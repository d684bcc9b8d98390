"""Makes the object of an export for a microcontroller, and finds the memory that it needs."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from tflower_compiler import ir, pipeline
from tflower_compiler.c.object_file import name_symbols
from tflower_compiler.loops.program import is_program
from tflower_compiler.micro import passes
from tflower_compiler.micro.cores import Core
from tflower_compiler.micro.llvm_kernels import HALF_CONVERSIONS
from tflower_compiler.micro.llvm_program import CONSTANTS, ProgramEmitter
from tflower_compiler.micro.memory import ALIGNMENT
from tflower_runtime import entropy
from tflower_runtime.errors import UnsupportedError

_MOST_BYTES = 1 << 29
"""Of RAM, and of weights: the size of each region of a Cortex-M's addresses."""

_STACK_NOTE = b".note.GNU-stack\0", b".note.no-system\0"
"""An empty section gets another name. GNU ld would warn of every other object for lacking it."""

_INTERFACE = """
define void @public.start(ptr %ram) nounwind {
  tail call void @restore(ptr %ram, i1 false)
  ret void
}
define void @public.reset(ptr %ram) nounwind {
  tail call void @restore(ptr %ram, i1 true)
  ret void
}"""

_FUNCTION = re.compile(r"^\t\.type\t(\S+),[%@]function$(.*?)^\t\.size\t", re.MULTILINE | re.DOTALL)


class Firmware(NamedTuple):
    code: bytearray
    memory_bytes: int
    """From an aligned address on, for the state, the inputs, the outputs and all between."""
    stack_bytes: int
    input_offsets: Sequence[int]
    output_offsets: Sequence[int]
    results: Sequence[ir.Type]
    messages: Sequence[str]


def firmware_of(
    name: str,
    module: ir.Module,
    state: Mapping[str, np.ndarray],
    initial: Mapping[str, np.ndarray],
    target: Core,
) -> Firmware:
    """`module` is what a backend gets. For the variables, see `object_file.object_code`."""
    if is_program(pipeline.entry_function(module)):
        raise UnsupportedError("its loops are scheduled for a larger processor already")
    with pipeline.folding_for(module):
        module = passes.lower(pipeline.lower_to_core(module, with_routines=True), target)
    program = ProgramEmitter(module, pipeline.entry_function(module), state, initial, target)
    plan = program.plan
    if entropy.variables({variable: initial[variable] for variable in plan.state}):
        raise UnsupportedError(
            f"it has random ops without a seed, and {target.cpu} has no system to draw one from"
        )
    for what, size in ("weights take", program.flash.bytes), ("tensors take", plan.bytes):
        if size > _MOST_BYTES:
            raise UnsupportedError(
                f"its {what} {size >> 20:,} MiB, "
                f"and an export for {target.cpu} may have {_MOST_BYTES >> 20} MiB at most"
            )
    # Constants would triple in size as text, so they go where LLVM has put a marker instead.
    marker = hashlib.sha256(program.text.encode()).hexdigest()[:16]
    rest = max(program.flash.bytes - len(marker), 0)
    first, second = f"[{len(marker)} x i8]", f"[{rest} x i8]"
    constants = (
        f"{CONSTANTS} = internal externally_initialized constant <{{ {first}, {second} }}> "
        f'<{{ {first} c"{marker}", {second} zeroinitializer }}>, align {ALIGNMENT}'
    )
    texts = ["\n".join([constants, program.text, _INTERFACE])]
    if any(function in program.text for function in HALF_CONVERSIONS):
        texts.append(resources.files(__package__).joinpath("halves.ll").read_text())
    code = bytearray(_compile(name, texts, target).replace(*_STACK_NOTE))
    if program.flash.bytes:
        program.flash.write(np.frombuffer(code, np.uint8, offset=code.index(marker.encode())))
    return Firmware(
        code,
        plan.bytes,
        _stack_bytes(name, texts, target),
        [plan.offsets[buffer] for buffer in plan.inputs],
        [plan.offsets[buffer] for buffer in plan.outputs],
        list(map(ir.type_of, plan.outputs)),
        program.messages,
    )


def _compile(name: str, texts: Sequence[str], target: Core, as_assembly: bool = False) -> bytes:
    machine = target.machine()
    heading = f'target triple = "{target.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    with llvm.create_context() as context, llvm.parse_assembly(heading, context) as module:
        for text in texts:
            module.link_in(llvm.parse_assembly(heading + text, context))
        module.name = name
        name_symbols(module, name)
        module.verify()
        code = (
            machine.emit_assembly(module).encode() if as_assembly else machine.emit_object(module)
        )
    return bytes(code)


def _stack_bytes(name: str, texts: Sequence[str], target: Core) -> int:
    """The deepest chain of the object's own frames, from what LLVM tells an unwinder of them."""
    described = [text.replace(" nounwind ", " nounwind uwtable ") for text in texts]
    bodies = dict(_FUNCTION.findall(_compile(name, described, target, as_assembly=True).decode()))

    def depth(function: str) -> int:
        body = bodies[function]
        called = set(re.findall(r"^\t\w[\w.]*\t([\w.]+)$", body, re.MULTILINE)) & bodies.keys()
        return _frame_bytes(body) + max(map(depth, called), default=0)

    return max(map(depth, bodies))


def _frame_bytes(body: str) -> int:
    """Arm's directives list each push and step. RISC-V's give the total so far."""
    saved = re.findall(r"\.(v?)save\t\{(.*)\}", body)
    pushed = sum((8 if is_double else 4) * len(names.split(",")) for is_double, names in saved)
    steps = sum(map(int, re.findall(r"\.pad\t#(\d+)", body)))
    realigning = sum(map(int, re.findall(r"andi\tsp, sp, -(\d+)", body)))
    totals = map(int, re.findall(r"\.cfi_def_cfa_offset (\d+)", body))
    return max([pushed + steps, *totals]) + realigning
