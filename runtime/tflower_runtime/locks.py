"""The locks of the whole process. A fork waits for them, so a child inherits no work half done."""

from __future__ import annotations

# These take locks of their own before a fork, which a thread that compiles may still need. Hooks
# run last to first, so theirs must be registered before ours.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading

from llvmlite.binding import ffi

COMPILER_LOCK = threading.RLock()
"""Held while the compiler is imported or at work, since the IR is not thread-safe.

Take a module's lock before it, and `LLVM_LOCK` or a Vulkan worker's lock after it.
"""

LLVM_LOCK = ffi.lib._lock._lock
"""The one that llvmlite holds during each call into LLVM."""

for _lock in (LLVM_LOCK, COMPILER_LOCK):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
