"""The native code that every compiled program needs, built on first use."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import string
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import Any, cast

import llvmlite.binding as llvm
import numpy as np

from tflower_runtime import float_mode, journal, linker, native
from tflower_runtime.elements import Shape
from tflower_runtime.host import IS_LINUX, require_linux
from tflower_runtime.locks import LLVM_LOCK

Form = tuple[Shape, np.dtype]

_PAUSES = {
    "x86_64": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "aarch64": ("declare void @llvm.aarch64.hint(i32)", "call void @llvm.aarch64.hint(i32 1)"),
}
_WORD = ctypes.sizeof(ctypes.c_void_p)
_METH_FASTCALL = 0x80
"""From CPython's methodobject.h."""


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _text_of(name: str, **values: object) -> str:
    source = resources.files(__package__).joinpath(name).read_text("utf-8")
    return string.Template(source).substitute(values)


def thread_pool_text(triple: str) -> str:
    """The pool as LLVM IR for any target."""
    declaration, pause = _PAUSES.get(triple.partition("-")[0], ("", ""))
    pool = _text_of("thread_pool.ll", pause=pause, get_mode=float_mode.GET, set_mode=float_mode.SET)
    return f"{pool}\n{declaration}\n{float_mode.functions_text(triple)}"


def journal_text() -> str:
    """The functions of a variable's journal as LLVM IR for any target."""
    sizes = {"trailer_bytes": journal.TRAILER_BYTES, "limit_divisor": journal.LIMIT_DIVISOR}
    return _text_of("journal.ll", keep=journal.KEEP, undo=journal.UNDO, **sizes)


def _python_calls_text() -> str:
    return _text_of(
        "python_calls.ll",
        header_words=object.__basicsize__ // _WORD - 1,
        tuple_gap=tuple.__basicsize__ - object.__basicsize__ - _WORD,
        success=native.SUCCESS,
        cancelled=native.CANCELLED,
        clock=time.CLOCK_MONOTONIC,
    )


def _run_signal_handlers() -> bool:
    """Raises what they raise, and tells whether this thread is the one that runs them."""
    ctypes.pythonapi.PyErr_CheckSignals()
    return threading.get_ident() == threading.main_thread().ident


def _python_symbols(text: str) -> dict[str, int]:
    """The addresses of what `python_calls.ll` declares."""
    objects = {"ndarray": np.ndarray, "empty": np.empty}
    symbols = {name: id(value) for name, value in objects.items()}
    symbols["run_signal_handlers"] = id(_run_signal_handlers)
    for name in re.findall(r"^declare \w+ @(Py\w+)", text, re.MULTILINE):
        symbols[name] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    return symbols


def _have_forms(values: tuple[Any, ...], forms: tuple[Form, ...]) -> bool:
    return len(values) == len(forms) and all(
        type(value) is np.ndarray
        and (value.shape, value.dtype) == form
        and (value.flags.c_contiguous and value.flags.aligned)
        for value, form in zip(values, forms)
    )


def _addresses(arrays: tuple[np.ndarray, ...]) -> list[int]:
    return [array.ctypes.data for array in arrays]


class Basics:
    """What any backend needs, on any system: the functions of `float_mode`, and two on arrays."""

    def __init__(self, text: str, exports: Sequence[str] = ()) -> None:
        machine = linker.host_machine()
        with llvm.parse_assembly(text) as module:
            code = machine.emit_object(module)
        names = [*exports, float_mode.GET, float_mode.SET]
        self._library = linker.link(code, names, _python_symbols(text))
        self.get_float_mode = ctypes.PYFUNCTYPE(ctypes.c_int64)(self._library[float_mode.GET])
        self.set_float_mode = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(self._library[float_mode.SET])
        self.float_modes = [float_mode.mode_for(machine.triple, flush) for flush in (False, True)]
        """The mode that keeps subnormal numbers, and the one that flushes them."""
        self.have_forms, self.addresses = _have_forms, _addresses


class Support(Basics):
    """Adds the functions of `thread_pool.ll`, `journal.ll` and `python_calls.ll`, for Linux."""

    call: Callable[..., Any]

    def __init__(self) -> None:
        triple, address = linker.host_machine().triple, ctypes.c_void_p
        text = thread_pool_text(triple) + journal_text() + _python_calls_text()
        functions = "pool_start", "pool_stop", "call", "have_forms", "addresses"
        names = [f"tflower_{name}" for name in functions]
        super().__init__(text, [*names, native.RUN_TASKS, journal.KEEP, journal.UNDO])
        self.imports = {name: self._library[name] for name in (native.RUN_TASKS, journal.KEEP)}
        """What a program is linked against."""
        undo = self._library[journal.UNDO]
        self.undo = ctypes.PYFUNCTYPE(None, address, address, ctypes.c_int64)(undo)
        start, stop, call, have_forms, addresses = (self._library[name] for name in names)
        self.start_pool = ctypes.CFUNCTYPE(None, address, ctypes.c_int64)(start)
        self.stop_pool = ctypes.CFUNCTYPE(None, address)(stop)
        self.call = _built_in(b"call", call)
        self.have_forms = _built_in(b"have_forms", have_forms)
        self.addresses = _built_in(b"addresses", addresses)


def _built_in(name: bytes, address: int) -> Any:
    """Its definition must outlive it, so that is what it is bound to."""
    definition = _PyMethodDef(name, address, _METH_FASTCALL)
    types = ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    create = ctypes.PYFUNCTYPE(*types)(("PyCFunction_NewEx", ctypes.pythonapi))
    return create(ctypes.addressof(definition), definition, None)


@functools.cache
def _build_once() -> Basics:
    return (
        Support() if IS_LINUX else Basics(float_mode.functions_text(linker.host_machine().triple))
    )


@functools.cache
def basics() -> Basics:
    """Threads that race must get the same one, since the code of any other would be unloaded.

    The outer cache spares later callers the lock, which a compile holds for long.
    """
    with LLVM_LOCK:
        return _build_once()


@functools.cache
def support() -> Support:
    require_linux("cpu")
    return cast(Support, basics())


@contextlib.contextmanager
def building_support() -> Iterator[None]:
    """Has another thread build it meanwhile, which takes LLVM some 40 ms without the GIL."""
    builder = threading.Thread(target=basics)
    builder.start()
    try:
        yield
    finally:
        builder.join()
