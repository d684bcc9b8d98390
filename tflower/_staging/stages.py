"""A stage is a run of ops, compiled for the shapes and the few values that it depends on."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from tflower._staging.recent import NO_WEIGHTS, Recent, Weights
from tflower_compiler import ir
from tflower_compiler.host import Resident
from tflower_compiler.ir.attributes import identity
from tflower_runtime.executable import Executable, General, State
from tflower_runtime.layout import Layout
from tflower_runtime.native_executable import NativeExecutable

Scope = dict[Hashable, Any]
"""What each source value is in one call: an array, a `Known`, a handle, or None if it is absent."""

Probed = tuple[Hashable, ...]
"""The names under which the probes of an op have put their results into the scope."""

_NOTHING = np.empty(0, np.int8)
_ONLY_ARRAYS, _FORM = {np.ndarray}, operator.attrgetter("shape", "dtype")
_NO_LAST = (None,) * 5
_MOST_FITS = 64
"""Of a general stage, kept for the sizes that come again. A judgement: each is small."""


class Known:
    """An array that constants and shapes decide, and so a constant in later stages too."""

    __slots__ = ("_hash", "_key", "array", "is_laid_out")

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.is_laid_out = array, _is_laid_out(array)
        self._key = identity(array)
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Known) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash


def _is_laid_out(array: Any) -> bool:
    """`numpy.require` takes microseconds to find nothing to do."""
    return type(array) is np.ndarray and (flags := array.flags).c_contiguous and flags.aligned


def laid_out(value: Any) -> Any:
    """Contiguous and aligned, unless it is a handle."""
    if _is_laid_out(value) or isinstance(value, ir.Handle):
        return value
    return np.require(value, requirements=["C", "A"])


def plain(value: Any) -> Any:
    """`value` as a host step or a backend takes it."""
    if type(value) is not Known:
        return value
    return value.array if value.is_laid_out else laid_out(value.array)


def describe(value: Any, leaves: list[Any]) -> Any:
    """The part of a stage's key for one input, such as an array's rank and type.

    The input's *leaves*, the arrays and handles that differ from call to call, go into `leaves`.
    """
    if isinstance(value, np.ndarray):
        leaves.append(value)
        return value.ndim, value.dtype
    if type(value) is tuple:
        return describe(np.array(value), leaves)
    if not isinstance(value, Resident):
        return value
    flat = value.flatten()
    if flat is None:
        leaves.append(value)
        return type(value)
    return type(value), flat[0], *(describe(part, leaves) for part in flat[1])


@dataclass(frozen=True)
class Interface:
    """The source values that a stage reads, and the leaves whose contents decide its code."""

    inputs: tuple[Hashable, ...]
    pinned: tuple[int, ...]
    """The stage is compiled for the contents of these."""
    counted: tuple[int, ...]
    """The elements of these are sizes, which may be symbols as dimensions may."""

    def read(self, scope: Scope) -> tuple[Hashable, tuple[int, ...], list[Any]]:
        """All that a stage for `scope` depends on but its sizes, then those, and its leaves."""
        leaves: list[Any] = []
        outline: list[Hashable] = []
        numbers: list[int] = []
        for value in self.inputs:
            outline.append(describe(scope.get(value), leaves))
        for leaf in leaves:
            numbers += leaf.shape if isinstance(leaf, np.ndarray) else ()
        for number, leaf in enumerate(leaves) if self.pinned or self.counted else ():
            if number in self.pinned and isinstance(leaf, np.ndarray):
                outline.append(tuple(leaf.flat) if leaf.dtype == ir.STRING else leaf.tobytes())
            elif number in self.counted and isinstance(leaf, np.ndarray):
                numbers += leaf.ravel().tolist()
        return tuple(outline), tuple(numbers), leaves


class Fitted(NamedTuple):
    """What a stage needs to run on the sizes of one call."""

    executable: Executable | None
    carriers: Sequence[np.ndarray] = ()
    """The code's last inputs, which are empty: only their shapes tell it something."""
    sizes: Sequence[np.ndarray] = ()
    """The outputs that sizes alone decide, the first of them last."""


