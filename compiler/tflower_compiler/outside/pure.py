"""Makes the function that an outside backend sees: no calls, variables or checks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import core, ir
from tflower_compiler.core.lowering import call
from tflower_compiler.core.state import state_names, thread_state
from tflower_compiler.stablehlo.recorded_checks import STATUS, Check, record_checks

_INLINING = ir.Patterns()
_INLINING.lowers("func.call")(call)

Place = int | str
"""The number of an input or of an output, or the name of a variable."""


@dataclass(frozen=True)
class Interface:
    """How a pure function stands for the one that it was made from."""

    arguments: list[Place]
    results: dict[Place, ir.Type]
    outputs: list[ir.Type]
    """Of the original. Those that `results` lacks are empty."""
    checks: list[Check]


def pure_function(module: ir.Module) -> tuple[ir.Module, Interface]:
    """The public function, with its variables last among its arguments and results.

    If it had checks, its very last result is their `STATUS`. It takes and returns no empty
    tensor, which TOSA and many runtimes lack.
    """
    dialects = {op.name.partition(".")[0] for op in ir.walk(module)}
    module = ir.convert_module(module, ir.Rules(_INLINING, dialects), selects=ir.is_public)
    [function] = ir.functions(module).values()
    _require_plain_regions(function)
    checks = record_checks(module, function)
    thread_state(module)
    read, written = state_names(function)
    block = function.body.block
    end = ir.terminator(block)

    outputs = ir.result_types(function)[: len(end.operands) - len(written)]
    given = dict(zip(_places(len(end.operands), written), end.operands, strict=True))
    results = {
        place: given[place]
        for place in sorted(given, key=lambda place: place == STATUS)
        if ir.type_of(given[place]).size
    }
    end.operands = list(results.values())
    ir.remove_dead_ops(block)

    arguments = []
    for place, argument in zip(_places(len(block.args), read), block.args, strict=True):
        if not (type_ := ir.type_of(argument)).size and argument.first_use:
            value = np.empty(type_.shape, type_.dtype)
            empty = ir.make_op("stablehlo.constant", [], [type_], {"value": value})
            Rewriter.insert_op(empty, InsertPoint.at_start(block))
            argument.replace_all_uses_with(empty.results[0])
        if argument.first_use or (isinstance(place, int) and type_.size):
            arguments.append(place)
        else:
            block.erase_arg(argument)
    flags = {ir.FLUSHES_SUBNORMALS: True} if ir.flushes_subnormals(function) else {}
    pure = ir.make_function("main", function.body.detach_block(0), flags)
    types = {place: ir.type_of(value) for place, value in results.items()}
    return ir.make_module([pure]), Interface(arguments, types, outputs, checks)


def _places(count: int, variables: list[str]) -> list[Place]:
    return [*range(count - len(variables)), *variables]


def _require_plain_regions(function: ir.Function) -> None:
    """Only a loop or a branch can pass a check's outcome on."""
    failures = [
        ir.Failure(op.name, op.node, "its computation may fail, which its text cannot tell")
        for op in ir.walk(function)
        if op.regions
        and op.name not in core.CONTROL_FLOW
        and any(inner.name == core.CHECK for inner in ir.walk(op))
    ]
    if failures:
        raise ir.unsupported_error(failures)
