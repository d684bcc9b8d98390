"""Plans all the RAM of a program: its state, its inputs and outputs, and what lies between.

The state comes first and stays. The rest shares one arena, in which a result may take the very
place of an operand that its kernel reads last, element by element.

A variable has no second copy. Its new value is written over the old one if nothing reads that
later and no check can still fail. Otherwise it waits in the arena, and is moved once both hold.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from tflower_compiler import ir
from tflower_compiler.core.state import state_names
from tflower_compiler.loops import program, statements
from tflower_compiler.loops.arena import Lifetime, plan_arena

ALIGNMENT = 8
"""Of every buffer in RAM: that of the widest element."""

FILLS = "fills"
"""The attribute of a kernel that writes all of so many bytes, and reads none of them."""
OVERWRITES = "overwrites"
"""The attribute that names the inputs which may be the same memory as a kernel's result."""

_LARGEST_TILE_ON_STACK = 64
"""A larger one lies in the arena, where it counts only while its kernel runs."""

Buffer = ir.SSAValue | ir.Op
"""A dispatch stands for its kernel's tile."""


class Move(NamedTuple):
    """A copy within RAM."""

    source: int
    destination: int
    size: int


def padded(size: int) -> int:
    return size + -size % ALIGNMENT


def has_tile_in_arena(kernel: ir.Op) -> bool:
    return statements.tile_bytes(kernel) > _LARGEST_TILE_ON_STACK


@dataclass
class _Slot:
    """Memory for the steps from `first` to `last`."""

    size: int
    first: int
    last: int


class MemoryPlan:
    """`offsets` has the place in RAM of every buffer but the constants and unchanging variables.

    `moves[op]` are due just before an op of the function's own block.
    """

    def __init__(self, function: ir.Function, kernels: Mapping[str, ir.Op]) -> None:
        self._block = block = function.body.block
        self._kernels = kernels
        self._steps: dict[ir.Op, int] = {}
        self._ends: dict[ir.Op, int] = {}
        self._users: dict[ir.SSAValue, list[ir.Op]] = defaultdict(list)
        self._number(block)
        (read, written), end = state_names(function), ir.terminator(block)
        self.inputs: Sequence[ir.SSAValue] = block.args[: len(block.args) - len(read)]
        self.outputs = end.operands[: len(end.operands) - len(written)]
        self.variables = dict(zip(read, block.args[len(self.inputs) :], strict=True))
        self.state: dict[str, int] = {}
        """The offset of each variable that the function writes."""
        self.offsets: dict[Buffer, int] = {}
        self.state_bytes = 0
        for name in written:
            self.state[name] = self.offsets[self.variables[name]] = self.state_bytes
            self.state_bytes += padded(ir.type_of(self.variables[name]).nbytes)

        self._slots: dict[Buffer, _Slot] = {}
        for op in program.scratch_buffers(function):
            self._add_slot(op.results[0])
        for buffer in self.inputs:
            self._add_slot(buffer).first = 0
        for output in self.outputs:
            self._add_slot(output).last = self._steps[end]
        news = dict(zip(written, end.operands[len(self.outputs) :], strict=True))
        waiting = {name: at for name, new in news.items() if (at := self._place_update(name, new))}
        self._share_slots()
        self.bytes = self.state_bytes + self._place_slots()

        self.moves: dict[ir.Op, list[Move]] = defaultdict(list)
        for name, op in waiting.items():
            move = Move(self.offsets[news[name]], self.state[name], self._slots[news[name]].size)
            self.moves[op].append(move)
            if news[name] is self.variables[name]:
                self.moves[next(iter(self._steps))].append(
                    Move(move.destination, move.source, move.size)
                )

    def _number(self, block: ir.Block) -> None:
        for op in [*ir.body_ops(block), ir.terminator(block)]:
            self._steps[op] = len(self._steps) + 1
            is_return = block is self._block and op is ir.terminator(block)
            for buffer in () if is_return else op.operands:
                self._users[buffer].append(op)
            for inner in op.blocks:
                self._number(inner)
            self._ends[op] = len(self._steps)

    def _around(self, op: ir.Op) -> list[ir.Op]:
        """The branches and loops that hold `op`, from the inside out."""
        outer = cast(ir.Op, op.parent_op())
        return [] if op.parent is self._block else [outer, *self._around(outer)]

    def _is_filled(self, buffer: ir.SSAValue, op: ir.Op) -> bool:
        if op.name != program.DISPATCH or op.operands[0] is not buffer:
            return False
        return bool(self._kernels[op["kernel"]].get(FILLS) == ir.type_of(buffer).nbytes)

    def _span(self, buffer: ir.SSAValue) -> tuple[int, int]:
        """It lasts through every loop in which it may take a value from one round to the next."""
        if not (users := self._users[buffer]):
            return 0, 0
        first, last = self._steps[users[0]], self._steps[users[-1]]
        home = users[0].parent
        assert home is not None
        is_local = self._is_filled(buffer, users[0]) and last <= self._steps[ir.terminator(home)]
        loops = {op for user in users for op in self._around(user) if op.name == program.WHILE}
        for loop in loops.difference(self._around(users[0]) if is_local else ()):
            first, last = min(first, self._steps[loop]), max(last, self._ends[loop])
        return first, last

    def _add_slot(self, buffer: ir.SSAValue) -> _Slot:
        self._slots[buffer] = _Slot(padded(ir.type_of(buffer).nbytes), *self._span(buffer))
        return self._slots[buffer]

    def _place_update(self, name: str, new: ir.SSAValue) -> ir.Op | None:
        """Returns the op before which a variable takes its new value, if that has to wait."""
        old, ops = self.variables[name], [*ir.body_ops(self._block), ir.terminator(self._block)]
        checks = [step for op, step in self._steps.items() if op.name == program.CHECK]
        needed = max([*checks, self._span(old)[1] if new is not old else 0])
        writers = [op for op in self._users[new] if new is op.operands[0]]
        starts = (self._steps[[op, *self._around(op)][-1]] for op in writers)
        if all(needed < start for start in starts):
            self.offsets[new] = self.state[name]
            return None
        slot = self._add_slot(new)
        op = next(op for op in ops if self._steps[op] > max(needed, slot.last))
        slot.first, slot.last = 0 if new is old else slot.first, self._steps[op]
        return op

    def _share_slots(self) -> None:
        for op, step in self._steps.items():
            if op.name != program.DISPATCH:
                continue
            kernel, result = self._kernels[op["kernel"]], self._slots.get(op.operands[0])
            if has_tile_in_arena(kernel):
                self._slots[op] = _Slot(statements.tile_bytes(kernel), step, step)
            names = statements.buffer_names(kernel["inputs"])
            operands = list(zip(names, map(self._slots.get, op.operands), strict=True))
            for _, slot in operands[1:] if result and result.first == step else ():
                readers = [name for name, other in operands if other is slot]
                is_free = set(readers) <= set(kernel.get(OVERWRITES, ()))
                if result and slot and slot.last == step and slot.size == result.size and is_free:
                    slot.last, self._slots[op.operands[0]] = result.last, slot
                    break

    def _place_slots(self) -> int:
        slots = list({id(slot): slot for slot in self._slots.values()}.values())
        offsets, total = plan_arena([Lifetime(s.size, s.first, s.last) for s in slots], ALIGNMENT)
        by_slot = dict(zip(map(id, slots), offsets, strict=True))
        for buffer, slot in self._slots.items():
            self.offsets[buffer] = self.state_bytes + by_slot[id(slot)]
        return total
