"""What the compiler and the worker tell each other. It is plain data, and needs no NumPy."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

WORD_BYTES = 4
"""The smallest unit that WGSL can load or store."""
BUFFER_UNIT = 16
"""Every buffer's size is a multiple of this, so that a shader can read it in fours of words."""
BINDING_ALIGNMENT = 256
"""Vulkan may require a binding to start at a multiple of so many bytes."""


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


Numbers = tuple[int, ...]
"""All that code for many sizes needs to know of a call: the table of its `Layout`."""


class Entry(NamedTuple):
    """Stands for a number that differs from call to call: the one at `place` of its `Numbers`."""

    place: int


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
    """Buffers go by their positions in `sizes`. A result may have the buffer of an input.

    In code for many sizes, an `Entry` may stand for any size, offset or count until it is `fitted`.
    """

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
    needs: Sequence[tuple[int, int]] = ()
    """Buffers, each with a size that it must have at least."""
    tables: Sequence[tuple[int, Sequence[int]]] = ()
    """Buffers, each with the words that a call puts there for shaders to read."""

    def fitted(self, numbers: Numbers) -> DeviceProgram:
        """The program for a call with these `numbers`."""
        program = self.renumbered(lambda n: numbers[n.place] if isinstance(n, Entry) else n)
        sizes = list(self.sizes)
        for buffer, size in program.needs:
            sizes[buffer] = max(sizes[buffer], buffer_size(size))
        return program._replace(sizes=sizes)

    def renumbered(self, change: Callable[[int], int]) -> DeviceProgram:
        """With `change` applied to each number that may differ from call to call."""
        return self._replace(
            steps=_renumbered(self.steps, change),
            needs=[(buffer, change(size)) for buffer, size in self.needs],
            tables=[(buffer, list(map(change, words))) for buffer, words in self.tables],
        )

    def offsets(self, buffers: Iterable[int]) -> list[int]:
        """Where each of `buffers` starts when they lie end to end, and where the last ends."""
        return list(itertools.accumulate((self.sizes[buffer] for buffer in buffers), initial=0))


def _renumbered(steps: list[Step], change: Callable[[int], int]) -> list[Step]:
    def dispatch(one: Dispatch) -> Dispatch:
        bindings = tuple(Binding(buffer, at, change(size)) for buffer, at, size in one.bindings)
        columns, rows = map(change, one.workgroups)
        return Dispatch(one.shader, bindings, one.written, (columns, rows))

    def renumbered(step: Step) -> Step:
        match step:
            case Dispatch():
                return dispatch(step)
            case Copy(source, target, offset, size):
                return Copy(source, target, change(offset), change(size))
            case Keep(variable, noting, entries):
                return Keep(variable, noting and dispatch(noting), change(entries))
            case Branch(condition, if_true, if_false):
                return Branch(condition, *(_renumbered(x, change) for x in (if_true, if_false)))
        return Loop(_renumbered(step.head, change), step.condition, _renumbered(step.body, change))

    # An unrolled loop has each of its steps many times.
    distinct = {id(step): step for step in steps}
    changed = {key: renumbered(step) for key, step in distinct.items()}
    return [changed[id(step)] for step in steps]


def buffer_size(size: int) -> int:
    return max(-(-size // BUFFER_UNIT), 1) * BUFFER_UNIT
