"""What the compiler knows of a Vulkan device. Devices differ only in this data."""

from __future__ import annotations

from dataclasses import dataclass

from tflower_runtime.vulkan.program import Adapter, Pace, mesa_release

INT64 = "shader-int64"
FLOAT64 = "shader-f64"

UNLIMITED_MESA = (26, 2)
"""The oldest release whose lavapipe is known to run long loops to their end."""
_LAVAPIPE_LOOP_ITERATIONS = 65535
"""After so many, the lavapipe of Mesa 22.3 ends a shader's loops."""


@dataclass(frozen=True)
class Processor:
    """What a schedule may know of a device.

    Any processor's schedules run on any other, if slowly.
    """

    name: str
    invocations: int
    """How many it takes to keep the processor busy."""
    workgroup_size: int
    is_software: bool
    """Whether invocations are the lanes of a CPU's vectors.

    There a barrier is dear, and so is any load whose address differs from lane to lane.
    """
    least_tuned_steps: int = 0
    """A kernel of fewer steps gets the shortest shader, since it runs in far less time than the
    driver takes to compile it."""


GPU = Processor("gpu", invocations=1 << 16, workgroup_size=128, is_software=False)
"""128 threads are the most that Vulkan guarantees a workgroup.

The invocations are a judgement: some dozens of cores, each holding one or two thousand.
"""
SOFTWARE = Processor(
    "software", invocations=32, workgroup_size=32, is_software=True, least_tuned_steps=1 << 17
)
"""Judgements for lavapipe, whose invocations are lanes: 32 of them are four AVX2 vectors."""
PROCESSORS = {processor.name: processor for processor in (GPU, SOFTWARE)}

_SMALL_GPU = Pace(1 << 34, workgroups=32)
_PACES = {"discrete GPU": Pace(1 << 37, workgroups=256), "software": Pace(1 << 30, workgroups=1)}
"""By the kind of adapter. A piece should take well under the 2 s of the strictest watchdogs, and
far longer than the 0.1 ms of a submission.

Those of the GPUs are judgements from peak rates: 0.5 to 30 TFLOPS for a discrete one, and 0.05 to 4
for any other. `benchmarks.vulkan` shows what shorter and longer pieces cost on a device.
"""


@dataclass(frozen=True)
class Target:
    """A device's features and limits, which default to the least that Vulkan allows."""

    processor: Processor
    name: str = "the device"
    features: frozenset[str] = frozenset()
    workgroup_size: int = 128
    workgroup_bytes: int = 16384
    workgroups_per_dimension: int = 65535
    bindings: int = 4
    binding_bytes: int = 1 << 27
    buffer_bytes: int = 1 << 30
    loop_iterations: int | None = None
    """After so many in one invocation, the driver leaves every loop, and reports nothing."""
    pace: Pace = _SMALL_GPU

    @property
    def is_old_lavapipe(self) -> bool:
        return self.loop_iterations is not None

    @classmethod
    def of(cls, adapter: Adapter) -> Target:
        limits = adapter.limits
        return cls(
            SOFTWARE if adapter.kind == "software" else GPU,
            adapter.name,
            adapter.features,
            min(
                limits["max-compute-invocations-per-workgroup"],
                limits["max-compute-workgroup-size-x"],
            ),
            limits["max-compute-workgroup-storage-size"],
            limits["max-compute-workgroups-per-dimension"],
            min(
                limits["max-storage-buffers-per-shader-stage"],
                limits["max-bindings-per-bind-group"],
            ),
            limits["max-storage-buffer-binding-size"],
            # Shaders index with 32 bits.
            min(limits["max-buffer-size"], 2**31 - 1),
            _LAVAPIPE_LOOP_ITERATIONS if _is_old_lavapipe(adapter) else None,
            _PACES.get(adapter.kind, _SMALL_GPU),
        )


def _is_old_lavapipe(adapter: Adapter) -> bool:
    release = mesa_release(adapter.driver)
    return adapter.kind == "software" and release is not None and release < UNLIMITED_MESA
