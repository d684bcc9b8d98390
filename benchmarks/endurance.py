"""The cost of a call, a large compile, a copy and a row of state, and memory over long use.

tools/python -m benchmarks.endurance calls|app|rounds|large|copies|rows [--backend B]
    [--count N] [--megabytes N]

Each row but those of `app` comes from a new process, and LiteRT is the peer. Memory is resident
memory, that of a Vulkan worker included.
"""

from __future__ import annotations

import argparse
import copy
import gc
import importlib
import math
import os
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import engines
from benchmarks.cold_start import peak_bytes
from benchmarks.workers import apart

LITERT = "LiteRT"
_WIDTH = 2000
_STATE_ROWS = 1000
_ROW_WIDTH = 256
_CACHE_KILOBYTES = (64, 65536)
_LARGE_KINDS = ("layers", "one layer", "int8", "embedding", "tf.Module")


def _resident_megabytes() -> float:
    own = os.getpid()
    children = Path(f"/proc/{own}/task/{own}/children").read_text().split()
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in (own, *children))
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def _open(engine: str, source: Any, threads: int) -> engines.Call:
    if engine == LITERT:
        return engines.litert(source, threads)
    import tflower

    return tflower.compile(source, engine, threads)


def _weights(shape: tuple[int, ...], seed: int, dtype: type = np.float32) -> np.ndarray:
    random = np.random.default_rng(seed)
    if dtype is np.int8:
        return random.integers(-127, 128, shape, np.int8)
    return (random.random(shape, np.float32) - 0.5) / np.float32(math.sqrt(shape[-1] / 12))


def _write_layers(path: Path, width: int, count: int, kind: str = "layers") -> np.ndarray:
    """Writes a model of square weights, and returns an input for it."""
    from tflower_tflite.format.writer import ModelWriter

    model = ModelWriter()
    if kind == "embedding":
        table = model.constant(_weights((width, width), 0))
        path.write_bytes(
            model.finish(model.op("GATHER", [table, model.input([4], np.int32)], table.spec))
        )
        return np.arange(4, dtype=np.int32)
    dtype = np.int8 if kind == "int8" else np.float32
    x = model.input([1, width], dtype, **({"scale": 0.05} if kind == "int8" else {}))
    for layer in range(count):
        if kind == "int8":
            weights = model.constant(_weights((width, width), layer, np.int8), scale=3e-4)
        else:
            weights = model.constant(_weights((width, width), layer))
        x = model.op("FULLY_CONNECTED", [x, weights], x.spec)
    path.write_bytes(model.finish(x))
    return np.ones((1, width), dtype)


