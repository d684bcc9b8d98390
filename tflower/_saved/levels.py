"""Makes a model of IR that comes from a file, which may be at any level."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence

from tflower_compiler import ir, open_modules
from tflower_compiler.core.state import state_names, verify_state
from tflower_compiler.frontend import Entry, Model
from tflower_compiler.loops.program import is_program
from tflower_runtime.errors import InvalidModelError

_LEGALIZERS = {"tf": "tflower_tf", "tfl": "tflower_tflite"}
_MAY_BE_OPEN = ("stablehlo", "tosa")


def dialects_of(modules: Sequence[ir.Module]) -> set[str]:
    return {op.name.partition(".")[0] for module in modules for op in ir.walk(module)}


def model_at(
    level: str, modules: Sequence[ir.Module], default: Entry | None, functions: Mapping[str, Entry]
) -> Model:
    """A model whose entries have their graphs in `modules`, with the rules for its level."""
    if level in _LEGALIZERS:
        for module in modules:
            importlib.import_module("tflower_tf.lowerings.random_ops").declare_counters(module)
        rules = importlib.import_module(f"{_LEGALIZERS[level]}.legalize").RULES
        host = importlib.import_module(f"{_LEGALIZERS[level]}.host").HOST
        return Model(level, rules, default, functions, host)
    if level in _MAY_BE_OPEN and any(map(open_modules.is_open, modules)):
        return Model(level, open_modules.RULES, default, functions, open_modules.HOST)
    return Model(level, ir.Rules(ir.Patterns(), dialects_of(modules)), default, functions)


def signature_of(
    module: ir.Module, function: ir.Function, level: str
) -> tuple[list[ir.Type], list[ir.Type]]:
    """What a caller passes to a function that comes from a file, and what it gets back."""
    name = function.sym_name
    verify_state(module, function)
    read, written = state_names(function)
    is_source = level in _LEGALIZERS or (level in _MAY_BE_OPEN and open_modules.is_open(module))
    if is_source and (read or written or is_program(function)):
        raise InvalidModelError(f"@{name} has attributes of a lower level than {level}")
    arguments, results = ir.argument_types(function), ir.result_types(function)
    for type_ in arguments + results:
        if not is_source and not type_.is_static:
            raise InvalidModelError(f"@{name} has {type_}, but {level} needs static shapes")
    return arguments[: len(arguments) - len(read)], results[: len(results) - len(written)]
