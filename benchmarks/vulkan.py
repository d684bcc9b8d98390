"""Races the vulkan backend against IREE's on one device, tunes it, and prints Markdown tables.

    tools/python -m benchmarks.vulkan [MODEL]... [--device NAME] [--iree-target T] [--no-tuning]

Each engine has a process of its own, and they take turns. A call takes NumPy arrays and gives NumPy
arrays, so its time includes both transfers. IREE compiles tflower's export, and its binary
is kept in the cache. Both results are checked against LiteRT's plain kernels.

Tuning compiles each model again with one number of `vulkan/targets.py` changed at a time.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import conversions, models, reference, workers
from benchmarks.engines import OURS, Call, Setting
from tflower_compiler.vulkan.targets import Target
from tflower_runtime.vulkan import client
from tflower_runtime.vulkan.program import Adapter

_PEER = "IREE"


def _tflower(path: Path, device: str) -> Call:
    import tflower

    return tflower.compile(path, backend="vulkan", device=device)


def _iree(path: Path, device: str) -> Call:
    from iree import runtime

    driver = runtime.get_driver("vulkan")
    chosen = next(info for info in driver.query_available_devices() if device in info["name"])
    config = runtime.Config(device=driver.create_device(chosen))
    module = runtime.VmModule.copy_buffer(config.vm_instance, path.read_bytes())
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


ENGINES = {OURS: _tflower, _PEER: _iree}


def _file(engine: str, name: str, iree_target: str) -> Path:
    if engine == OURS:
        return models.tflite_file(name)
    options = ["--iree-hal-target-device=vulkan", f"--iree-vulkan-target={iree_target}"]
    return conversions.compiled_by_iree(name, iree_target, options)


def _load(engine: str, path: Path, device: str, inputs: Sequence[np.ndarray]) -> Any:
    return workers.hold(ENGINES[engine](path, device), inputs)


def compare(name: str, device: str, iree_target: str) -> bool:
    """Prints the model's row, and says whether tflower's result was right."""
    inputs, expected = reference.inputs_for(models.tflite_file(name)), reference.expected_of(name)
    running, verdicts = {}, dict.fromkeys(ENGINES, "did not run")
    with contextlib.ExitStack() as stack:
        for engine in ENGINES:
            worker = stack.enter_context(contextlib.closing(workers.Worker(Setting(threads=1))))
            try:
                # Converting loads TensorFlow, which cannot share a process with Mesa.
                path = _file(engine, name, iree_target)
                deviation = expected.deviation(worker.run(_load, engine, path, device, inputs))
            except Exception as error:
                print(f"{engine} on {name}: {str(error)[:400]}", file=sys.stderr)
                continue
            tolerance = expected.tolerance if engine == OURS else expected.peer_tolerance
            running[engine] = worker
            verdicts[engine] = "right" if deviation <= tolerance else "WRONG"
        times: dict[str, list[float]] = {engine: [] for engine in running}
        for engine in [*running] * workers.TURNS:
            time.sleep(workers.PAUSE_SECONDS)
            times[engine] += running[engine].run(workers.take_turn)
    medians = {engine: statistics.median(values) * 1e3 for engine, values in times.items()}
    cells = [Path(name).stem, *(f"{medians[e]:.4g}" if e in medians else "–" for e in ENGINES)]
    cells.append(f"{medians[_PEER] / medians[OURS]:.2f}" if len(medians) == 2 else "–")
    _print_row([*cells, *verdicts.values()])
    return verdicts[OURS] == "right"


def variants(adapter: Adapter) -> dict[str, Target]:
    """The adapter's own target comes first."""
    own = Target.of(adapter)
    found, work = {"as it is": own}, own.pace.work
    for field, factor in ("invocations", 4), ("workgroup_size", 2):
        value = getattr(own.processor, field)
        for other in value // factor, value * factor:
            processor = replace(own.processor, **{field: other})
            found[f"{field} {other}"] = replace(own, processor=processor)
    for other in work // 8, work * 4:
        found[f"pace 2^{other.bit_length() - 1}"] = replace(own, pace=own.pace._replace(work=other))
    return found


def _try_variants(
    path: Path, device: int, targets: Sequence[Target], inputs: Sequence[np.ndarray]
) -> list[tuple[Any, float]]:
    """For each target, the model's result and its median seconds. They take turns."""
    import tflower
    from tflower.internal import Source, compile_ahead, instance_of
    from tflower_compiler.pipeline import VulkanBackend

    calls = []
    for target in targets:
        backend = VulkanBackend(device=device)
        backend.device.target = target
        module = tflower.Module(instance_of(compile_ahead(Source.of(path), backend, None)))
        calls.append(functools.partial(module, *inputs))
    results, times = [call() for call in calls], [list[float]() for _ in calls]
    for call, own in [*zip(calls, times)] * workers.TURNS:
        workers.loaded["call"] = call
        own += workers.take_turn()
    return [*zip(results, map(statistics.median, times))]


def tune(name: str, adapter: Adapter) -> bool:
    """Prints the model's speed-up under each variant, and says whether all results were right."""
    path, expected, targets = (
        models.tflite_file(name),
        reference.expected_of(name),
        variants(adapter),
    )
    inputs = reference.inputs_for(path)
    trials = workers.apart(_try_variants, path, adapter.number, [*targets.values()], inputs)
    cells = [
        f"{trials[0][1] / seconds:.2f}"
        if expected.deviation(result) <= expected.tolerance
        else "WRONG"
        for result, seconds in trials
    ]
    _print_row([Path(name).stem, *cells])
    return "WRONG" not in cells


def _print_row(cells: Sequence[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _print_head(columns: Sequence[str]) -> None:
    _print_row(columns)
    print("|---" * len(columns) + "|")


def main() -> int:
    parser = argparse.ArgumentParser(description="Races the vulkan backend against IREE's.")
    add = parser.add_argument
    add("models", nargs="*", default=["MobileNetV2", "encoder"], help="names or .tflite files")
    add("--device", help="a number or part of a name from `tflower devices`")
    add("--iree-target", default="vp_android_baseline_2022", help="IREE's name for the device")
    add("--no-tuning", action="store_true", help="only race")
    arguments = parser.parse_args()
    adapter = client.choose_adapter(client.current_worker().adapters, arguments.device)
    # IREE's process has to find the same drivers.
    os.environ.update(client.worker_environment())
    print(f"{adapter.name}, {adapter.driver}\n")
    columns = ["model", "tflower, ms", "IREE, ms", "speed-up", "tflower's result", "IREE's result"]
    _print_head(columns)
    verdicts = [compare(name, adapter.name, arguments.iree_target) for name in arguments.models]
    if not arguments.no_tuning:
        print("\nSpeed-ups with one number of the device's target changed:\n")
        _print_head(["model", *variants(adapter)])
        right = [name for name, is_right in zip(arguments.models, verdicts) if is_right]
        verdicts += [tune(name, adapter) for name in right]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
