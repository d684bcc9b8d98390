"""Weights and variables on a device, as the process that owns the worker sees them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from tflower_runtime.host import at_fork
from tflower_runtime.locks import COMPILER_LOCK
from tflower_runtime.vulkan.client import Handle, Worker, running_worker
from tflower_runtime.vulkan.program import buffer_size

TensorType = tuple[tuple[int, ...], np.dtype]

_SECONDS_FOR_A_CALL = 10
"""How long a fork waits for another thread's call, which may never end."""
_PIECE_BYTES = 4 << 20
"""A value travels in pieces, so that the memory on its way does not grow to its size.

A judgement: copying so much takes several times as long as a request.
"""


def bytes_of(array: np.ndarray) -> memoryview:
    """Those of a contiguous array."""
    return array.reshape(-1).view(np.uint8).data


def _pieces(array: np.ndarray) -> Iterator[tuple[int, memoryview]]:
    content = bytes_of(array)
    for start in range(0, max(len(content), 1), _PIECE_BYTES):
        yield start, content[start : start + _PIECE_BYTES]


class DeviceValue(Handle):
    """An array on a device. Nothing changes it."""

    def __init__(self, worker: Worker, adapter: int, type_: TensorType) -> None:
        super().__init__(worker)
        self.adapter, (self.shape, self.dtype) = adapter, type_
        self.has_value = False

    @classmethod
    def upload(cls, worker: Worker, adapter: int, array: np.ndarray) -> Self:
        """The caller holds the worker's lock."""
        value, total = cls(worker, adapter, (array.shape, array.dtype)), buffer_size(array.nbytes)
        for start, piece in _pieces(np.ascontiguousarray(array)):
            size = buffer_size(len(piece))
            worker.memory.view(size)[: len(piece)] = piece
            worker.request("upload", value.number, adapter, total, start, size)
        value.has_value = True
        return value


class DeviceArray(DeviceValue):
    """A variable's value, which NumPy can read back, also in a forked child."""

    host_copy: np.ndarray | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.host_copy is not None:
            return np.array(self.host_copy, dtype)
        with self.worker.turn():
            return np.asarray(self.download(), dtype)

    def download(self) -> np.ndarray:
        """The caller holds the worker's lock."""
        array = np.empty(self.shape, self.dtype)
        for start, piece in _pieces(array):
            self.worker.request("download", self.number, start, buffer_size(len(piece)))
            piece[:] = self.worker.memory.view(len(piece))[: len(piece)]
        return array


class _Inheritance(threading.local):
    """Reads the variables back before a fork, since the child gets a worker of its own."""

    locked: Worker | None = None

    def prepare(self) -> None:
        # A thread that compiles may need the worker, so this lock comes first.
        COMPILER_LOCK.acquire()
        worker = running_worker()
        if worker and _unread(worker) and worker.lock.acquire(timeout=_SECONDS_FOR_A_CALL):
            self.locked = worker
            for value in _unread(worker):
                if value.has_value:
                    value.host_copy = value.download()

    def finish(self, is_child: bool) -> None:
        worker, self.locked = self.locked, None
        if worker and not is_child:
            worker.lock.release()
        COMPILER_LOCK.release()


def _unread(worker: Worker) -> list[DeviceArray]:
    values = (handle for handle in worker.handles() if isinstance(handle, DeviceArray))
    return [value for value in values if value.host_copy is None]


_inheritance = _Inheritance()
at_fork(
    before=_inheritance.prepare,
    after_in_parent=lambda: _inheritance.finish(is_child=False),
    after_in_child=lambda: _inheritance.finish(is_child=True),
)
