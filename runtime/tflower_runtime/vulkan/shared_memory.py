"""The memory through which tensors pass between a process and its worker."""

from __future__ import annotations

import mmap
import os


class SharedMemory:
    """A file in memory that both processes map, and that grows to the largest call."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._view = memoryview(b"")

    def view(self, size: int) -> memoryview:
        """At least the first `size` bytes."""
        if size > len(self._view):
            if size > os.fstat(self.descriptor).st_size:
                os.ftruncate(self.descriptor, size)
            self._view = memoryview(mmap.mmap(self.descriptor, size))
        return self._view

    def __del__(self) -> None:
        os.close(self.descriptor)
