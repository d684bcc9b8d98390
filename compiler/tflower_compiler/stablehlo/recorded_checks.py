"""Turns checks into arithmetic on a variable, since neither StableHLO nor TOSA can fail a call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import core, ir
from tflower_compiler.core.state import LOOPS
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.counted_loops import counting_tests
from tflower_compiler.stablehlo.tracing import emitting_before

STATUS = "tflower/failed_check"
"""The variable that holds 0, or else the number of the first check that failed, from 1."""

_STATUS_TYPE = ir.Type((), np.int32)

_UNDEFINED_ON_BAD_OPERANDS = {
    "stablehlo.divide": 1,
    "stablehlo.remainder": 1,
    "tosa.gather": 0,
    "tosa.intdiv": 1,
}
"""Ops that may trap on an integer second operand that a check has found bad, with a safe value."""


class Check(NamedTuple):
    message: str
    is_guess: bool


def record_checks(module: ir.Module, function: ir.Function) -> list[Check]:
    """Replaces the checks of `function` by stores to `STATUS`, and lists them.

    The code runs on after a failure, so no op may trap, and no loop go on but to the end
    of a count.
    """
    ops = list(ir.walk(function))
    checks: list[Check] = []
    for op in ops:
        if op.name == core.CHECK:
            checks.append(Check(op["message"], op.get("is_guess", False)))
            _record(op, len(checks))
        elif checks and op.name in _UNDEFINED_ON_BAD_OPERANDS:
            _make_safe(op)
    if not checks:
        return []
    module.body.block.add_op(ir.variables.declare(STATUS, np.zeros((), _STATUS_TYPE.dtype)))
    _end_loops(function.body.block, may_have_failed=False)
    with emitting_before(next(iter(ir.walk(function.body.block)))):
        ir.variables.store(STATUS, hlo.constant(0, _STATUS_TYPE.dtype))
    return checks


def _status() -> hlo.Value:
    return hlo.Value(ir.variables.load(STATUS, _STATUS_TYPE).ssa)


def _record(check: ir.Op, number: int) -> None:
    with emitting_before(check):
        status, holds = _status(), hlo.reduce_all(hlo.Value(check.operands[0]))
        own = hlo.select(holds, status, number)
        ir.variables.store(STATUS, hlo.select(hlo.equal(status, 0), own, status))
    Rewriter.erase_op(check)


def _make_safe(op: ir.Op) -> None:
    operand = hlo.Value(op.operands[1])
    if operand.dtype.kind in "iu" and operand.constant is None:
        with emitting_before(op):
            safe = _UNDEFINED_ON_BAD_OPERANDS[op.name]
            op.operands[1] = hlo.select(hlo.equal(_status(), 0), operand, safe).ssa


def _may_fail(root: ir.Op | ir.Block) -> bool:
    return any(op.name == ir.variables.STORE and op["global"] == STATUS for op in ir.walk(root))


def _end_loops(block: ir.Block, may_have_failed: bool) -> None:
    for op in ir.body_ops(block):
        may_fail = _may_fail(op)
        tests = counting_tests(op) if op.name in LOOPS and not _may_fail(op.blocks[0]) else []
        for inner in op.blocks:
            # A loop that counts may take another step after one that failed.
            _end_loops(inner, may_have_failed or (may_fail and op.name in LOOPS))
        if tests:
            for test in tests if may_have_failed else ():
                _skip_after_failure(op, test)
        elif op.name in LOOPS and (may_have_failed or may_fail):
            loop = _with_carried_condition(op) if _may_fail(op.blocks[0]) else op
            end = ir.terminator(loop.blocks[0])
            with emitting_before(end):
                end.operands = [(hlo.Value(end.operands[0]) & hlo.equal(_status(), 0)).ssa]
        may_have_failed = may_have_failed or may_fail


def _skip_after_failure(loop: ir.Op, test: ir.Op) -> None:
    """A loop that only counts stays one, which compilers do best. But its bound may be garbage."""
    if (bound := hlo.Value(test.operands[1])).constant is None:
        with emitting_before(loop):
            least = np.iinfo(bound.dtype.name).min
            test.operands[1] = hlo.select(hlo.equal(_status(), 0), bound, least).ssa


def _with_carried_condition(loop: ir.Op) -> ir.Op:
    """A condition cannot write a variable, so this computes it before the loop and in each step."""
    condition, body = loop.blocks
    outer = {value: value for value in ir.captured_by(loop)}

    def computed(carried: Sequence[ir.SSAValue], before: ir.Op) -> ir.SSAValue:
        values = outer | dict(zip(condition.args, carried, strict=True))
        copies = [ir.copy_op(op, values) for op in ir.body_ops(condition)]
        Rewriter.insert_op(copies, InsertPoint.before(before))
        return values[ir.terminator(condition).operands[0]]

    first, end = computed(loop.operands, loop), ir.terminator(body)
    end.operands = [*end.operands, computed(end.operands, end)]
    ir.add_argument(body, first.type)
    test = ir.make_block(body.arg_types)
    test.add_op(ir.make_op(end.name, test.args[-1:]))
    types = [*loop.types, ir.type_of(first)]
    blocks = [test, loop.regions[1].detach_block(0)]
    operands = [*loop.operands, first]
    rotated = ir.make_op(loop.name, operands, types, loop.attribute_values, blocks, loop.node)
    ir.replace_op(loop, rotated)
    return rotated