@dataclass(frozen=True)
class Symbolic:
    """How a stage with symbols finds, from the sizes that its interface reads, all others."""

    layout: Layout
    """Its results are the elements of each of `outputs`, then the shapes of the code's inputs."""
    outputs: Sequence[ir.Type]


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
    that a mask keeps. A *probe* is a stage that computes only those answers, so that the op can
    then be compiled for them. Any other stage that ends where it starts is empty, and leaves
    its op to the host.
    """

    interface: Interface
    code: Code | None
    fed: Sequence[int]
    """The leaves that the code takes."""
    outputs: Sequence[Any]
    """Each is a position in the leaves, the code's results and `Fitted.sizes`, or no array."""
    end: int
    defines: Sequence[Hashable] = ()
    expires: Sequence[Hashable] = ()
    is_probe: bool = False
    is_final: bool = False
    """It is empty, and would be for any other shapes."""
    symbolic: Symbolic | None = None

    @functools.cached_property
    def fit(self) -> Callable[[tuple[int, ...]], Fitted | None]:
        """Takes the sizes that the interface reads. None if a guard rules them out."""
        code = self.code.executable if self.code else None
        if self.symbolic is None:
            fitted = Fitted(code)
            return lambda numbers: fitted
        is_sized = bool(self.code and ir.scope_of(self.code.function))
        fit = functools.partial(_fit, self.symbolic, code, is_sized, len(self.fed))
        return functools.lru_cache(_MOST_FITS)(fit)

    @functools.cached_property
    def reusable(self) -> list[int]:
        """The code's inputs that it can update in place, and that the stage does not pass on."""
        executable = self.code and self.code.executable
        if self.is_probe or not isinstance(executable, NativeExecutable):
            return []
        pairs, passed_on = executable.program.signature.reusable, set(_slots(self.outputs))
        return [number for number, _ in pairs if self.fed[number] not in passed_on]

    @functools.cached_property
    def _gives_only_slots(self) -> bool:
        return all(type(output) is int for output in self.outputs)

    def release(self, scope: Scope, leaves: list[Any]) -> dict[Hashable, int]:
        """Takes what expires out of `scope`, so that `run` may overwrite what is `reusable`.

        A wrong guess needs it all again. So code that guesses releases only values that are
        leaves themselves, and their numbers come back.
        """
        executable = self.code and self.code.executable
        assert isinstance(executable, NativeExecutable)
        guesses = executable.program.signature.guesses
        numbers = {id(leaf): n for n, leaf in enumerate(leaves)} if guesses else {}
        released = {v: numbers[id(scope[v])] for v in self.expires if id(scope[v]) in numbers}
        for value in released if guesses else self.expires:
            del scope[value]
        return released

    def run(self, fitted: Fitted, leaves: list[Any], state: State) -> list[Any]:
        """A leaf that nothing but `leaves` refers to may be overwritten."""
        results: list[np.ndarray] = []
        if executable := fitted.executable:
            spare = self.reusable and [n for n in self.reusable if _is_spare(leaves, self.fed[n])]
            inputs = [*map(leaves.__getitem__, self.fed), *fitted.carriers]
            if spare and isinstance(executable, NativeExecutable):
                results = executable.run_reusing(inputs, state, spare)
            else:
                results = executable.run(inputs, state)
        slots = [*leaves, *results, *fitted.sizes]
        if self._gives_only_slots:
            return [*map(slots.__getitem__, self.outputs)]
        return [_fetch(output, slots) for output in self.outputs]


def _fit(
    symbolic: Symbolic, code: Executable | None, is_sized: bool, fed: int, numbers: tuple[int, ...]
) -> Fitted | None:
    if (fit := symbolic.layout.fit((numbers,))) is None:
        return None
    shapes = tuple(fit.results[len(symbolic.outputs) :])
    if is_sized and (code := cast(General, code).for_shapes(shapes)) is None:
        return None
    sizes = [np.array(x, t.dtype).reshape(t.shape) for x, t in zip(fit.results, symbolic.outputs)]
    return Fitted(code, [_NOTHING] * (len(shapes) - fed), sizes[::-1])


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
    if type(array.base) is np.ndarray and array.base.nbytes == array.nbytes:
        # It has another shape for all of its base, to which it is the one further reference.
        is_only_view = _references([array.base], 0) == _ONLY_IN_ITS_LIST + 1
        return bool(is_only_view and array.base.flags.owndata and array.flags.writeable)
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
    """The stages that start at one op. Only `add` needs the compiler's lock."""

    def __init__(self) -> None:
        self._exact: Recent[Stage] = Recent()
        self._general: dict[Hashable, list[Stage]] = {}
        self._interfaces: dict[Probed, list[Interface]] = {}
        self._last: tuple[Any, ...] = _NO_LAST
        """The latest find that only arrays' forms decided, which a loop's next step may repeat."""

    def has_any(self, probed: Probed) -> bool:
        return probed in self._interfaces

    def find(self, scope: Scope, probed: Probed) -> tuple[Stage, Fitted, list[Any]] | None:
        inputs, forms, answers, ready, ready_fit = self._last
        if answers == probed:
            leaves = [*map(scope.get, inputs)]
            if {*map(type, leaves)} == _ONLY_ARRAYS and [*map(_FORM, leaves)] == forms:
                return ready, ready_fit, leaves
        if found := self._search(scope, probed):
            interface, leaves = found[0].interface, found[2]
            is_plain = not (interface.pinned or interface.counted)
            if is_plain and {*map(type, map(scope.get, interface.inputs))} == _ONLY_ARRAYS:
                self._last = interface.inputs, [*map(_FORM, leaves)], probed, *found[:2]
        return found

    def _search(self, scope: Scope, probed: Probed) -> tuple[Stage, Fitted, list[Any]] | None:
        for interface in self._interfaces.get(probed, ()):
            outline, numbers, leaves = interface.read(scope)
            key = id(interface), outline
            for stage in self._general.get(key, ()):
                if fitted := stage.fit(numbers):
                    return stage, fitted, leaves
            if (exact := self._exact.get((key, numbers))) and (fitted := exact.fit(numbers)):
                return exact, fitted, leaves
        return None

    def add(self, stage: Stage, scope: Scope, probed: Probed) -> None:
        interfaces, self._last = self._interfaces.get(probed, []), _NO_LAST
        interface = next((x for x in interfaces if x == stage.interface), stage.interface)
        outline, numbers, _ = interface.read(scope)
        key = id(interface), outline
        if stage.symbolic:
            self._general.setdefault(key, []).append(stage)
        else:
            self._exact.put((key, numbers), stage, stage.code.weights if stage.code else NO_WEIGHTS)
        # The latest comes first, since general stages take the place of those before them.
        self._interfaces[probed] = [interface, *(x for x in interfaces if x is not interface)]
