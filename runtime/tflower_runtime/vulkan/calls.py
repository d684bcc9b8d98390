"""Runs a program on its device, submitting as much at once as its control flow allows."""

from __future__ import annotations

import functools
import itertools
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tflower_runtime.vulkan.device import Buffer, Device, Launch, Transfer
from tflower_runtime.vulkan.program import (
    BUFFER_UNIT,
    WORD_BYTES,
    Branch,
    Copy,
    DeviceProgram,
    Dispatch,
    Keep,
    Loop,
    Numbers,
    Step,
)
from tflower_runtime.vulkan.variables import Storage, Version
from tflower_runtime.vulkan.workspace import Workspace

_FLAGS = struct.Struct("<I?3x")
"""The status, and the condition of a branch or a loop."""
_MOST_PLANS = 8
"""A program keeps its plans for so many sizes or sets of buffers, as when copies take turns.

A judgement: one more costs only new bind groups for the dispatches that differ.
"""


@dataclass
class _Batch:
    """Commands with no decision between them, recorded ahead of their next use."""

    commands: list[Launch | Transfer] = field(default_factory=list)
    keeps: list[Keep] = field(default_factory=list)
    is_reused: bool = True
    recording: Any = None


class _Choice(NamedTuple):
    """Follows a batch that ends by copying the condition."""

    if_true: list[_Batch | _Choice]
    if_false: list[_Batch | _Choice]
    repeats: bool


class CheckFailed(Exception):
    """Its argument is the status."""


def _dispatches(steps: Sequence[Step]) -> Iterator[Dispatch]:
    for step in steps:
        match step:
            case Dispatch():
                yield step
            case Keep(_, dispatch) if dispatch is not None:
                yield dispatch
            case Branch(_, first, second) | Loop(first, _, second):
                yield from _dispatches([*first, *second])


class _Plan:
    """A program's commands on one set of buffers. `flags` and `results` can be read back."""

    def __init__(
        self,
        program: DeviceProgram,
        buffers: Mapping[int, Buffer],
        launches: Mapping[Dispatch, Launch],
        flags: Buffer,
        results: Buffer,
    ) -> None:
        self._status, self.buffers, self.launches = program.status, buffers, launches
        self.flags, self.results = flags, results
        *starts, end = program.offsets(program.results)
        ending = [
            Transfer(buffers[number], results, start, program.sizes[number])
            for number, start in zip(program.results, starts, strict=True)
        ]
        self.items = self._planned(program.steps, ending + self._status_to(results, end))

    def _status_to(self, target: Buffer, offset: int) -> list[Transfer]:
        if self._status is None:
            return []
        return [Transfer(self.buffers[self._status], target, offset, WORD_BYTES)]

    def _planned(self, steps: Sequence[Step], ending: Sequence[Transfer]) -> list[_Batch | _Choice]:
        batch = _Batch()
        plan: list[_Batch | _Choice] = [batch]
        for step in steps:
            if isinstance(step, Dispatch):
                batch.commands.append(self.launches[step])
            elif isinstance(step, Keep):
                batch.keeps.append(step)
                batch.commands += [self.launches[step.dispatch]] if step.dispatch else []
            elif isinstance(step, Copy):
                source, target = self.buffers[step.source], self.buffers[step.target]
                batch.commands.append(Transfer(source, target, step.offset, step.size))
            else:
                test = [Transfer(self.buffers[step.condition], self.flags, WORD_BYTES, WORD_BYTES)]
                test += self._status_to(self.flags, 0)
                if isinstance(step, Branch):
                    batch.commands += test
                    sides = self._planned(step.if_true, []), self._planned(step.if_false, [])
                    plan.append(_Choice(*sides, repeats=False))
                else:
                    choice = _Choice(self._planned(step.body + step.head, test), [], repeats=True)
                    plan += [*self._planned(step.head, test), choice]
                plan.append(batch := _Batch())
        batch.commands += ending
        return plan


class _Fit:
    """A program with the numbers of one call, and the sizes that follow from them."""

    def __init__(self, program: DeviceProgram, numbers: Numbers, elsewhere: Iterable[int]) -> None:
        self.numbers, self.program = numbers, (program := program.fitted(numbers))
        working = set(range(len(program.sizes))).difference(elsewhere)
        self.working = sorted(working, key=program.sizes.__getitem__, reverse=True)
        self.working_sizes = [program.sizes[number] for number in self.working]
        self.input_offsets = program.offsets(program.inputs)
        self.result_bytes = program.offsets(program.results)[-1]
        # A sum that gives a position may wrap on the way, and so may its factors.
        self.tables = {
            buffer: struct.pack(f"<{len(words)}I", *(word % 2**32 for word in words))
            for buffer, words in program.tables
        }


