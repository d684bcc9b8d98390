"""Turns a program of the `loops` level into shaders, buffers and steps for a device.

A dispatch cannot bind one buffer both for reading and for writing, so there is no single arena:
the tensors that its plan puts at the same offset share a buffer.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple, cast

from tflower_compiler import ir
from tflower_compiler.core.state import state_names
from tflower_compiler.expr.sizes import any_symbolic, is_symbolic, typical
from tflower_compiler.ir.weights import Weight
from tflower_compiler.loops import program
from tflower_compiler.loops.statements import OUTPUT, buffer_names
from tflower_compiler.loops.storage import SMALLEST_VARIABLE_IN_PLACE
from tflower_compiler.vulkan.call_sizes import CallSizes, padded
from tflower_compiler.vulkan.targets import Target
from tflower_compiler.vulkan.wgsl_kernels import Place, Shader, part_bytes, shader_of
from tflower_runtime.errors import UnsupportedError
from tflower_runtime.vulkan import journal
from tflower_runtime.vulkan.executable import Signature
from tflower_runtime.vulkan.program import (
    BUFFER_UNIT,
    WORD_BYTES,
    Binding,
    Branch,
    Copy,
    DeviceProgram,
    Dispatch,
    Keep,
    Loop,
    Step,
    buffer_size,
    renumbered,
)

_MOST_UNROLLED_STEPS = 20_000
"""The most dispatches that a loop of known length is unrolled to, which saves its read-backs.

