"""The passes that take `core` to `loops` for a vector unit, in their order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tflower_compiler import ir
from tflower_compiler.core.attention_fusion import fuse_attention
from tflower_compiler.core.compression import decode_weights
from tflower_compiler.core.contractions import fold_into_weights
from tflower_compiler.core.demand import compute_demand
from tflower_compiler.core.fusion import fuse
from tflower_compiler.core.gating import gate_weights
from tflower_compiler.core.guesses import hoist_guesses
from tflower_compiler.core.hoisting import hoist_products
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.core.padding import split_padding
from tflower_compiler.core.updates import find_updates
from tflower_compiler.core.verification import verify_core
from tflower_compiler.core.weights import name_weights
from tflower_compiler.cpu.attention import stream_attention
from tflower_compiler.cpu.byte_tables import tabulate_bytes
from tflower_compiler.cpu.packing import pack_contractions
from tflower_compiler.cpu.requantization import fit_rescales, lift_lines
from tflower_compiler.cpu.rescales import gather_rescales
from tflower_compiler.cpu.routines import write_routines
from tflower_compiler.cpu.schedules import choose_schedule, surplus_cycles
from tflower_compiler.cpu.targets import UNITS, VectorUnit, host_target
from tflower_compiler.cpu.winograd import use_winograd
from tflower_compiler.expr.sizes import any_symbolic
from tflower_compiler.loops import elementary, program, statements
from tflower_compiler.loops.accesses import CPU_MEMORY, assert_inside, kernel_escapes, refuse
from tflower_compiler.loops.nests import build_nest
from tflower_runtime.errors import InputError
from tflower_runtime.native import ALIGNMENT

PENDING = "pending"
"""The attribute of a `loops.kernel` that has no statements yet. It holds the `Kernel`."""


def optimize(module: ir.Module, unit: VectorUnit) -> ir.Module:
    module = find_updates(hoist_guesses(module))
    module = fuse_attention(compute_demand(fuse(name_weights(module))))
    module = fold_into_weights(hoist_products(fit_rescales(module)))
    module = pack_contractions(use_winograd(gate_weights(module), unit), unit)
    # Packing brings conversions and splitting brings copies, and producers can take over both.
    module = split_padding(fuse(decode_weights(module), into_contractions=False))
    return gather_rescales(tabulate_bytes(fuse(module, into_contractions=False), unit))


def schedule(module: ir.Module, unit: VectorUnit, puts_off: bool = False) -> ir.Module:
    """If it `puts_off` the kernels, they are `PENDING`, unless the function has symbolic sizes.

    Building those adds guards, which the program's layout must have.
    """
    puts_off &= all(ir.scope_of(function) is None for function in ir.functions(module).values())

    def build_kernel(kernel: Kernel) -> dict[str, Any]:
        return {PENDING: kernel} if puts_off else _build_kernel(kernel, unit)

    module = write_routines(lift_lines(stream_attention(module, unit)), unit)
    return assert_inside(program.lower_to_loops(module, build_kernel, ALIGNMENT), CPU_MEMORY)


def finish_kernel(pending: ir.Op, dispatches: Sequence[ir.Op], unit: VectorUnit) -> ir.Op:
    """The kernel with its loops, proved to stay inside the buffers of its `dispatches`."""
    with ir.Builder().active():
        body = statements.block_of(lambda: _build_kernel(pending[PENDING], unit))
    kernel = ir.make_op(program.KERNEL, attributes={"inputs": pending["inputs"]}, blocks=[body])
    refuse(kernel_escapes(kernel, dispatches, CPU_MEMORY))
    return kernel


def _build_kernel(kernel: Kernel, unit: VectorUnit) -> dict[str, Any]:
    ordered, chosen = choose_schedule(kernel, unit)
    build_nest(ordered.rewritten(elementary.expander()), chosen)
    is_sized = any_symbolic(ordered.extents)
    return {"surplus_cycles": surplus_cycles(ordered, unit)} if is_sized else {}


def _unit_named(name: str) -> VectorUnit:
    units = {unit.name: unit for unit in UNITS.values()} | {"host": host_target().unit}
    if name not in units:
        raise InputError(f"there is no vector unit {name!r}; choose from {', '.join(units)}")
    return units[name]


@ir.register_pass("cpu-winograd")
def winograd_pass(module: ir.Module, *, unit: str = "host") -> ir.Module:
    """Use Winograd's algorithm for the 3x3 convolutions where it pays."""
    return use_winograd(module, _unit_named(unit))


@ir.register_pass("cpu-pack")
def pack_pass(module: ir.Module, *, unit: str = "host") -> ir.Module:
    """Lay out the operands of contractions for the register tiles of a vector unit."""
    return pack_contractions(module, _unit_named(unit))


@ir.register_pass("cpu-tabulate-bytes")
def tabulate_pass(module: ir.Module, *, unit: str = "host") -> ir.Module:
    """Replace long work on one 8-bit value by a table of its results."""
    return tabulate_bytes(module, _unit_named(unit))


@ir.register_pass("cpu-schedule")
def schedule_pass(module: ir.Module, *, unit: str = "host") -> ir.Module:
    """Lower core to loops for a vector unit, and plan the arena."""
    return schedule(verify_core(module), _unit_named(unit))
