"""A stage is a run of ops, compiled for the shapes and the few values that it depends on."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflower._staging.recent import NO_WEIGHTS, Recent, Weights
from tflower_compiler import ir
from tflower_compiler.host import Resident
from tflower_compiler.ir.attributes import identity
from tflower_runtime.executable import Executable, State
from tflower_runtime.native_executable import NativeExecutable

Scope = dict[Hashable, Any]
"""What each source value is in one call: an array, a `Known`, a handle, or None if it is absent."""

Answers = tuple[tuple[int, "Known"], ...]
"""The values that a lowering computed and asked for, each with the number of its question."""


class Known:
    """An array that constants and shapes decide, and so a constant in later stages too."""

    __slots__ = ("_hash", "_key", "array")

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._key = identity(array)
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Known) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash


def plain(value: Any) -> Any:
    """`value` as a host step or a backend takes it."""
    return np.require(value.array, requirements=["C", "A"]) if type(value) is Known else value


def describe(value: Any, leaves: list[Any]) -> Any:
    """The part of a stage's key for one input, such as an array's shape and type.

    The input's *leaves*, the arrays and handles that differ from call to call, go into `leaves`.
    """
    if isinstance(value, np.ndarray):
        leaves.append(value)
        return value.shape, value.dtype
    if not isinstance(value, Resident):
        return value
    flat = value.flatten()
    if flat is None:
        leaves.append(value)
        return type(value)
    return type(value), flat[0], *(describe(part, leaves) for part in flat[1])


@dataclass(frozen=True)
class Interface:
    """The source values that a stage reads. It is compiled for the values of `pinned` leaves."""

    inputs: tuple[Hashable, ...]
    pinned: tuple[int, ...]

    def read(self, scope: Scope) -> tuple[Hashable, list[Any]]:
        """The key under which the stage for `scope` is kept, and its leaves."""
        leaves: list[Any] = []
        key = [describe(scope.get(value), leaves) for value in self.inputs]
        for number, leaf in enumerate(leaves) if self.pinned else ():
            if number in self.pinned and isinstance(leaf, np.ndarray):
                key.append(tuple(leaf.flat) if leaf.dtype == ir.STRING else leaf.tobytes())
        return tuple(key), leaves


@dataclass(frozen=True)
class Assembled:
    """An output of a stage, such as a tensor list, that `make` builds from other outputs."""

    make: Callable[..., Resident]
    parts: Sequence[Any]


@dataclass(frozen=True, eq=False)
class Code:
    """A compiled function. It keeps its IR, since large constants are compared by identity."""

    executable: Executable
    function: ir.Function
    weights: Weights


@dataclass(frozen=True, eq=False)
class Stage:
    """Runs the ops up to `end`, and gives the values that it `defines`.

    A lowering may ask for the contents of a value that it has computed, such as the number of rows
    that a mask keeps. A *probe* is a stage that computes only those `questions`, so that the op can
    then be compiled for the answers. Any other stage that ends where it starts is empty, and leaves
    its op to the host.
    """

    interface: Interface
    code: Code | None
    fed: Sequence[int]
    """The leaves that the code takes."""
    outputs: Sequence[Any]
    """Each is a position in the leaves followed by the code's results, or else no array."""
    end: int
    defines: Sequence[Hashable] = ()
    expires: Sequence[Hashable] = ()
    questions: Sequence[int] = ()

    @functools.cached_property
    def reusable(self) -> list[int]:
        """The code's inputs that it can update in place, and that the stage does not pass on."""
        executable = self.code and self.code.executable
        if self.questions or not isinstance(executable, NativeExecutable):
            return []
        pairs, passed_on = executable.program.signature.reusable, set(_slots(self.outputs))
        return [number for number, _ in pairs if self.fed[number] not in passed_on]

    def release(self, scope: Scope, leaves: list[Any]) -> dict[Hashable, int]:
        """Takes what expires out of `scope`, so that `run` may overwrite it.

        A wrong guess needs it all again. So code that guesses releases only values that are
        leaves themselves, and their numbers come back.
        """
        executable = self.code and self.code.executable
        if not (self.reusable and isinstance(executable, NativeExecutable)):
            return {}
        guesses = executable.program.signature.guesses
        numbers = {id(leaf): n for n, leaf in enumerate(leaves)} if guesses else {}
        released = {v: numbers[id(scope[v])] for v in self.expires if id(scope[v]) in numbers}
        for value in released if guesses else self.expires:
            del scope[value]
        return released

    def run(self, leaves: list[Any], state: State) -> list[Any]:
        """A leaf that nothing but `leaves` refers to may be overwritten."""
        if self.code:
            executable = self.code.executable
            spare = [number for number in self.reusable if _is_spare(leaves, self.fed[number])]
            inputs = [leaves[n] for n in self.fed]
            if spare and isinstance(executable, NativeExecutable):
                leaves = leaves + executable.run_reusing(inputs, state, spare)
            else:
                leaves = leaves + executable.run(inputs, state)
        return [_fetch(output, leaves) for output in self.outputs]


