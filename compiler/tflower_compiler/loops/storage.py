"""Decides where each tensor of a `core` function lives, and which copies that takes.

A view shares its operand's storage. A scatter, a loop or a branch takes over its operand's if
nothing reads that later. A value that is yielded or returned is computed straight into its
destination where it can be.

An argument is never overwritten, unless scatters turn it into a result: see `in_place_plan`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tflower_compiler import ir
from tflower_compiler.core import tensors
from tflower_compiler.core.guesses import guesses_in
from tflower_compiler.core.kernels import SCATTER
from tflower_compiler.core.state import state_names
from tflower_compiler.expr.sizes import typical

SMALLEST_VARIABLE_IN_PLACE = 1 << 15
"""In bytes. Copying a smaller one takes about the microsecond that its journal would cost."""


@dataclass(eq=False)
class Storage:
    """Memory for a series of tensors. `first` and `last` are steps of the function."""

    type: ir.Type
    first: int
    last: int
    block: ir.Block | None
    """The block that made it, if it may still be moved into a destination. Else None."""
    source: ir.SSAValue | None = None
    """The argument or constant that it is, if any."""
    is_scattered: bool = False
    merged_into: Storage | None = None

    def resolved(self) -> Storage:
        return self if self.merged_into is None else self.merged_into.resolved()


class StoragePlan:
    """`copies[op]` are pairs (from, to) to carry out just before `op`.

    `updated[number]` is the argument in whose storage that result ends up.
    """

    def __init__(
        self, function: ir.Function, writable: Mapping[ir.SSAValue, Container[int]] | None = None
    ) -> None:
        """The `writable` arguments may be overwritten, to become one of the results given.

        The plan is sound only if all of them did.
        """
        writable = writable or {}
        block = function.body.block
        self.copies: dict[ir.Op, list[tuple[Storage, Storage]]] = defaultdict(list)
        self._storages: dict[ir.SSAValue, Storage] = {}
        self._starts: dict[ir.Op, int] = {}
        self._ends: dict[ir.Op, int] = {}
        self._number(block)
        for argument in block.args:
            self._define(argument, Storage(ir.type_of(argument), 0, 0, None, argument))
        self._visit(block, [*map(self.storage, writable)])
        end = ir.terminator(block)
        self.updated: dict[int, ir.SSAValue] = {}
        self.outputs: list[Storage] = []
        for number, value in enumerate(end.operands):
            storage = self.storage(value)
            is_update = storage.is_scattered and storage.type == value.type
            source = storage.source if is_update and storage not in self.outputs else None
            if source is not None and number in writable[source]:
                self.updated[number] = source
            else:
                storage = Storage(ir.type_of(value), self._starts[end], 0, None)
            self.outputs.append(storage)
        self._deliver(block, self.outputs)

    def storage(self, value: ir.SSAValue) -> Storage:
        return self._storages[value].resolved()

    def step_of(self, op: ir.Op) -> int:
        return self._starts[op]

    def _number(self, block: ir.Block) -> None:
        for op in [*ir.body_ops(block), ir.terminator(block)]:
            self._starts[op] = len(self._starts) + 1
            for inner in op.blocks:
                self._number(inner)
            self._ends[op] = len(self._starts)

    def _last_use(self, value: ir.SSAValue) -> int:
        """A use inside a region counts until the end of the op that holds the region."""
        owner = value.owner
        home = owner if isinstance(owner, ir.Block) else owner.parent
        last = 0
        for use in value.uses:
            user: Any = use.operation
            if user.parent is home:
                last = max(last, self._starts[user])
                continue
            while user.parent is not home:
                user = user.parent_op()
            last = max(last, self._ends[user])
        return last

    def _define(self, value: ir.SSAValue, storage: Storage) -> None:
        self._storages[value] = storage
        storage.last = max(storage.last, self._last_use(value))

    def _fresh(self, type_: ir.Type, op: ir.Op, block: ir.Block | None) -> Storage:
        return Storage(type_, self._starts[op], self._starts[op], block)

    def _visit(self, block: ir.Block, carried: Sequence[Storage] = ()) -> None:
        """`carried` is the storage from outside that this block may write to."""
        for op in ir.body_ops(block):
            if op.name == tensors.VIEW:
                storages = [self.storage(op.operands[0])]
            elif op.name == tensors.CONSTANT:
                storages = [Storage(op.types[0], 0, 0, None, op.results[0])]
            elif op.name == SCATTER:
                storages = [self._writable(op, 0, carried)]
                storages[0].is_scattered = True
            elif op.name == tensors.WHILE:
                storages = self._loop(op, carried)
            elif op.name == tensors.IF:
                storages = self._branch(op, carried)
            else:
                storages = [self._fresh(type_, op, block) for type_ in op.types]
            for result, storage in zip(op.results, storages, strict=True):
                storage.last = max(storage.last, self._ends[op])
                self._define(result, storage)

    def _writable(self, op: ir.Op, operand: int, carried: Sequence[Storage]) -> Storage:
        """Storage that holds an operand of `op`, and that `op` may overwrite."""
        value = op.operands[operand]
        producer = ir.Value(value).producer
        # Several ops may start from one empty tensor, long after it was made.
        if producer and producer.name == tensors.EMPTY:
            return self._fresh(ir.type_of(value), op, op.parent)
        storage = self.storage(value)
        is_ours = storage.block is op.parent or storage in carried
        is_shared = sum(self.storage(other) is storage for other in op.operands) > 1
        if is_ours and not is_shared and storage.last <= self._starts[op]:
            return storage
        copy = self._fresh(ir.type_of(value), op, op.parent)
        self.copies[op].append((storage, copy))
        return copy

    def _loop(self, op: ir.Op, outer: Sequence[Storage]) -> list[Storage]:
        storages = [self._writable(op, number, outer) for number in range(len(op.operands))]
        condition, step = op.blocks
        for argument, storage in zip(condition.args, storages, strict=True):
            self._define(argument, storage)
        self._visit(condition)
        for argument, storage in zip(step.args, storages, strict=True):
            self._define(argument, storage)
        self._visit(step, storages)
        self._deliver(step, storages)
        return storages

    def _branch(self, op: ir.Op, outer: Sequence[Storage]) -> list[Storage]:
        """Either side may overwrite what nothing reads after `op`, once it has read that itself."""
        reads = [self._last_reads(side) for side in op.blocks]
        spent = [
            storage
            for storage in reads[0] | reads[1]
            if (storage.block is op.parent or storage in outer) and storage.last <= self._ends[op]
        ]
        for side, lasts in zip(op.blocks, reads, strict=True):
            for storage in spent:
                storage.last = lasts.get(storage, self._starts[op])
            self._visit(side, spent)
            lasts.update((storage, storage.last) for storage in spent)
        results: list[Storage] = []
        yielded = zip(*(ir.terminator(side).operands for side in op.blocks), strict=True)
        for type_, values in zip(op.types, yielded, strict=True):
            reused = [s for s in map(self.storage, values) if s in spent and s not in results]
            results.append(reused[0] if reused else self._fresh(type_, op, op.parent))
        for side, lasts in zip(op.blocks, reads, strict=True):
            for storage in spent:
                storage.last = lasts[storage]
            self._deliver(side, results)
        for storage in spent:
            storage.last = self._ends[op]
        return results

    def _last_reads(self, block: ir.Block) -> dict[Storage, int]:
        """The last step at which `block`, which is not visited yet, needs each outer storage."""
        lasts = {}
        for op in [*ir.body_ops(block), ir.terminator(block)]:
            inner = [user for region in op.blocks for user in ir.walk(region)]
            for step, users in (self._starts[op], [op]), (self._ends[op], inner):
                values = (value for user in users for value in user.operands)
                lasts.update({self.storage(v): step for v in values if v in self._storages})
        return lasts

    def _deliver(self, block: ir.Block, destinations: Sequence[Storage]) -> None:
        """Gets what `block` yields into `destinations`, which it may also have been reading."""
        end = ir.terminator(block)
        pending = []
        for value, destination in zip(end.operands, destinations, strict=True):
            storage = self.storage(value)
            if storage.block is block and destination.last < storage.first:
                storage.merged_into = destination
            elif storage is not destination:
                pending.append((storage, destination))
        overwritten = {destination for _, destination in pending}
        for number, (storage, destination) in enumerate(pending):
            if storage.resolved() in overwritten:
                spare = self._fresh(destination.type, end, None)
                self.copies[end].append((storage, spare))
                pending[number] = spare, destination
        self.copies[end] += pending


def in_place_plan(function: ir.Function) -> StoragePlan:
    """A plan in which a variable may become its own new value, and an input one of the results."""
    arguments, (read, written) = function.body.block.args, state_names(function)
    inputs, results = len(arguments) - len(read), len(ir.result_types(function)) - len(written)
    writable: dict[ir.SSAValue, Container[int]] = dict.fromkeys(arguments[:inputs], range(results))
    for name, variable in zip(read, arguments[inputs:], strict=True):
        if name in written and typical(ir.type_of(variable).nbytes) >= SMALLEST_VARIABLE_IN_PLACE:
            writable[variable] = [results + written.index(name)]
    while True:
        plan = StoragePlan(function, writable)
        needed_again = _written_before_guesses(function, plan).intersection(arguments[:inputs])
        updated = {x: [number] for number, x in plan.updated.items() if x not in needed_again}
        if len(updated) == len(writable):
            return plan
        writable = {**updated}


def _written_before_guesses(function: ir.Function, plan: StoragePlan) -> set[ir.SSAValue | None]:
    """The arguments that a call with a wrong guess would have overwritten by the time it ends."""
    last = max(map(plan.step_of, guesses_in(function)), default=0)
    writers = (SCATTER, tensors.IF, tensors.WHILE)
    ops = [op for op in ir.body_ops(function.body.block) if op.name in writers]
    return {plan.storage(x).source for op in ops if plan.step_of(op) < last for x in op.results}