class LoadedProgram:
    """A program with its pipelines and small constants. All else it shares, or a call brings."""

    def __init__(
        self, workspace: Workspace, program: DeviceProgram, weights: Mapping[int, Version]
    ) -> None:
        self._workspace = workspace
        self._device = device = workspace.device
        self._weights = weights
        self._fixed = {number: weight.for_reading().buffer for number, weight in weights.items()}
        for number, content in program.constants.items():
            self._fixed[number] = device.buffer(len(content))
            device.write(self._fixed[number], content)
        device.submit([])
        self._pipelines = device.pipelines(_dispatches(program.steps))
        elsewhere = {*self._fixed, *program.bound_variables, *program.journals.values()}
        fit = functools.partial(_Fit, program._replace(constants={}), elsewhere=elsewhere)
        self._fit = functools.lru_cache(_MOST_PLANS)(fit)
        self._plans: dict[tuple[object, ...], _Plan] = {}
        """By their numbers and buffers, with the one that was used last at the end."""

    def shared_bytes(self, numbers: Numbers = ()) -> int:
        fit = self._fit(numbers)
        return max(fit.input_offsets[-1], fit.result_bytes)

    def call(
        self,
        shared: memoryview,
        state: Sequence[Version],
        poll: Callable[[], None],
        numbers: Numbers = (),
    ) -> list[Version]:
        """Takes the inputs from `shared`, puts the results there, and returns the new state.

        `poll` runs at each decision, and may raise to end the call.
        """
        fit = self._fit(numbers)
        device, program = self._device, fit.program
        storages = {
            number: value.for_writing() if number in program.journals else value.for_reading()
            for number, value in zip(program.state_inputs, state, strict=True)
        }
        plan = self._plan_for(fit, storages)
        buffers = plan.buffers
        for number, (start, end) in zip(program.inputs, itertools.pairwise(fit.input_offsets)):
            device.write(buffers[number], shared[start:end])
        for number, content in fit.tables.items():
            device.write(buffers[number], content)
        if program.status is not None:
            device.write(buffers[program.status], bytes(WORD_BYTES))
        call = _Call(device, plan.flags, storages, poll, program.status is not None)
        copied = [number for number in storages if number not in program.bound_variables]
        call.copy([(storages[n].buffer, buffers[n], program.sizes[n]) for n in copied])
        call.follow(plan.items)
        replaced = [number for number in program.state_outputs if number not in program.journals]
        new = {number: Storage(device, program.sizes[number]) for number in replaced}
        call.copy([(buffers[n], new[n].buffer, program.sizes[n]) for n in replaced])
        call.submit()
        with device.reading(plan.results, fit.result_bytes + BUFFER_UNIT) as content:
            call.test(content, fit.result_bytes)
            shared[: fit.result_bytes] = memoryview(content)[: fit.result_bytes]
        return [Version(new.get(number) or storages[number]) for number in program.state_outputs]

    def _plan_for(self, fit: _Fit, storages: Mapping[int, Storage]) -> _Plan:
        program, workspace = fit.program, self._workspace
        buffers = dict(zip(fit.working, workspace.buffers(fit.working_sizes)))
        buffers |= {number: storages[number].buffer for number in program.bound_variables}
        buffers |= {log: storages[number].journal for number, log in program.journals.items()}
        flags, results = workspace.readable_buffers([_FLAGS.size, fit.result_bytes + BUFFER_UNIT])
        key = fit.numbers, *buffers.values(), results
        if (plan := self._plans.pop(key, None)) is None:
            buffers |= self._fixed
            plan = _Plan(program, buffers, self._launches(program, buffers), flags, results)
        self._plans[key] = plan
        if len(self._plans) > _MOST_PLANS:
            del self._plans[next(iter(self._plans))]
        return plan

    def _launches(
        self, program: DeviceProgram, buffers: Mapping[int, Buffer]
    ) -> dict[Dispatch, Launch]:
        """It takes from the last plan those whose sizes and buffers have not changed."""
        last = next(reversed(self._plans.values()), None)
        return {
            one: last.launches[one]
            if last
            and one in last.launches
            and all(last.buffers[number] is buffers[number] for number, *_ in one.bindings)
            else self._device.launch(one, self._pipelines[one.shader], buffers)
            for one in set(_dispatches(program.steps))
        }


@dataclass
class _Call:
    """Follows a plan, and gathers its batches until a decision needs their results."""

    device: Device
    flags: Buffer
    storages: Mapping[int, Storage]
    poll: Callable[[], None]
    has_checks: bool
    waiting: list[_Batch] = field(default_factory=list)

    def follow(self, plan: Sequence[_Batch | _Choice]) -> None:
        for item in plan:
            if isinstance(item, _Batch):
                self.waiting += [item] if item.commands else []
            elif item.repeats:
                while self._decide():
                    self.follow(item.if_true)
            else:
                self.follow(item.if_true if self._decide() else item.if_false)

    def copy(self, copies: Sequence[tuple[Buffer, Buffer, int]]) -> None:
        if transfers := [Transfer(source, target, 0, size) for source, target, size in copies]:
            self.waiting.append(_Batch([*transfers], is_reused=False))

    def test(self, content: Any, offset: int) -> bool:
        """The condition among the flags at `offset`, unless a check has failed."""
        status, condition = _FLAGS.unpack_from(content, offset)
        if status and self.has_checks:
            raise CheckFailed(status)
        return bool(condition)

    def _decide(self) -> bool:
        self.poll()
        self.submit()
        with self.device.reading(self.flags, _FLAGS.size) as content:
            return self.test(content, 0)

    def submit(self) -> None:
        batches, self.waiting = self.waiting, []
        keeps = defaultdict(list)
        for keep in itertools.chain.from_iterable(batch.keeps for batch in batches):
            keeps[self.storages[keep.variable]].append(keep)
        for storage, own in keeps.items():
            storage.make_room(own)
        record = self.device.record
        self.device.submit([batch.recording or record(batch.commands) for batch in batches])
        for storage, own in keeps.items():
            storage.note(own)
        # A recording runs only once. Making the next one now overlaps with the device's work.
        for batch in batches:
            batch.recording = record(batch.commands) if batch.is_reused else None
