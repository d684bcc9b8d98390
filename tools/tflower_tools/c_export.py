"""`tflower compile --emit c`: writes a header and an object file that need no Python."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, cast

import numpy as np

import tflower
from tflower.internal import ANY_SIZE, Spans, compile_ahead, host_steps, is_open
from tflower_compiler import ir, pipeline
from tflower_compiler.c.capacities import Extent, Span, capacities_of
from tflower_compiler.c.firmware import firmware_of
from tflower_compiler.c.header import Tensor, header_text, require_identifier
from tflower_compiler.c.object_file import object_code, status_messages
from tflower_compiler.c.versions import Version
from tflower_compiler.cpu.targets import Target, target_for
from tflower_compiler.frontend import Graph, Model, Port
from tflower_compiler.host import is_string
from tflower_compiler.micro.cores import Core, core_for
from tflower_runtime.elements import Shapes
from tflower_runtime.executable import State
from tflower_runtime.layout import Layout
from tflower_tools import outputs, reports
from tflower_tools.export import static_type
from tflower_tools.subject import Subject

_DEFAULT_NAME = "model"


def main(options: Namespace) -> int:
    name = _DEFAULT_NAME if options.name is None else options.name
    require_identifier(name)
    if options.backend != "cpu":
        raise tflower.InputError(f"--emit c is for the cpu backend, not {options.backend}")
    if options.output.exists() and not options.output.is_dir():
        raise tflower.InputError(f"{options.output} is a file, but --emit c writes to a folder")
    if core := core_for(options.target, options.cpu):
        with ir.weights.saving_space():
            code, header = _for_microcontroller(name, Subject(options), core)
    else:
        target = target_for(options.target, options.cpu)
        code, header = _for_linux(name, Subject(options), target)
    options.output.mkdir(parents=True, exist_ok=True)
    # Nested, so that a failed write cannot leave a new object beside an old header.
    with outputs.replacing(options.output / f"{name}.o") as object_file:
        object_file.write(code)
        object_file.flush()
        outputs.write_text(options.output / f"{name}.h", header)
    return reports.SUCCESS


def _for_linux(name: str, subject: Subject, target: Target) -> tuple[bytearray, str]:
    """The object and the header."""
    with reports.progress(f"Compiling {subject.source.name} for {target.cpu}"):
        spans = _spans(subject)
        versions, declared = _versions(subject, spans, target)
        initial = declared | subject.model.initial_state
        state = initial | subject.model.state
        with subject.source.named_in_errors():
            arena_bytes, extents = capacities_of(versions, spans)
            code = object_code(name, versions, spans, arena_bytes, state, initial, target)
    inputs = [Tensor(port, Extent.of(span), span) for port, span in zip(subject.inputs, spans)]
    ports = _result_ports(subject, [dtype for _, dtype in versions[0].signature.results])
    results = list(map(Tensor, ports, extents))
    return code, header_text(name, target, inputs, results, status_messages(versions, spans))


def _for_microcontroller(name: str, subject: Subject, core: Core) -> tuple[bytearray, str]:
    for port, span in zip(subject.inputs, subject.spans):
        if is_open((span or (),)):
            raise tflower.InputError(
                f"the input {port.name!r} has a size that varies, but code for {core.cpu} "
                "takes one shape: give each size as a number"
            )
    with reports.progress(f"Compiling {subject.source.name} for {core.cpu}"):
        shapes = cast(Shapes, _spans(subject))
        module = _whole_at(subject, shapes)
        initial = ir.variables.initial_values(module) | subject.model.initial_state
        with subject.source.named_in_errors():
            firmware = firmware_of(name, module, initial | subject.model.state, initial, core)

    def tensor(port: Port, shape: Span, offset: int) -> Tensor:
        return Tensor(port, Extent.of(shape), shape, offset)

    inputs = list(map(tensor, subject.inputs, shapes, firmware.input_offsets))
    ports = _result_ports(subject, [type_.dtype for type_ in firmware.results])
    result_shapes = [type_.shape for type_ in firmware.results]
    results = list(map(tensor, ports, result_shapes, firmware.output_offsets))
    return firmware.code, header_text(name, core, inputs, results, firmware.messages, firmware)


def _result_ports(subject: Subject, dtypes: Sequence[np.dtype]) -> list[Port]:
    return [
        Port(name, ir.Type(None, dtype, port.type.quantization))
        for name, port, dtype in zip(subject.output_names, subject.graph.outputs, dtypes)
    ]


def _spans(subject: Subject) -> Spans:
    """The sizes that the export takes for each input."""
    with subject.source.named_in_errors():
        _refuse_strings(subject)
        for port, span in zip(subject.inputs, subject.spans):
            if ANY_SIZE in (span or ()):
                raise tflower.InputError(
                    f"the input {port.name!r} has a size without a bound, but an export to C "
                    "reserves its memory at the start: write a range such as 1..8 for the ?"
                )
        pairs = zip(subject.inputs, subject.spans)
        return tuple(static_type(port).shape if span is None else span for port, span in pairs)


def _versions(subject: Subject, spans: Spans, target: Target) -> tuple[list[Version], State]:
    """The programs that cover `spans`, and the variables that they declare."""
    if not is_open(spans):
        module = _whole_at(subject, cast(Shapes, spans))
        with subject.source.named_in_errors():
            return [Version.of(module, len(spans), target)], ir.variables.initial_values(module)
    printer = _Printer(len(spans), target)
    compiler = compile_ahead(subject.source, printer, spans, model=subject.model)
    if missed := compiler.missed.get(subject.graph.identity):
        _whole_at(subject, missed)
        raise tflower.UnsupportedError(
            f"{subject.source.name}: it needs code of its own for too many sizes of these ranges, "
            f"such as {reports.shapes_text(missed)}: narrow them"
        )
    return printer.versions, compiler.initial_state


@dataclass(frozen=True)
class _Unrun:
    """What the two backends here give for an executable."""

    layout: Layout | None = None

    def run(self, inputs: Sequence[np.ndarray], state: State) -> NoReturn:
        raise NotImplementedError("an export is never run here")


class _Recorder(pipeline.PacksWeights):
    """A `pipeline.Backend` that only keeps what it is given. A function in stages gives nothing."""

    module: ir.Module | None = None

    def compile(self, module: ir.Module, observe: pipeline.Observer | None = None) -> _Unrun:
        self.module = module
        return _Unrun()


class _Printer(pipeline.PacksWeights, pipeline.TakesSymbols):
    """A `pipeline.Backend` that prints each version at once, since its passes may add guards."""

    def __init__(self, inputs: int, target: Target) -> None:
        self._inputs, self._target = inputs, target
        self.versions: list[Version] = []

    def compile(self, module: ir.Module, observe: pipeline.Observer | None = None) -> _Unrun:
        self.versions.append(version := Version.of(module, self._inputs, self._target))
        return _Unrun(version.layout)


def whole_function(subject: Subject) -> ir.Module:
    """The function as a backend would get it, for the inputs' static shapes."""
    with subject.source.named_in_errors():
        _refuse_strings(subject)
        shapes = tuple(static_type(port).shape for port in subject.inputs)
    return _whole_at(subject, shapes)


