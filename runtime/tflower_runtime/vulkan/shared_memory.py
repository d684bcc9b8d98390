"""The memory through which tensors pass between a process and its worker."""

from __future__ import annotations

import errno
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
            try:
                self._view = memoryview(mmap.mmap(self.descriptor, size))
            except OSError as error:
                if error.errno != errno.ENOMEM:
                    raise
                raise MemoryError(f"no room for a call's {size:,} bytes") from None
        return self._view

    def clear(self) -> None:
        """Gives its pages back, in both processes."""
        if isinstance(pages := self._view.obj, mmap.mmap):
            pages.madvise(mmap.MADV_REMOVE)

    def __del__(self) -> None:
        os.close(self.descriptor)
