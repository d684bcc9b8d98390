"""What the copies of a module share: its functions, their code and their weights.

Nothing here imports the compiler until a call needs code that a file did not bring.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tflower._saved.contents import SavedModule, SavedPort, SavedVariant
from tflower._staging.ready import Ready
from tflower._staging.turns import turn_aside
from tflower_runtime import archive
from tflower_runtime.elements import Shape, Shapes
from tflower_runtime.errors import named_in_errors
from tflower_runtime.executable import Guessing, State
from tflower_runtime.locks import COMPILER_LOCK
from tflower_runtime.native_executable import NativeExecutable
from tflower_runtime.saved_code import SavedCode
from tflower_runtime.workspaces import Workspaces

if TYPE_CHECKING:
    from tflower._staging.compiler import ModelCompiler
    from tflower_compiler.frontend import Graph, Port
    from tflower_tflite.format.metadata import Metadata


class SharedCode:
    """Gives the code for any call of a model. No call changes what it holds, though it may grow.

    It starts from a compiler that has read the model, or from the contents of a file. Those have
    the same entries, variables and saved code, and give way to a compiler when one is needed.
    """

    def __init__(
        self,
        origin: ModelCompiler | SavedModule,
        threads: int | None,
        workspaces: Workspaces | None = None,
    ) -> None:
        """`workspaces` are those of the compiler's backend, if it has any."""
        self.name, self.threads = origin.name, threads
        self.workspaces = workspaces or Workspaces(threads)
        self.default: Any = origin.default
        self.functions: Mapping[str, Any] = origin.functions
        self._origin = origin
        self._graphs: Mapping[SavedVariant, Graph] = {}
        """Once a file's IR has been read, what the compiler calls each of the file's graphs."""
        self._outputs: dict[Any, Sequence[Port]] = {}
        # Linking takes a lock that compiles hold, so it cannot wait until the first call.
        link = functools.cache(self._link)
        self._fixed: dict[tuple[Any, Shapes], NativeExecutable] = {}
        self._general: dict[Any, list[NativeExecutable]] = {}
        for graph, versions in origin.saved_code.items():
            for shapes, code in versions:
                if code.processor.is_here and code.is_general:
                    self._general.setdefault(graph, []).append(link(code))
                elif code.processor.is_here:
                    self._fixed[graph, shapes] = link(code)

    @property
    def initial_state(self) -> State:
        """The variables of all code so far. When there are more, this is another object."""
        return self._origin.initial_state

    def ready(self, graph: Any, shapes: Shapes) -> Ready:
        """The code for a graph of one of the entries. Only code that is missing takes a lock."""
        linked = self._fixed.get((graph, shapes)) or self._fitted(graph, shapes)
        if linked is None:
            return self._compiled(graph, shapes)
        signature = linked.program.signature
        if not signature.guesses:
            return Ready(linked, bool(signature.state_inputs or signature.state_outputs))

        def otherwise(inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
            with turn_aside():
                ready = self._compiled(graph, shapes)
            return ready.executable.run(inputs, state)

        return Ready(Guessing(linked, otherwise), has_state=bool(self.initial_state))

    def ports(self, function: str | None, side: str) -> Sequence[Port] | None:
        """The `inputs` or `outputs` of a function, or of the default one."""
        entry = self.default if function is None else self.functions[function]
        if not (graph := entry and entry.graph):
            return None
        if side == "inputs":
            return self._declared(graph.inputs)
        if graph not in self._outputs:
            from tflower_compiler.frontend import with_implied_shapes

            types = [port.type for port in self._declared(graph.inputs)]
            infer = functools.partial(self.result_shapes, graph)
            self._outputs[graph] = with_implied_shapes(self._declared(graph.outputs), types, infer)
        return self._outputs[graph]

    def _declared(self, ports: Sequence[Any]) -> Sequence[Port]:
        if not any(isinstance(port, SavedPort) for port in ports):
            return ports
        from tflower_compiler.portable import port_from

        with named_in_errors(self.name), archive.checked_structure():
            return [port_from(port.record) for port in ports]

    def result_shapes(self, graph: Any, shapes: Shapes) -> Sequence[Shape | None]:
        """Those that follow from the `shapes` of the inputs, and None for the others."""
        linked = self._fixed.get((graph, shapes)) or self._fitted(graph, shapes)
        if linked and (known := linked.result_shapes):
            return known
        return self._compiler().result_shapes(self._graphs.get(graph, graph), shapes)

    @functools.cached_property
    def metadata(self) -> Metadata | None:
        from tflower._saved.metadata import read_metadata

        return read_metadata(self._origin.metadata)

    def function_names(self) -> str:
        return ", ".join(self.functions) or "none by name"

    def saved(self, state: State) -> SavedModule:
        """What a file holds for a module with this code and `state`."""
        saved = self._origin
        if not isinstance(saved, SavedModule):
            from tflower._saved.conversion import to_saved

            with COMPILER_LOCK:
                saved = to_saved(saved)
        return dataclasses.replace(saved, state=saved.initial_state | state)

    def _link(self, code: SavedCode) -> NativeExecutable:
        return NativeExecutable(code.program, self.workspaces)

    def _fitted(self, graph: Any, shapes: Shapes) -> NativeExecutable | None:
        for general in self._general.get(graph, ()):
            if fitted := general.for_shapes(shapes):
                return fitted
        return None

    def _compiled(self, graph: Any, shapes: Shapes) -> Ready:
        return self._compiler().ready(self._graphs.get(graph, graph), shapes)

    def _compiler(self) -> ModelCompiler:
        origin = self._origin
        return self._read_ir() if isinstance(origin, SavedModule) else origin

    def _read_ir(self) -> ModelCompiler:
        with COMPILER_LOCK, named_in_errors(self.name):
            from tflower._saved.conversion import to_model
            from tflower._staging.compiler import ModelCompiler
            from tflower_compiler.pipeline import open_backend

            if isinstance(saved := self._origin, SavedModule):
                model, self._graphs = to_model(saved)
                backend = open_backend(saved.backend, self.threads, self.workspaces)
                self._origin = ModelCompiler(self.name, model, backend)
            assert isinstance(self._origin, ModelCompiler)
            return self._origin
