"""The passes that take `core` to `loops` for a device, in their order."""

from __future__ import annotations

from typing import Any

from tflower_compiler import ir
from tflower_compiler.core import tensors
from tflower_compiler.core.compression import decode_weights
from tflower_compiler.core.contractions import fold_into_weights
from tflower_compiler.core.demand import compute_demand
from tflower_compiler.core.fusion import fuse
from tflower_compiler.core.hoisting import hoist_products
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.core.updates import find_updates
from tflower_compiler.core.verification import verify_core
from tflower_compiler.core.weights import name_weights
from tflower_compiler.loops import program
from tflower_compiler.loops.accesses import assert_inside
from tflower_compiler.vulkan.attention import split_attention
from tflower_compiler.vulkan.blocks import BlockSchedule, build_blocks
from tflower_compiler.vulkan.narrow_indices import require_narrow_indices, with_narrow_clamps
from tflower_compiler.vulkan.nests import build_teams
from tflower_compiler.vulkan.packing import pack_contractions
from tflower_compiler.vulkan.padding import inline_padding
from tflower_compiler.vulkan.schedules import choose_schedule
from tflower_compiler.vulkan.splitting import (
    split_reductions,
    split_scatters,
    within_iterations,
)
from tflower_compiler.vulkan.statements import DEVICE_MEMORY
from tflower_compiler.vulkan.targets import PROCESSORS, Target
from tflower_compiler.vulkan.trip_counts import trip_count
from tflower_runtime.errors import InputError
from tflower_runtime.vulkan.program import BUFFER_UNIT

_MOST_ITERATIONS = 1 << 22
"""Of one invocation, which no slice of its dispatch can shorten. Loops aim for a quarter of it.

A judgement: if each of those waits 200 ns for memory, a GPU's watchdog is still far off.
"""


def optimize(module: ir.Module) -> ir.Module:
    module = compute_demand(fuse(name_weights(find_updates(module))))
    module = inline_padding(fold_into_weights(split_attention(hoist_products(module))))
    return split_scatters(split_reductions(decode_weights(pack_contractions(module))))


def schedule(module: ir.Module, target: Target) -> ir.Module:
    """Lowers `core` to `loops`. A `loops.while` of known length gets that as its `trips`."""

    def build_kernel(kernel: Kernel) -> dict[str, Any]:
        ordered, chosen = choose_schedule(with_narrow_clamps(kernel), target)
        require_narrow_indices(ordered)
        if isinstance(chosen, BlockSchedule):
            build_blocks(ordered, chosen)
        else:
            build_teams(ordered, chosen)
        return {}

    module = within_iterations(module, target.loop_iterations or _MOST_ITERATIONS)
    counts = [trip_count(op) for op in ir.walk(module) if op.name == tensors.WHILE]
    lowered = program.lower_to_loops(module, build_kernel, BUFFER_UNIT)
    loops = [op for op in ir.walk(lowered) if op.name == program.WHILE]
    for loop, trips in zip(loops, counts, strict=True):
        if trips is not None:
            ir.set_attribute(loop, "trips", trips)
    return assert_inside(lowered, DEVICE_MEMORY)


@ir.register_pass("vulkan-schedule")
def schedule_pass(module: ir.Module, *, processor: str = "gpu") -> ir.Module:
    """Lower core to loops for a kind of Vulkan device, and plan its memory."""
    if processor not in PROCESSORS:
        raise InputError(
            f"there is no processor {processor!r}; choose from {', '.join(PROCESSORS)}"
        )
    return schedule(verify_core(module), Target(PROCESSORS[processor]))
