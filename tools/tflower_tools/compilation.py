"""`tflower compile`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping

import tflower
from tflower.internal import InputShape, compile_ahead, instance_of
from tflower_compiler import pipeline
from tflower_compiler.cpu.targets import target_for
from tflower_compiler.frontend import Model
from tflower_compiler.micro.cores import core_for
from tflower_runtime.cache import Cache
from tflower_tools import c_export, outputs, reports
from tflower_tools.subject import named_shapes, read_model


def main(options: Namespace) -> int:
    if options.emit == "c":
        return c_export.main(options)
    if options.name is not None:
        raise tflower.InputError("--name is only for --emit c")
    backend = _backend(options)
    source, model = read_model(options)
    # A .tflower file loses nothing when it is compiled again in its own place.
    outputs.require_writable(options.output, [] if source.format == "tflower" else [options.model])
    with reports.progress(f"Compiling {source.name} for {options.backend}"):
        compiler = compile_ahead(source, backend, _shapes(model, options), model=model)
        tflower.Module(instance_of(compiler)).save(options.output)
    entries = {"the default function": model.default, **model.functions}
    for name, entry in list(entries.items()):
        if entry and (refusal := compiler.refusal(entry)):
            reports.note(f"{name} cannot be called: {refusal.message}")
            del entries[name]
    if options.backend == "cpu":
        for name, entry in list(entries.items()):
            if entry and entry.graph and (missed := compiler.missed.get(entry.graph.identity)):
                shapes = reports.shapes_text(missed)
                reports.note(f"{name} will compile when called with some shapes, such as {shapes}")
                del entries[name]
        late = [
            name
            for name, entry in entries.items()
            if entry and not (entry.graph and compiler.native_code(entry.graph))
        ]
        if late:
            reason = "they need --input-shape, or run in stages"
            reports.note(f"these will compile when called, as {reason}: {', '.join(late)}")
    return reports.SUCCESS


def _backend(options: Namespace) -> pipeline.Backend:
    if options.backend != "cpu":
        if options.target is not None or options.cpu is not None:
            raise tflower.InputError(f"--target and --cpu are not for {options.backend}")
        return pipeline.open_backend(options.backend, None)
    if core := core_for(options.target, options.cpu):
        raise tflower.InputError(f"{core.cpu} runs no Python to load a saved module: add --emit c")
    backend = pipeline.CpuBackend(1, target_for(options.target, options.cpu))
    backend.cache = Cache.configured()
    return backend


def _shapes(model: Model, options: Namespace) -> Mapping[str, InputShape]:
    """Those of `--input-shape`, or without any, those that the file records."""
    graphs = model.graphs()
    ports = list({port.name: port for graph in graphs for port in graph.inputs}.values())
    if not options.input_shape:
        return {port.name: port.recorded_shape for port in ports if port.recorded_shape}
    # A shape without a name is for the default function, which comes first.
    is_named = all(name for name, _ in options.input_shape)
    return named_shapes(ports if is_named or not graphs else graphs[0].inputs, options)
