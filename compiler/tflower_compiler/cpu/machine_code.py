"""Runs LLVM's code generator, on any number of threads at once."""

from __future__ import annotations

import ctypes
import threading

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from tflower_compiler.cpu.targets import Target

_emit_unlocked = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
"""llvmlite lets one thread at a time into LLVM, which needs no lock for a module and a machine that
belong to one thread. A fork waits for the compiler's lock, and so for these calls too."""


class CodeGenerator:
    """Keeps a machine for each thread, since making one takes as long as a small kernel does."""

    def __init__(self, target: Target) -> None:
        self._target, self._own = target, threading.local()

    def object_of(self, text: str) -> bytes:
        """The relocatable object of an LLVM module."""
        if not hasattr(self._own, "machine"):
            self._own.machine = self._target.machine()
        # A context of its own takes the module's constants and types with it when it goes.
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
            parsed.verify()
            with ffi.OutputString() as error:
                if not (buffer := _emit_unlocked(self._own.machine, parsed, True, error)):
                    raise RuntimeError(str(error))
        try:
            start, size = (
                ffi.lib.LLVMPY_GetBufferStart(buffer),
                ffi.lib.LLVMPY_GetBufferSize(buffer),
            )
            return ctypes.string_at(start, size)
        finally:
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
