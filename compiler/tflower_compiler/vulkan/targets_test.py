"""What the compiler makes of an adapter's description."""

import pytest

from tflower_compiler.vulkan.targets import Target
from tflower_runtime.vulkan.program import Adapter

LIMITS = {
    "max-bindings-per-bind-group": 1000,
    "max-buffer-size": 2**40,
    "max-compute-invocations-per-workgroup": 1024,
    "max-compute-workgroup-size-x": 512,
    "max-compute-workgroup-storage-size": 49152,
    "max-compute-workgroups-per-dimension": 65535,
    "max-storage-buffer-binding-size": 2**31,
    "max-storage-buffers-per-shader-stage": 2**20,
}


def target_of(kind, driver):
    return Target.of(Adapter(0, "a device", kind, driver, frozenset(), LIMITS))


def test_of_two_limits_the_lower_holds():
    target = target_of("discrete GPU", "NVIDIA 550.54")
    assert (target.bindings, target.workgroup_size, target.buffer_bytes) == (1000, 512, 2**31 - 1)


@pytest.mark.parametrize(
    ("kind", "driver", "iterations"),
    [
        ("software", "llvmpipe Mesa 22.3.6 (LLVM 15.0.6)", 65535),
        ("software", "llvmpipe Mesa 26.10.0 (LLVM 22.1.0)", None),
        ("discrete GPU", "radv Mesa 22.3.6", None),
    ],
)
def test_only_an_old_lavapipe_limits_loops(kind, driver, iterations):
    assert target_of(kind, driver).loop_iterations == iterations
