"""`tflower import`: writes a model as MLIR text, at its own level or as StableHLO or TOSA."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from xdsl.rewriter import Rewriter

import tflower
from tflower.internal import ANY_SIZE, Span, converted_with_counts, is_open, keeping_counts
from tflower_compiler import ir
from tflower_compiler.frontend import Port
from tflower_compiler.host import is_string
from tflower_compiler.stablehlo import export as stablehlo_export
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.guesses import UnprovedGuess
from tflower_compiler.tosa import export as tosa_export
from tflower_runtime.elements import Shapes
from tflower_runtime.errors import MODEL_ERRORS
from tflower_runtime.executable import State
from tflower_runtime.inputs import describe
from tflower_tf.host import tables
from tflower_tools import inputs, open_sizes, outputs, reports
from tflower_tools.subject import Subject

_ENTRY = "main"
_TARGETS = {
    "tf": ("tf", "stablehlo", "tosa"),
    "tfl": ("tfl", "tosa", "stablehlo"),
    "stablehlo": ("stablehlo", "tosa"),
    "tosa": ("tosa", "stablehlo"),
}
"""What a model of each level can be written as."""

_Fixed = Mapping[int, np.ndarray]
"""The values of the inputs that become constants, by their positions."""


class _Unconverted(tflower.UnsupportedError):
    """Some ops do not convert, at least while every size follows from those of the inputs."""


class _FixingConversion(open_sizes.TracingConversion):
    """Takes constants for some of a function's arguments."""

    def __init__(
        self, rules: ir.Rules, module: ir.Module, function: ir.Function, fixed: _Fixed
    ) -> None:
        super().__init__(rules, module)
        self._body, self._fixed = function.body.block, fixed

    def inline(self, block: ir.Block, arguments: Sequence[Any], partial: bool = False) -> list[Any]:
        fixed = self._fixed if block is self._body else {}
        values = [hlo.constant(fixed[n]) if n in fixed else x for n, x in enumerate(arguments)]
        return super().inline(block, values, partial)


def main(options: Namespace) -> int:
    is_piped = options.output is None or str(options.output) == "-"
    if not is_piped:
        outputs.require_writable(options.output, [options.model, *inputs.possible_files(options)])
    subject = Subject(options)
    with reports.progress(f"Converting {subject.source.name}"), subject.source.named_in_errors():
        text = exported_text(subject, options.to, inputs.given_values(subject.inputs, options))
    if is_piped:
        sys.stdout.write(text)
    else:
        outputs.write_text(options.output, text)
        for note in itertools.takewhile(lambda line: line.startswith("// "), text.splitlines()):
            print(note.removeprefix("// "), file=sys.stderr)
    return reports.SUCCESS


def exported_text(subject: Subject, target: str, fixed: _Fixed | None = None) -> str:
    level, graph = subject.model.level, subject.graph
    if target not in _TARGETS.get(level, ()):
        choices = " or ".join(_TARGETS.get(level, ["nothing"]))
        raise tflower.UnsupportedError(f"a {level} model converts to {choices}, not to {target}")
    function, state = ir.functions(graph.module)[graph.function], subject.model.state
    if target in ("tf", "tfl"):
        if fixed:
            raise tflower.InputError("--input is for --to stablehlo and --to tosa")
        function = _with_argument_types(function, [port.type for port in subject.inputs])
        module = _alone(function, graph.module, state)
        tables.start_from(state, module)
        return ir.print_module(module, generic=True)
    fixed = fixed or {}
    spans = tuple(
        fixed[n].shape if n in fixed else _span(port, span)
        for n, (port, span) in enumerate(zip(subject.inputs, subject.spans, strict=True))
    )
    export = functools.partial(_lowered_text, subject, target, fixed)
    if not is_open(spans):
        return export(cast(Shapes, spans))
    return open_sizes.text_for_spans([port.name for port in subject.inputs], spans, export)


def _span(port: Port, given: Span | None) -> Span:
    """An unknown dimension stays so, unless a file records a size for it."""
    if given is not None:
        return given
    if port.recorded_shape is None and port.type.is_ranked and not is_string(port.type):
        return tuple(ANY_SIZE if size == ir.UNKNOWN else size for size in port.type.shape)
    return static_type(port).shape


def _lowered_text(subject: Subject, target: str, fixed: _Fixed, shapes: Shapes) -> str:
    types = [port.type.with_shape(shape) for port, shape in zip(subject.inputs, shapes)]
    try:
        return _text_without_doubts(subject, target, fixed, types)
    except (_Unconverted, UnprovedGuess) as refusal:
        if target == "stablehlo":
            with contextlib.suppress(*MODEL_ERRORS, ir.Declined), keeping_counts():
                return _text_with_counts(subject, fixed, types)
        raise tflower.UnsupportedError(str(refusal)) from None


