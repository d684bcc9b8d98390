"""Moves the vector that is added to a float convolution into the convolution's own bias."""

from __future__ import annotations

from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import ir
from tflower_compiler.expr.sizes import same
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.from_stablehlo.operands import expanded

_CONVOLUTIONS = ("tosa.conv2d", "tosa.conv3d", "tosa.depthwise_conv2d", "tosa.transpose_conv2d")


def _only_source(x: ir.Value) -> ir.Op | None:
    """The convolution without a bias whose result only `x` has, perhaps in another shape."""
    op = x.producer
    if op is None or not x.ssa.has_one_use():
        return None
    if op.name == "tosa.reshape":
        return _only_source(ir.Value(op.operands[0]))
    bias = ir.Value(op.operands[2]).constant if op.name in _CONVOLUTIONS else None
    return None if bias is None or bias.any() else op


def _absorb(add: ir.Op, x: ir.Value, bias: ir.Value, rules: ir.Rules) -> bool:
    convolution = _only_source(x)
    if convolution is None or convolution.parent is not add.parent or x.type != add.types[0]:
        return False
    channels = convolution.types[0].shape[-1]
    is_by_channel = x.rank and same((bias.size, bias.shape[-1], x.shape[-1]), (channels,) * 3)
    if not (is_by_channel or same(bias.size, 1)):
        return False
    image, weights, _, *zero_points = map(ir.Value, convolution.operands)
    conversion = ir.Conversion(rules, ir.make_module([]))
    conversion.expect([image.type, x.type])
    conversion.node = convolution.node
    with conversion.active():
        vector = expanded(tosa.reshape(bias, [bias.size]), [channels])
        operands = [image, weights, vector, *zero_points]
        attributes = convolution.attribute_values
        biased = tosa.emit(convolution.name, operands, convolution.types[0], **attributes)
        result = tosa.reshape(biased, x.shape)
    Rewriter.inline_block(conversion.block, InsertPoint.before(add))
    Rewriter.replace_op(add, [], [result.ssa])
    return True


def absorb_biases(function: ir.Function, rules: ir.Rules) -> None:
    """Works in place, and changes no result: TOSA adds a bias last too."""
    for op in list(ir.walk(function)):
        if op.name == "tosa.add" and op.types[0].is_static and ir.is_float(op.types[0].dtype):
            x, y = map(ir.Value, op.operands)
            if not _absorb(op, x, y, rules):
                _absorb(op, y, x, rules)
    ir.remove_dead_ops(function.body.block)