def _memory_at_quarters(step: Callable[[int], object], count: int) -> list[str]:
    sizes = []
    for number in range(count):
        step(number)
        if number == 0 or (number + 1) % (count // 4) == 0:
            sizes.append(f"{_resident_megabytes():.1f}")
    return sizes


def _calls(engine: str, path: Path, x: np.ndarray, count: int) -> list[str]:
    call = _open(engine, path, 1)
    sizes = _memory_at_quarters(lambda _: call(x), count)
    seconds = min(timeit.repeat("call(x)", number=100, repeat=count // 1000, globals=locals()))
    return [f"{seconds / 100 * 1e6:.2f}", *sizes]


def _app_calls(path: Path, x: np.ndarray, count: int) -> list[list[str]]:
    """`invoke` alone, and with the copies that an app makes. The two classes take turns."""
    timers = {}
    for module in ("tflower.litert", "ai_edge_litert.interpreter"):
        app = importlib.import_module(module).Interpreter(path)
        app.allocate_tensors()
        given, result = app.get_input_details()[0]["index"], app.get_output_details()[0]["index"]
        codes = (
            "app.invoke()",
            f"app.set_tensor({given}, x); app.invoke(); app.get_tensor({result})",
        )
        timers[module] = [timeit.Timer(code, globals={"app": app, "x": x}) for code in codes]
    turns = [
        [[timer.timeit(100) for timer in pair] for pair in timers.values()]
        for _ in range(count // 100)
    ]
    microseconds = np.median(turns, axis=0) / 100 * 1e6
    return [[name, *map("{:.2f}".format, row)] for name, row in zip(timers, microseconds)]


def _rounds(engine: str, path: Path, count: int) -> list[str]:
    """No two models are alike, so that nothing which remembers them can level off."""

    def step(number: int) -> None:
        x = _write_layers(path, 300 + number * 67 % count, 2)
        _open(engine, path, 2)(x)

    return _memory_at_quarters(step, count)


def _module(count: int) -> Any:
    import tensorflow as tf

    module = tf.Module()
    module.weights = [tf.Variable(_weights((_WIDTH, _WIDTH), layer)) for layer in range(count)]

    @tf.function(input_signature=[tf.TensorSpec((1, _WIDTH))])
    def layers(x: Any) -> Any:
        for weights in module.weights:
            x = x @ weights
        return x

    module.layers = layers
    return module


def _large(engine: str, source: Path | int, x: np.ndarray) -> list[str]:
    """The cost of a compile and a first call, over what the process had before."""
    import tflower._loading.building  # noqa: F401

    model = source if isinstance(source, Path) else _module(source)
    before, start = _resident_megabytes(), time.process_time()
    call = _open(engine, model, 1)
    call(x)
    seconds, sizes = time.process_time() - start, (peak_bytes() / 1e6, _resident_megabytes())
    return [f"{seconds:.1f}", *(f"{size - before:.0f}" for size in sizes)]


def _write_stateless(path: Path, count: int) -> np.ndarray:
    return _write_layers(path, _WIDTH, count)


def _write_stateful(path: Path, count: int) -> np.ndarray:
    """Writes `count` layers whose result is added to each row of a variable. Returns an input."""
    from tflower_tflite.format.writer import ModelWriter, Spec

    model = ModelWriter()
    x = model.input([1, _WIDTH], np.float32)
    for layer in range(count):
        x = model.op("FULLY_CONNECTED", [x, _weights((_WIDTH, _WIDTH), layer)], x.spec)
    handle = model.op("VAR_HANDLE", [], "RESOURCE", shared_name="rows")
    rows = model.op("READ_VARIABLE", [handle], Spec(shape=[_STATE_ROWS, _WIDTH]))
    model.op("ASSIGN_VARIABLE", [handle, model.op("ADD", [rows, x], rows.spec)], [])
    path.write_bytes(model.finish(x))
    return np.ones((1, _WIDTH), np.float32)


def _copies(backend: str, path: Path, x: np.ndarray, count: int) -> list[str]:
    """What each of `count` copies adds once it is made, and once all have run at the same time."""
    module = _open(backend, path, 1)
    module(x)
    gc.collect()
    sizes, start = [_resident_megabytes()], time.process_time()
    twins = [copy.deepcopy(module) for _ in range(count)]
    seconds = time.process_time() - start
    sizes.append(_resident_megabytes())
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda twin: twin(x), twins))
    sizes.append(_resident_megabytes())
    return [f"{seconds / count * 1e3:.2f}", *(f"{(s - sizes[0]) / count:.2f}" for s in sizes[1:])]


def _write_cache(path: Path, rows: int, is_variable: bool) -> None:
    """Writes a model that puts a row into a variable, or into its last input."""
    from tflower_tflite.format.writer import ModelWriter, Spec

    model, shape = ModelWriter(), [rows, _ROW_WIDTH]
    row, start = model.input([1, _ROW_WIDTH], np.float32), model.input([2], np.int32)
    if is_variable:
        handle = model.op("VAR_HANDLE", [], "RESOURCE", shared_name="cache")
        cache = model.op("READ_VARIABLE", [handle], Spec(shape=shape))
    else:
        cache = model.input(shape, np.float32)
    result = model.op("DYNAMIC_UPDATE_SLICE", [cache, row, start], cache.spec)
    if is_variable:
        model.op("ASSIGN_VARIABLE", [handle, result], [])
        result = model.op("NEG", [row], row.spec)
    path.write_bytes(model.finish(result))


def _row_write(backend: str, path: Path, kilobytes: int, is_variable: bool, count: int) -> float:
    """Microseconds for a call. The calls go round the first rows, of which either size has all."""
    import tflower

    row = np.ones((1, _ROW_WIDTH), np.float32)
    rows, fewest = (size * 1024 // row.nbytes for size in (kilobytes, min(_CACHE_KILOBYTES)))
    _write_cache(path, rows, is_variable)
    module = _open(backend, path, 1)
    starts = [np.array([number, 0], np.int32) for number in range(fewest)]
    caches = [] if is_variable else [np.zeros((rows, _ROW_WIDTH), np.float32)]

    def write_rows() -> None:
        for start in starts:
            result = module(row, start, *map(tflower.donate, caches))
            caches[:] = [result] * len(caches)

    return min(timeit.repeat(write_rows, number=1, repeat=count)) / len(starts) * 1e6


def _table(options: argparse.Namespace, path: Path) -> Iterator[list[str]]:
    rivals = [options.backend, LITERT]
    quarters = ["MB at first", *(f"after {quarter}/4" for quarter in range(1, 5))]
    if options.subject == "calls":
        yield ["engine", "µs a call", *quarters]
        x = _write_layers(path, 4, 1)
        for engine in rivals:
            yield [engine, *apart(_calls, engine, path, x, options.count or 100_000)]
    elif options.subject == "app":
        yield ["Interpreter of", "µs an invoke", "with set_tensor and get_tensor"]
        yield from _app_calls(path, _write_layers(path, 4, 1), options.count or 100_000)
    elif options.subject == "rounds":
        yield ["engine", *quarters]
        for engine in rivals:
            yield [engine, *apart(_rounds, engine, path, options.count or 200)]
    elif options.subject == "rows":
        yield ["a row of 1 kB in", *(f"µs, of {size:,} kB" for size in _CACHE_KILOBYTES), "ratio"]
        for title, is_variable in ("a variable", True), ("a donated array", False):
            small, large = (
                apart(_row_write, options.backend, path, size, is_variable, options.count or 20)
                for size in _CACHE_KILOBYTES
            )
            yield [title, f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}"]
    elif options.subject == "copies":
        yield ["MB of weights", "MB of state", "ms a copy", "MB a copy", "after its first call"]
        layers = max(round(options.megabytes * 10**6 / (4 * _WIDTH**2)), 1)
        for write, rows in (_write_stateless, 0), (_write_stateful, _STATE_ROWS):
            x = apart(write, path, layers)
            sizes = [f"{4 * _WIDTH * count / 1e6:.0f}" for count in (layers * _WIDTH, rows)]
            yield [*sizes, *apart(_copies, options.backend, path, x, options.count or 8)]
    else:
        yield [f"{options.megabytes} MB of", "engine", "CPU seconds", "peak MB", "MB held"]
        for kind in options.kinds:
            numbers = options.megabytes * 10**6 // (1 if kind == "int8" else 4)
            width = math.isqrt(numbers) if kind in ("one layer", "embedding") else _WIDTH
            count = round(numbers / width**2)
            if kind == "tf.Module":
                x = np.ones((1, width), np.float32)
                yield [kind, options.backend, *apart(_large, options.backend, count, x)]
                continue
            x = apart(_write_layers, path, width, count, kind)
            for engine in rivals:
                yield [kind, engine, *apart(_large, engine, path, x)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures calls, and memory under load.")
    parser.add_argument("subject", choices=["calls", "app", "rounds", "large", "copies", "rows"])
    parser.add_argument("--backend", default="cpu")
    parser.add_argument(
        "--count",
        type=int,
        help="default: 100,000 calls, 200 rounds, 8 copies or 20 passes of rows",
    )
    parser.add_argument("--megabytes", type=int, default=1000, help="of a large model")
    parser.add_argument("--kinds", nargs="+", choices=_LARGE_KINDS, default=_LARGE_KINDS)
    with tempfile.TemporaryDirectory() as folder:
        for number, row in enumerate(_table(parser.parse_args(), Path(folder, "model.tflite"))):
            print(f"| {' | '.join(row)} |" + ("" if number else "\n" + "|---" * len(row) + "|"))


if __name__ == "__main__":
    main()
