"""Functions from below the `tf` and `tfl` levels, which leave nothing to specialise."""

from __future__ import annotations

from collections.abc import Sequence

from tflower._staging.ready import Ready
from tflower._staging.spans import Spans
from tflower_compiler import ir, pipeline
from tflower_compiler.core.state import state_names
from tflower_compiler.frontend import Graph
from tflower_runtime.elements import Shapes
from tflower_runtime.executable import Executable


class LoweredFunction:
    """Stands in for a `Specializer` where a function has just one set of shapes."""

    def __init__(self, graph: Graph, backend: pipeline.Backend, observe: pipeline.Observer) -> None:
        module = graph.module.clone()
        for name, function in ir.functions(module).items():
            if name != graph.function:
                ir.set_public(function, False)
        names = state_names(pipeline.entry_function(module))
        has_state = any(names) or bool(ir.variables.initial_values(module))
        self._ready = Ready(backend.compile(module, observe), has_state)
        self._shapes = tuple(port.type.shape for port in graph.inputs)

    def failures(self, types: Sequence[ir.Type]) -> list[ir.Failure]:
        return []

    def ready(self, shapes: Shapes) -> Ready:
        return self._ready

    def prepare(self, spans: Spans) -> Shapes | None:
        return None

    def compiled(self) -> list[tuple[Shapes, Executable]]:
        return [(self._shapes, self._ready.executable)]
