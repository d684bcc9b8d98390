"""Prints a program of the `loops` level for a microcontroller, and lays out what lies in flash.

    int32_t run(void *ram, const void *const inputs[], void *const outputs[]);
    void restore(void *ram, bool is_reset);

Where a list is null, its buffers are those that the plan has in `ram`. Every other address is fixed
when the object is linked, or is `ram` and a number.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

import numpy as np

from tflower_compiler import ir
from tflower_compiler.cpu.llvm_builder import FunctionBuilder, Register
from tflower_compiler.cpu.llvm_kernels import ZEROS
from tflower_compiler.ir.weights import Weight, contents_of
from tflower_compiler.loops import program, statements
from tflower_compiler.micro.cores import Core
from tflower_compiler.micro.llvm_kernels import kernel_text
from tflower_compiler.micro.memory import ALIGNMENT, Buffer, MemoryPlan, padded
from tflower_runtime import native

CONSTANTS = "@constants"

_WORDS = """
define internal void @{name}(ptr %to, {source} %from, i32 %words) noinline #0 {{
entry:
  br label %loop
loop:
  %number = phi i32 [0, %entry], [%next, %loop]
  {read}
  %to_at = getelementptr i32, ptr %to, i32 %number
  store i32 %word, ptr %to_at
  %next = add nuw nsw i32 %number, 1
  %is_done = icmp eq i32 %next, %words
  br i1 %is_done, label %done, label %loop
