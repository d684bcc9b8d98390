"""Runs a program on its device, and waits for it only where control flow or a count must."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tflower_runtime.vulkan.device import Buffer, Transfer
from tflower_runtime.vulkan.pieces import Batch, Part, pieces_of
from tflower_runtime.vulkan.plans import (
    FLAGS,
    MOST_SIZES,
    Choice,
    Fit,
    Plan,
    Run,
    number_in,
    plan_of,
)
from tflower_runtime.vulkan.program import (
    MISFIT,
    WORD_BYTES,
    DeviceProgram,
    Measure,
    Numbers,
    Reserve,
)
from tflower_runtime.vulkan.shared_memory import SharedMemory
from tflower_runtime.vulkan.variables import Storage, Version
from tflower_runtime.vulkan.workspace import Workspace


class CheckFailed(Exception):
    """Its arguments are the status, and the values that the symbols had."""


class _Outgrown(Exception):
    """Its arguments are the symbol of a capacity, and the size that did not fit into it."""


class LoadedProgram:
    """A program with its pipelines and small constants. All else it shares, or a call brings."""

    def __init__(
        self, workspace: Workspace, program: DeviceProgram, weights: Mapping[int, Version]
    ) -> None:
        self.workspace, self._weights, device = workspace, weights, workspace.device
        self.fixed = {number: weight.for_reading().buffer for number, weight in weights.items()}
        for number, content in program.constants.items():
            self.fixed[number] = device.buffer(len(content))
            device.write(self.fixed[number], content)
        device.submit([])
        self.program = program = program._replace(constants={})
        self._plan, self._capacities = plan_of(program, device), program.capacities
        self.fitters = [
            functools.lru_cache(MOST_SIZES)(functools.partial(Fit.of, program, number))
            for number in range(len(program.sizings))
        ]
        elsewhere = {*self.fixed, *program.bound_variables, *program.journals.values()}
        working = set(range(len(program.sizes))) - elsewhere - {program.read_back}
        self.working = functools.lru_cache(MOST_SIZES)(functools.partial(_placed, program, working))

    def call(
        self,
        memory: SharedMemory,
        offsets: Sequence[int],
        state: Sequence[Version],
        poll: Callable[[], None],
        numbers: Numbers = (),
    ) -> tuple[list[Version], Numbers]:
        """Returns the new state, and `numbers` with the counts that the call has found.

        The inputs lie between `offsets` of `memory`, and the results take their place.
        `poll` runs between any two submissions, and may raise to end the call.
        """
        capacities = self._capacities
        while True:
            values = [capacities.get(symbol, n) for symbol, n in enumerate(numbers)]
            try:
                new_state = _Call(self, values, state, poll).run(self._plan, memory, offsets)
            except _Outgrown as outgrown:
                symbol, size = outgrown.args
                # Doubling bounds the time of all reruns for a value that grows step by step.
                capacities = {**capacities, symbol: 2 * size}
            else:
                self._capacities = capacities
                return new_state, tuple(values)


def _placed(program: DeviceProgram, working: set[int], start: Fit) -> dict[int, int]:
    """The sizes that buffers start with, in the order that they have in the workspace.

    Those that may grow during a call come last, so that each grows the same one every time.
    """
    sizes = {number: start.needs.get(number, program.sizes[number]) for number in sorted(working)}
    late = {number for sizing in program.sizings[1:] for number in sizing.buffers}
    return {n: sizes[n] for n in sorted(sizes, key=lambda n: 0 if n in late else -sizes[n])}


class _Call:
    """Follows a plan, and gathers its batches until a decision or a count needs their results."""

    def __init__(
        self,
        loaded: LoadedProgram,
        values: list[int],
        state: Sequence[Version],
        poll: Callable[[], None],
    ) -> None:
        """It keeps the symbols' `values` up to date."""
        self._loaded, self._values, self._poll = loaded, values, poll
        self._program = program = loaded.program
        self._workspace, self._device = loaded.workspace, loaded.workspace.device
        self._fits: dict[int, Fit] = {}
        self._waiting: list[Batch] = []
        self._storages = {
            number: value.for_writing() if number in program.journals else value.for_reading()
            for number, value in zip(program.state_inputs, state, strict=True)
        }
        start = self._fit(0)
        self._needs, working = dict(start.needs), loaded.working(start)
        buffers = dict(zip(working, self._workspace.buffers([*working.values()])))
        buffers |= {number: self._storages[number].buffer for number in program.bound_variables}
        buffers |= {log: self._storages[number].journal for number, log in program.journals.items()}
        buffers[program.read_back] = self._workspace.read_back(self._size(program.read_back))
        self._buffers = buffers | loaded.fixed
        self._write_table(0)

    def run(self, plan: Plan, memory: SharedMemory, offsets: Sequence[int]) -> list[Version]:
        device, program, buffers = self._device, self._program, self._buffers
        storages, shared = self._storages, memory.view(offsets[-1])
        for number, (start, end) in zip(program.inputs, itertools.pairwise(offsets), strict=True):
            device.write(buffers[number], shared[start:end])
        if program.status is not None:
            device.write(buffers[program.status], bytes(WORD_BYTES))
        copied = [number for number in storages if number not in program.bound_variables]
        self._copy([(storages[n].buffer, buffers[n], self._size(n)) for n in copied])
        self._follow(plan)
        replaced = [number for number in program.state_outputs if number not in program.journals]
        new = {number: Storage(device, self._size(number)) for number in replaced}
        self._copy([(buffers[n], new[n].buffer, self._size(n)) for n in replaced])
        self._submit()
        size = self._size(program.read_back)
        with device.reading(buffers[program.read_back], size) as content:
            self._value_in(content)
            memory.view(size)[: size - FLAGS.size] = memoryview(content)[FLAGS.size : size]
        return [Version(new.get(number) or storages[number]) for number in program.state_outputs]

    def _follow(self, plan: Plan) -> None:
        for item in plan:
            match item:
                case Run():
                    self._waiting.append(item.batch(self._fits, self._buffers))
                case Choice(body, _, repeats=True):
                    while self._read() & 0xFF:
                        self._follow(body)
                case Choice(if_true, if_false):
                    self._follow(if_true if self._read() & 0xFF else if_false)
                case Measure(_, symbol, sizing):
                    self._values[symbol] = self._read()
                    self._grow(self._fit(sizing).needs)
                    self._write_table(sizing)
                case Reserve(size, symbol):
                    if (needed := number_in(self._fits, size)) > self._values[symbol]:
                        raise _Outgrown(symbol, needed)

    def _fit(self, sizing: int) -> Fit:
        values = tuple(map(self._values.__getitem__, self._program.sizings[sizing].symbols))
        if (fit := self._loaded.fitters[sizing](values)) is None:
            raise CheckFailed(MISFIT, tuple(self._values))
        self._fits[sizing] = fit
        return fit

    def _size(self, buffer: int) -> int:
        return self._needs.get(buffer, self._program.sizes[buffer])

    def _grow(self, needs: Mapping[int, int]) -> None:
        """Only right after a read-back, when no batch waits that binds the old buffers."""
        for number, size in needs.items():
            self._needs[number] = max(size, self._size(number))
            if number == self._program.read_back:
                self._buffers[number] = self._workspace.read_back(size)
            elif self._buffers[number].size < size:
                self._buffers[number] = self._workspace.enlarged(self._buffers[number], size)

    def _write_table(self, sizing: int) -> None:
        if (table := self._program.sizings[sizing].table) is not None:
            self._device.write(self._buffers[table], self._fits[sizing].table)

    def _copy(self, copies: Sequence[tuple[Buffer, Buffer, int]]) -> None:
        if copies:
            self._waiting.append(batch := Batch(self._program.pace, is_reused=False))
            for source, target, size in copies:
                batch.copy(Transfer(source, target, 0, size))

    def _value_in(self, content: Any) -> int:
        """The condition or the count among the flags, unless a check has failed."""
        status, value = FLAGS.unpack_from(content)
        if status and self._program.status is not None:
            raise CheckFailed(status, tuple(self._values))
        return int(value)

    def _read(self) -> int:
        self._poll()
        self._submit()
        with self._device.reading(self._buffers[self._program.read_back], FLAGS.size) as content:
            return self._value_in(content)

    def _submit(self) -> None:
        """Stays one piece ahead of the device, which so never waits, and soon stops if asked."""
        batches, self._waiting = self._waiting, []
        submitted: collections.deque[int] = collections.deque(maxlen=2)
        for piece in pieces_of(batches, self._program.pace):
            if len(submitted) == 2:
                self._device.wait_for(submitted[0])
            if submitted:
                self._poll()
            submitted.append(self._submit_piece(piece))

    def _submit_piece(self, piece: Sequence[Part]) -> int:
        device, keeps = self._device, collections.defaultdict(list)
        for keep in itertools.chain.from_iterable(part.keeps for part in piece):
            keeps[self._storages[keep.variable]].append(keep)
        for storage, own in keeps.items():
            storage.make_room(own)
        recordings = []
        for part in piece:
            if part.start is not None:
                device.start_slice_at(part.start)
            recordings.append(part.recording or device.record(part.commands))
            part.recording = None
        number = device.submit(recordings)
        for storage, own in keeps.items():
            storage.note(own)
        # A recording runs only once. Making the next one now overlaps with the device's work.
        for part in piece:
            part.recording = device.record(part.commands) if part.is_reused else None
        return number
