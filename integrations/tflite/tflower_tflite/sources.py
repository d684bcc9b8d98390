"""Turns a .tflite file into the model that the public API compiles."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable

from tflower_compiler import frontend, ir
from tflower_runtime.errors import MODEL_ERRORS, Refusal
from tflower_tflite.format.flatbuffer import File, integers, open_file
from tflower_tflite.format.reader import read_module
from tflower_tflite.format.signatures import Signature, read_signatures
from tflower_tflite.format.storage import Held, Source, describe
from tflower_tflite.host import HOST
from tflower_tflite.legalize import RULES
from tflower_tflite.parameters import verify_parameters
from tflower_tflite.rewrites import rewrite
from tflower_tflite.rewrites.halves import widen_halves


def load(source: Source, check_custom_op: Callable[[str], None] | None = None) -> frontend.Model:
    """Reads a .tflite file, given its path or its bytes."""
    try:
        file = open_file(held := Held.of(source))
        # A part that was cut out of a compiled model still lists the codes of the whole.
        graphs = file.model.subgraphs or ()
        used = {operator.opcodeIndex for graph in graphs for operator in graph.operators or ()}
        for number, code in enumerate(file.model.operatorCodes or ()):
            if check_custom_op and code.customCode and number in used:
                check_custom_op(code.customCode.decode(errors="replace"))
        return dataclasses.replace(model_of(file), metadata=held.metadata())
    except MODEL_ERRORS as error:
        raise type(error)(f"{describe(source)}: {error}") from None


def model_of(file: File) -> frontend.Model:
    signatures = read_signatures(file)
    names = {signature.subgraph: _function_name(signature) for signature in signatures}
    module, refusals = _read_what_is_sound(file, names)
    entries: dict[str | None, frontend.Entry] = {
        found.key: frontend.RefusedEntry(refusals[found.subgraph])
        if found.subgraph in refusals
        else frontend.FlatEntry(_graph(file, module, found))
        for found in signatures
    }
    functions = {key: entry for key, entry in entries.items() if key is not None}
    return frontend.Model("tfl", RULES, entries[None], functions, HOST)


def _read(file: File, names: dict[int, str]) -> ir.Module:
    module = read_module(file, names)
    widen_halves(module)
    verify_parameters(module)
    rewrite(module)
    return module


def _read_what_is_sound(file: File, names: dict[int, str]) -> tuple[ir.Module, dict[int, Refusal]]:
    """The module of the subgraphs that can be read, and why each other one cannot."""
    try:
        return _read(file, names), {}
    except MODEL_ERRORS:
        refusals = {}
        for index, name in names.items():
            try:
                _read(file, {index: name})
            except MODEL_ERRORS as error:
                refusals[index] = Refusal.of(error)
        if len(refusals) == len(names):
            raise
    return _read(file, {index: names[index] for index in names if index not in refusals}), refusals


def _function_name(signature: Signature) -> str:
    return f"subgraph{signature.subgraph}" if signature.subgraph else "main"


def _graph(file: File, module: ir.Module, signature: Signature) -> frontend.Graph:
    name, subgraph = _function_name(signature), file.subgraph(signature.subgraph)
    function = ir.functions(module)[name]

    def port(label: str, index: int, type_: ir.Type, is_input: bool = False) -> frontend.Port:
        recorded = tuple(integers(subgraph.tensors[index].shape))
        is_helpful = type_.is_ranked and not type_.is_static and min(recorded, default=-1) >= 0
        return frontend.Port(label, type_, recorded if is_helpful else None, is_input)

    results = ir.result_types(function)
    labels = {position: label for label, position in signature.outputs}
    output_names = [labels.get(place, f"output_{place}") for place in range(len(results))]
    arguments = zip(signature.inputs, integers(subgraph.inputs), ir.argument_types(function))
    inputs = [port(*argument, is_input=True) for argument in arguments]
    outputs = map(port, output_names, integers(subgraph.outputs), results)
    is_single = signature.key is None and len(results) == 1
    pack = operator.itemgetter(0) if is_single else signature.pack
    return frontend.Graph(module, name, inputs, list(outputs), pack)