done:
  ret void
}}"""
_HELPERS = {
    "copy_words": _WORDS.format(
        name="copy_words",
        source="ptr",
        read="%at = getelementptr i32, ptr %from, i32 %number\n%word = load i32, ptr %at",
    ),
    "fill_words": _WORDS.format(name="fill_words", source="i32", read="%word = add i32 %from, 0"),
}
"""With these an object needs no C library, whose `memcpy` often goes byte by byte."""


class Flash:
    """One block of constants, in which equal ones lie once."""

    def __init__(self) -> None:
        self.bytes = 0
        self.pieces: list[tuple[int, np.ndarray | Weight]] = []
        self._offsets: dict[object, int] = {}

    def add(self, value: np.ndarray | Weight) -> int:
        key = value.name if isinstance(value, Weight) else hashlib.sha256(value.tobytes()).digest()
        if key not in self._offsets:
            self._offsets[key] = self.bytes
            self.pieces.append((self.bytes, value))
            self.bytes += padded(value.nbytes)
        return self._offsets[key]

    def write(self, block: np.ndarray) -> None:
        for offset, value in self.pieces:
            block[offset : offset + value.nbytes] = np.ravel(contents_of(value)).view(np.uint8)


class ProgramEmitter:
    """Has the LLVM module as `text`, less the definition of `CONSTANTS`, which holds `flash`.

    A model starts with the variables of `state`. A reset gives written ones their `initial`.
    """

    def __init__(
        self,
        module: ir.Module,
        function: ir.Function,
        state: Mapping[str, np.ndarray],
        initial: Mapping[str, np.ndarray],
        target: Core,
    ) -> None:
        self._function, self._kernels = function, program.kernels_of(module)
        self._declarations: set[str] = set()
        self.plan, self.flash = MemoryPlan(function, self._kernels), Flash()
        self.messages: list[str] = []
        self._in_flash: dict[Buffer, int] = {
            op.results[0]: self.flash.add(op["value"])
            for op in ir.walk(function)
            if op.name == program.CONSTANT
        }
        for name, variable in self.plan.variables.items():
            if name not in self.plan.state and list(variable.uses):
                self._in_flash[variable] = self.flash.add(state[name])
        self._given: dict[Buffer, Register] = {}
        self._helpers: set[str] = set()
        texts = [self._run(), self._restore(state, initial)]
        for name, kernel in self._kernels.items():
            texts.append(
                kernel_text(kernel, name, self._alignments(name), target, self._declarations)
            )
        if any(ZEROS in text for text in texts):
            texts.append(f"{ZEROS} = internal constant i64 0, align {ALIGNMENT}")
        texts += [_HELPERS[name] for name in sorted(self._helpers)]
        # An integer model must not touch a float unit, which the firmware may have left off.
        attributes = "attributes #0 = { nounwind noimplicitfloat }"
        self.text = "\n".join([*texts, *sorted(self._declarations), attributes])

    def _alignments(self, kernel: str) -> dict[str, int]:
        """The caller's buffers are aligned only to their elements."""
        alignments: dict[str, int] = {}
        names = statements.buffer_names(self._kernels[kernel]["inputs"])
        for buffer in (*self.plan.inputs, *self.plan.outputs):
            for use in buffer.uses:
                if use.operation.name == program.DISPATCH and use.operation["kernel"] == kernel:
                    name, own = names[use.index], ir.type_of(buffer).dtype.alignment
                    alignments[name] = min(alignments.get(name, own), own)
        return alignments

    def _offset(self, base: str, amount: int, unit: str = "i8") -> Register:
        return self._builder.pinned("ptr", f"getelementptr {unit}, ptr {base}, i32 {amount}")

    def _pointer(self, buffer: Buffer) -> Register:
        if buffer in self._given:
            return self._given[buffer]
        if buffer in self.plan.offsets:
            return self._offset("%ram", self.plan.offsets[buffer])
        return self._offset(CONSTANTS, self._in_flash[buffer])

    def _define(self, header: str) -> str:
        body = "\n".join(self._builder.scopes[0].lines)
        return f"define {header} #0 {{\nentry:\n{body}\n}}"

    def _helper(self, name: str, to: int, source: Register, size: int) -> None:
        if size:
            self._helpers.add(name)
            operands = f"{self._offset('%ram', to)}, {source}, i32 {size // 4}"
            self._builder.line(f"call void @{name}({operands})")

    def _restore(self, state: Mapping[str, np.ndarray], initial: Mapping[str, np.ndarray]) -> str:
        self._builder = builder = FunctionBuilder(self._declarations)
        builder.line("br i1 %is_reset, label %reset, label %start")
        for label, values in ("start", state), ("reset", initial):
            builder.start_block(label)
            for name, offset in self.plan.state.items():
                content, size = values[name].tobytes(), padded(values[name].nbytes)
                word = (content * 4)[:4]
                if content == (word * (size // 4))[: len(content)]:
                    number = str(int.from_bytes(word, "little", signed=True))
                    self._helper("fill_words", offset, Register("i32", number), size)
                else:
                    source = self._offset(CONSTANTS, self.flash.add(values[name]))
                    self._helper("copy_words", offset, source, size)
            builder.line("ret void")
        return self._define("internal void @restore(ptr %ram, i1 %is_reset)")

    def _run(self) -> str:
        self._builder = builder = FunctionBuilder(self._declarations)
        slots = max((kernel["inputs"] + 2 for kernel in self._kernels.values()), default=1)
        builder.line(f"%arguments = alloca ptr, i32 {slots}")
        for side, buffers in ("%inputs", self.plan.inputs), ("%outputs", self.plan.outputs):
            is_own = builder.pinned("i1", f"icmp eq ptr {side}, null")
            for number, buffer in enumerate(buffers):
                # Without a list, the load reads what was stored just before it.
                builder.line(f"store {self._pointer(buffer)}, ptr %arguments")
                entry = self._offset(side, number, "ptr")
                address = builder.pinned("ptr", f"select {is_own}, ptr %arguments, {entry}")
                self._given[buffer] = builder.pinned("ptr", f"load ptr, {address}")
        self._emit_block(self._function.body.block)
        builder.line(f"ret i32 {native.SUCCESS}")
        return self._define("i32 @public.run(ptr %ram, ptr %inputs, ptr %outputs)")

    def _emit_block(self, block: ir.Block) -> None:
        builder = self._builder
        for op in [*ir.body_ops(block), ir.terminator(block)]:
            for move in self.plan.moves.get(op, ()):
                source = self._offset("%ram", move.source)
                self._helper("copy_words", move.destination, source, move.size)
            match op.name:
                case program.DISPATCH:
                    buffers: list[Buffer] = [*op.operands, *[op] * (op in self.plan.offsets)]
                    for slot, buffer in enumerate(buffers):
                        address = self._offset("%arguments", slot, "ptr")
                        builder.line(f"store {self._pointer(buffer)}, {address}")
                    builder.line(f"call void @{op['kernel']}(ptr %arguments)")
                case program.CHECK:
                    self.messages.append(op["message"])
                    fine, failed = self._branch(op)
                    builder.start_block(failed)
                    builder.line(f"ret i32 {len(self.messages)}")
                    builder.start_block(fine)
                case program.IF:
                    after = builder.name("after")
                    for label, side in zip(self._branch(op), op.blocks, strict=True):
                        self._region(label, side, after)
                    builder.start_block(after)
                case program.WHILE:
                    (condition, step), head = op.blocks, builder.name("while")
                    builder.line(f"br label %{head}")
                    builder.start_block(head)
                    self._emit_block(condition)
                    body, after = self._branch(ir.terminator(condition))
                    self._region(body, step, head)
                    builder.start_block(after)

    def _branch(self, op: ir.Op) -> tuple[str, str]:
        """Goes to the first label if the first byte of the op's operand is set."""
        builder = self._builder
        labels = builder.name("then"), builder.name("else")
        byte = builder.pinned("i8", f"load i8, {self._pointer(op.operands[0])}")
        is_set = builder.pinned("i1", f"icmp ne {byte}, 0")
        builder.line(f"br {is_set}, label %{labels[0]}, label %{labels[1]}")
        return labels

    def _region(self, label: str, block: ir.Block, following: str) -> None:
        self._builder.start_block(label)
        self._emit_block(block)
        self._builder.line(f"br label %{following}")
