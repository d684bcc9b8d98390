"""Turns the values that regions read from above into their arguments."""

from __future__ import annotations

from tflower_compiler import ir


def isolate_regions(block: ir.Block) -> None:
    """Works from the inside out, so that what an inner region needs is captured in turn."""
    for op in ir.body_ops(block):
        for inner in op.blocks:
            isolate_regions(inner)
        if op.blocks:
            _isolate(op)


def _replace_inside(block: ir.Block, old: ir.SSAValue, new: ir.SSAValue) -> None:
    old.replace_uses_with_if(new, lambda use: block.is_ancestor(use.operation))


def _isolate(op: ir.Op) -> None:
    """Constants are copied instead, because zero points and shapes must stay constant."""
    is_loop, passed = op.name == "tosa.while_loop", []
    for value in ir.captured_by(op):
        producer = ir.Value(value).producer
        if producer is not None and producer.constant is not None:
            for block in op.blocks:
                copy = producer.clone()
                block.insert_op_before(copy, next(iter(block.ops)))
                _replace_inside(block, value, copy.results[0])
            continue
        passed.append(value)
        for block in op.blocks:
            _replace_inside(block, value, ir.add_argument(block, value.type))
        if is_loop:
            end = ir.terminator(op.blocks[1])
            end.operands = [*end.operands, op.blocks[1].args[-1]]
    types = [*op.types, *(map(ir.type_of, passed) if is_loop else ())]
    blocks = [region.detach_block(0) for region in op.regions]
    operands = [*op.operands, *passed]
    ir.replace_op(op, ir.make_op(op.name, operands, types, op.attribute_values, blocks, op.node))
