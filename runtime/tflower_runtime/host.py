"""What differs between operating systems. Only Linux runs compiled models.

macOS and Windows do the rest: they read models, run the interpreter, export and cross-compile.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from tflower_runtime.errors import UnsupportedError

IS_LINUX = sys.platform == "linux"

_NAMES = {"darwin": "macOS", "win32": "Windows"}


def require_linux(backend: str) -> None:
    if not IS_LINUX:
        raise UnsupportedError(
            f"the {backend} backend runs only on Linux, and this is "
            f"{_NAMES.get(sys.platform, sys.platform)}. Here, use the interpreter backend, or "
            "compile for a Linux machine: tflower compile --target x86_64-linux-gnu"
        )


def at_fork(**hooks: Callable[[], object]) -> None:
    """As `os.register_at_fork`, which Windows lacks, since it cannot fork."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)
