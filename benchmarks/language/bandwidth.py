"""How fast some threads can read memory, which limits how fast a model can decode."""

from __future__ import annotations

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_BYTES = 1 << 30
"""Many times the largest cache of a processor."""

_WIDTH = 4096
_PASSES = 5


def _scan(array: np.ndarray) -> None:
    """Seeks a byte that no 1.0 has. That is as fast as a loop of vector loads, unlike `np.max`."""
    ctypes.CDLL(None).memchr(array.ctypes, 1, ctypes.c_size_t(array.nbytes))


def measure(threads: int) -> float:
    """Bytes a second, in the best pass of the better of two ways: one stream, or several rows.

    BLAS must be held to one thread.
    """
    parts = np.ones((threads, _BYTES // (threads * _WIDTH * 4), _WIDTH), np.float32)
    vector, times = np.ones(_WIDTH, np.float32), []
    with ThreadPoolExecutor(threads) as pool:
        for read in [_scan, lambda part: np.dot(part, vector)] * _PASSES:
            start = time.perf_counter()
            list(pool.map(read, parts))
            times.append(time.perf_counter() - start)
    return parts.nbytes / min(times)
