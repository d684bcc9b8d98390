"""A gigabyte of dynamic-range layers: what it costs to get a first result."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import engines
from benchmarks.engines import OURS, Setting
from benchmarks.language import starts
from benchmarks.models import kept
from benchmarks.reference import Expected
from benchmarks.workers import Worker

ROWS = (1, 8)
"""Engines have other kernels for a single row."""

_WIDTH = 2000
_LAYERS = 250


class Load(NamedTuple):
    rows: int
    engine: str
    disk_cache: str
    start: starts.Start
    deviation: float
    """From the real-valued result, as a fraction of its largest value."""


def _input(rows: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((rows, _WIDTH), np.float32)


def _write(rows: int, folder: Path) -> None:
    from tflower_tflite.format.writer import ModelWriter

    random, model, expected = np.random.default_rng(1), ModelWriter(), _input(rows)
    x = model.input(expected.shape)
    for _ in range(_LAYERS):
        stored = random.integers(-127, 128, (_WIDTH, _WIDTH), np.int8)
        # On average, a layer keeps the size of its input.
        scales = np.float32(random.uniform(0.9, 1.1, _WIDTH) / (127 * np.sqrt(_WIDTH / 3)))
        weights = model.constant(stored, scale=scales, zero_point=np.zeros(_WIDTH, int))
        x = model.op("FULLY_CONNECTED", [x, weights], x.spec)
        expected = expected @ np.float64(stored).T * scales
    folder.mkdir()
    (folder / "model.tflite").write_bytes(model.finish(x))
    np.save(folder / "expected.npy", expected)


def prepare(rows: int) -> Path:
    return kept(f"layers-of-{rows}-rows", lambda folder: _write(rows, folder))


def _first_result(
    path: Path, threads: int, disk_cache: Path | None, engine: str, x: np.ndarray
) -> object:
    if engine != OURS:
        return engines.litert(path, threads)(x)
    os.environ["TFLOWER_CACHE"] = str(disk_cache or "off")
    import tflower

    return tflower.compile(path, threads=threads)(x)


def measure(rows: int, threads: int) -> list[Load]:
    """LiteRT's comes last."""
    folder, loads = prepare(rows), []
    expected = Expected([np.load(folder / "expected.npy")], [0], 0)
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(Worker(Setting(threads))) as worker,
    ):
        caches = starts.DiskCaches(Path(scratch))
        for engine, state, disk_cache in [
            (OURS, "off", caches.off),
            (OURS, "empty", caches.empty),
            (OURS, "filled", caches.filled),
            ("LiteRT", "off", caches.off),
        ]:
            path = folder / "model.tflite"
            start, result = starts.measure(
                worker, _first_result, path, disk_cache, engine, _input(rows)
            )
            loads.append(Load(rows, engine, state, start, expected.deviation(result)))
    return loads
