"""Tells the ops that nothing can run from those that only need stages or host steps."""

from __future__ import annotations

from collections.abc import Sequence

from tflower._staging.context import ON_HOST, BackendConversion, StagingContext
from tflower._staging.custom_ops import TFLITE_CUSTOM
from tflower._staging.plans import blocks_of
from tflower_compiler import ir


def lasting(context: StagingContext, failure: ir.Failure) -> list[ir.Failure]:
    """The parts of `failure` that running in stages, with host steps, would not overcome."""
    op = failure.op
    if op and context.host.step(op):
        return []
    if failure.inner:
        return [part for inner in failure.inner for part in lasting(context, inner)]
    if op and (flow := context.planner.flow(op)):
        return without_lowering(context, blocks_of(flow))
    if failure.reason == ON_HOST:
        return _missing(context, op) if op else []
    return [] if failure.is_blocked or failure.needs else [failure]


def without_lowering(context: StagingContext, blocks: Sequence[ir.Block]) -> list[ir.Failure]:
    """The ops in `blocks` that nothing could run, whatever their shapes."""
    ops = context.planner.reachable_ops(blocks)
    return [failure for op in ops for failure in _missing(context, op)]


def _missing(context: StagingContext, op: ir.Op) -> list[ir.Failure]:
    if not op.name.startswith(("tf.", "tfl.")) or context.has_last_resort(op):
        return []
    if op.name == TFLITE_CUSTOM:
        return _unknown_custom_op(context, op)
    return [] if op.name in context.rules.patterns else [ir.Failure(op.name, op.node, "")]


def _unknown_custom_op(context: StagingContext, op: ir.Op) -> list[ir.Failure]:
    """All custom ops share one name, so only their lowering can tell which it knows."""
    conversion = BackendConversion(context)
    conversion.node = op.node
    unranked = [ir.type_of(operand).with_shape(None) for operand in op.operands]
    try:
        with conversion.active():
            conversion.lower(op, list(map(ir.Value, ir.make_block(unranked).args)))
    except ir.Declined as declined:
        return list(declined.failures) if isinstance(declined, ir.NestedFailure) else []
    return []
