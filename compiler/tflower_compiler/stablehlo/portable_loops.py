"""Keeps loops clear of the forms on which IREE's compiler fails."""

from __future__ import annotations

from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import core, ir
from tflower_compiler.stablehlo.counted_loops import counting_tests, merge_tests


def use_portable_loops(function: ir.Function) -> None:
    """Rewrites `function` in place, once its loops carry all that they will."""
    for loop in [op for op in ir.walk(function) if op.name == "stablehlo.while"]:
        if _nests_unknown_sizes(loop):
            _hide_count(loop)
        elif ir.is_sized(loop):
            merge_tests(loop)
        _separate_yields(loop)
        if not all(x.first_use for x in loop.blocks[1].args):
            # IREE can crash once it has dropped a value that only the condition reads.
            add_barrier_after(loop)


def add_barrier_after(op: ir.Op) -> None:
    """It leaves out results of unknown size, which IREE loses at a barrier."""
    results = [result for result in op.results if not ir.type_of(result).is_sized]
    if not results:
        return
    types = list(map(ir.type_of, results))
    barrier = ir.make_op("stablehlo.optimization_barrier", [], types, node=op.node)
    for result, kept in zip(results, barrier.results, strict=True):
        result.replace_all_uses_with(kept)
    barrier.operands = results
    Rewriter.insert_op(barrier, InsertPoint.after(op))


def _separate_yields(loop: ir.Op) -> None:
    """IREE can crash on a loop whose body yields one value twice."""
    end = ir.terminator(loop.blocks[1])
    for position, value in enumerate(end.operands):
        if value in end.operands[:position] and not ir.type_of(value).is_sized:
            twin = ir.make_op("stablehlo.optimization_barrier", [value], [ir.type_of(value)])
            Rewriter.insert_op(twin, InsertPoint.before(end))
            end.operands[position] = twin.results[0]


def _nests_unknown_sizes(loop: ir.Op) -> bool:
    flows = (op for op in ir.walk(loop.blocks[1]) if op.name in core.CONTROL_FLOW)
    return any(type_.is_sized for op in flows for type_ in op.types)


def _hide_count(loop: ir.Op) -> None:
    """In a loop that it knows to count, IREE loses the sizes that inner control flow gives."""
    if counting_tests(loop):
        test = ir.terminator(loop.blocks[0]).operands[0].owner
        assert isinstance(test, ir.Op)
        add_barrier_after(test)
