"""Calls a program on a Vulkan device from Python."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from tflower_runtime.elements import Shapes
from tflower_runtime.executable import State, WrongGuess, failed_check
from tflower_runtime.layout import Layout, with_sizes
from tflower_runtime.vulkan.arrays import DeviceArray, DeviceValue, TensorType, bytes_of
from tflower_runtime.vulkan.client import Handle, Worker
from tflower_runtime.vulkan.program import MISFIT, DeviceProgram, Numbers, buffer_size


class Signature(NamedTuple):
    results: list[TensorType]
    state_inputs: list[str]
    state_outputs: dict[str, TensorType]
    messages: list[str]
    """For each check, in the order of their numbers, which start at 1."""
    guesses: list[int]
    """The numbers of the checks that guard a guessed size."""
    layout: Layout | None
    """For code with symbolic sizes. It gives the shapes of the results and the new state."""
    counted: Layout | None
    """For code that counts. It gives those shapes from the symbols' values at the end of a call."""


class ModuleMemory(Handle):
    """The weights and the workspace that all programs of a module share in one worker."""

    def __init__(self, worker: Worker, adapter: int) -> None:
        super().__init__(worker)
        self.adapter = adapter
        self.weights: WeakValueDictionary[str, DeviceValue] = WeakValueDictionary()
        """By their names. Each lasts while some program reads it."""
        with worker.turn():
            worker.request("open_workspace", self.number, adapter)

    def upload(self, array: np.ndarray) -> DeviceValue:
        with self.worker.turn():
            return DeviceValue.upload(self.worker, self.adapter, array)


class VulkanExecutable:
    """`Generated` code whose weights and state stay on the device. One call is one request."""

    def __init__(
        self,
        memory: ModuleMemory,
        program: DeviceProgram,
        signature: Signature,
        weights: Mapping[int, DeviceValue],
    ) -> None:
        """`weights` go by the numbers of the program's buffers."""
        worker = self._worker = memory.worker
        self._memory, self._signature, self._weights = memory, signature, weights
        self.layout = signature.layout
        self._numbers: Numbers = ()
        inputs = {buffer: number for number, buffer in enumerate(program.inputs)}
        self._updated = [inputs.get(result.source) for result in program.results]
        """For each result, the input that scatters turn into it, if any."""
        self._handle = Handle(worker)
        self.held_bytes: dict[Hashable, int] = {
            value.number: program.sizes[buffer] for buffer, value in weights.items()
        } | {self._handle.number: sum(map(len, program.constants.values()))}
        handles = {buffer: value.number for buffer, value in weights.items()}
        with worker.turn():
            worker.request("load", self._handle.number, memory.number, program, handles)

    def for_shapes(self, shapes: Shapes) -> VulkanExecutable | None:
        """Of code for many sizes: the same code, ready for inputs of `shapes` if it takes them."""
        if self.layout is None or (fit := self.layout.fit(shapes)) is None:
            return None
        fitted, signature, found = copy.copy(self), self._signature, iter(fit.results)
        fitted._signature = signature._replace(
            results=[(next(found), dtype) for _, dtype in signature.results],
            state_outputs={n: (next(found), x[1]) for n, x in signature.state_outputs.items()},
        )
        fitted._numbers = tuple(fit.table)
        return fitted

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        return self.run_reusing(inputs, state, ())

    def run_reusing(
        self, inputs: Sequence[np.ndarray], state: State, donated: Container[int]
    ) -> list[np.ndarray]:
        worker, signature = self._worker, self._signature
        written = {
            name: DeviceArray(worker, self._memory.adapter, type_)
            for name, type_ in signature.state_outputs.items()
        }
        offsets = _offsets(array.nbytes for array in inputs)
        with worker.turn():
            read = {name: self._on_device(state[name]) for name in signature.state_inputs}
            shared = worker.memory.view(offsets[-1])
            for array, start in zip(inputs, offsets):
                shared[start : start + array.nbytes] = bytes_of(array)
            handles = ([value.number for value in values.values()] for values in (read, written))
            sent = self._handle.number, self._numbers, offsets, *handles
            status, numbers = worker.request("call", *sent)
            if status == MISFIT:
                raise WrongGuess("a size that depends on data is not one that the code is for")
            if status:
                message = with_sizes(signature.messages[status - 1], numbers)
                raise failed_check(message, status in signature.guesses)
            for value in written.values():
                value.has_value = True
            results = [
                inputs[number] if number is not None and number in donated else np.empty(*type_)
                for number, type_ in zip(self._updated, self._result_types(numbers), strict=True)
            ]
            offsets = _offsets(array.nbytes for array in results)
            shared = worker.memory.view(offsets[-1])
            for array, start in zip(results, offsets):
                bytes_of(array)[:] = shared[start : start + array.nbytes]
        state.update(read | written)
        return results

    def _result_types(self, numbers: Numbers) -> list[TensorType]:
        results, counted = self._signature.results, self._signature.counted
        if counted is None or (fit := counted.fit((numbers,))) is None:
            return results
        return [(shape, dtype) for shape, (_, dtype) in zip(fit.results, results)]

    def _on_device(self, value: Any) -> DeviceArray:
        worker, adapter = self._worker, self._memory.adapter
        if isinstance(value, DeviceArray) and (value.worker, value.adapter) == (worker, adapter):
            return value
        return DeviceArray.upload(worker, adapter, np.asarray(value))


def _offsets(sizes: Iterable[int]) -> list[int]:
    """Where tensors of so many bytes start in the shared memory, and where the last ends."""
    return list(itertools.accumulate(map(buffer_size, sizes), initial=0))
