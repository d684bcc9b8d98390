"""Checks guessed sizes before anything is written.

A call whose guess was wrong runs again, so until the last guess no input may be overwritten.
"""

from __future__ import annotations

from tflower_compiler import ir
from tflower_compiler.core import tensors
from tflower_compiler.core.kernels import MAP

_MOVABLE = (MAP, tensors.CONSTANT, tensors.VIEW)
_SIZING = (tensors.MEASURE, tensors.RESERVE)


def guesses_in(function: ir.Function) -> list[ir.Op]:
    """The ops that may end a call which then runs again. A count may outgrow its memory."""
    return [
        op
        for op in ir.walk(function)
        if op.name in _SIZING or (op.name == tensors.CHECK and op.get("is_guess"))
    ]


@ir.register_pass("core-hoist-guesses")
def hoist_guesses(module: ir.Module) -> ir.Module:
    """Move each guess that needs only maps of the arguments to the start of its function."""
    for function in ir.functions(module).values():
        if ir.counts_of(function):
            continue  # A map may need a count without having it as an operand.
        block = function.body.block
        needed = {op for op in guesses_in(function) if op.parent is block}
        ops, movable = ir.body_ops(block) if needed else [], set[object]([block])
        for op in ops:
            if op.name in _MOVABLE or op in needed:
                movable.update([op] if movable.issuperset(x.owner for x in op.operands) else [])
        for op in reversed(ops):
            if op in needed and op in movable:
                needed.update(x.owner for x in op.operands if isinstance(x.owner, ir.Op))
                op.detach()
                assert block.first_op is not None
                block.insert_op_before(op, block.first_op)
    return module
