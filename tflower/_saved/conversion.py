"""Turns a model into what a `.tflower` file holds, and back."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tflower._saved import levels
from tflower._saved.contents import SavedEntry, SavedModule, SavedPort, SavedProgram, SavedVariant
from tflower._staging.compiler import ModelCompiler
from tflower_compiler import ir, pipeline, portable
from tflower_compiler.frontend import Entry, Graph, Model, Port, RefusedEntry, Variant
from tflower_runtime import archive
from tflower_runtime.encoding import Document
from tflower_runtime.errors import MODEL_ERRORS, InvalidModelError, Refusal, UnsupportedError


def to_saved(compiler: ModelCompiler) -> SavedModule:
    """A model with the code that it has by now, and no state but the initial one.

    Each IR module, and each function of one, is stored once.
    """
    model, backend = compiler.model, pipeline.backend_name(compiler.backend)
    if backend is None:
        raise UnsupportedError(f"a module on {type(compiler.backend).__name__} cannot be saved")
    # Reading one entry's traces may replace the graphs of another, so all are read first.
    for entry in model.entries():
        with contextlib.suppress(*MODEL_ERRORS):
            entry.variants()
    module_numbers: dict[int, int] = {}
    program_numbers: dict[tuple[int, str], int] = {}
    modules: list[Document] = []
    programs: list[SavedProgram] = []

    def save_variant(variant: Variant) -> SavedVariant:
        graph = variant.graph
        compiler.add_variables(graph)
        module = module_numbers.setdefault(id(graph.module), len(modules))
        if module == len(modules):
            record = portable.module_record(graph.module)
            modules.append(Document(lambda: record))
        program = program_numbers.setdefault((module, graph.function), len(programs))
        if program == len(programs):
            programs.append(SavedProgram(module, graph.function, compiler.native_code(graph)))
        inputs = [SavedPort(portable.port_record(port)) for port in graph.inputs]
        outputs = [SavedPort(portable.port_record(port)) for port in graph.outputs]
        return SavedVariant(program, inputs, outputs, variant.parameters, variant.results)

    def save(entry: Entry) -> SavedEntry:
        try:
            variants = entry.variants()
        except MODEL_ERRORS as error:
            return SavedEntry([], Refusal.of(error))
        return SavedEntry(list(map(save_variant, variants)))

    default = save(model.default) if model.default else None
    functions = {function: save(entry) for function, entry in model.functions.items()}
    if not programs:
        raise UnsupportedError(
            f"{compiler.name}: there is nothing to save yet: call each function that has no "
            "input signature with the kinds of arguments that it must take"
        )
    name, initial, metadata = compiler.name, compiler.initial_state, model.metadata
    return SavedModule(
        name, model.level, backend, modules, programs, default, functions, initial, {}, metadata
    )


def to_model(saved: SavedModule) -> tuple[Model, Mapping[SavedVariant, Graph]]:
    """The model, and its graph for each variant."""
    with archive.checked_structure():
        modules = [portable.module_from(document.read()) for document in saved.modules]
        for module in modules:
            ir.verify_module(module)
        _verify_state(saved, modules)

        def graph(variant: SavedVariant) -> Graph:
            program = saved.programs[variant.program]
            module, function, pack = modules[program.module], program.function, variant.pack_results
            inputs = [portable.port_from(port.record) for port in variant.inputs]
            outputs = [portable.port_from(port.record) for port in variant.outputs]
            signature = levels.signature_of(module, ir.functions(module)[function], saved.level)
            _verify_ports(inputs, outputs, *signature)
            return Graph(module, function, inputs, outputs, pack)

        graphs = {variant: graph(variant) for variant in saved.variants}

    def entry(stored: SavedEntry) -> Entry:
        return RefusedEntry(stored.refusal) if stored.refusal else _Entry(stored, graphs)

    default = entry(saved.default) if saved.default else None
    functions = {name: entry(stored) for name, stored in saved.functions.items()}
    model = levels.model_at(saved.level, modules, default, functions)
    code = {graphs[variant]: versions for variant, versions in saved.saved_code.items()}
    model = replace(model, initial_state=saved.initial_state, state=saved.state)
    return replace(model, saved_code=code, metadata=saved.metadata), graphs


def _verify_ports(
    inputs: Sequence[Port], outputs: Sequence[Port], takes: list[ir.Type], gives: list[ir.Type]
) -> None:
    """A call is checked against the ports, and the code is compiled for the function."""
    for port in (*inputs, *outputs):
        ir.verify_type(port.type, repr(port.name))
    is_alike = (len(inputs), len(outputs)) == (len(takes), len(gives)) and all(
        port.type.dtype == type_.dtype
        and (not type_.is_static or port.type.shape_if_ranked == type_.shape)
        for port, type_ in zip(inputs, takes)
    )
    if not is_alike:
        raise InvalidModelError(f"its function takes {takes} and gives {gives}, unlike its ports")


def _verify_state(saved: SavedModule, modules: Sequence[ir.Module]) -> None:
    """Code takes a variable's type on trust. Only one that the host holds may change its shape."""
    for module in modules:
        may_resize = any(ir.variables.RESIZES in op.attributes for op in ir.walk(module))
        for name, declared in ir.variables.initial_values(module).items():
            for value in saved.initial_state[name], (saved.initial_state | saved.state)[name]:
                is_free = may_resize or declared.dtype == ir.STRING
                if value.dtype != declared.dtype or not (is_free or value.shape == declared.shape):
                    raise InvalidModelError(f"the variable {name!r} is no {ir.Type.of(declared)}")


@dataclass(frozen=True)
class _Entry:
    """A saved entry, with the compiler's graphs in the place of its variants."""

    saved: SavedEntry
    graphs: Mapping[SavedVariant, Graph]

    @property
    def graph(self) -> Graph | None:
        declared = self.saved.graph
        return self.graphs[declared] if declared else None

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Graph, list[Any]]:
        variant, values = self.saved.bind(args, kwargs)
        return self.graphs[variant], values

    def variants(self) -> list[Variant]:
        return [Variant(self.graphs[v], v.parameters, v.results) for v in self.saved.variants]
