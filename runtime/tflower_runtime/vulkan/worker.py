"""The process that holds the devices. It answers requests until its parent's socket closes.

A request is the name of a method of `Server`, its arguments, and the handles that the parent has
dropped. A reply is a result, and a `Failure` or None.
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import wgpu

from tflower_runtime.vulkan import device
from tflower_runtime.vulkan.calls import CheckFailed, LoadedProgram
from tflower_runtime.vulkan.program import LOST, Adapter, DeviceProgram, Failure, Numbers
from tflower_runtime.vulkan.shared_memory import SharedMemory
from tflower_runtime.vulkan.variables import Storage, Version
from tflower_runtime.vulkan.workspace import Workspace


class Server:
    """The parent chooses the handles, so that it can drop those of a request that it gave up on."""

    def __init__(self, connection: Connection, memory: SharedMemory) -> None:
        self._connection, self._memory = connection, memory
        self._devices: dict[int, device.Device] = {}
        self._objects: dict[int, Any] = {}

    def serve(self) -> None:
        while True:
            method, arguments, dropped = self._connection.recv()
            for handle in dropped:
                self._objects.pop(handle, None)
            reply: tuple[Any, Failure | None]
            try:
                reply = getattr(self, method)(*arguments), None
            except (wgpu.GPUError, InterruptedError) as error:
                # wgpu reports this as any other error, but only a new worker gets past it.
                if LOST in str(error):
                    raise
                reply = None, Failure(str(error))
            except MemoryError as error:
                reply = None, Failure(str(error), is_out_of_memory=True)
            self._connection.send(reply)

    def free(self, handles: Sequence[int]) -> None:
        """Gives back the memory of `handles`, of those that were dropped, and of all workspaces."""
        for handle in handles:
            self._objects.pop(handle, None)
        for item in self._objects.values():
            if isinstance(item, Workspace):
                item.clear()
        gc.collect()
        for opened in self._devices.values():
            opened.finish()

    def adapters(self) -> list[Adapter]:
        return device.adapters()

    def open_workspace(self, handle: int, adapter: int) -> None:
        self._objects[handle] = Workspace(self._device(adapter))

    def load(
        self, handle: int, workspace: int, program: DeviceProgram, weights: Mapping[int, int]
    ) -> None:
        """`weights` has a handle for some of the program's buffers."""
        values = {number: self._objects[weight] for number, weight in weights.items()}
        self._objects[handle] = LoadedProgram(self._objects[workspace], program, values)

    def upload(self, handle: int, adapter: int, total: int, start: int, size: int) -> None:
        """Takes a piece of a new value of `total` bytes from the shared memory."""
        owner = self._device(adapter)
        if not start:
            self._objects[handle] = Version(Storage(owner, total))
        buffer = self._objects[handle].for_reading().buffer
        owner.write(buffer, self._memory.view(size)[:size], start)
        owner.finish()

    def download(self, handle: int, start: int, size: int) -> None:
        storage = self._objects[handle].for_reading()
        owner, readable = storage.device, storage.device.readable_buffer(size)
        owner.submit([owner.record([device.Transfer(storage.buffer, readable, 0, size, start)])])
        with owner.reading(readable, size) as content:
            self._memory.view(size)[:size] = content

    def call(
        self,
        handle: int,
        numbers: Numbers,
        offsets: Sequence[int],
        state: Sequence[int],
        new_state: Sequence[int],
    ) -> tuple[int, Numbers]:
        """Returns the status, and `numbers` with the counts that the call has found."""
        program, old = self._objects[handle], [self._objects[item] for item in state]
        try:
            values, numbers = program.call(self._memory, offsets, old, self._poll, numbers)
        except CheckFailed as failure:
            return failure.args
        self._objects.update(zip(new_state, values, strict=True))
        return 0, numbers

    def cancel(self, token: bytes) -> bytes:
        """Does its work by arriving during a call."""
        return token

    def _device(self, adapter: int) -> device.Device:
        if adapter not in self._devices:
            self._devices[adapter] = device.Device(adapter)
        return self._devices[adapter]

    def _poll(self) -> None:
        if self._connection.poll():
            raise InterruptedError("the call was cancelled")


def main() -> None:
    socket, memory = map(int, sys.argv[1:])
    try:
        Server(Connection(socket), SharedMemory(memory)).serve()
    except (EOFError, BrokenPipeError, ConnectionResetError):
        # Drivers can hang or crash while Python takes their objects apart.
        os._exit(0)


if __name__ == "__main__":
    main()
