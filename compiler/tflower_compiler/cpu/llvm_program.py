"""Prints a program of the `loops` level as an LLVM module, and gathers its weights.

`tflower_runtime.native` describes the calling convention.
"""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tflower_compiler import ir
from tflower_compiler.core.state import state_names
from tflower_compiler.cpu.llvm_builder import FunctionBuilder, Register, integer
from tflower_compiler.cpu.llvm_counts import Counter
from tflower_compiler.cpu.llvm_dispatches import ARENA, DispatchTable, Place
from tflower_compiler.cpu.llvm_kernels import ZEROS, ZEROS_BYTES, kernel_text, task_count
from tflower_compiler.cpu.llvm_sizes import RUN_SOME, RUN_SOME_TEXT, size_value, table_entry
from tflower_compiler.cpu.targets import Target
from tflower_compiler.cpu.weights import Constants
from tflower_compiler.expr.sizes import counts_in, hint, is_symbolic, typical
from tflower_compiler.loops import program
from tflower_compiler.loops.late_sizes import LateSizes
from tflower_compiler.loops.layouts import layout_of
from tflower_runtime import float_mode, journal, native

LAP = "cpu.lap"
"""Adds the nanoseconds since the last lap, and 1, to a `row` of an int64 table of two columns.

Row 0 is where the clock is read to. Only programs that are being profiled have this op.
"""
_FALSE = Register("i1", "false")
_CALLERS_MODE = Register("i64", "%callers_mode")
_FEWEST_BYTES_OF_A_LONE_TASK = 4096
"""A kernel runs backward only if each task reads so many bytes of weights.

A backward job takes its tasks one by one, and a processor prefetches only within a page.
"""
_BYTES_BETWEEN_POLLS = 1 << 20
"""A loop asks whether to stop after its kernels have gone through about so many bytes.

A judgement: that is far longer than the call takes, and far shorter than a user waits.
"""
KERNEL = "kernel"
"""The name of a kernel's function until its text has given it another."""


class KernelFunction(NamedTuple):
    """A kernel as a program calls it. One without a `text` is in another object."""

    name: str
    tasks: int
    text: str = ""
    declarations: Iterable[str] = ()

    def renamed(self, name: str) -> KernelFunction:
        return self._replace(name=name, text=self.text.replace(f"@{self.name}(", f"@{name}(", 1))

    def exported(self) -> str:
        """Its text for an object of its own."""
        return self.text.replace("define internal", "define hidden", 1)


def kernel_function(kernel: ir.Op, name: str, target: Target) -> KernelFunction:
    declarations: set[str] = set()
    text = kernel_text(kernel, name, target, declarations)
    return KernelFunction(name, task_count(kernel), text, declarations)


def module_text(
    definitions: Sequence[str], declarations: Iterable[str], target: Target, flushes: bool
) -> str:
    # Without the widths, LLVM splits 512-bit vectors on processors that prefer narrower ones.
    widths = '"min-legal-vector-width"="512" "prefer-vector-width"="512"'
    subnormals = '"denormal-fp-math"="preserve-sign,preserve-sign"' if flushes else ""
    zeros = f"{ZEROS} = internal constant [{ZEROS_BYTES} x i8] zeroinitializer, align 64"
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            *([zeros] if any(ZEROS in text for text in definitions) else []),
            *definitions,
            *sorted(declarations),
            f"attributes #0 = {{ nounwind {widths} {subnormals} }}",
            f"attributes #1 = {{ nounwind noinline optnone {widths} }}",
        ]
    )


