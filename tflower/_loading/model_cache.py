"""Keeps whole TFLite modules in the disk cache, where a hit needs neither reader nor compiler.

An entry has no IR, and so no second copy of the weights. A hit holds on to the model's bytes,
which it had to hash, and reads its IR and its metadata from those if they are ever needed.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tflower._loading import from_saved
from tflower._loading.shapes import InputShapes
from tflower._loading.sources import Source
from tflower._module import Module
from tflower._saved.contents import Record, SavedModule
from tflower._staging.custom_ops import has_custom_ops
from tflower_runtime.cache import Cache, content_digest, key_of, source_digest
from tflower_runtime.encoding import Document
from tflower_runtime.locks import compiling
from tflower_runtime.saved_code import host_description
from tflower_runtime.thread_pool import check_threads
from tflower_tflite.format.storage import Held, Span, spans_of

_Result = TypeVar("_Result")

_PACKAGES = ("tflower", "tflower_tflite", "tflower_tf", "tflower_compiler", "tflower_runtime")
_SMALLEST_LARGE = 32 << 20
"""A model of so many bytes may be hashed beside the imports, and is written beside the calls.

A judgement: a smaller one takes some milliseconds, and is then there for any process.
"""


def tflite_module(source: Source, threads: int | None, input_shapes: InputShapes | None) -> Module:
    """A .tflite `source` on the cpu backend, from the cache if that may have it."""
    # Only a program that has imported the compiler can have put its own backend under that name.
    pipeline = sys.modules.get("tflower_compiler.pipeline")
    is_replaced = pipeline and pipeline.BACKENDS.get("cpu") is not pipeline.CpuBackend
    # A module keeps the custom ops that are registered now, which a cached one could not.
    if is_replaced or has_custom_ops() or not (cache := Cache.configured()):
        return _uncached_module(source, threads, input_shapes)
    check_threads(threads)
    with source.named_in_errors():
        size = _size(source)
        if (is_large := size >= _SMALLEST_LARGE) and _is_first_of_size(cache, size):
            source, key = _beside_imports(functools.partial(_keyed, source, input_shapes))
        else:
            source, key = _keyed(source, input_shapes)
        record = cache.get(key)
    if record:
        record |= {"name": source.name, "modules": [Document(functools.partial(_ir_of, source))]}
        record["metadata"] = source.value.metadata()
        return Module(from_saved(SavedModule.from_record(record), threads))

    from tflower._loading.building import compile_ahead, instance_of
    from tflower_compiler.pipeline import CpuBackend

    # The model's entry has these programs, so only those for later shapes get their own.
    backend = CpuBackend(threads)
    backend.cache, backend.caches_programs = cache, False
    instance = instance_of(compile_ahead(source, backend, input_shapes), threads)
    backend.caches_programs = True
    put = cache.put_meanwhile if is_large else cache.put
    put(key, replace(instance.snapshot(), modules=[], metadata=None).to_record())
    return Module(instance)


def _uncached_module(
    source: Source, threads: int | None, input_shapes: InputShapes | None
) -> Module:
    with source.named_in_errors():
        if _size(source) >= _SMALLEST_LARGE:
            source = replace(source, value=_beside_imports(lambda: Held.of(source.value)))
    from tflower._loading.building import build_module

    return build_module(source, "cpu", threads, input_shapes)


def _beside_imports(work: Callable[[], _Result]) -> _Result:
    """Copying and hashing a large model take as long as importing the compiler does."""
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work)
        for module in ("tflower._loading.building", "tflower_tflite.sources"):
            importlib.import_module(module)
    return job.result()


def _size(source: Source) -> int:
    """Holding a file that cannot be read will tell why."""
    try:
        return sum(span.size for span in spans_of(source.value))
    except OSError:
        return 0


def _is_first_of_size(cache: Cache, size: int) -> bool:
    mark = key_of("size of a model", size, source_digest(*_PACKAGES))
    if is_first := not cache.get(mark):
        cache.put(mark, True)
    return is_first


def _ir_of(source: Source) -> Record:
    """The one IR module of a TFLite model, for when a hit is saved or meets other shapes."""
    with compiling():
        from tflower_compiler import portable

        [module] = {graph.module for graph in source.read().graphs()}
        return portable.module_record(module)


def _keyed(source: Source, input_shapes: InputShapes | None) -> tuple[Source, str]:
    """`source` with its bytes held, and their key."""
    held = Held.of(source.value)
    digest = functools.cache(lambda span: content_digest(np.frombuffer(span.read(), np.uint8)))
    weights = {name: digest(one) for name, one in held.weights.items() if isinstance(one, Span)}
    options = [dict(source.options), repr(input_shapes)]
    versions = host_description(), source_digest(*_PACKAGES)
    key = key_of("model", digest(held.model), weights, options, *versions)
    return replace(source, value=held), key
