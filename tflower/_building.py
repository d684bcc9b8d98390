"""Compiles the graphs of a model, and holds the state that they share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tflower import _inputs, _mlir
from tflower._compile import InputShapes
from tflower._module import Module
from tflower._sources import Source
from tflower._specialization import COMPILER_LOCK, Specializer
from tflower_compiler import ir, pipeline
from tflower_compiler.frontend import Entry, Graph, Model
from tflower_runtime.errors import InputError, UnsupportedError
from tflower_runtime.executable import State

SOURCE_LEVELS = ("tf", "tfl")

_Caller = Callable[[Sequence[Any]], Any]
_Forms = list[tuple[np.dtype | None, ir.Shape]]
_Binder = Callable[[Sequence[Any], Mapping[str, Any]], tuple[Graph, list[Any]]]
_CONTIGUOUS_AND_ALIGNED = 0x101
"""NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED."""


def build_module(
    source: Source,
    backend: str | pipeline.Backend,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    observe: pipeline.Observer | None = None,
    model: Model | None = None,
    device: int | str | None = None,
) -> Module:
    """Compiles each function whose input shapes are known. `model` saves reading `source`."""
    if device is not None:
        if backend != "vulkan":
            raise InputError(f"only the vulkan backend has devices to choose from, not {backend}")
        backend = pipeline.VulkanBackend(threads, device)
    if isinstance(backend, str):
        require_backend(backend)
    if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
        raise InputError(f"threads must be a positive integer, not {threads!r}")
    with COMPILER_LOCK, source.named_in_errors():
        model = model or source.read()
        opened = pipeline.BACKENDS[backend](threads) if isinstance(backend, str) else backend
        instance = Instance(source.name, model, opened, observe)
        instance.compile(input_types(model, input_shapes))
        return Module(instance)


def require_backend(name: str) -> None:
    if name not in pipeline.BACKENDS:
        names = ", ".join(sorted(pipeline.BACKENDS))
        raise UnsupportedError(f"there is no backend {name!r}; choose one of: {names}")


def graphs_of(model: Model) -> Iterator[Graph]:
    """The graphs that need no arguments to exist, the default one first."""
    for entry in [model.default, *model.functions.values()]:
        if entry is not None and entry.graph is not None:
            yield entry.graph


def input_types(model: Model, shapes: InputShapes | None) -> dict[Graph, list[ir.Type]]:
    """Shapes by name apply to every graph, and shapes by position to the default one."""
    graphs = list(graphs_of(model))
    if shapes is None or isinstance(shapes, Mapping):
        names = list(dict.fromkeys(port.name for graph in graphs for port in graph.inputs))
        if unknown := [name for name in shapes or () if name not in names]:
            raise InputError(f"a shape was given for {unknown[0]!r}, but the inputs are {names}")
        return {graph: _inputs.shaped_types(graph, shapes) for graph in graphs}
    default = model.default and model.default.graph
    if default is None:
        raise InputError("shapes by position need a default function with declared inputs")
    return {g: _inputs.shaped_types(g, shapes if g is default else None) for g in graphs}


class _Callers(dict[Graph, _Caller]):
    """Adds a graph when it is first called, at no cost to the lookup of the others."""

    def __init__(self, make: Callable[[Graph], _Caller]) -> None:
        self._make = make

    def __missing__(self, graph: Graph) -> _Caller:
        return self.setdefault(graph, self._make(graph))


class Instance:
    """One model on one backend, with its variables."""

    def __init__(
        self, name: str, model: Model, backend: pipeline.Backend, observe: pipeline.Observer | None
    ) -> None:
        self.name, self.model = name, model
        self.callers = _Callers(self._caller)
        """For each graph, what converts a call's values, runs it and packs its results."""
        self._backend = backend
        self._observe = observe or (lambda level, module: None)
        self._lock = threading.Lock()
        self._initial: State = {}
        self._state: State = {}
        self._observed: list[ir.Module] = []
        # A signature and the default function often differ only in how they pack their results.
        self._programs: dict[tuple[int, str], Specializer | _mlir.LoweredFunction] = {}

    def failures(self, types: Mapping[Graph, Sequence[ir.Type]]) -> list[ir.Failure]:
        """The ops of the graphs that cannot run on inputs of their `types`."""
        checked: dict[Any, list[ir.Failure]] = {}
        for graph, given in types.items():
            if (program := self._program(graph)) not in checked:
                checked[program] = program.failures(given)
        return [failure for found in checked.values() for failure in found]

    def compile(self, types: Mapping[Graph, Sequence[ir.Type]]) -> None:
        """Reports what any of the graphs lacks, then compiles those whose `types` are static."""
        if failures := self.failures(types):
            raise ir.unsupported_error(failures)
        for graph, given in types.items():
            if all(type_.is_static for type_ in given):
                self._program(graph).executable(given)

    def binder(self, entry: Entry) -> _Binder:
        """`entry.bind`, which may trace and so count as compiling."""

        def trace(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Graph, list[Any]]:
            with COMPILER_LOCK:
                return entry.bind(args, kwargs)

        return trace if entry.graph is None else entry.bind

    def reset(self) -> None:
        with self._lock:
            self._state.clear()
            self._state.update(self._initial)

    def _program(self, graph: Graph) -> Specializer | _mlir.LoweredFunction:
        key = id(graph.module), graph.function
        if key not in self._programs:
            if not any(graph.module is module for module in self._observed):
                self._observed.append(graph.module)
                self._observe(self.model.level, graph.module)
            if self.model.level in SOURCE_LEVELS:
                self._programs[key] = Specializer(graph, self.model, self._backend, self._observe)
            else:
                self._programs[key] = _mlir.LoweredFunction(graph, self._backend, self._observe)
            for name, value in ir.variables.initial_values(graph.module).items():
                self._state.setdefault(name, self._initial.setdefault(name, value))
        return self._programs[key]

    def _caller(self, graph: Graph) -> _Caller:
        with self._lock, COMPILER_LOCK:
            program = self._program(graph)
        pack, lock, state, ndarray = graph.pack_results, self._lock, self._state, np.ndarray
        recent: tuple[_Forms, Any] = [(None, ())] * len(graph.inputs), None

        def adapt(values: Sequence[Any]) -> tuple[list[np.ndarray], Any]:
            nonlocal recent
            arrays = list(map(_inputs.convert, values, graph.inputs))
            run = program.executable(list(map(ir.Type.of, arrays))).run
            # An array of strings always has its elements checked, so its form matches no array.
            recent = [(None if x.dtype == ir.STRING else x.dtype, x.shape) for x in arrays], run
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
