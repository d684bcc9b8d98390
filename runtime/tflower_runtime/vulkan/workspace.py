"""The working memory that all programs of a module share on a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflower_runtime.vulkan.device import Buffer, Device, Transfer


class Workspace:
    """Buffers that grow to what the largest call has needed. One call runs at a time."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._buffers: list[Buffer] = []
        self._readable: list[Buffer] = []

    def buffers(self, sizes: Sequence[int]) -> list[Buffer]:
        """One for each of `sizes`, which fall, so that large tensors share with large ones."""
        return _grown(self._buffers, sizes, self.device.buffer)

    def enlarged(self, outgrown: Buffer, size: int) -> Buffer:
        """Takes the place of one of `buffers` in the middle of a call, and has its contents."""
        device = self.device
        buffer = self._buffers[self._buffers.index(outgrown)] = device.buffer(size)
        device.submit([device.record([Transfer(outgrown, buffer, 0, outgrown.size)])])
        outgrown.destroy()
        return buffer

    def clear(self) -> None:
        """Frees them all, between calls."""
        for buffers in self._buffers, self._readable:
            while buffers:
                buffers.pop().destroy()

    def read_back(self, size: int) -> Buffer:
        return _grown(self._readable, [size], self.device.readable_buffer)[0]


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
