"""What the compiler and the worker tell each other. It is plain data, and needs no NumPy."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

WORD_BYTES = 4
"""The smallest unit that WGSL can load or store."""
BUFFER_UNIT = 16
"""Every buffer's size is a multiple of this, so that a shader can read it in fours of words."""


class Adapter(NamedTuple):
    """A device as its driver describes it. Features and limits have wgpu's names."""

    number: int
    name: str
    kind: str
    driver: str
    features: frozenset[str]
    limits: dict[str, int]


def mesa_release(driver: str) -> tuple[int, ...] | None:
    """The version in a driver's description, if the driver is one of Mesa's."""
    found = re.search(r"Mesa (\d+)\.(\d+)", driver)
    return tuple(map(int, found.groups())) if found else None


class Binding(NamedTuple):
    buffer: int
    offset: int
    size: int


class Dispatch(NamedTuple):
    """Runs a shader, which may write to the first `written` of its bindings."""

    shader: str
    bindings: tuple[Binding, ...]
    written: int
    workgroups: tuple[int, int]


class Copy(NamedTuple):
    """Copies the first `size` bytes of `source` to `offset` in `target`."""

    source: int
    target: int
    offset: int
    size: int


class Keep(NamedTuple):
    """Comes before a write to a variable in place.

    `dispatch` adds `entries` to its journal. Without one, the whole variable must be kept.
    """

    variable: int
    dispatch: Dispatch | None = None
    entries: int = 0


class Branch(NamedTuple):
    """`condition` is a buffer, whose first byte decides."""

    condition: int
    if_true: list[Step]
    if_false: list[Step]


class Loop(NamedTuple):
    """Runs `head`, and then `body` and `head` again for as long as `condition` holds."""

    head: list[Step]
    condition: int
    body: list[Step]


Step = Dispatch | Copy | Keep | Branch | Loop


class DeviceProgram(NamedTuple):
    """Buffers go by their positions in `sizes`. A result may have the buffer of an input."""

    sizes: list[int]
    constants: dict[int, bytes]
    steps: list[Step]
    inputs: list[int]
    results: list[int]
    state_inputs: list[int]
    state_outputs: list[int]
    bound_variables: frozenset[int]
    """The `state_inputs` that shaders use where they lie. A call copies the others."""
    journals: dict[int, int]
    """For each of those that is updated in place, its journal."""
    status: int | None
    """The buffer whose first word numbers the first check that failed, if there are checks."""

    def offsets(self, buffers: Iterable[int]) -> list[int]:
        """Where each of `buffers` starts when they lie end to end, and where the last ends."""
        return list(itertools.accumulate((self.sizes[buffer] for buffer in buffers), initial=0))


def buffer_size(size: int) -> int:
    return max(-(-size // BUFFER_UNIT), 1) * BUFFER_UNIT
