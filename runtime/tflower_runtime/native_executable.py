"""Calls a native program from Python."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from tflower_runtime import linker, native
from tflower_runtime.errors import Error, InputError
from tflower_runtime.executable import State
from tflower_runtime.support import support
from tflower_runtime.thread_pool import ThreadPool


class NativeExecutable:
    """An `Executable` with an arena of its own. One call is one native call, without the GIL."""

    def __init__(self, program: native.NativeProgram, pool: ThreadPool) -> None:
        self.program, self._pool = program, pool
        imports = {native.RUN_TASKS: support().run_tasks_address}
        self._library = linker.link(program.code, [native.ENTRY], imports)
        self._arena = native.aligned_bytes(program.signature.arena_bytes)
        self._context = native.Context(
            pool.address, program.weights.ctypes.data, self._arena.ctypes.data
        )
        self._entry_pointer = ctypes.c_void_p(self._library[native.ENTRY])
        self._context_pointer = ctypes.c_void_p(ctypes.addressof(self._context))
        self._call, self._signature = support().call, program.signature

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        signature = self._signature
        results = [np.empty(shape, dtype) for shape, dtype in signature.results]
        if signature.state_inputs:
            inputs = [*inputs, *(state[name] for name in signature.state_inputs)]
        status = self._call(self._entry_pointer, self._context_pointer, (*inputs, *results))
        if status == native.CANCELLED:
            self._context.cancel = 0
            raise Error("the call was cancelled")
        if status != native.SUCCESS:
            raise InputError(signature.messages[status - 1])
        for name in reversed(signature.state_outputs):
            state[name] = results.pop()
        return results

    def cancel(self) -> None:
        """Ends the running call, or the next, when it next starts an iteration of a loop."""
        self._context.cancel = 1
