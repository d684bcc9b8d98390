"""Runs a function that cannot be one executable: compiled stages, and the host between them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tflower._staging.context import StagingContext
from tflower._staging.stage_versions import Versions
from tflower._staging.stages import Donation, Known, Probed, Scope, handed_out, laid_out, plain
from tflower._staging.turns import keep_turn, turn_aside
from tflower_compiler import ir
from tflower_compiler.host import BoundStep, Branch, Call, Loop, Resident, is_string
from tflower_runtime.errors import InputError, faults_as_internal
from tflower_runtime.executable import State, WrongGuess
from tflower_runtime.locks import compiling

_STRING_NUMBER = np.dtype(np.int32)
_EMPTY_STRING = np.array([b""], ir.STRING)

_BYTES_PER_STEP = 1 << 19
"""What could be copied while the host drives one step of a loop: 50 µs at 10 GB/s."""


class _Progress:
    """The plan of one block, with the stages that calls have compiled for it so far."""

    def __init__(self, context: StagingContext, block: ir.Block, repeats: bool) -> None:
        """`repeats` says that a loop which the host drives runs the block at each step."""
        self.block, self.repeats = block, repeats
        self.plan = plan = context.planner.plan(block)
        self.literals: Scope = {
            op.results[0]: None if op.constant is None else Known(op.constant)
            for op in plan.literals
        }
        self.by_host = {n for n, op in enumerate(plan.ops) if context.is_host_step(op)}
        steps = map(context.host.step, plan.ops)
        self.steps = [step and BoundStep(step, op) for step, op in zip(steps, plan.ops)]
        self.may_follow = [context.has_last_resort(op) for op in plan.ops]
        """Whether the host could run each op, were it to hold an operand."""
        self.operands = [tuple(op.operands) for op in plan.ops]
        self.stages = [
            Versions(context, plan, n, self.by_host, repeats) for n in range(len(plan.ops))
        ]


class Runner:
    """Runs the blocks of a module, and keeps the stages that it compiles on the way.

    A call keeps its values to itself, so several may run at once.
    """

    def __init__(self, context: StagingContext, mover: Runner | None = None) -> None:
        """`mover` runs the ops that move strings about, on numbers that stand for them."""
        self._context, self._mover = context, mover or self
        self._progress: dict[tuple[ir.Block, bool], _Progress] = {}
        self._twins: dict[Hashable, ir.Block] = {}
        self._exact = (
            Runner(replace(context, may_guess=False), self._mover) if context.may_guess else None
        )
        """Takes over from a stage whose lowerings guessed a size, and guessed wrong."""

    @faults_as_internal()
    def call(
        self,
        block: ir.Block,
        inputs: Sequence[np.ndarray],
        state: State,
        donated: Container[int] = (),
    ) -> list[np.ndarray]:
        """As `Reusing.run_reusing`."""
        if donated:
            keep_turn()
        pending = dict(state)
        arguments = [Donation.of(x) if n in donated else x for n, x in enumerate(inputs)]
        results = [*map(plain, self._run(block, arguments, {}, pending))]
        state.update(pending)
        return [handed_out(results, position) for position in range(len(results))]

    def call_without_guesses(
        self, block: ir.Block, inputs: Sequence[np.ndarray], state: State
    ) -> list[np.ndarray]:
        return (self._exact or self).call(block, inputs, state)

    def _progress_of(self, block: ir.Block, repeats: bool) -> _Progress:
        key = block, repeats
        if key not in self._progress:
            with turn_aside(), compiling():
                if key not in self._progress:
                    self._progress[key] = _Progress(self._context, block, repeats)
        return self._progress[key]

    def _run(
        self,
        block: ir.Block,
        arguments: list[Any],
        outer: Scope,
        state: State,
        repeats: bool = False,
        expired: Sequence[ir.SSAValue] = (),
    ) -> list[Any]:
        """It empties `arguments`, and takes the `expired` values out of `outer`.

        A stage can then update in place an array that nothing else still needs.
        """
        progress = self._progress_of(block, repeats)
        plan, scope = progress.plan, progress.literals.copy()
        scope.update(zip(plan.arguments, arguments))
        for value in plan.captures:
            scope[value] = outer[value]
        arguments.clear()
        for value in expired:
            del outer[value]
        position, end = 0, len(plan.ops)
        while position < end:
            position = self._advance(progress, position, scope, state)
        return [*map(scope.__getitem__, plan.results)]

    def _advance(self, progress: _Progress, position: int, scope: Scope, state: State) -> int:
        """Runs the host step or the stage at `position`, and returns where to go on."""
        op, uses = progress.plan.ops[position], progress.operands[position]
        if position not in progress.by_host and not (
            progress.may_follow[position]
            and self._context.follows_residents(op, [*map(scope.get, uses)], progress.repeats)
        ):
            try:
                end = self._run_stage(progress, position, scope, state)
            except WrongGuess:
                if (exact := self._exact) is None:
                    raise
                same = exact._progress_of(progress.block, progress.repeats)
                return exact._advance(same, position, scope, state)
            if end > position:
                return end
        if step := progress.steps[position]:
            results = _run_step(step, map(scope.__getitem__, uses), state)
        else:
            results = self._run_on_host(progress, position, scope, state)
        scope.update(zip(op.results, results))
        return position + 1

    def _run_stage(self, progress: _Progress, position: int, scope: Scope, state: State) -> int:
        """Runs any probes and then the stage that they lead to, and returns where that ends."""
        cache = progress.stages[position]
        probed: Probed = ()
        pinned: Sequence[int] = ()
        while True:
            if (found := cache.find(scope, probed)) is None:
                with turn_aside(), compiling():
                    found = cache.find(scope, probed) or cache.make(scope, probed, pinned)
            stage, fitted, leaves = found
            if not stage.is_probe:
                break
            # The op runs in full once it has its answers, so what a probe writes is dropped.
            scope.update(zip(stage.defines, stage.run(fitted, leaves, dict(state))))
            probed, pinned = (*probed, *stage.defines), stage.interface.pinned
        released = stage.release(scope, leaves) if stage.reusable else {}
        try:
            scope.update(zip(stage.defines, stage.run(fitted, leaves, state)))
        except WrongGuess:
            scope.update((value, leaves[number]) for value, number in released.items())
            raise
        for value in stage.expires:
            scope.pop(value, None)
        return stage.end

    def _run_on_host(
        self, progress: _Progress, position: int, scope: Scope, state: State
    ) -> list[Any]:
        """Drives control flow, or moves strings."""
        plan, operands = progress.plan, [scope[operand] for operand in progress.operands[position]]
        op = plan.ops[position]
        expired = [value for value in plan.uses[position] if plan.last_use[value] == position]
        match self._context.planner.flow(op):
            case Call(body):
                return self._run(body, operands, scope, state, progress.repeats, expired)
            case Branch(blocks, choose):
                chosen = blocks[choose(plain(operands.pop(0)))]
                return self._run(chosen, operands, scope, state, progress.repeats, expired)
            case Loop() as loop:
                blocks = loop.condition, loop.body
                captures = {v for b in blocks for v in self._progress_of(b, True).plan.captures}
                for value in set(expired) - captures:
                    del scope[value]
                could_compile = progress.repeats and position not in progress.by_host
                return self._run_loop(op, loop, operands, scope, state, could_compile)
        try:
            return self._move_strings(op, operands)
        except Exception as error:
            ir.blame(op, error, list(op.operand_types))

    def _run_loop(
        self,
        op: ir.Op,
        loop: Loop,
        values: list[Any],
        scope: Scope,
        state: State,
        could_compile: bool,
    ) -> list[Any]:
        """A loop that `could_compile` is driven only to spare copies of its lists.

        So once its steps have taken as long as those would, a stage takes over the rest.
        """
        body = self._progress_of(loop.body, repeats=True).plan
        changes = [old is not new for old, new in zip(body.arguments, body.results)]
        changing = [number for number, change in enumerate(changes) if change]
        # The next test joins the body's last stage, unless a stage that takes over would repeat it.
        step = loop.body if could_compile else self._twin(op, self._context.planner.step_and_test)
        verdict: list[Any] = []
        for steps in itertools.count():
            # A counter that stayed a constant would make each step a stage of its own.
            for number in changing:
                values[number] = plain(values[number])
            # It takes a step to see whether a list grows.
            if could_compile and steps * _BYTES_PER_STEP > _entry_cost(values, changes):
                return self._run(self._twin(op, _alone), values, scope, state)
            verdict = verdict or self._run(loop.condition, [*values], scope, state, repeats=True)
            if not loop.is_true(plain(verdict.pop())):
                break
            values = self._run(step, values, scope, state, repeats=True)
            verdict, values[len(changes) :] = values[len(changes) :], []
        return values

    def _twin(self, op: ir.Op, make: Callable[[ir.Op], ir.Block]) -> ir.Block:
        if (key := (op, make)) not in self._twins:
            with turn_aside(), compiling():
                self._twins.setdefault(key, make(op))
        return self._twins[key]

    def _move_strings(self, op: ir.Op, operands: list[Any]) -> list[Any]:
        """Runs the op's own lowering on numbers. Zero, which ops fill with, is the empty string."""
        twin = self._twin(op, _on_numbers)
        places = [n for n, operand in enumerate(op.operands) if is_string(ir.type_of(operand))]
        arrays = [plain(operands[place]) for place in places]
        table = np.concatenate([_EMPTY_STRING, *arrays], axis=None)
        numbers, end = np.arange(len(table), dtype=_STRING_NUMBER), 1
        if op.name in self._context.host.matches:
            firsts = map(dict[bytes, int]().setdefault, table.tolist(), itertools.count())
            numbers = np.fromiter(firsts, _STRING_NUMBER, len(table))
        for place, array in zip(places, arrays):
            start, end = end, end + array.size
            operands[place] = numbers[start:end].reshape(array.shape)
        results = self._mover._run(twin, operands, {}, {})
        return [
            table[plain(result), ...] if is_string(type_) else result
            for result, type_ in zip(results, op.types)
        ]


