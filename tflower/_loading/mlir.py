"""MLIR files as sources, at any level."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tflower._saved.levels import dialects_of, model_at, signature_of
from tflower_compiler import ir
from tflower_compiler.frontend import Entry, FlatEntry, Graph, Model, Port
from tflower_compiler.stablehlo.importing import from_other_tools
from tflower_compiler.stablehlo.refine.standard_ops import numbers_as_tensors
from tflower_compiler.tosa import variables as tosa_variables
from tflower_runtime.errors import InvalidModelError

_LEVELS = ("tfl", "tf", "tosa", "stablehlo", "loops", "core")
"""A module is at the first of these that it has an op of."""


def load(path: Path) -> Model:
    text = path.read_text("utf-8-sig", errors="replace")
    module = ir.parse_module(text, path.name)
    tosa_variables.from_tosa(module)
    dialects = dialects_of([module])
    level = next((level for level in _LEVELS if level in dialects), "stablehlo")
    if level == "stablehlo":
        numbers_as_tensors(module)
    ir.verify_module(module)
    if level in ("stablehlo", "tosa"):
        from_other_tools(module)
    elif level == "tf":
        importlib.import_module("tflower_tf.lowerings.upstream").from_upstream(module)
    elif level == "tfl":
        importlib.import_module("tflower_tflite.rewrites.upstream").as_model(module)
    functions: dict[str, Entry] = {
        name: FlatEntry(_graph(module, function, level))
        for name, function in ir.functions(module).items()
        if ir.is_public(function)
    }
    if not functions:
        raise InvalidModelError("it has no public function")
    default = functions.get("main") if len(functions) > 1 else next(iter(functions.values()))
    return model_at(level, [module], default, functions)


def _graph(module: ir.Module, function: ir.Function, level: str) -> Graph:
    name = function.sym_name
    arguments, results = signature_of(module, function, level)
    inputs = _ports("input", arguments)
    outputs = _ports("output", results)
    return Graph(module, name, inputs, outputs, _pack)


def _ports(kind: str, types: Sequence[ir.Type]) -> list[Port]:
    return [Port(f"{kind}_{position}", type_) for position, type_ in enumerate(types)]


def _pack(results: list[np.ndarray]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
