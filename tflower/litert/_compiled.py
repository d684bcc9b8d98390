"""The file behind an interpreter, and the one module that all its subgraphs run on."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tflower._compile import compile_source
from tflower._loading.sources import Source
from tflower._module.instance import Instance
from tflower_runtime.elements import Shape, Shapes
from tflower_runtime.errors import MODEL_ERRORS, InvalidModelError
from tflower_tflite.format import details
from tflower_tflite.format.flatbuffer import File, open_file, serialize
from tflower_tflite.format.signatures import Signature, read_signatures
from tflower_tflite.format.storage import Held


class CompiledFile:
    """It compiles when the first subgraph is allocated, and so for the sizes that the app chose."""

    def __init__(self, model: Any, threads: int, keeps_tensors: bool) -> None:
        """With `keeps_tensors`, all that the first subgraph computes counts among its results."""
        source = Source.of(model)
        with source.named_in_errors():
            if source.format != "tflite":
                raise InvalidModelError("not a TFLite model: tflower.compile reads other kinds")
            self.source = dataclasses.replace(source, value=Held.of(source.value))
            self.file = open_file(self.source.value)
            self.plain, *self.signatures = read_signatures(self.file)
            self.kept = details.computed_tensors(self.file.subgraph(0)) if keeps_tensors else []
        self._threads = threads
        self._declared: dict[int, Mapping[int, Shape]] = {}
        """By subgraph, the tensors whose shapes the module has otherwise than the file."""
        self.instance: Instance | None = None

    def compile(self, number: int, shapes: Shapes, declared: Mapping[int, Shape]) -> Instance:
        """For a subgraph with inputs of `shapes`.

        A module takes other sizes as it is. Another rank, or a variable of another shape, must be
        `declared`, and takes a new module.
        """
        if self.instance and self._declared.get(number, {}) == declared:
            return self.instance
        source, changes = self.source, self._declared | {number: declared}
        if self.kept or any(changes.values()):
            file = details.altered(self._with(changes), 0, {}, self.kept)
            source = dataclasses.replace(source, value=serialize(file, file.model))
        module = compile_source(source, "cpu", self._threads, None if number else shapes)
        if self.instance:
            _carry_state(self.instance, module._instance)
        self.instance, self._declared = module._instance, changes
        return self.instance

    def inner_shapes(self, signature: Signature, shapes: Shapes) -> dict[int, Shape]:
        """Those of a subgraph's other tensors, as far as they follow from its inputs' `shapes`."""
        from tflower._staging.compiler import ModelCompiler
        from tflower_compiler.pipeline import InterpreterBackend
        from tflower_runtime.locks import compiling
        from tflower_tflite.sources import model_of

        inner = details.computed_tensors(self.file.subgraph(signature.subgraph))
        file = details.altered(self._with(self._declared), signature.subgraph, {}, inner)
        try:
            with compiling(), self.source.named_in_errors():
                model = model_of(file)
                entry = model.default if signature.key is None else model.functions[signature.key]
                if not (entry and entry.graph):
                    return {}
                compiler = ModelCompiler(self.source.name, model, InterpreterBackend())
                found: Sequence[Shape | None] = compiler.result_shapes(entry.graph, shapes)
        except MODEL_ERRORS:
            # A tensor list, for one, is only read by the ops that it was made for.
            return {}
        pairs = zip(reversed(inner), reversed(found))
        return {index: shape for index, shape in pairs if shape is not None}

    def _with(self, changes: Mapping[int, Mapping[int, Shape]]) -> File:
        file = self.file
        for number, shapes in changes.items():
            file = details.altered(file, number, shapes)
        return file


def _carry_state(old: Instance, new: Instance) -> None:
    for name, first in new.code.initial_state.items():
        is_array = isinstance(first, np.ndarray)
        if is_array and (value := old.variable(name)) is not None and value.shape == first.shape:
            new.assign({name: value})
