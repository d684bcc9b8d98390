"""Keeps whole TFLite modules in the disk cache, where a hit needs neither reader nor compiler."""

from __future__ import annotations

import hashlib
import sys
from dataclasses import replace

from tflower._loading import from_saved
from tflower._loading.shapes import InputShapes
from tflower._loading.sources import Source
from tflower._module import Module
from tflower._saved.contents import SavedModule
from tflower_runtime.cache import Cache, key_of, source_digest
from tflower_runtime.saved_code import host_description
from tflower_runtime.thread_pool import check_threads
from tflower_tflite.format.storage import spans_of

_PACKAGES = ("tflower", "tflower_tflite", "tflower_tf", "tflower_compiler", "tflower_runtime")


def cached_module(
    cache: Cache, source: Source, threads: int | None, input_shapes: InputShapes | None
) -> Module:
    """A .tflite `source` on the cpu backend."""
    # Only a program that has imported the compiler can have put its own backend under that name.
    pipeline = sys.modules.get("tflower_compiler.pipeline")
    if pipeline and pipeline.BACKENDS.get("cpu") is not pipeline.CpuBackend:
        from tflower._loading.building import build_module

        return build_module(source, "cpu", threads, input_shapes)
    check_threads(threads)
    key = _key(source, input_shapes)
    if record := cache.get(key):
        saved = replace(SavedModule.from_record(record), name=source.name)
        return Module(from_saved(saved, threads))

    from tflower._loading.building import compile_ahead, instance_of
    from tflower_compiler.pipeline import CpuBackend

    # The backend gets the cache only for later shapes, or it would hold this code twice.
    backend = CpuBackend(threads)
    instance = instance_of(compile_ahead(source, backend, input_shapes), threads)
    backend.cache = cache
    # The file may have been replaced while it was compiled.
    if _key(source, input_shapes) == key:
        cache.put(key, instance.snapshot().to_record())
    return Module(instance)


def _key(source: Source, input_shapes: InputShapes | None) -> str:
    content = hashlib.blake2b()
    for span in spans_of(source.value):
        content.update(span.size.to_bytes(8))
        for chunk in span.chunks():
            content.update(chunk)
    options = [dict(source.options), repr(input_shapes)]
    return key_of("model", content.digest(), options, host_description(), source_digest(*_PACKAGES))
