"""Compiles the graphs of one model for one backend, ahead of calls or when one needs it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tflower._staging.lowered import LoweredFunction
from tflower._staging.ready import Ready
from tflower._staging.recent import Recent
from tflower._staging.spans import Spans, shape_of
from tflower._staging.specialization import Specializer, result_shapes
from tflower_compiler import ir, pipeline
from tflower_compiler.cpu.targets import host_target
from tflower_compiler.frontend import Entry, Graph, Model, RefusedEntry
from tflower_runtime.elements import Shapes
from tflower_runtime.errors import MODEL_ERRORS, Refusal, faults_as_internal
from tflower_runtime.executable import State
from tflower_runtime.host import at_fork
from tflower_runtime.locks import COMPILER_LOCK, compiling
from tflower_runtime.native_executable import NativeExecutable
from tflower_runtime.saved_code import ForeignExecutable, SavedCode, Versions

_MOST_TRACES = 64
"""Of functions without a signature, whose code is kept. Each has its own copy of the source.

A judgement: enough for the argument types of a real program, and a bound for one that passes a new
Python number at each call.
"""

_Function = Specializer | LoweredFunction

_on_vulkan: weakref.WeakSet[ModelCompiler] = weakref.WeakSet()


class ModelCompiler:
    """Keeps what it compiles. Any thread may ask for code, and waits only if that is not there."""

    def __init__(
        self,
        name: str,
        model: Model,
        backend: pipeline.Backend,
        observe: pipeline.Observer | None = None,
    ) -> None:
        self.name, self.model, self.backend = name, model, backend
        self.default, self.functions, self.metadata = model.default, model.functions, model.metadata
        self.initial_state: State = model.initial_state
        """The variables of the graphs so far. When it gains one it is replaced, never changed."""
        is_usual = type(backend) is pipeline.CpuBackend and backend.target is host_target()
        self.saved_code = model.saved_code if is_usual and observe is None else {}
        """The code from a file that may stand for what the backend would make."""
        if isinstance(backend, pipeline.CpuBackend):
            for versions in self.saved_code.values():
                for _, code in versions:
                    backend.weights.adopt(code.program.weights)
        self._observe = observe or pipeline.unobserved
        self._observed: weakref.WeakSet[ir.Module] = weakref.WeakSet()
        self._declared = {graph.identity for graph in model.graphs()}
        self._faults: dict[tuple[int, str], Refusal] = {}
        """Why `compile_ahead` left out some graphs."""
        self.missed: dict[tuple[int, str], Shapes] = {}
        """For a graph whose ranges it could not cover, some shapes that it left without code."""
        self._forget_code()
        if isinstance(backend, pipeline.VulkanBackend):
            _on_vulkan.add(self)

    @faults_as_internal()
    def ready(self, graph: Graph, shapes: Shapes) -> Ready:
        """The code of `graph` for inputs of `shapes`."""
        return self._function(graph).ready(shapes)

    def failures(self, graph: Graph, types: Sequence[ir.Type]) -> list[ir.Failure]:
        """The ops of `graph` that cannot run on inputs of `types`."""
        return self._function(graph).failures(types)

    def result_shapes(self, graph: Graph, shapes: Shapes) -> Sequence[ir.Shape | None]:
        """The shape of each result of `graph` that follows from the `shapes` of its inputs."""
        function = self._known_function(graph)
        if isinstance(function, Specializer) and (known := function.native_result_shapes(shapes)):
            return known
        with compiling(), faults_as_internal():
            return result_shapes(graph, self.model, shapes)

    def refusal(self, entry: Entry) -> Refusal | None:
        """Why `entry` could not be read or compiled."""
        if isinstance(entry, RefusedEntry):
            return entry.refusal
        return self._faults.get(entry.graph.identity) if entry.graph else None

    def native_code(self, graph: Graph) -> Versions:
        """The machine code that there is for `graph` by now."""
        saved, made = self.saved_code.get(graph, ()), []
        function, backend = self._known_function(graph), self.backend
        if function and isinstance(backend, pipeline.CpuBackend):
            for shapes, executable in function.compiled():
                if isinstance(executable, NativeExecutable | ForeignExecutable):
                    made.append((shapes, SavedCode(executable.program, backend.processor)))
        renewed = {(shapes, code.is_general) for shapes, code in made}
        return [*(old for old in saved if (old[0], old[1].is_general) not in renewed), *made]

    def add_variables(self, graph: Graph) -> None:
        """Makes `initial_state` cover `graph`. The caller holds the compiler's lock."""
        declared = ir.variables.initial_values(graph.module)
        if new := {name: declared[name] for name in declared if name not in self.initial_state}:
            self.initial_state = self.initial_state | new

    def compile_ahead(
        self, wanted: Mapping[Graph, Spans | None], required: Collection[Entry]
    ) -> None:
        """Compiles the graphs for the shapes that are `wanted`, and checks those without any.

        A graph that fails does so again when it is called. It fails the whole model only if it is
        `required`, or if no function is left.
        """
        jobs: dict[tuple[Any, ...], tuple[Graph, Spans | None]] = {}
        for graph, spans in wanted.items():
            saved = self.saved_code.get(graph, ())
            if not any(shapes == spans and code.processor.is_here for shapes, code in saved):
                jobs.setdefault((graph.identity, spans), (graph, spans))
        lacking: list[ir.Failure] = []
        for graph, spans in jobs.values():
            given = _types(graph, spans)
            with self._attempt(graph, required):
                if graph.identity not in self._faults and (found := self.failures(graph, given)):
                    self._faults[graph.identity] = Refusal.of(ir.unsupported_error(found))
                    lacking += found
        if refusal := self._fatal_refusal(required):
            raise ir.unsupported_error(lacking) if lacking else refusal.error()
        for graph, spans in jobs.values():
            if graph.identity not in self._faults and spans is not None:
                with self._attempt(graph, required), faults_as_internal():
                    if missed := self._function(graph).prepare(spans):
                        self.missed[graph.identity] = missed

    @contextlib.contextmanager
    def _attempt(self, graph: Graph, required: Collection[Entry]) -> Iterator[None]:
        try:
            yield
        except MODEL_ERRORS as error:
            self._faults[graph.identity] = Refusal.of(error)
            if self._fatal_refusal(required):
                raise

    def _fatal_refusal(self, required: Collection[Entry]) -> Refusal | None:
        """That of a `required` entry, or the first if no entry is left."""
        entries = self.model.entries()
        left = [entry for entry in entries if not self.refusal(entry)]
        if self.default and self.refusal(self.default):
            # Those that are not traced yet are mostly the same model, as Keras saves it unasked.
            left = [entry for entry in left if entry.graph]
        return next(filter(None, map(self.refusal, required if left else entries)), None)

    def _forget_code(self) -> None:
        self._of_signatures: dict[tuple[int, str], _Function] = {}
        self._of_traces: Recent[_Function] = Recent(_MOST_TRACES)

    def _known_function(self, graph: Graph) -> _Function | None:
        return self._of_signatures.get(graph.identity) or self._of_traces.get(graph.identity)

    def _function(self, graph: Graph) -> _Function:
        if function := self._known_function(graph):
            return function
        with COMPILER_LOCK:
            return self._known_function(graph) or self._add_function(graph)

    def _add_function(self, graph: Graph) -> _Function:
        if graph.module not in self._observed:
            self._observed.add(graph.module)
            self._observe(self.model.level, graph.module)
        self.add_variables(graph)
        function: _Function
        backend = self.backend
        if isinstance(backend, pipeline.OutsideBackend):
            backend = replace(backend, source_ops=graph.source_ops)
        if self.model.is_source:
            keeps_weights = pipeline.takes_stored_weights(backend)
            model = replace(
                self.model,
                rules=replace(self.model.rules, keeps_weights=keeps_weights, guards_sizes=True),
            )
            saved = self.saved_code.get(graph, ())
            function = Specializer(graph, model, backend, self._observe, saved)
        else:
            function = LoweredFunction(graph, backend, self._observe)
        if graph.identity in self._declared:
            self._of_signatures[graph.identity] = function
        else:
            self._of_traces.put(graph.identity, function)
        return function


def _types(graph: Graph, spans: Spans | None) -> list[ir.Type]:
    types = [port.type.with_quantization(None) for port in graph.inputs]
    return types if spans is None else list(map(ir.Type.with_shape, types, map(shape_of, spans)))


def _after_fork() -> None:
    """Code on a Vulkan device stays in the parent's worker."""
    for compiler in _on_vulkan:
        compiler._forget_code()


at_fork(after_in_child=_after_fork)
