"""Cuts a program into runs of commands, and keeps each ready for the sizes that it last had."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tflower_runtime.vulkan.device import Buffer, Device, Launch, Transfer
from tflower_runtime.vulkan.pieces import Batch, is_sliced
from tflower_runtime.vulkan.program import (
    WORD_BYTES,
    Branch,
    Copy,
    DeviceProgram,
    Dispatch,
    Entry,
    Keep,
    Loop,
    Measure,
    Numbers,
    Pace,
    Reserve,
    Step,
    buffer_size,
    renumbered,
)

FLAGS = struct.Struct("<I4xq")
"""How the read-back starts: the status, and a count or a word whose first byte is a condition."""
_VALUE_BYTES = 8
MOST_SIZES = 8
"""What a program works out is kept for so many sizes or sets of buffers, as when copies take turns.

A judgement: one more costs only new bind groups for the dispatches that differ.
"""


@dataclass(frozen=True, eq=False)
class Fit:
    """What one `Sizing` gives for some values of its symbols."""

    entries: Sequence[int]
    needs: Mapping[int, int]
    """The size of each buffer that must grow."""
    table: bytes

    @classmethod
    def of(cls, program: DeviceProgram, sizing: int, values: Numbers) -> Fit | None:
        """None if the code is not for these values."""
        _, layout, buffers, _ = program.sizings[sizing]
        if (fit := layout.fit((values,))) is None:
            return None
        sizes, words = fit.results
        needs: dict[int, int] = {}
        for buffer, size in zip(buffers, sizes, strict=True):
            needs[buffer] = max(needs.get(buffer, program.sizes[buffer]), buffer_size(size))
        # A sum that gives a position may wrap on the way, and so may its factors.
        return cls(fit.table, needs, struct.pack(f"<{len(words)}I", *(n % 2**32 for n in words)))


def number_in(fits: Mapping[int, Fit], number: int | Entry) -> int:
    return fits[number.sizing].entries[number.place] if isinstance(number, Entry) else number


class Run:
    """Dispatches and copies that follow one another, whose sizes a call may have yet to find."""

    def __init__(
        self, steps: list[Step], device: Device, pipelines: Mapping[str, Any], pace: Pace
    ) -> None:
        self._steps, self._device, self._pipelines, self._pace = steps, device, pipelines, pace
        self._sizings: set[int] = set()
        renumbered(steps, self._note)
        copied = [n for step in steps if isinstance(step, Copy) for n in step[:2]]
        bound = [binding.buffer for one in set(dispatches_in(steps)) for binding in one.bindings]
        self._buffers = sorted({*copied, *bound})
        self._batches: dict[tuple[object, ...], Batch] = {}
        """By their fits and buffers, with the one that was used last at the end."""
        self._launches: dict[tuple[object, ...], Launch] = {}
        """Those of the newest batch, by their dispatches and buffers."""

    def _note(self, number: int) -> int:
        self._sizings.update([number.sizing] if isinstance(number, Entry) else [])
        return number

    def batch(self, fits: Mapping[int, Fit], buffers: Mapping[int, Buffer]) -> Batch:
        key = *map(fits.__getitem__, self._sizings), *map(buffers.__getitem__, self._buffers)
        if (batch := self._batches.pop(key, None)) is None:
            batch = self._new(fits, buffers)
        self._batches[key] = batch
        if len(self._batches) > MOST_SIZES:
            del self._batches[next(iter(self._batches))]
        return batch

    def _new(self, fits: Mapping[int, Fit], buffers: Mapping[int, Buffer]) -> Batch:
        steps = renumbered(self._steps, lambda number: number_in(fits, number))
        earlier, self._launches, launches = self._launches, {}, {}
        for one in set(dispatches_in(steps)):
            key = one, *(buffers[binding.buffer] for binding in one.bindings)
            launch = earlier.get(key) or self._device.launch(
                one, self._pipelines[one.shader], buffers, is_sliced(one, self._pace)
            )
            launches[one] = self._launches[key] = launch
        batch = Batch(self._pace)
        for step in steps:
            match step:
                case Dispatch():
                    batch.dispatch(step, launches[step])
                case Keep(_, dispatch):
                    batch.keep(step, launches[dispatch] if dispatch else None)
                case Copy(source, target, offset, size):
                    batch.copy(Transfer(buffers[source], buffers[target], offset, size))
        return batch


class Choice(NamedTuple):
    """Follows a run that ends by copying the condition."""

    if_true: Plan
    if_false: Plan
    repeats: bool


Plan = list[Run | Choice | Measure | Reserve]


def dispatches_in(steps: Sequence[Step]) -> Iterator[Dispatch]:
    for step in steps:
        match step:
            case Dispatch():
                yield step
            case Keep(_, dispatch) if dispatch is not None:
                yield dispatch
            case Branch(_, first, second) | Loop(first, _, second):
                yield from dispatches_in([*first, *second])


def plan_of(program: DeviceProgram, device: Device) -> Plan:
    """It builds the program's pipelines. Its last run fills the read-back with the results."""
    pipelines, read_back = device.pipelines(dispatches_in(program.steps)), program.read_back
    status = [] if program.status is None else [Copy(program.status, read_back, 0, WORD_BYTES)]

    def reading(buffer: int) -> list[Step]:
        return [Copy(buffer, read_back, FLAGS.size - _VALUE_BYTES, _VALUE_BYTES), *status]

    def planned(steps: Sequence[Step]) -> Plan:
        plan: Plan = []
        straight: list[Step] = []

        def end_run(*following: Run | Choice | Measure | Reserve) -> None:
            plan.extend([Run([*straight], device, pipelines, program.pace)] if straight else [])
            plan.extend(following)
            straight.clear()

        for step in steps:
            match step:
                case Branch(condition, if_true, if_false):
                    straight += reading(condition)
                    end_run(Choice(planned(if_true), planned(if_false), repeats=False))
                case Loop(head, condition, body):
                    head = head + reading(condition)
                    end_run(*planned(head), Choice(planned(body + head), [], repeats=True))
                case Measure(count):
                    straight += reading(count)
                    end_run(step)
                case Reserve():
                    end_run(step)
                case _:
                    straight.append(step)
        end_run()
        return plan

    return planned([*program.steps, *program.results, *status])
