"""What the compiler and the worker tell each other. It is plain data, and needs no NumPy."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tflower_runtime.layout import Layout

WORD_BYTES = 4
"""The smallest unit that WGSL can load or store."""
BUFFER_UNIT = 16
"""Every buffer's size is a multiple of this, so that a shader can read it in fours of words."""
BINDING_ALIGNMENT = 256
"""Vulkan may require a binding to start at a multiple of so many bytes."""
MISFIT = -1
"""The status of a call that finds a count, or needs a capacity, which its code is not for."""
LOST = "device is lost"
"""How wgpu's errors say that the driver has given the device up. Such an error ends the worker."""


class Adapter(NamedTuple):
    """A device as its driver describes it. Features and limits have wgpu's names."""

    number: int
    name: str
    kind: str
    driver: str
    features: frozenset[str]
    limits: dict[str, int]


class Failure(NamedTuple):
    """Why the worker could not serve a request. It has changed nothing that the parent holds."""

    message: str
    is_out_of_memory: bool = False


def mesa_release(driver: str) -> tuple[int, ...] | None:
    """The version in a driver's description, if the driver is one of Mesa's."""
    found = re.search(r"Mesa (\d+)\.(\d+)", driver)
    return tuple(map(int, found.groups())) if found else None


Numbers = tuple[int, ...]
"""All that code for many sizes needs to know of a call: the value of each symbol."""


class Sizing(NamedTuple):
    """Works out the sizes that can be told at one point: a call's start, or a `Measure`."""

    symbols: Sequence[int] = ()
    layout: Layout = Layout([0], [0], [], [], [], [[], []], 0)
    """Its one shape is the values of `symbols`, and its table has the entries.

    Its two results are a size for each of `buffers`, and the words of `table`.
    """
    buffers: Sequence[int] = ()
    table: int | None = None
    """The buffer from which shaders read sizes."""


class Entry(NamedTuple):
    """Stands for a number that differs from call to call, and that a `Sizing` gives."""

    sizing: int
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
    work: int = 0
    """Of one workgroup: about how many scalar operations its invocations take together."""
    takes_start: bool = False
    """Whether it can run in slices. A last, uniform binding then numbers the first workgroup."""


class Pace(NamedTuple):
    """How much a device gets through in a small part of a second, in the units of a `Dispatch`."""

    work: int
    workgroups: int
    """How many it runs at once. A dispatch of fewer takes no less time."""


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


class Measure(NamedTuple):
    """Gives a symbol the int64 in `buffer`, which completes a `Sizing`."""

    buffer: int
    symbol: int
    sizing: int


class Reserve(NamedTuple):
    """If `size` is above the value of a capacity's `symbol`, the call starts again with more."""

    size: int
    symbol: int


Step = Dispatch | Copy | Keep | Branch | Loop | Measure | Reserve


class DeviceProgram(NamedTuple):
    """Buffers go by their positions in `sizes`. A result may have the buffer of an input.

    In code for many sizes, an `Entry` may stand for any size, offset or count in a step.
    """

    sizes: list[int]
    constants: dict[int, bytes]
    steps: list[Step]
    inputs: list[int]
    results: list[Copy]
    """They go end to end into `read_back`, after its first `BUFFER_UNIT` bytes."""
    read_back: int
    state_inputs: list[int]
    state_outputs: list[int]
    bound_variables: frozenset[int]
    """The `state_inputs` that shaders use where they lie. A call copies the others."""
    journals: dict[int, int]
    """For each of those that is updated in place, its journal."""
    status: int | None
    """The buffer whose first word numbers the first check that failed, if there are checks."""
    pace: Pace
    sizings: Sequence[Sizing] = (Sizing(),)
    """The first is for the start of a call."""
    capacities: Mapping[int, int] = {}
    """The symbols that the worker chooses, each with its first value."""


def renumbered(steps: list[Step], change: Callable[[int], int]) -> list[Step]:
    """With `change` applied to each number that may differ from call to call."""

    def dispatch(one: Dispatch) -> Dispatch:
        bindings = tuple(Binding(buffer, at, change(size)) for buffer, at, size in one.bindings)
        columns, rows = map(change, one.workgroups)
        return one._replace(bindings=bindings, workgroups=(columns, rows), work=change(one.work))

    def changed(step: Step) -> Step:
        match step:
            case Dispatch():
                return dispatch(step)
            case Copy(source, target, offset, size):
                return Copy(source, target, change(offset), change(size))
            case Keep(variable, noting, entries):
                return Keep(variable, noting and dispatch(noting), change(entries))
            case Branch(condition, if_true, if_false):
                return Branch(condition, *(renumbered(x, change) for x in (if_true, if_false)))
            case Loop(head, condition, body):
                return Loop(renumbered(head, change), condition, renumbered(body, change))
            case Reserve(size, symbol):
                return Reserve(change(size), symbol)
        return step

    # An unrolled loop has each of its steps many times.
    distinct = {id(step): step for step in steps}
    new = {key: changed(step) for key, step in distinct.items()}
    return [new[id(step)] for step in steps]


def buffer_size(size: int) -> int:
    return max(-(-size // BUFFER_UNIT), 1) * BUFFER_UNIT
