"""Builds the `tf` dialect, op for op, with each op after those that must run before it."""

from __future__ import annotations

from collections.abc import Mapping

from tflower_compiler import ir
from tflower_runtime.errors import InvalidModelError
from tflower_tf.readers.nodes import Body, NodeOutput
from tflower_tf.readers.xla_modules import unpack_modules

ENTRY = "main"


def import_module(entry: Body, library: Mapping[str, Body]) -> ir.Module:
    """`entry` becomes the public function, and the library private ones."""
    functions = [ir.make_function(ENTRY, _block(entry))]
    functions += [ir.make_function(name, _block(library[name]), public=False) for name in library]
    module = ir.make_module(functions)
    unpack_modules(module)
    ir.verify_module(module)
    return module


def _block(body: Body) -> ir.Block:
    body.prune()
    block = ir.make_block([body.type_of(NodeOutput(name)) for name in body.arguments])
    values: dict[str, tuple[ir.SSAValue, ...]] = {
        name: (argument,) for name, argument in zip(body.arguments, block.args, strict=True)
    }

    def find(tensor: NodeOutput) -> ir.SSAValue:
        if tensor.output >= len(values[tensor.node]):
            raise InvalidModelError(f"the graph has no tensor {str(tensor)!r}")
        return values[tensor.node][tensor.output]

    for node in body.in_order():
        if node.name in values:
            continue
        if node.op == "Placeholder":
            raise InvalidModelError(f"the placeholder {node.name!r} is needed but is not an input")
        operands = [find(tensor) for tensor in node.inputs]
        op = ir.make_op(f"tf.{node.op}", operands, node.types, node.attributes, node=node.name)
        block.add_op(op)
        values[node.name] = tuple(op.results)
    block.add_op(ir.make_op("func.return", [find(result) for result in body.results]))
    return block
