"""The working memory that all programs of a module share on a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflower_runtime.vulkan.device import Buffer, Device


class Workspace:
    """Buffers that grow to what the largest call has needed. One call runs at a time."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._buffers: list[Buffer] = []
        self._readable: list[Buffer] = []

    def buffers(self, sizes: Sequence[int]) -> list[Buffer]:
        """One for each of `sizes`, which fall, so that large tensors share with large ones."""
        return _grown(self._buffers, sizes, self.device.buffer)

    def readable_buffers(self, sizes: Sequence[int]) -> list[Buffer]:
        return _grown(self._readable, sizes, self.device.readable_buffer)


def _grown(
    buffers: list[Buffer], sizes: Sequence[int], make: Callable[[int], Buffer]
) -> list[Buffer]:
    for number, size in enumerate(sizes):
        if number == len(buffers):
            buffers.append(make(size))
        elif buffers[number].size < size:
            outgrown, buffers[number] = buffers[number], make(size)
            # The bind groups of other programs would hold its memory until their next call.
            outgrown.destroy()
    return buffers[: len(sizes)]
