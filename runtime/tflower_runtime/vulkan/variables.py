"""The values that the worker holds on a device, of which calls update some in place.

The versions of a variable share one buffer, which holds the newest, and a journal that leads back
to the others. So a value never changes for whoever holds it, and a call that fails or is cancelled
has nothing to clean up. `in_place.py` does the same for native code.
"""

from __future__ import annotations

import functools
import itertools
import struct
import weakref
from collections.abc import Sequence

from tflower_runtime.vulkan import journal
from tflower_runtime.vulkan.device import Buffer, Device, Transfer
from tflower_runtime.vulkan.program import BINDING_ALIGNMENT, BUFFER_UNIT, Binding, Keep

_BOUNDS = struct.Struct(f"<2I{BINDING_ALIGNMENT - 8}x")
"""A range of entries, as a binding of its own."""


class Storage:
    """A buffer and its journal, with the versions of it that are still held."""

    def __init__(self, device: Device, size: int) -> None:
        self.device, self.buffer = device, device.buffer(size)
        self.versions: weakref.WeakSet[Version] = weakref.WeakSet()
        self.keeps: list[Keep] = []
        """Those that have filled the journal, in their order."""
        self.entries = 0
        # Bind groups that a program has kept would hold the memory.
        weakref.finalize(self, self.buffer.destroy)

    @functools.cached_property
    def journal(self) -> Buffer:
        log = self.device.buffer(journal.buffer_bytes(self.buffer.size))
        weakref.finalize(self, log.destroy)
        return log

    def make_room(self, keeps: Sequence[Keep]) -> None:
        """If the journal cannot take `keeps`, gives each version a buffer of its own instead."""
        is_whole = any(keep.dispatch is None for keep in keeps)
        needed = self.entries + sum(keep.entries for keep in keeps)
        if is_whole or needed > journal.capacity(self.buffer.size):
            for version in list(self.versions):
                version.detach()
            self.truncate(0)

    def note(self, keeps: Sequence[Keep]) -> None:
        """Tells that `keeps` were submitted."""
        if self.versions:
            self.keeps += keeps
            self.entries += sum(keep.entries for keep in keeps)

    def truncate(self, mark: int) -> None:
        self.entries -= sum(keep.entries for keep in self.keeps[mark:])
        del self.keeps[mark:]

    def undo(self, target: Buffer, mark: int) -> None:
        """Takes the writes after `mark` back, in the buffer or in a copy of it."""
        if not (keeps := self.keeps[mark:][::-1]):
            return
        device = self.device
        ends = itertools.accumulate((-keep.entries for keep in keeps), initial=self.entries)
        ranges = b"".join(_BOUNDS.pack(first, end) for end, first in itertools.pairwise(ends))
        buffers = {0: target, 1: self.journal, 2: device.buffer(len(ranges))}
        device.write(buffers[2], ranges)
        dispatches = [
            journal.undoing(keep, 0, 1, Binding(2, number * _BOUNDS.size, BUFFER_UNIT))
            for number, keep in enumerate(keeps)
        ]
        pipelines = device.pipelines(dispatches)
        launches = [device.launch(one, pipelines[one.shader], buffers) for one in dispatches]
        device.submit([device.record(launches)])


class Version:
    """What a storage holds when this is made, whatever is written to it later."""

    def __init__(self, storage: Storage) -> None:
        self._join(storage)

    def _join(self, storage: Storage) -> None:
        self._storage, self._mark = storage, len(storage.keeps)
        storage.versions.add(self)

    def detach(self) -> None:
        """Moves to a storage of its own."""
        shared, device = self._storage, self._storage.device
        own = Storage(device, shared.buffer.size)
        device.submit([device.record([Transfer(shared.buffer, own.buffer, 0, own.buffer.size)])])
        shared.undo(own.buffer, self._mark)
        shared.versions.remove(self)
        self._join(own)

    def for_reading(self) -> Storage:
        """A storage whose buffer holds this value, until a call writes to it."""
        storage = self._storage
        if len(storage.keeps) > self._mark:
            if any(other._mark > self._mark for other in storage.versions):
                self.detach()
            else:
                storage.undo(storage.buffer, self._mark)
                storage.truncate(self._mark)
        return self._storage

    def for_writing(self) -> Storage:
        """The same, for one call to write to. Its journal is emptied if no other value needs it."""
        storage = self.for_reading()
        if len(storage.versions) == 1:
            self._mark = 0
            storage.truncate(0)
        storage.device.write(storage.journal, struct.pack("<I", storage.entries))
        return storage
