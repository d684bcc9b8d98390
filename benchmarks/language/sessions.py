"""Each engine at its best on a model with a cache, which it keeps in place from step to step.

An engine is imported only in the process that runs it. In a `.tflite` file, the cache is whatever
one signature returns under a name that a signature takes.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

CONTEXT = 1024
"""The positions in the cache of SmolLM2."""

CHUNK = 128
"""The tokens of one prefill."""


class Step(NamedTuple):
    signature: str
    inputs: dict[str, np.ndarray]
    """All but the cache."""


Session = Callable[[Step], np.ndarray | None]
"""Takes a step. One of `decode` gives its logits, which belong to the caller."""


def tflower(path: Path, threads: int, disk_cache: Path | None) -> Session:
    os.environ["TFLOWER_CACHE"] = str(disk_cache or "off")
    import tflower

    functions = tflower.compile(path, threads=threads).functions
    taken = {key: {x.name: x.type for x in f.inputs} for key, f in functions.items()}
    given = {key: {x.name for x in f.outputs} for key, f in functions.items()}
    returned = set().union(*given.values())
    cache = {
        name: np.zeros(type_.shape, type_.dtype)
        for types in taken.values()
        for name, type_ in types.items()
        if name in returned
    }
    read = {key: (cache.keys() & taken[key]) - given[key] for key in functions}
    updated = {key: cache.keys() & taken[key] & given[key] for key in functions}

    def take(step: Step) -> np.ndarray | None:
        arguments = {name: cache[name] for name in read[step.signature]}
        arguments |= {name: tflower.donate(cache[name]) for name in updated[step.signature]}
        cache.update(functions[step.signature](**step.inputs, **arguments))
        logits = cache.pop("logits", None)
        return None if logits is None else logits.ravel()

    return take


def litert(path: Path, threads: int, disk_cache: Path | None) -> Session:
    """One buffer is both the input and the output of each part of the cache."""
    from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, Options

    packed = str(disk_cache / "xnnpack") if disk_cache else ""
    options = Options(cpu_options=CpuOptions(threads, xnnpack_weight_cache_path=packed))
    model = CompiledModel.from_file(str(path), options=options)
    names = model.get_signature_list()
    returned = {name for ports in names.values() for name in ports["outputs"]}
    cache = {}
    for key in names:
        for name, details in model.get_input_tensor_details(key).items():
            if name in returned and name not in cache:
                cache[name] = model.create_input_buffer_by_name(key, name)
                cache[name].write(np.zeros(details["shape"], details["dtype"]))
    inputs, outputs = (
        {
            key: {name: cache.get(name) or create(key, name) for name in ports[side]}
            for key, ports in names.items()
        }
        for side, create in [
            ("inputs", model.create_input_buffer_by_name),
            ("outputs", model.create_output_buffer_by_name),
        ]
    )
    words = math.prod(model.get_output_tensor_details("decode")["logits"]["shape"])

    def take(step: Step) -> np.ndarray | None:
        key = step.signature
        for name, array in step.inputs.items():
            inputs[key][name].write(array)
        model.run_by_name(key, inputs[key], outputs[key])
        return outputs[key]["logits"].read(words, np.float32) if key == "decode" else None

    return take


def llama_cpp(path: Path, threads: int, disk_cache: Path | None, flash: bool) -> Session:
    """Through its C interface. It has no disk cache, and its prefill gives no logits either."""
    import llama_cpp as c
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    c.llama_backend_init()
    options = c.llama_context_default_params()
    options.n_ctx = CONTEXT
    options.n_batch = options.n_ubatch = CHUNK
    options.n_threads = options.n_threads_batch = threads
    options.flash_attn_type = (
        c.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash else c.LLAMA_FLASH_ATTN_TYPE_DISABLED
    )
    model = c.llama_model_load_from_file(os.fsencode(path), c.llama_model_default_params())
    if not (context := model and c.llama_init_from_model(model, options)):
        raise RuntimeError(f"llama.cpp cannot load {path}")
    words = c.llama_vocab_n_tokens(c.llama_model_get_vocab(model))
    memory, wants_logits = c.llama_get_memory(context), np.zeros(CHUNK, np.int8)

    def take(step: Step) -> np.ndarray | None:
        tokens = step.inputs["tokens"]
        c.llama_memory_seq_rm(memory, 0, int(step.inputs["positions"][0]), -1)
        batch = c.llama_batch_get_one(tokens.ctypes.data_as(c.llama_token_p), tokens.size)
        batch.pos = step.inputs["positions"].ctypes.data_as(ctypes.POINTER(c.llama_pos))
        wants_logits[0] = step.signature == "decode"
        batch.logits = wants_logits.ctypes.data_as(ctypes.POINTER(ctypes.c_int8))
        if status := c.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode fails with {status}")
        if step.signature != "decode":
            return c.llama_synchronize(context)
        return np.ctypeslib.as_array(c.llama_get_logits(context), [words]).copy()

    return take


ENGINES: dict[str, Callable[[Path, int, Path | None], Session]] = {
    "tflower": tflower,
    "LiteRT": litert,
    "llama.cpp": functools.partial(llama_cpp, flash=False),
    "llama.cpp with flash attention": functools.partial(llama_cpp, flash=True),
}
"""Each takes the model's file, the threads, and a folder in which it may keep what it prepares."""
