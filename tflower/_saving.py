"""Turns a model into what a `.tflower` file holds, and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tflower import _mlir
from tflower._instance import Shapes
from tflower._saved import SavedEntry, SavedModule, SavedPort, SavedProgram, SavedVariant
from tflower_compiler import portable
from tflower_compiler.frontend import Entry, Graph, Model, Port, Variant
from tflower_runtime import archive
from tflower_runtime.encoding import Document
from tflower_runtime.errors import UnsupportedError
from tflower_runtime.saved_code import SavedCode


def to_saved(
    name: str, backend: str, model: Model, code_of: Callable[[Graph], Mapping[Shapes, SavedCode]]
) -> SavedModule:
    """Stores each IR module, and each function of one, once."""
    module_numbers: dict[int, int] = {}
    program_numbers: dict[tuple[int, str], int] = {}
    modules: list[Document] = []
    programs: list[SavedProgram] = []

    def save_variant(variant: Variant) -> SavedVariant:
        graph = variant.graph
        module = module_numbers.setdefault(id(graph.module), len(modules))
        if module == len(modules):
            record = portable.module_record(graph.module)
            modules.append(Document(lambda: record))
        program = program_numbers.setdefault((module, graph.function), len(programs))
        if program == len(programs):
            programs.append(SavedProgram(module, graph.function, code_of(graph)))
        inputs, outputs = (list(map(_saved_port, side)) for side in (graph.inputs, graph.outputs))
        return SavedVariant(program, inputs, outputs, variant.parameters, variant.results)

    def save(entry: Entry) -> SavedEntry:
        return SavedEntry(list(map(save_variant, entry.variants())))

    default = model.default and save(model.default)
    functions = {function: save(entry) for function, entry in model.functions.items()}
    if not programs:
        raise UnsupportedError(
            f"{name}: there is nothing to save yet: call each function that has no input "
            "signature with the kinds of arguments that it must take"
        )
    initial, state = model.initial_state, model.state
    return SavedModule(
        name, model.level, backend, modules, programs, default, functions, initial, state
    )


def _saved_port(port: Port) -> SavedPort:
    recorded = None if port.recorded_shape is None else list(port.recorded_shape)
    type_ = portable.type_record(port.type)
    return SavedPort({"name": port.name, "type": type_, "recorded_shape": recorded})


def restored_port(port: SavedPort) -> Port:
    recorded = port.record["recorded_shape"]
    type_ = portable.type_from(port.record["type"])
    return Port(port.name, type_, None if recorded is None else tuple(recorded))


def to_model(saved: SavedModule) -> tuple[Model, Mapping[SavedVariant, Graph]]:
    """The model, and its graph for each variant."""
    with archive.checked_structure():
        modules = [portable.module_from(document.read()) for document in saved.modules]

        def graph(variant: SavedVariant) -> Graph:
            program = saved.programs[variant.program]
            module, function, pack = modules[program.module], program.function, variant.pack_results
            inputs = list(map(restored_port, variant.inputs))
            outputs = list(map(restored_port, variant.outputs))
            return Graph(module, function, inputs, outputs, pack, program.code)

        graphs = {variant: graph(variant) for variant in saved.variants}
    default = saved.default and _Entry(saved.default, graphs)
    functions = {name: _Entry(entry, graphs) for name, entry in saved.functions.items()}
    model = _mlir.model_at(saved.level, modules, default, functions)
    return replace(model, initial_state=saved.initial_state, state=saved.state), graphs


@dataclass(frozen=True)
class _Entry:
    saved: SavedEntry
    graphs: Mapping[SavedVariant, Graph]

    @property
    def graph(self) -> Graph | None:
        declared = self.saved.graph
        return declared and self.graphs[declared]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Graph, list[Any]]:
        variant, values = self.saved.bind(args, kwargs)
        return self.graphs[variant], values

    def variants(self) -> list[Variant]:
        return [Variant(self.graphs[v], v.parameters, v.results) for v in self.saved.variants]