def _whole_at(subject: Subject, shapes: Shapes) -> ir.Module:
    recorder = _Recorder()
    compile_ahead(subject.source, recorder, shapes, model=subject.model)
    if recorder.module is None:
        types = [port.type.with_shape(shape) for port, shape in zip(subject.inputs, shapes)]
        with subject.source.named_in_errors():
            raise _refusal(subject.graph, subject.model, types)
    return recorder.module


def _refuse_strings(subject: Subject) -> None:
    if any(is_string(port.type) for port in [*subject.inputs, *subject.graph.outputs]):
        raise _refusal(subject.graph, subject.model, [port.type for port in subject.inputs])


def _refusal(graph: Graph, model: Model, types: Sequence[ir.Type]) -> tflower.UnsupportedError:
    """Lists what makes a function run in stages."""
    failures = [
        ir.Failure(op.name, op.node, "it runs on the host") for op in host_steps(graph, model)
    ]
    on_host = {(failure.name, failure.node) for failure in failures}
    conversion = ir.Conversion(model.rules, graph.module)
    if all(type_.is_static for type_ in types):
        conversion.run(ir.functions(graph.module)[graph.function], types)
    for failure in conversion.failures:
        for cause in failure.causes() if failure.remains else ():
            if not cause.is_blocked and (cause.name, cause.node) not in on_host:
                reason = "a size depends on data" if cause.needs else cause.reason
                failures.append(replace(cause, reason=reason))
    lines = ["an export to C must be one native call on numbers, with sizes that are known now"]
    for side, ports in [("input", graph.inputs), ("output", graph.outputs)]:
        lines += [f"the {side} {p.name!r} holds strings" for p in ports if is_string(p.type)]
    if failures:
        lines.append(str(ir.unsupported_error(failures)))
    return tflower.UnsupportedError("\n".join(lines))
