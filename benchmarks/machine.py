"""What a run says about the machine, and about its own progress."""

from __future__ import annotations

import platform
import re
import sys
import time
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path


def processor() -> str:
    from tflower_compiler.cpu.targets import host_target

    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    target = host_target()
    return f"{names[0] if names else platform.machine()} ({target.cpu}, {target.unit.name})"


def versions(packages: Iterable[str]) -> dict[str, str]:
    installed = (found for name in packages for found in metadata.distributions(name=name))
    return {package.name: package.version for package in installed}


def announcer() -> Callable[[str], None]:
    """Gives a function that prints an activity, with the seconds since now."""
    start = time.perf_counter()

    def announce(activity: str) -> None:
        print(f"[{time.perf_counter() - start:4.0f} s] {activity}", file=sys.stderr, flush=True)

    return announce
