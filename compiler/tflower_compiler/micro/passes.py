"""The passes that take `core` to `loops` for a microcontroller, in their order.

They save memory first: none makes a tensor or a weight wider than the source has it.
"""

from __future__ import annotations

import functools

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting
from tflower_compiler.core.contractions import fold_into_weights
from tflower_compiler.core.demand import compute_demand
from tflower_compiler.core.fusion import fuse, substituted
from tflower_compiler.core.kernels import MAP, Kernel
from tflower_compiler.core.updates import find_updates
from tflower_compiler.core.weights import name_weights
from tflower_compiler.cpu.byte_tables import tabulate_bytes
from tflower_compiler.cpu.requantization import fit_rescales
from tflower_compiler.cpu.rescales import gather_rescales
from tflower_compiler.cpu.routines import write_routines
from tflower_compiler.loops import program
from tflower_compiler.loops.accesses import CPU_MEMORY, assert_inside
from tflower_compiler.micro.constants import join_tables, keep_as_stored, prepare_products
from tflower_compiler.micro.cores import Core
from tflower_compiler.micro.memory import ALIGNMENT
from tflower_compiler.micro.nests import build_kernel


def lower(module: ir.Module, target: Core) -> ir.Module:
    module = compute_demand(fuse(name_weights(find_updates(module))))
    module = prepare_products(fold_into_weights(fit_rescales(module)), target)
    module = gather_rescales(tabulate_bytes(module, target.unit))
    module = _pad_in_readers(keep_as_stored(join_tables(module)))
    module = write_routines(module, target.unit, most_tasks=1)
    build = functools.partial(build_kernel, target=target)
    return assert_inside(program.lower_to_loops(module, build, ALIGNMENT), CPU_MEMORY)


def _pad_in_readers(module: ir.Module) -> ir.Module:
    """Windows test their taps, so that no padded copy of a tensor takes RAM."""

    def rewrite(op: ir.Op, kernel: Kernel) -> Kernel | None:
        merged = kernel
        while pads := [x for x in _reduced_sources(merged) if _is_padding(x.owner)]:
            merged = substituted(merged, pads[0], rewriting.read_kernel(pads[0].owner))
        return None if merged is kernel else merged

    return rewriting.rewrite_kernels(module, rewrite)


def _reduced_sources(kernel: Kernel) -> list[ir.SSAValue]:
    return [load.data for load in expr.loads_in(*expr.reductions_in(kernel.value))]


def _is_padding(op: object) -> bool:
    """Whether `op` only surrounds a tensor with a number, and perhaps widens both."""
    if not isinstance(op, ir.Op) or op.name != MAP:
        return False
    value, has_border = Kernel.of(op).value, False
    while value.op != "load":
        if value.op == "select" and not value.args[0].has_load and value.args[2].is_const:
            value, has_border = value.args[1], True
        elif value.op == "cast" or (value.op in ("add", "xor") and value.args[1].is_const):
            value = value.args[0]
        else:
            return False
    return has_border and not value.args[0].has_load
