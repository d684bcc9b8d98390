"""Whether what is computed in NumPy takes subnormal numbers for zero, as TensorFlow's kernels do.

Folding and the interpreter put the processor into the mode of generated code, so all three agree.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import numpy as np

from tflower_runtime.support import basics

_FLUSHES = ContextVar("flushes_subnormals", default=False)


@contextmanager
def _processor_mode(flushes: bool) -> Iterator[None]:
    functions = basics()
    callers = functions.get_float_mode()
    try:
        functions.set_float_mode(functions.float_modes[flushes])
        yield
    finally:
        functions.set_float_mode(callers)


@contextmanager
def flushing_subnormals(flushes: bool) -> Iterator[None]:
    """Chooses the mode of the `arithmetic` inside. All else there follows IEEE 754's default."""
    token = _FLUSHES.set(flushes)
    try:
        with _processor_mode(False):
            yield
    finally:
        _FLUSHES.reset(token)


def flushes_subnormals() -> bool:
    """The mode that is chosen now, for work that is put off."""
    return _FLUSHES.get()


@contextmanager
def arithmetic() -> Iterator[None]:
    """NumPy computes as generated code does. A constant that is made inside may be flushed."""
    with _processor_mode(True) if _FLUSHES.get() else nullcontext(), np.errstate(all="ignore"):
        yield


def flushed(values: np.ndarray) -> np.ndarray:
    """For routines that the mode does not reach, such as those on the threads of BLAS."""
    return values * 1 if _FLUSHES.get() and values.dtype.kind == "f" else values
