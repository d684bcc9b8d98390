"""Races the vulkan backend against IREE's on one device, and prints a Markdown table.

    tools/python -m benchmarks.vulkan [MODEL]... [--device NAME] [--iree-target ampere]

Each engine has a process of its own, and they take turns. A call takes NumPy arrays and gives NumPy
arrays, so its time includes both transfers. IREE compiles tflower's export, and its binary
is kept beside the model. Both results are checked against LiteRT's reference kernels.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import models, race
from tflower_runtime.vulkan import client

_Call = Callable[..., Any]


def _export(path: Path, exported: Path) -> str:
    """Writes the model as MLIR, and returns the dialect. TOSA cannot say the encoder's GELU."""
    dialect = "tosa"
    if path.stem == "encoder":
        path, dialect = exported.with_suffix(".keras"), "stablehlo"
        models.encoder().save(path)
    command = ["-m", "tflower_tools", "import", path, f"--to={dialect}", "-o", exported]
    subprocess.run([sys.executable, *map(str, command)], check=True)
    return dialect


def _compile_with_iree(path: Path, target: str) -> None:
    from iree import compiler

    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "model.mlir")
        dialect = _export(path, exported)
        options = ["--iree-hal-target-device=vulkan", f"--iree-vulkan-target={target}"]
        content = compiler.compile_file(str(exported), input_type=dialect, extra_args=options)
    _iree_binary(path, target).write_bytes(content)


def _iree_binary(path: Path, target: str) -> Path:
    return path.with_suffix(f".{target}.vmfb")


def _tflower(path: Path, device: str, iree_target: str) -> _Call:
    import tflower

    return tflower.compile(path, backend="vulkan", device=device)


def _iree(path: Path, device: str, iree_target: str) -> _Call:
    from iree import runtime

    driver = runtime.get_driver("vulkan")
    chosen = next(info for info in driver.query_available_devices() if device in info["name"])
    config = runtime.Config(device=driver.create_device(chosen))
    content = _iree_binary(path, iree_target).read_bytes()
    module = runtime.VmModule.copy_buffer(config.vm_instance, content)
    function = runtime.load_vm_module(module, config).main

    def to_host(array: Any) -> np.ndarray:
        """`array.to_host()` fails on Vulkan, by importing memory that is not aligned to a page."""
        source, owner = array._buffer_view.get_buffer(), config.device
        memory = runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE
        usage = runtime.BufferUsage.TRANSFER_TARGET | runtime.BufferUsage.MAPPING_SCOPED
        target = owner.allocator.allocate_buffer(int(memory), int(usage), source.byte_length())
        semaphore = owner.create_semaphore(0)
        before, after = (runtime.HalFence.create_at(semaphore, value) for value in (0, 1))
        owner.queue_copy(source, target, wait_semaphores=before, signal_semaphores=after)
        after.wait()
        return np.array(target.map().asarray(array.shape, array.dtype))

    def call(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        results = function(*arrays)
        return tuple(map(to_host, results if isinstance(results, tuple) else [results]))

    return call


ENGINES = {"tflower": _tflower, "IREE": _iree}


def _load(engine: str, inputs: Sequence[np.ndarray], *options: Any) -> Any:
    call = ENGINES[engine](*options)
    race.loaded["call"] = lambda: call(*inputs)
    return call(*inputs)


def compare(name: str, device: str, iree_target: str) -> bool:
    """Prints the model's row, and says whether tflower's result was right."""
    path = models.tflite_file(name)
    inputs = race.inputs_for(path)
    reference = race.litert(path, 1, "BUILTIN_REF")(*inputs)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as peer:
        processes, verdicts = {"tflower": ours, "IREE": peer}, {}
        for engine, process in list(processes.items()):
            try:
                # Exporting may load TensorFlow, which cannot share a process with Mesa.
                if engine == "IREE" and not _iree_binary(path, iree_target).exists():
                    _compile_with_iree(path, iree_target)
                result = process.submit(_load, engine, inputs, path, device, iree_target).result()
                verdicts[engine] = "right" if race.agrees(result, reference) else "WRONG"
            except Exception as error:
                print(f"{engine} on {path.stem}: {str(error)[:400]}", file=sys.stderr)
                verdicts[engine] = "did not run"
                del processes[engine]
        times: dict[str, list[float]] = {engine: [] for engine in processes}
        for engine in [*processes] * race.TURNS:
            time.sleep(race.PAUSE_SECONDS)
            times[engine] += processes[engine].submit(race.take_turn).result()
    medians = {engine: statistics.median(values) * 1e3 for engine, values in times.items()}
    cells = [path.stem, *(f"{medians[e]:.4g}" if e in medians else "–" for e in ENGINES)]
    cells.append(f"{medians['IREE'] / medians['tflower']:.2f}" if len(medians) == 2 else "–")
    print("|", " | ".join([*cells, *verdicts.values()]), "|", flush=True)
    return verdicts["tflower"] == "right"


def main() -> int:
    parser = argparse.ArgumentParser(description="Races the vulkan backend against IREE's.")
    add = parser.add_argument
    add("models", nargs="*", default=["MobileNetV2", "encoder"], help="names or .tflite files")
    add("--device", help="a number or part of a name from `tflower devices`")
    add("--iree-target", default="vp_android_baseline_2022", help="IREE's name for the device")
    arguments = parser.parse_args()
    adapter = client.choose_adapter(client.current_worker().adapters, arguments.device)
    # IREE's process has to find the same drivers.
    os.environ.update(client.worker_environment())
    print(f"{adapter.name}, {adapter.driver}\n")
    columns = ["model", "tflower, ms", "IREE, ms", "speed-up", "tflower's result", "IREE's result"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    verdicts = [compare(name, adapter.name, arguments.iree_target) for name in arguments.models]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
