"""The native code that every compiled program needs, built on first use."""

from __future__ import annotations

import ctypes
import functools
import os
import string
import threading
from importlib import resources

import llvmlite.binding as llvm

from tflower_runtime import linker
from tflower_runtime.native import RUN_TASKS

_PAUSES = {
    "x86_64": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "aarch64": ("declare void @llvm.aarch64.hint(i32)", "call void @llvm.aarch64.hint(i32 1)"),
}

# Asking NumPy for an array's address costs more than a small model does. Its C interface puts the
# address right after the object's header, and CPython's puts a tuple's items after its own.
_CALL_WITH_ARRAYS = f"""
define i32 @tflower_call_with_arrays(ptr %run, ptr %context, ptr %tuple) nounwind {{
entry:
  %count_at = getelementptr i8, ptr %tuple, i64 {object.__basicsize__}
  %count = load i64, ptr %count_at
  %items = getelementptr i8, ptr %tuple, i64 {tuple.__basicsize__}
  %buffers = alloca ptr, i64 %count
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %copy]
  %is_done = icmp eq i64 %number, %count
  br i1 %is_done, label %call, label %copy
copy:
  %array_at = getelementptr ptr, ptr %items, i64 %number
  %array = load ptr, ptr %array_at
  %data_at = getelementptr i8, ptr %array, i64 {object.__basicsize__}
  %data = load ptr, ptr %data_at
  %buffer_at = getelementptr ptr, ptr %buffers, i64 %number
  store ptr %data, ptr %buffer_at
  %following = add i64 %number, 1
  br label %next
call:
  %status = call i32 %run(ptr %context, ptr %buffers)
  ret i32 %status
}}
"""


def thread_pool_text(triple: str) -> str:
    """The pool as LLVM IR for any target."""
    declaration, pause = _PAUSES.get(triple.partition("-")[0], ("", ""))
    source = resources.files(__package__).joinpath("thread_pool.ll").read_text()
    return f"{string.Template(source).substitute(pause=pause)}\n{declaration}\n"


class Support:
    """The functions release the GIL while they run."""

    def __init__(self) -> None:
        machine, address = linker.host_machine(), ctypes.c_void_p
        with llvm.parse_assembly(thread_pool_text(machine.triple) + _CALL_WITH_ARRAYS) as module:
            code = machine.emit_object(module)
        names = ["tflower_pool_start", "tflower_pool_stop", "tflower_call_with_arrays", RUN_TASKS]
        self._library = linker.link(code, names, {})
        start, stop, call, self.run_tasks_address = (self._library[name] for name in names)
        self.start_pool = ctypes.CFUNCTYPE(None, address, ctypes.c_int64)(start)
        self.stop_pool = ctypes.CFUNCTYPE(None, address)(stop)
        self.call = ctypes.CFUNCTYPE(ctypes.c_int32, address, address, ctypes.py_object)(call)


_build_once = functools.cache(Support)
_building = threading.Lock()


def support() -> Support:
    """Threads that race must get the same one, since the code of any other would be unloaded."""
    with _building:
        return _build_once()


os.register_at_fork(
    before=_building.acquire, after_in_parent=_building.release, after_in_child=_building.release
)
