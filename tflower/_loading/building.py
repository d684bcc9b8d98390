"""From a source to a module, by way of the compiler."""

from __future__ import annotations

from collections.abc import Mapping

from tflower._loading.shapes import InputShapes, wanted_spans
from tflower._loading.sources import Source
from tflower._module import Module
from tflower._module.instance import Instance
from tflower._module.shared_code import SharedCode
from tflower._staging.compiler import ModelCompiler
from tflower_compiler import pipeline
from tflower_compiler.frontend import Model, RefusedEntry
from tflower_compiler.ir import reclaiming
from tflower_runtime.errors import InputError
from tflower_runtime.locks import compiling
from tflower_runtime.thread_pool import check_threads


def build_module(
    source: Source,
    backend: str | pipeline.Backend,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    observe: pipeline.Observer | None = None,
    model: Model | None = None,
    device: int | str | None = None,
) -> Module:
    """Compiles each function whose input shapes are known. `model` saves reading `source`.

    The disk cache serves only a backend that is given by name, and that nobody observes.
    """
    check_threads(threads)
    if device is not None:
        if backend != "vulkan":
            raise InputError(f"only the vulkan backend has devices to choose from, not {backend}")
        backend = pipeline.VulkanBackend(threads, device)
    if not hasattr(backend, "compile"):
        pipeline.require_backend(str(backend))
    with compiling(), source.named_in_errors():
        model = model or source.read()
        if isinstance(backend, str):
            backend = pipeline.open_backend(backend, threads, may_cache=observe is None)
        compiler = compile_ahead(source, backend, input_shapes, observe, model)
        return Module(instance_of(compiler, threads))


def compile_ahead(
    source: Source,
    backend: pipeline.Backend,
    input_shapes: InputShapes | None,
    observe: pipeline.Observer | None = None,
    model: Model | None = None,
) -> ModelCompiler:
    """A compiler that has done all that it can before the first call."""
    with compiling(), source.named_in_errors():
        model = model or source.read()
        compiler = ModelCompiler(source.name, model, backend, observe)
        required = list(model.functions.values()) if "exported_names" in source.options else []
        if model.default and not isinstance(input_shapes, Mapping | None):
            required.append(model.default)
        for entry in required:
            if isinstance(entry, RefusedEntry):
                raise entry.refusal.error()
        compiler.compile_ahead(wanted_spans(model, input_shapes), required)
        # What TensorFlow drops as it reads a model is not counted, and may be large.
        if source.format == "tflite":
            reclaiming.spare_first_model()
        return compiler


def instance_of(compiler: ModelCompiler, threads: int | None = None) -> Instance:
    """`threads` is what the user asked for, which a pickle passes on."""
    backend = compiler.backend
    workspaces = backend.workspaces if isinstance(backend, pipeline.CpuBackend) else None
    return Instance(SharedCode(compiler, threads, workspaces), compiler.model.state)
