"""What keeps a function from each backend and each export, found without generating code."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

import tflower
from tflower_compiler import ir, pipeline
from tflower_compiler.vulkan.targets import FLOAT64, INT64
from tflower_tools import reports
from tflower_tools.c_export import whole_function
from tflower_tools.export import exported_text
from tflower_tools.subject import Subject

_DIALECTS = ("stablehlo", "tosa")
_DOUBLES = (np.dtype(np.float64), np.dtype(np.complex128))

Obstacles = dict[str, dict[str, str]]
"""For `backends` and for `exports`, what stands in the way of each: the empty string if nothing."""


def find_obstacles(subject: Subject, failures: list[ir.Failure]) -> Obstacles:
    """`failures` are the function's ops that nothing supports."""
    formats = _DIALECTS if subject.model.level in ("tf", "tfl", *_DIALECTS) else ()
    if failures:
        headline = str(ir.unsupported_error(failures)).partition("\n")[0]
        return {
            "backends": dict.fromkeys(pipeline.BACKENDS, headline),
            "exports": dict.fromkeys([*formats, "c"], headline),
        }
    found = {name: _refusal(subject, partial(exported_text, subject, name)) for name in formats}
    whole: list[ir.Module] = []
    found["c"] = _refusal(subject, lambda: whole.append(whole_function(subject)))
    backends = dict.fromkeys(pipeline.BACKENDS, "")
    if subject.model.level == "loops":
        backends["interpreter"] = "it stops at the core level"
    # A function that runs in stages is not legalized until it is called.
    backends["vulkan"] = _device_needs(whole[0] if whole else subject.graph.module)
    return {"backends": backends, "exports": found}


def _refusal(subject: Subject, attempt: Callable[[], object]) -> str:
    try:
        attempt()
    except tflower.InternalError:
        raise
    except tflower.Error as error:
        return str(error).removeprefix(f"{subject.source.name}: ")
    return ""


def _device_needs(module: ir.Module) -> str:
    """Every Vulkan device can compute in every type but these."""
    wide = [
        op
        for op in ir.walk(module)
        if op.constant is None and any(type_.dtype in _DOUBLES for type_ in op.types)
    ]
    if not wide:
        return ""
    nodes = reports.some_of(list(dict.fromkeys(op.node or op.name for op in wide)))
    return f"needs a device with {FLOAT64} and {INT64}, for float64 in {nodes}"
