"""What a module is made of: its variables, and a way to call each graph.

Nothing here imports the compiler, which a loaded module may never need.
"""

from __future__ import annotations

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tflower import _inputs
from tflower_runtime.elements import STRING, Shape
from tflower_runtime.errors import InputError
from tflower_runtime.executable import Executable, State
from tflower_runtime.native_executable import NativeExecutable
from tflower_runtime.saved_code import SavedCode
from tflower_runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from tflower._saved import SavedModule
    from tflower_compiler.frontend import Port

Shapes = tuple[Shape, ...]
Binder = Callable[[Sequence[Any], Mapping[str, Any]], tuple[Any, list[Any]]]

_Caller = Callable[[Sequence[Any]], Any]
_Forms = list[tuple[np.dtype | None, Shape]]
_CONTIGUOUS_AND_ALIGNED = 0x101
"""NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED."""


def check_threads(threads: Any) -> None:
    if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
        raise InputError(f"threads must be a positive integer, not {threads!r}")


class _Callers(dict[Any, _Caller]):
    """Adds a graph when it is first called, at no cost to the lookup of the others."""

    def __init__(self, make: Callable[[Any], _Caller]) -> None:
        self._make = make

    def __missing__(self, graph: Any) -> _Caller:
        return self.setdefault(graph, self._make(graph))


@dataclass(frozen=True)
class _SavedGuess:
    """An `Executable` that was saved for a likely size, and has the compiler handle any other."""

    likely: Executable
    guesses: Sequence[str]
    compile: Callable[[], Executable]

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        try:
            return self.likely.run(inputs, state)
        except InputError as error:
            if not any(guess in str(error) for guess in self.guesses):
                raise
        return self.compile().run(inputs, state)


class BaseInstance(ABC):
    """One model on one backend. Its entries and graphs are a frontend's, or those of a file."""

    default: Any
    functions: Mapping[str, Any]

    def __init__(self, name: str, threads: int | None, initial: State, state: State) -> None:
        self.name, self.threads = name, threads
        self.callers = _Callers(self._caller)
        """For each graph, what converts a call's values, runs it and packs its results."""
        self._lock = threading.RLock()
        self._initial, self._state = dict(initial), initial | state
        self._linked: dict[SavedCode, Executable] = {}

    @abstractmethod
    def compiled(self, graph: Any, shapes: Shapes) -> Executable:
        """What the compiler makes of `graph` for inputs of `shapes`."""

    @abstractmethod
    def snapshot(self) -> SavedModule:
        """The module as it is between two calls."""

    @abstractmethod
    def _saved_code(self, graph: Any) -> Mapping[Shapes, SavedCode]:
        """The code from a file that may stand for what the backend would make."""

    @abstractmethod
    def _thread_pool(self) -> ThreadPool:
        """The threads for that code."""

    def binder(self, entry: Any) -> Binder:
        """What gives the graph for a call's arguments, and the value for each of its inputs."""
        bind: Binder = entry.bind
        return bind

    def public_ports(self, ports: Sequence[Any]) -> Sequence[Port]:
        return ports

    def reset(self) -> None:
        with self._lock:
            self._state.clear()
            self._state.update(self._initial)

    def __reduce__(self) -> tuple[Any, ...]:
        from tflower._loading import from_bytes, to_bytes

        return from_bytes, (to_bytes(self), self.threads)

    def _host_state(self) -> State:
        """The variables, with those that are on a device read back."""
        return {
            name: np.asarray(value) if hasattr(value, "__array__") else value
            for name, value in self._state.items()
        }

    def _from_saved_code(self, graph: Any, shapes: Shapes) -> Executable | None:
        code = self._saved_code(graph).get(shapes)
        if code is None or not code.processor.is_here:
            return None
        with self._lock:
            if code not in self._linked:
                self._linked[code] = NativeExecutable(code.program, self._thread_pool())
        if code.guesses:
            compile_ = functools.partial(self.compiled, graph, shapes)
            return _SavedGuess(self._linked[code], code.guesses, compile_)
        return self._linked[code]

    def _caller(self, graph: Any) -> _Caller:
        pack, lock, state, ndarray = graph.pack_results, self._lock, self._state, np.ndarray
        recent: tuple[_Forms, Any] = [(None, ())] * len(graph.inputs), None

        def adapt(values: Sequence[Any]) -> tuple[list[np.ndarray], Any]:
            nonlocal recent
            arrays = list(map(_inputs.convert, values, graph.inputs))
            shapes = tuple(array.shape for array in arrays)
            run = (self._from_saved_code(graph, shapes) or self.compiled(graph, shapes)).run
            # An array of strings always has its elements checked, so its form matches no array.
            recent = [(None if x.dtype == STRING else x.dtype, x.shape) for x in arrays], run
            return arrays, run

        # The smallest models run in microseconds, so arrays like the last call's go straight in.
        def call(values: Sequence[Any]) -> Any:
            forms, run = recent
            for value, (dtype, shape) in zip(values, forms):
                if not (
                    type(value) is ndarray
                    and value.dtype is dtype
                    and value.shape == shape
                    and value.flags.num & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED
                ):
                    run = None
            if run is None:
                values, run = adapt(values)
            with lock:
                return pack(run(values, state))

        return call