A judgement: it covers 2,000 rounds of 10 kernels, and every call has to record them all.
"""
_GATHERED, _TABLE = "gathered", "table"

# Indices are clamped anyway, so a call can go on after a failure, until its next read-back.
_CHECK = """@group(0) @binding(0) var<storage, read_write> status: u32;
@group(0) @binding(1) var<storage, read> condition: u32;
@group(0) @binding(2) var<storage, read> number: u32;
@compute @workgroup_size(1)
fn main() {
  if status == 0u && (condition & 0xFFu) == 0u { status = number; }
}"""


class DeviceCode(NamedTuple):
    program: DeviceProgram
    signature: Signature
    weights: dict[int, Weight]
    """By their buffers, which the program shares with others."""


def device_program(module: ir.Module, function: ir.Function, target: Target) -> DeviceCode:
    return _ProgramBuilder(module, function, target).build()


def _scratch_offsets(function: ir.Function) -> dict[ir.Op, int]:
    """For symbolic sizes: where buffers would typically lie. No two live at once at one offset."""
    offsets: dict[ir.Op, int] = {}
    ends: list[int] = []
    for op in program.scratch_buffers(function):
        if (after := op.get("after")) is not None:
            offsets[op] = max((ends[number] for number in after), default=0)
            ends.append(offsets[op] + buffer_size(typical(op.types[0].nbytes)))
    return offsets


class _ProgramBuilder:
    def __init__(self, module: ir.Module, function: ir.Function, target: Target) -> None:
        self._function, self._flushes = function, ir.flushes_subnormals(function)
        self._kernels, self._target = program.kernels_of(module), target
        self._sizes: list[int] = []
        self._constants: dict[int, bytes] = {}
        self._weights: dict[int, Weight] = {}
        self._journals: dict[int, int] = {}
        self._buffers: dict[ir.SSAValue, int] = {}
        self._shared: dict[object, int] = {}
        self._shaders: dict[tuple[object, ...], Shader] = {}
        self._call_sizes, self._offsets = CallSizes(function), _scratch_offsets(function)
        self._tables: dict[int, int] = {}
        self._messages: list[str] = []
        self._guesses: list[int] = []

    def build(self) -> DeviceCode:
        function, call_sizes = self._function, self._call_sizes
        block, (read, written) = function.body.block, state_names(function)
        given = list(block.args)
        if ir.scope_of(function) is not None:
            del given[program.table_position(function)]
        for argument in given:
            self._buffers[argument] = self._buffer(ir.type_of(argument).nbytes)
        # The device's copy of an input is ours to overwrite.
        for op in ir.walk(block):
            if op.name == program.DISPATCH and op.get("unless_same"):
                self._buffers[op.operands[0]] = self._buffers[op.operands[1]]
        for variable in program.variables_in_place(function).values():
            number = self._buffers[variable]
            self._journals[number] = self._buffer(journal.buffer_bytes(self._sizes[number]))
        steps = self._steps(block)
        arguments = [self._buffers[argument] for argument in given]
        outputs = [self._buffers[value] for value in ir.terminator(block).operands]
        types = [(type_.shape, type_.dtype) for type_ in ir.result_types(function)]
        inputs, results = len(arguments) - len(read), len(outputs) - len(written)
        lengths = [padded(type_.nbytes) for type_ in ir.result_types(function)[:results]]
        self._require_room("the results have", sum(lengths), BUFFER_UNIT)
        *starts, end = itertools.accumulate(lengths, initial=BUFFER_UNIT)
        read_back = self._buffer(end)
        copies: list[Step] = [
            Copy(output, read_back, *place) for output, *place in zip(outputs, starts, lengths)
        ]
        # A variable that each call replaces would need new bind groups each time.
        unchanged = [
            number
            for name, number in zip(read, arguments[inputs:], strict=True)
            if name not in written and self._sizes[number] >= SMALLEST_VARIABLE_IN_PLACE
        ]
        built = DeviceProgram(
            self._sizes,
            self._constants,
            renumbered(steps, call_sizes.entry),
            arguments[:inputs],
            cast(list[Copy], renumbered(copies, call_sizes.entry)),
            read_back,
            arguments[inputs:],
            outputs[results:],
            frozenset([*unchanged, *self._journals]),
            self._journals,
            self._shared.get("status"),
            self._target.pace,
            call_sizes.sizings(self._tables),
            call_sizes.capacities(),
        )
        new_state = dict(zip(written, types[results:]))
        signature = Signature(
            types[:results], read, new_state, self._messages, self._guesses, *call_sizes.layouts()
        )
        return DeviceCode(built, signature, self._weights)

    def _require_room(self, subject: str, size: int, spare: int = 0) -> None:
        if size > (self._target.buffer_bytes - spare) // BUFFER_UNIT * BUFFER_UNIT:
            raise UnsupportedError(
                f"{subject} {size} bytes, and a buffer of {self._target.name} "
                f"holds at most {self._target.buffer_bytes - spare}"
            )

    def _buffer(self, size: int, key: object = None) -> int:
        """A buffer of at least `size` bytes. Those with the same `key` are one."""
        self._require_room("a tensor has", size)
        number = len(self._sizes) if key is None else self._shared.setdefault(key, len(self._sizes))
        if number == len(self._sizes):
            self._sizes.append(BUFFER_UNIT)
        if is_symbolic(size):
            self._call_sizes.need(number, size)
        else:
            self._sizes[number] = max(self._sizes[number], buffer_size(size))
        return number

    def _constant(self, content: bytes) -> int:
        number = self._buffer(len(content))
        self._constants[number] = content.ljust(self._sizes[number], b"\0")
        return number

    def _row(self, sizes: Sequence[int]) -> Binding:
        """Where a shader finds the values that `sizes` have in a call."""
        (table, offset), size = self._call_sizes.row(sizes), buffer_size(len(sizes) * WORD_BYTES)
        self._tables[table] = self._buffer(offset + size, (_TABLE, table))
        return Binding(self._tables[table], offset, size)

    def _steps(self, block: ir.Block) -> list[Step]:
        steps: list[Step] = []
        for op in ir.body_ops(block):
            match op.name:
                case program.CONSTANT if isinstance(weight := op["value"], Weight):
                    number = self._buffers[op.results[0]] = self._buffer(weight.nbytes, weight.name)
                    self._weights[number] = weight
                case program.CONSTANT:
                    self._buffers[op.results[0]] = self._constant(op["value"].tobytes())
                case program.SCRATCH | program.OUTPUT if op.results[0] not in self._buffers:
                    size = op.types[0].nbytes
                    key = op.get("offset", self._offsets.get(op)) if size else None
                    self._buffers[op.results[0]] = self._buffer(size, key)
                case program.DISPATCH if not op.get("unless_same"):
                    steps += self._dispatch(op)
                case program.KEEP:
                    steps += self._keep(op)
                case program.CHECK:
                    steps.append(self._check(op))
                case program.IF:
                    steps.append(
                        Branch(self._buffers[op.operands[0]], *map(self._steps, op.blocks))
                    )
                case program.WHILE:
                    steps += self._loop(op)
                case program.MEASURE:
                    count = self._buffers[op.operands[0]]
                    steps.append(self._call_sizes.measure(count, op["size"]))
                case program.RESERVE:
                    steps.append(self._call_sizes.reserve(op["size"], op["capacity"]))
        return steps

    def _keep(self, op: ir.Op) -> list[Keep]:
        variable, *others = (self._buffers[operand] for operand in op.operands)
        if not others:
            return [Keep(variable)]
        runs, parts = ir.type_of(op.operands[1]), self._bindings(variable, self._sizes[variable])
        offsets, counts = Binding(others[0], 0, padded(runs.nbytes)), (runs.size, op["length"])
        table = self._row if any_symbolic(counts) else None
        return journal.keeping(self._journals[variable], parts, offsets, *counts, table)

    def _check(self, op: ir.Op) -> Dispatch:
        self._messages.append(op["message"])
        if op.get("is_guess"):
            self._guesses.append(len(self._messages))
        number = self._constant(len(self._messages).to_bytes(4, "little"))
        buffers = self._buffer(BUFFER_UNIT, "status"), self._buffers[op.operands[0]], number
        return Dispatch(_CHECK, tuple(Binding(n, 0, BUFFER_UNIT) for n in buffers), 1, (1, 1))

    def _loop(self, op: ir.Op) -> list[Step]:
        """A loop with a known number of iterations becomes that many copies of its steps."""
        condition, trips = op.blocks[0], op.get("trips")
        head, body = map(self._steps, op.blocks)
        is_straight = all(isinstance(step, Dispatch | Copy | Keep) for step in head + body)
        if trips is None or not is_straight or trips * len(head + body) > _MOST_UNROLLED_STEPS:
            return [Loop(head, self._buffers[ir.terminator(condition).operands[0]], body)]
        if not any(inner.name == program.CHECK for inner in ir.walk(condition)):
            head = []
        return (head + body) * trips + head

    def _bindings(self, buffer: int, size: int) -> list[Binding]:
        step = part_bytes(self._target)
        if is_symbolic(size):
            if size > step:
                raise UnsupportedError("a tensor of symbolic size needs several bindings")
            return [Binding(buffer, 0, padded(size))]
        size = buffer_size(size)
        return [Binding(buffer, start, min(step, size - start)) for start in range(0, size, step)]

    def _dispatch(self, op: ir.Op) -> list[Step]:
        """If the operands need too many bindings, the smallest are first copied into one buffer."""
        kernel = self._kernels[op["kernel"]]
        # A sized kernel's last operand is the table, of which its shader gets a row instead.
        names = buffer_names(len(op.operands) - 1 - bool(kernel.get("sized")))
        buffers = {name: self._buffers[value] for name, value in zip(names, op.operands)}
        sizes = {n: ir.type_of(value).nbytes for n, value in zip(names, op.operands)}
        bindings = {name: self._bindings(buffers[name], sizes[name]) for name in names}
        offsets: dict[str, int] = {}
        total = 0
        room = self._target.bindings - bool(kernel.get("sized") or any_symbolic(sizes.values()))
        for name in sorted(names[1:], key=lambda name: buffer_size(typical(sizes[name]))):
            if sum(map(len, bindings.values())) <= room:
                break
            del bindings[name]
            offsets[name], total = total, total + padded(sizes[name])
            bindings[_GATHERED] = self._bindings(self._buffer(total, _GATHERED), total)
        if sum(map(len, bindings.values())) > room:
            raise UnsupportedError(
                f"the tensors of one kernel are too large for {self._target.name}"
            )
        places = {name: Place(name, len(bindings[name])) for name in names if name in bindings}
        places |= {n: Place(_GATHERED, len(bindings[_GATHERED]), at) for n, at in offsets.items()}
        key = op["kernel"], *places.items()
        if key not in self._shaders:
            self._shaders[key] = shader_of(kernel, places, self._target, self._flushes)
        shader = self._shaders[key]
        bindings[_TABLE] = [self._row(shader.sizes)] if shader.sizes else []
        dispatch = Dispatch(
            shader.text,
            tuple(binding for parts in bindings.values() for binding in parts),
            len(bindings[OUTPUT]),
            shader.workgroups,
            shader.work,
            shader.takes_start,
        )
        copies = [
            Copy(buffers[n], self._shared[_GATHERED], at, padded(sizes[n]))
            for n, at in offsets.items()
        ]
        return [*copies, dispatch]
