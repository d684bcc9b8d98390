"""Calls a program on a Vulkan device from Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tflower_runtime.errors import InputError
from tflower_runtime.executable import State
from tflower_runtime.vulkan.client import Handle, Worker
from tflower_runtime.vulkan.program import Program, buffer_size

TensorType = tuple[tuple[int, ...], np.dtype]


class Signature(NamedTuple):
    results: list[TensorType]
    state_inputs: list[str]
    state_outputs: dict[str, TensorType]
    messages: list[str]
    """For each check, in the order of their numbers, which start at 1."""


class DeviceArray(Handle):
    """A variable's value on a device. NumPy can read it back, and nothing changes it."""

    def __init__(self, worker: Worker, adapter: int, type_: TensorType) -> None:
        super().__init__(worker)
        self.adapter, (self.shape, self.dtype) = adapter, type_

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        with self.worker.lock:
            self.worker.request("download", self.number, self.adapter)
            _bytes_of(array)[:] = self.worker.memory.view(array.nbytes)[: array.nbytes]
        return np.asarray(array, dtype)


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class VulkanExecutable:
    """An `Executable` whose weights and state stay on the device. One call is one request."""

    def __init__(
        self, worker: Worker, adapter: int, program: Program, signature: Signature
    ) -> None:
        self._worker, self._adapter, self._signature = worker, adapter, signature
        self._input_offsets = program.offsets(program.inputs)
        self._result_offsets = program.offsets(program.results)
        self._shared_bytes = max(self._input_offsets[-1], self._result_offsets[-1])
        self._handle = Handle(worker)
        worker.request("load", self._handle.number, adapter, program)

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        worker, signature = self._worker, self._signature
        written = {
            name: DeviceArray(worker, self._adapter, type_)
            for name, type_ in signature.state_outputs.items()
        }
        with worker.lock:
            read = {name: self._on_device(state[name]) for name in signature.state_inputs}
            shared = worker.memory.view(self._shared_bytes)
            for array, start in zip(inputs, self._input_offsets):
                shared[start : start + array.nbytes] = _bytes_of(array)
            numbers = ([value.number for value in values.values()] for values in (read, written))
            if status := worker.request("call", self._handle.number, *numbers):
                raise InputError(signature.messages[status - 1])
            results = [np.empty(shape, dtype) for shape, dtype in signature.results]
            for array, start in zip(results, self._result_offsets):
                _bytes_of(array)[:] = shared[start : start + array.nbytes]
        state.update(read | written)
        return results

    def _on_device(self, value: Any) -> DeviceArray:
        worker, adapter = self._worker, self._adapter
        if isinstance(value, DeviceArray) and (value.worker, value.adapter) == (worker, adapter):
            return value
        array = np.asarray(value, order="C")
        uploaded = DeviceArray(worker, adapter, (array.shape, array.dtype))
        size = buffer_size(array.nbytes)
        worker.memory.view(size)[: array.nbytes] = _bytes_of(array)
        worker.request("upload", uploaded.number, adapter, size)
        return uploaded
