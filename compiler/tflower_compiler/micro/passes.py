"""The passes that take `core` to `loops` for a microcontroller, in their order.

They save memory first: none makes a tensor or a weight wider than the source has it.
"""

from __future__ import annotations

import functools
from typing import cast

from tflower_compiler import expr, ir
from tflower_compiler.core import Tensor, rewriting
from tflower_compiler.core.contractions import fold_into_weights
from tflower_compiler.core.demand import compute_demand
from tflower_compiler.core.fusion import fuse, has_contraction, substituted
from tflower_compiler.core.kernels import MAP, Kernel
from tflower_compiler.core.updates import find_updates
from tflower_compiler.core.weights import name_weights
from tflower_compiler.cpu.byte_tables import tabulate_bytes
from tflower_compiler.cpu.requantization import fit_rescales
from tflower_compiler.cpu.rescales import gather_rescales
from tflower_compiler.cpu.routines import write_routines
from tflower_compiler.expr import Expr
from tflower_compiler.loops import program
from tflower_compiler.loops.accesses import CPU_MEMORY, assert_inside
from tflower_compiler.micro.constants import join_tables, keep_as_stored, prepare_products
from tflower_compiler.micro.cores import Core
from tflower_compiler.micro.memory import ALIGNMENT
from tflower_compiler.micro.nests import build_kernel

_MOST_REPEATED_STEPS = 32
"""Of a value that each reader computes again. It covers the exponentials of an integer softmax."""


def lower(module: ir.Module, target: Core) -> ir.Module:
    module = compute_demand(fuse(name_weights(find_updates(module))))
    module = prepare_products(fold_into_weights(fit_rescales(module)), target)
    module = gather_rescales(tabulate_bytes(module, target.unit))
    module = _compute_in_readers(keep_as_stored(join_tables(module)))
    module = write_routines(module, target.unit, most_tasks=1)
    build = functools.partial(build_kernel, target=target)
    return assert_inside(program.lower_to_loops(module, build, ALIGNMENT), CPU_MEMORY)


def _compute_in_readers(module: ir.Module) -> ir.Module:
    """Spares the RAM of padded copies, and of wide values that take few steps from narrow ones."""

    def rewrite(op: ir.Op, kernel: Kernel) -> Kernel | None:
        merged = kernel
        for source in kernel.sources:
            if isinstance(producer := source.owner, ir.Op) and _is_better_repeated(producer):
                merged = substituted(merged, source, rewriting.read_kernel(producer))
        return None if merged is kernel else merged

    return rewriting.rewrite_kernels(module, rewrite)


def _is_better_repeated(op: ir.Op) -> bool:
    uses = list(rewriting.uses_of(op.results[0])) if op.name == MAP else []
    if not uses or not all(map(rewriting.is_load, uses)):
        return False
    kernel = rewriting.read_kernel(op)
    if _is_padding(kernel.value):
        return True
    steps = sum(node.type is not expr.INDEX and bool(node.args) for node in expr.walk(kernel.value))
    read = sum(ir.type_of(x).nbytes for x in kernel.sources if Tensor(x).literal is None)
    if kernel.value.nesting or steps > _MOST_REPEATED_STEPS or op.types[0].nbytes < 2 * read:
        return False
    # A product or a broadcast reads each element many times.
    readers = (Kernel.of(cast(ir.Op, use.operation)) for use in uses)
    return not any(has_contraction(x.value) or x.size > kernel.size for x in readers)


def _is_padding(value: Expr) -> bool:
    """Whether it only surrounds a tensor with a number, and perhaps widens both."""
    has_border = False
    while value.op != "load":
        if value.op == "select" and not value.args[0].has_load and value.args[2].is_const:
            value, has_border = value.args[1], True
        elif value.op == "cast" or (value.op in ("add", "xor") and value.args[1].is_const):
            value = value.args[0]
        else:
            return False
    return has_border and not value.args[0].has_load