def _text_without_doubts(
    subject: Subject, target: str, fixed: _Fixed, types: Sequence[ir.Type]
) -> str:
    """Without guesses, a short loop is unrolled, so that its positions are constants."""
    try:
        return _text_of(subject, target, fixed, types, may_guess=True)
    except UnprovedGuess as unproved:
        try:
            return _text_of(subject, target, fixed, types, may_guess=False)
        except tflower.UnsupportedError:
            raise unproved from None


def _rules(subject: Subject, target: str) -> ir.Rules:
    # StableHLO can say how weights are decoded, so there they stay as small as the source has them.
    rules = replace(subject.model.rules, keeps_weights=target == "stablehlo", guards_sizes=True)
    return replace(rules, legal_dialects={*rules.legal_dialects, "stablehlo"})


def _text_of(
    subject: Subject, target: str, fixed: _Fixed, types: Sequence[ir.Type], may_guess: bool
) -> str:
    graph, state = subject.graph, subject.model.state
    source = ir.functions(graph.module)[graph.function]
    conversion = _FixingConversion(_rules(subject, target), graph.module, source, fixed)
    conversion.notes[hlo.NO_GUESSES] = not may_guess
    function = conversion.run(source, types)
    if failures := [failure for failure in conversion.failures if failure.remains]:
        raise _refusal(failures, function, subject)
    for position in sorted(fixed, reverse=True):
        function.body.block.erase_arg(function.body.block.args[position])
    module = _alone(function, graph.module, state)
    if target == "stablehlo":
        return stablehlo_export.export_module(module)
    return tosa_export.export_module(module, subject.source_ops)


def _text_with_counts(subject: Subject, fixed: _Fixed, types: Sequence[ir.Type]) -> str:
    """StableHLO whose sizes depend on data."""
    graph, model = subject.graph, replace(subject.model, rules=_rules(subject, "stablehlo"))
    source = ir.functions(graph.module)[graph.function]

    def call(*given: ir.Value) -> list[ir.Value]:
        others = iter(given)
        values = [hlo.constant(fixed[n]) if n in fixed else next(others) for n in range(len(types))]
        return ir.emit_many(
            "func.call", values, ir.result_types(source), {"callee": graph.function}
        )

    open_types = [x.with_quantization(None) for n, x in enumerate(types) if n not in fixed]
    with ir.Conversion(ir.Rules(ir.Patterns(), ["stablehlo"]), graph.module).active():
        caller = ir.make_function(_ENTRY, ir.build_block(open_types, call, "func.return"))
    function = converted_with_counts(graph, model, caller, open_types)
    return stablehlo_export.export_module(_alone(function, graph.module, model.state))


def _refusal(failures: list[ir.Failure], function: ir.Function, subject: Subject) -> Exception:
    error = ir.unsupported_error(failures)
    needed = {x.ssa for failure in failures for cause in failure.causes() for x in cause.needs}
    names = [port.name for port, x in zip(subject.inputs, function.body.block.args) if x in needed]
    hint = f"\nGive the input {names[0]!r} a value with --input" if names else ""
    return _Unconverted(f"{error}{hint}")


def static_type(port: Port) -> ir.Type:
    if port.type.is_static:
        return port.type
    if is_string(port.type):
        raise tflower.UnsupportedError(f"the input {port.name!r} holds strings, which exports lack")
    if port.recorded_shape is None:
        raise tflower.InputError(
            f"the input {port.name!r} is {describe(port.type)}: give its sizes with --input-shape"
        )
    return port.type.with_shape(port.recorded_shape)


def _with_argument_types(function: ir.Function, types: Sequence[ir.Type]) -> ir.Function:
    copy = function.clone()
    for argument, type_ in zip(copy.body.block.args, types, strict=True):
        Rewriter.replace_value_with_new_type(argument, type_)
    return copy


def _alone(function: ir.Function, module: ir.Module, state: State) -> ir.Module:
    """`function` as the entry of a new module, with the variables and the functions it calls.

    `state` is that of a saved module, which the variables then start from.
    """
    functions = ir.functions(module)
    called: dict[str, ir.Function] = {}
    pending = [function]
    while pending:
        for op in ir.walk(pending.pop()):
            for name in ir.symbols_in(op.attribute_values):
                if name in functions and name not in called:
                    called[name] = functions[name].clone()
                    ir.set_public(called[name], False)
                    pending.append(called[name])
    if _ENTRY in called:
        raise tflower.UnsupportedError(f"the function calls another that is named {_ENTRY}")
    function.sym_name = _ENTRY
    ir.set_public(function, True)
    variables = [op.clone() for op in ir.declarations(module)]
    for op in variables:
        if op.name == ir.variables.DECLARE and op["sym_name"] in state:
            ir.set_attribute(op, "value", value := state[op["sym_name"]])
            ir.set_attribute(op, "type", op["type"].with_shape(value.shape))
    return ir.make_module([*variables, *called.values(), function])
