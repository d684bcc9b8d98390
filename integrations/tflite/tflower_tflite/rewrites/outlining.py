"""Turns loops and branches that carry Flex tensor lists into TensorFlow's own control flow.

Its lowerings know how to carry a list, and they call functions where `tfl` ops have regions.
"""

from __future__ import annotations

from tflower_compiler import ir

_VARIANT = "!tf_type.variant"
_BRANCH_ATTRIBUTES = {
    "tfl.while": ("tf.While", ("cond", "body")),
    "tfl.if": ("tf.If", ("then_branch", "else_branch")),
}


def outline_list_carriers(module: ir.Module) -> None:
    for op in reversed(list(ir.walk(module))):
        if op.name in _BRANCH_ATTRIBUTES and any(t.special == _VARIANT for t in op.types):
            _outline(module, op)


def _outline(module: ir.Module, op: ir.Op) -> None:
    """What the regions capture becomes further arguments, which a loop passes on unchanged."""
    name, keys = _BRANCH_ATTRIBUTES[op.name]
    captured = ir.captured_by(op)
    types = [ir.type_of(value) for value in captured]
    attributes = {}
    for key, region in zip(keys, op.regions, strict=True):
        block = region.detach_block(0)
        arguments = [block.insert_arg(type_, len(block.args)) for type_ in types]
        renamed = dict(zip(captured, arguments))
        for inner in ir.walk(block):
            inner.operands = [renamed.get(operand, operand) for operand in inner.operands]
        end = ir.terminator(block)
        returned = [*end.operands, *(arguments if key == "body" else ())]
        ir.replace_op(end, ir.make_op("func.return", returned))
        attributes[key] = ir.Symbol(f"{key}{len(ir.functions(module))}")
        module.body.block.add_op(ir.make_function(attributes[key], block, public=False))
    results = [*op.types, *(types if name == "tf.While" else ())]
    ir.replace_op(op, ir.make_op(name, [*op.operands, *captured], results, attributes, (), op.node))
