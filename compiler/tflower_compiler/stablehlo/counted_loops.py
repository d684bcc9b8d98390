"""Gives a loop that only counts one plain test, by which other compilers know that it does.

TensorFlow's loops test two counters. IREE miscompiles such a loop if it carries an unknown size.
"""

from __future__ import annotations

import functools
import itertools

from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.tracing import emitting_before


def counting_tests(loop: ir.Op) -> list[ir.Op]:
    """The comparisons in the condition, if it only asks that equal counters are below bounds."""
    condition, body = loop.blocks
    tests, courses = [], set()
    pending = [Value(ir.terminator(condition).operands[0])]
    while pending:
        op = pending.pop().producer
        if op is not None and op.name == "stablehlo.and":
            pending += map(Value, op.operands)
            continue
        if op is None or op.name != "stablehlo.compare" or op["comparison_direction"].value != "LT":
            return []
        counter, bound = map(Value, op.operands)
        is_fixed = bound.constant is not None or not loop.is_ancestor(bound.ssa.owner)
        if counter.ssa not in condition.args or counter.dtype.kind != "i" or not is_fixed:
            return []
        position = list[ir.SSAValue](condition.args).index(counter.ssa)
        start = Value(loop.operands[position])
        step = Value(ir.terminator(body).operands[position]).producer
        if (
            step is None
            or step.name != "stablehlo.add"
            or step.operands[0] is not body.args[position]
        ):
            return []
        # Only a failed check may end a loop that does not count up.
        if (stride := Value(step.operands[1]).constant) is None or stride <= 0:
            return []
        first = start.ssa if start.constant is None else start.constant.item()
        courses.add((first, stride.item(), counter.type))
        tests.append(op)
    return tests if len(courses) == 1 else []


def hoist_bounds(function: ir.Function) -> None:
    """Moves what a condition computes of sizes alone to before its loop."""
    for loop in [op for op in ir.walk(function) if op.name == "stablehlo.while"]:
        for op in itertools.takewhile(lambda op: not op.has_effects, ir.body_ops(loop.blocks[0])):
            if op.name == ir.SIZES:
                op.detach()
                Rewriter.insert_op(op, InsertPoint.before(loop))


def merge_tests(loop: ir.Op) -> None:
    if len(tests := counting_tests(loop)) < 2:
        return
    bounds = [Value(test.operands[1]) for test in tests]
    with emitting_before(loop):
        outside = [x if x.constant is None else hlo.constant(x.constant) for x in bounds]
        least = functools.reduce(hlo.minimum, outside)
    first, end = tests[0], ir.terminator(loop.blocks[0])
    test = ir.make_op(
        first.name, [first.operands[0], least.ssa], first.types, first.attribute_values
    )
    Rewriter.insert_op(test, InsertPoint.before(end))
    end.operands = test.results