def _run_step(bound: BoundStep, operands: Iterable[Any], state: State) -> list[Any]:
    op, step = bound.op, bound.step
    if step.is_users or step.prints:
        keep_turn()
    try:
        results = bound.run(list(map(plain, operands)), state)
    except InputError as error:
        raise InputError(f"{op.node or op.name}: {error}") from error.__cause__
    except Exception as error:
        ir.blame(op, error, list(op.operand_types))
    return [*map(laid_out, ir.results_for(op, results))]


def _entry_cost(values: Sequence[Any], changes: Sequence[bool]) -> float:
    pairs = [pair for pair in zip(values, changes) if isinstance(pair[0], Resident)]
    return sum(value.entry_cost(is_written) or 0 for value, is_written in pairs)


def _alone(op: ir.Op) -> ir.Block:
    """A block that runs `op` on its arguments."""
    block = ir.make_block(op.operand_types)
    twin = op.clone()
    twin.operands, twin.location = block.args, op.location
    block.add_ops([twin, ir.make_op("func.return", twin.results)])
    return block


def _on_numbers(op: ir.Op) -> ir.Block:
    """A block that holds `op` with numbers in the place of strings."""

    def types(values: Sequence[ir.SSAValue]) -> list[ir.Type]:
        return [
            ir.Type(type_.shape_if_ranked, _STRING_NUMBER) if is_string(type_) else type_
            for type_ in map(ir.type_of, values)
        ]

    block = ir.make_block(types(op.operands))
    twin = ir.make_op(op.name, block.args, types(op.results), op.attribute_values, node=op.node)
    block.add_ops([twin, ir.make_op("func.return", twin.results)])
    return block