class ProgramEmitter:
    """Prints a program as the LLVM module `text`, and gathers its `constants` and `messages`."""

    def __init__(
        self,
        module: ir.Module,
        function: ir.Function,
        target: Target,
        callees: Mapping[str, KernelFunction] | None = None,
    ) -> None:
        """Without `callees` for its kernels, it prints those too."""
        declarations: set[str] = set()
        self._function, self._kernels = function, program.kernels_of(module)
        self._callees = callees or {
            name: kernel_function(kernel, f"{KERNEL}{number}", target)
            for number, (name, kernel) in enumerate(self._kernels.items())
        }
        self._builder = FunctionBuilder(declarations)
        self._table = DispatchTable(declarations)
        self._places: dict[ir.SSAValue, Place] = {}
        self._in_loop: dict[ir.SSAValue, str] | None = None
        """Inside a loop, the pointers that were found before it."""
        self._sizes: Register | None = None
        """The table of a program with symbolic sizes."""
        self.constants = Constants()
        self._level2_bytes, self._odd_rounds = target.unit.level2_bytes, [_FALSE]
        self.messages: list[str] = []
        self._guesses: list[int] = []
        self._in_place = program.variables_in_place(function)
        self._reusable: list[tuple[int, int]] = []
        self._late = LateSizes(function, native.ALIGNMENT)
        flushes = ir.flushes_subnormals(function)
        self._mode = integer(float_mode.mode_for(target.triple, flushes))
        texts = {}
        for callee in self._callees.values():
            declared = f"declare hidden void @{callee.name}(ptr, i64, i64)"
            texts[callee.name] = callee.text or declared
            declarations.update(callee.declarations)
        definitions = [*texts.values(), self._entry(), self._table.text]
        definitions += [RUN_SOME_TEXT] if self._sizes else []
        definitions.append(float_mode.functions_text(target.triple, "internal"))
        self.text = module_text(definitions, declarations, target, flushes)

    def signature(self) -> native.Signature:
        read, written = state_names(self._function)
        types = ir.result_types(self._function)
        results = [(tuple(map(hint, type_.shape)), type_.dtype) for type_ in types]
        arena_bytes = ir.attributes_of(self._function)["arena_bytes"]
        checks, updates = (self.messages, self._guesses), ([*self._in_place], self._reusable)
        layout = layout_of(self._function, native.ALIGNMENT)
        return native.Signature(results, read, written, arena_bytes, *checks, *updates, layout)

    def _entry(self) -> str:
        builder, block = self._builder, self._function.body.block
        slots = max((kernel["inputs"] + 1 for kernel in self._kernels.values()), default=1)
        builder.line(f"%arguments = alloca ptr, i64 {slots}")
        builder.line(f"{_CALLERS_MODE.name} = call i64 @{float_mode.GET}()")
        self._set_mode(self._mode)
        for field in ("pool", "weights", "arena"):
            address = self._offset("%context", getattr(native.Context, field).offset)
            builder.line(f"%{field} = load ptr, ptr {address}")
        self._find_places(block)
        if ir.scope_of(self._function) is not None:
            self._sizes = Register(
                "ptr", self._callers_buffer(program.table_position(self._function))
            )
        self._emit_block(block)
        self._return(native.SUCCESS)
        body = "\n".join(builder.scopes[0].lines)
        header = f"define i32 @{native.ENTRY}(ptr %context, ptr %buffers) #1"
        return f"{header} {{\nentry:\n{body}\n}}"

    def _find_places(self, block: ir.Block) -> None:
        self._places.update((x, Place.of_caller(number)) for number, x in enumerate(block.args))
        # With symbolic sizes, a buffer has an entry of the table in the place of its offset.
        scope = ir.scope_of(self._function)
        entries = itertools.count(len(scope.symbols) if scope else 0)
        for op in ir.walk(block):
            match op.name:
                case program.CONSTANT:
                    self._places[op.results[0]] = Place(*self.constants.add(op["value"]))
                case program.SCRATCH:
                    self._places[op.results[0]] = Place(ARENA, op.get("offset", next(entries)))
                case program.OUTPUT:
                    self._places[op.results[0]] = Place.of_caller(len(block.args) + op["number"])

    def _pointer(self, buffer: ir.SSAValue) -> str:
        if self._in_loop is not None and not counts_in(ir.type_of(buffer).shape):
            return self._in_loop[buffer]
        place = self._places[buffer]
        if place.base == ARENA and self._sizes is not None:
            with self._builder.apart():
                offset = table_entry(self._builder, self._sizes, place.offset)
            return self._builder.pinned("ptr", f"getelementptr i8, ptr %arena, {offset}").name
        if place.base == ARENA:
            return self._offset("%arena", place.offset)
        if place.base < ARENA:
            return self._callers_buffer(place.callers_number)
        return self._constant(*place)

    def _set_mode(self, mode: Register) -> None:
        self._builder.line(f"call void @{float_mode.SET}({mode})")

    def _return(self, status: int) -> None:
        self._set_mode(_CALLERS_MODE)
        self._builder.line(f"ret i32 {status}")

    def _offset(self, pointer: str, amount: int, unit: str = "i8") -> str:
        return self._builder.pinned(
            "ptr", f"getelementptr {unit}, ptr {pointer}, i64 {amount}"
        ).name

    def _callers_buffer(self, number: int) -> str:
        address = self._offset("%buffers", number, "ptr")
        return self._builder.pinned("ptr", f"load ptr, ptr {address}").name

    def _constant(self, slot: int, offset: int) -> str:
        builder = self._builder
        distance = builder.pinned("i64", f"load i64, ptr {self._offset('%weights', slot, 'i64')}")
        start = builder.pinned("ptr", f"getelementptr i8, ptr %weights, {distance}")
        return self._offset(start.name, offset) if offset else start.name

    def _is_set(self, buffer: ir.SSAValue) -> Register:
        byte = self._builder.pinned("i8", f"load i8, ptr {self._pointer(buffer)}")
        return self._builder.pinned("i1", f"icmp ne {byte}, 0")

    def _return_unless(self, condition: Register, status: int) -> None:
        builder = self._builder
        fine, failed = builder.name("fine"), builder.name("failed")
        builder.line(f"br {condition}, label %{fine}, label %{failed}")
        builder.start_block(failed)
        self._return(status)
        builder.start_block(fine)

    def _emit_block(self, block: ir.Block) -> None:
        for op in ir.body_ops(block):
            match op.name:
                case program.DISPATCH if op.get("unless_same"):
                    self._dispatch_unless_same(op)
                case program.DISPATCH:
                    self._dispatch(op)
                case program.KEEP:
                    self._keep(op)
                case program.CHECK:
                    status = self._status(op["message"], op.get("is_guess", False))
                    self._return_unless(self._is_set(op.operands[0]), status)
                case program.MEASURE:
                    self._counter.measure(op["size"], self._pointer(op.operands[0]))
                case program.RESERVE:
                    self._counter.reserve(op["size"], op["capacity"])
                case program.IF:
                    self._if(op)
                case program.WHILE:
                    self._while(op)
                case _ if op.name == LAP:
                    self._lap(op)

    def _status(self, message: str, is_guess: bool) -> int:
        self.messages.append(message)
        if is_guess:
            self._guesses.append(len(self.messages))
        return len(self.messages)

    @functools.cached_property
    def _counter(self) -> Counter:
        assert self._sizes is not None
        status = self._status("a size that depends on data is not as the code assumed", True)
        require = functools.partial(self._return_unless, status=status)
        return Counter(self._builder, self._sizes, self._late, require)

    def _lap(self, op: ir.Op) -> None:
        builder, table = self._builder, self._pointer(op.operands[0])

        def cell(number: int) -> tuple[Register, str]:
            address = self._offset(table, number, "i64")
            return builder.pinned("i64", f"load i64, ptr {address}"), address

        def last_reading() -> Register:
            (seconds, _), (nanoseconds, _) = cell(0), cell(1)
            return builder.binary("add", builder.binary("mul", seconds, 10**9), nanoseconds)

        before = last_reading()
        clock = Register("i32", str(time.CLOCK_MONOTONIC))
        builder.line(builder.call_text("clock_gettime", "i32", [clock, Register("ptr", table)]))
        elapsed = builder.binary("sub", last_reading(), before)
        for column, amount in enumerate((elapsed, integer(1))):
            total, address = cell(2 * op["row"] + column)
            builder.line(f"store {builder.binary('add', total, amount)}, ptr {address}")

    def _dispatch(self, op: ir.Op) -> None:
        builder, (name, tasks, *_) = self._builder, self._callees[op["kernel"]]
        if self._in_loop is None and self._sizes is None:
            builder.line(self._table.call(name, tasks, [self._places[x] for x in op.inputs]))
            return
        for slot, buffer in enumerate(op.operands):
            builder.line(
                f"store ptr {self._pointer(buffer)}, ptr {self._offset('%arguments', slot, 'ptr')}"
            )
        if tasks == 1:
            builder.line(f"call void @{name}(ptr %arguments, i64 0, i64 1)")
            return
        pointers = [Register("ptr", pointer) for pointer in ("%pool", f"@{name}", "%arguments")]
        operands = [*pointers, self._size(tasks), self._is_backward(op, typical(tasks))]
        if not is_symbolic(tasks):
            builder.line(builder.call_text(native.RUN_TASKS, "void", operands))
            return
        surplus = self._size(self._kernels[op["kernel"]].get("surplus_cycles", 0))
        builder.line(f"call void @{RUN_SOME}({', '.join(map(str, [*operands, surplus]))})")

    def _size(self, size: int) -> Register:
        if self._sizes is None:
            return integer(size)
        with self._builder.apart():
            return size_value(self._builder, self._sizes, size)

    def _dispatch_unless_same(self, op: ir.Op) -> None:
        builder, block = self._builder, self._function.body.block
        output, given, *_ = op.operands
        self._reusable.append((block.args.index(given), self._result_number(output)))
        pointers = ", ".join(self._pointer(buffer) for buffer in (output, given))
        differs = builder.pinned("i1", f"icmp ne ptr {pointers}")
        copy, after = builder.name("copy"), builder.name("after")
        builder.line(f"br {differs}, label %{copy}, label %{after}")
        builder.start_block(copy)
        self._dispatch(op)
        builder.line(f"br label %{after}")
        builder.start_block(after)

    def _result_number(self, buffer: ir.SSAValue) -> int:
        return [*ir.terminator(self._function.body.block).operands].index(buffer)

    def _keep(self, op: ir.Op) -> None:
        """Without offsets it asks for a run as long as the variable, for which none is read."""
        variable, *offsets = op.operands
        size = ir.type_of(variable).nbytes
        slot = len(self._function.body.block.args) + self._result_number(variable)
        table, count, length = "null", 1, size
        if offsets:
            table, count = self._pointer(offsets[0]), ir.type_of(offsets[0]).size
            length = op["length"]
        places = self._callers_buffer(slot), self._pointer(variable)
        operands = [Register("ptr", pointer) for pointer in places]
        operands += [integer(size), Register("ptr", table), self._size(count), self._size(length)]
        self._builder.line(self._builder.call_text(journal.KEEP, "void", operands))

    def _is_backward(self, dispatch: ir.Op, tasks: int) -> Register:
        """True every other time, for a kernel in a loop that goes through a lot of weights."""
        producers = (ir.Value(buffer).producer for buffer in dispatch.operands)
        weights = [op for op in producers if op and op.name == program.CONSTANT]
        size = sum(op.types[0].nbytes for op in weights)
        is_heavy = size > self._level2_bytes // 2 and size // tasks >= _FEWEST_BYTES_OF_A_LONE_TASK
        return self._odd_rounds[-1] if is_heavy else _FALSE

    def _if(self, op: ir.Op) -> None:
        builder = self._builder
        *labels, after = (builder.name(label) for label in ("then", "else", "after"))
        builder.line(f"br {self._is_set(op.operands[0])}, label %{labels[0]}, label %{labels[1]}")
        for label, block in zip(labels, op.blocks, strict=True):
            builder.start_block(label)
            self._emit_block(block)
            builder.line(f"br label %{after}")
        builder.start_block(after)

    def _while(self, op: ir.Op) -> None:
        builder, (condition, step) = self._builder, op.blocks
        head, body, after = (builder.name(label) for label in ("while", "do", "after"))
        outer, counter = self._in_loop, builder.name()
        if outer is None:
            buffers = dict.fromkeys(buffer for inner in ir.walk(op) for buffer in inner.inputs)
            self._in_loop = {buffer: self._pointer(buffer) for buffer in buffers}
        builder.scopes[0].lines.insert(0, f"{counter} = alloca i32")
        builder.line(f"store i32 0, ptr {counter}")
        builder.line(f"br label %{head}")
        builder.start_block(head)
        rounds = builder.pinned(
            "i32", f"add {builder.pinned('i32', f'load i32, ptr {counter}')}, 1"
        )
        builder.line(f"store {rounds}, ptr {counter}")
        self._odd_rounds.append(builder.pinned("i1", f"trunc {rounds} to i1"))
        self._poll(op, rounds)
        self._emit_block(condition)
        goes_on = self._is_set(ir.terminator(condition).operands[0])
        builder.line(f"br {goes_on}, label %{body}, label %{after}")
        builder.start_block(body)
        self._emit_block(step)
        self._odd_rounds.pop()
        self._in_loop = outer
        builder.line(f"br label %{head}")
        builder.start_block(after)

    def _poll(self, loop: ir.Op, rounds: Register) -> None:
        """Emits the call that lets a signal end `loop`.

        It runs in so few rounds that it takes no time.
        """
        builder = self._builder
        dispatches = (op for op in ir.walk(loop) if op.name == program.DISPATCH)
        buffers = (x for op in dispatches if not op.get("skims") for x in op.operands)
        size = sum(typical(ir.type_of(x).nbytes) for x in buffers)
        period = 1 << (_BYTES_BETWEEN_POLLS // (size + 1024)).bit_length()
        due, ask, after = (builder.name(label) for label in ("due", "ask", "after"))
        phase = builder.pinned("i32", f"and {rounds}, {period - 1}")
        is_due = builder.pinned("i1", f"icmp eq {phase}, 0")
        builder.line(f"br {is_due}, label %{due}, label %{after}")
        builder.start_block(due)
        address = self._offset("%context", native.Context.poll.offset)
        poll = builder.pinned("ptr", f"load ptr, ptr {address}")
        is_given = builder.pinned("i1", f"icmp ne {poll}, null")
        builder.line(f"br {is_given}, label %{ask}, label %{after}")
        builder.start_block(ask)
        self._set_mode(_CALLERS_MODE)
        answer = builder.pinned("i32", f"call i32 {poll.name}(ptr %context)")
        self._set_mode(self._mode)
        self._return_unless(builder.pinned("i1", f"icmp eq {answer}, 0"), native.CANCELLED)
        builder.line(f"br label %{after}")
        builder.start_block(after)
