"""The time and the memory that a new process needs for its first result."""

from __future__ import annotations

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.cold_start import peak_bytes
from benchmarks.workers import Worker

_MOST_STARTS = 3
_SECONDS = 2
"""No further start follows once they have taken this long together."""


class Start(NamedTuple):
    seconds: float
    """From before the engine's import."""
    peak_bytes: int


class DiskCaches:
    """The states of an engine's disk cache. Each method gives the folder for one start."""

    def __init__(self, scratch: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))

    def off(self) -> None:
        return None

    def empty(self) -> Path:
        shutil.rmtree(self._folder)
        self._folder.mkdir()
        return self._folder

    def filled(self) -> Path:
        """As the last start left it."""
        return self._folder


def _timed(first_result: Callable[..., Any], *arguments: Any) -> tuple[Start, Any]:
    start = time.perf_counter()
    result = first_result(*arguments)
    return Start(time.perf_counter() - start, peak_bytes()), result


def measure(
    worker: Worker,
    first_result: Callable[..., Any],
    path: Path,
    disk_cache: Callable[[], Path | None],
    *arguments: Any,
) -> tuple[Start, Any]:
    """The median start, and the result. `worker` is left in the last of the processes.

    `first_result` gets `path`, the threads, what `disk_cache` gives each time, and `arguments`.
    """
    # The first engine would otherwise be the one to wait for the disk.
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass
    starts: list[Start] = []
    while len(starts) < _MOST_STARTS and sum(start.seconds for start in starts) < _SECONDS:
        worker.close()
        # Writing back what an earlier start left would take a core from this one.
        os.sync()
        setting = path, worker.setting.threads, disk_cache()
        start, result = worker.run(_timed, first_result, *setting, *arguments)
        starts.append(start)
    seconds, peaks = zip(*starts)
    return Start(statistics.median(seconds), max(peaks)), result
