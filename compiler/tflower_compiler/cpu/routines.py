"""Gives each of the routines of `core` a kernel of its own, for a vector unit."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from tflower_compiler import ir
from tflower_compiler.core import rewriting, routines, tensors
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import typical
from tflower_compiler.loops import program, scans, statements
from tflower_compiler.loops.ranking import build_top_k
from tflower_compiler.loops.schur import build_schur
from tflower_compiler.loops.sequential import WORD, Code
from tflower_compiler.loops.suppression import build_suppression

PREFIX = "routine"
"""Starts the names of these kernels."""

_MOST_TASKS = 12
"""They suit 2, 3, 4, 6 or 12 threads. Each takes memory for its work on one row."""
_FEWEST_PARALLEL_ELEMENTS = 8192
"""A smaller operand takes a few microseconds, the order of handing tasks to other cores."""


class _Loops(NamedTuple):
    rows: Callable[[ir.Op, int], int]
    """How many parts are independent of each other, given the bytes of a vector."""
    build: Callable[[Code, ir.Op, Expr, int], None]
    """Emits the statements for one of them."""


_LOOPS = {
    routines.TOP_K: _Loops(lambda op, _: op.types[0].shape[0], build_top_k),
    routines.SCAN: _Loops(scans.bands_of_scan, scans.build_scan),
    routines.WHERE: _Loops(lambda op, _: 1, scans.build_where),
    routines.FIRST_EQUAL: _Loops(lambda op, _: 1, scans.build_first_equal),
    routines.SWAPS: _Loops(lambda op, _: 1, scans.build_swaps),
    routines.SUPPRESS: _Loops(lambda op, _: op.types[2].size, build_suppression),
    routines.SCHUR: _Loops(lambda op, _: op.types[0].shape[0], build_schur),
}


def write_routines(module: ir.Module, unit: VectorUnit, most_tasks: int = _MOST_TASKS) -> ir.Module:
    """Replaces each routine by a `loops.call`, and by maps that part its results from its work."""
    kernels: dict[Hashable, tuple[ir.Op, Code]] = {}
    for op in [op for op in ir.walk(module) if op.name in _LOOPS]:
        key = (op.name, *op.operand_types, *op.types, *op.attributes.items())
        if key not in kernels:
            kernels[key] = _kernel(op, f"{PREFIX}{len(kernels)}", unit, most_tasks)
        with rewriting.before(op):
            results = _call(op, *kernels[key])
        for old, new in zip(op.results, results, strict=True):
            old.replace_all_uses_with(new.ssa)
        op.detach()
        op.drop_all_references()
    if kernels:
        module.body.block.add_ops(kernel for kernel, _ in kernels.values())
        for function in ir.functions(module).values():
            ir.remove_dead_ops(function.body.block)
    return module


def _kernel(op: ir.Op, name: str, unit: VectorUnit, most_tasks: int) -> tuple[ir.Op, Code]:
    loops, code = _LOOPS[op.name], Code()
    types = [*map(ir.type_of, op.operands), *op.types]
    is_long = max(typical(type_.size) for type_ in types) >= _FEWEST_PARALLEL_ELEMENTS

    def body() -> None:
        with code.rows(loops.rows(op, unit.bytes), most_tasks if is_long else 1) as row:
            loops.build(code, op, row, unit.bytes)

    with ir.Builder().active():
        block = statements.block_of(body)
    is_sized = any(type_.is_sized for type_ in types)
    attributes = {"sym_name": name, "inputs": len(op.operands) + is_sized}
    attributes |= {"sized": True} if is_sized else {}
    return ir.make_op(program.KERNEL, attributes=attributes, blocks=[block]), code


def _call(op: ir.Op, kernel: ir.Op, code: Code) -> list[ir.Value]:
    operands = list(map(ir.Value, op.operands))
    marks = {"kernel": ir.Symbol(kernel["sym_name"])} | (
        {"sized": True} if kernel.get("sized") else {}
    )
    if len(op.types) == 1 and not code.has_work:
        return [ir.emit(program.CALL, operands, op.types[0], **marks)]
    whole = ir.emit(program.CALL, operands, ir.Type([code.words], WORD.dtype), **marks)

    def part(start: Expr, type_: ir.Type) -> ir.Value:
        flat = tensors.view(whole, [whole.type.nbytes // type_.dtype.itemsize], type_.dtype)
        copy = tensors.compute([type_.size], lambda place: flat[start + place])
        return tensors.view(copy, type_.shape)

    return [part(array.start, type_) for array, type_ in zip(code.results, op.types, strict=True)]