class Donation:
    """Stands between a caller's array and the stages, so that their references can be counted."""

    def __init__(self, given: np.ndarray) -> None:
        self.given, self.__array_interface__ = given, given.__array_interface__

    @classmethod
    def of(cls, given: np.ndarray) -> np.ndarray:
        """An array on the same memory, which each of its views refers to."""
        is_plain = given.dtype.isbuiltin == 1 and not given.dtype.hasobject
        return np.asarray(cls(given)) if is_plain else given


def handed_out(results: list[Any], position: int) -> np.ndarray:
    """A result as the caller gets it, which is a copy if anything else can see it."""
    if type(results[position]) is not np.ndarray or not _is_spare(results, position):
        return np.array(results[position])
    array: np.ndarray = results[position]
    return array.base.given if isinstance(array.base, Donation) else array


def _references(arrays: list[Any], position: int) -> int:
    return sys.getrefcount(arrays[position])


_ONLY_IN_ITS_LIST = _references([np.empty(0)], 0)


def _is_spare(leaves: list[Any], position: int) -> bool:
    """Whether nobody else can see the array. A view of it would refer to it too."""
    if _references(leaves, position) != _ONLY_IN_ITS_LIST:
        return False
    array = leaves[position]
    return bool(array.flags.writeable and (array.flags.owndata or type(array.base) is Donation))


def _slots(outputs: Sequence[Any]) -> Iterator[int]:
    for output in outputs:
        if type(output) is int:
            yield output
        elif type(output) is Assembled:
            yield from _slots(output.parts)


def _fetch(output: Any, slots: Sequence[Any]) -> Any:
    if type(output) is int:
        return slots[output]
    if type(output) is Assembled:
        return output.make(*(plain(_fetch(part, slots)) for part in output.parts))
    return output


class StageCache:
    """The recent stages that start at one op. Only `add` needs the compiler's lock."""

    def __init__(self) -> None:
        self._stages: Recent[Stage] = Recent()
        self._interfaces: list[Interface] = []

    def find(self, scope: Scope, answers: Answers) -> tuple[Stage, list[Any]] | None:
        for number, interface in enumerate(self._interfaces):
            description, leaves = interface.read(scope)
            if stage := self._stages.get((number, answers, description)):
                return stage, leaves
        return None

    def add(self, stage: Stage, scope: Scope, answers: Answers) -> tuple[Stage, list[Any]]:
        if stage.interface not in self._interfaces:
            self._interfaces.append(stage.interface)
        description, leaves = stage.interface.read(scope)
        key = self._interfaces.index(stage.interface), answers, description
        self._stages.put(key, stage, stage.code.weights if stage.code else NO_WEIGHTS)
        return stage, leaves
