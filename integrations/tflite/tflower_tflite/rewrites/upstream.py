"""Brings the `tfl` dialect as upstream's tools write it to the form that our reader gives."""

from __future__ import annotations

from xdsl.rewriter import Rewriter

from tflower_compiler import ir
from tflower_compiler.ir.operations import copy_block
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.rewrites import resources


def from_upstream(module: ir.Module) -> None:
    """Changes `module` in place. Text that we printed ourselves stays as it is."""
    calls = [op for op in ir.walk(module) if op.name == "tfl.call_once"]
    _inline_initializers(module, [call for call in calls if not call.regions])
    declared = {op.get("sym_name") for op in ir.declarations(module)}
    if calls or any(_is_undeclared(op, declared) for op in ir.walk(module)):
        resources.declare_resources(module)


def _is_undeclared(op: ir.Op, declared: set[str]) -> bool:
    if op.name == "tfl.var_handle":
        return "frozen" not in op.attributes and op.get("shared_name") not in declared
    return op.name == "tfl.hashtable"


def _inline_initializers(module: ir.Module, calls: list[ir.Op]) -> None:
    """The function that each call names becomes its region."""
    functions = ir.functions(module)
    names = [str(call["session_init_function"]) for call in calls]
    for call, name in zip(calls, names, strict=True):
        if name not in functions:
            raise InvalidModelError(f"the function {name!r} is not defined")
        if functions[name].body.block.args or functions[name].is_ancestor(call):
            raise InvalidModelError(f"{ir.place_of(call)} cannot call {name!r}")
        block = copy_block(functions[name].body.block, {})
        Rewriter.replace_op(ir.terminator(block), ir.make_op("tfl.yield"))
        ir.replace_op(
            call, ir.make_op(call.name, [], [], call.attribute_values, [block], call.node)
        )
    called = {name for op in ir.walk(module) for name in ir.symbols_in(op.attribute_values)}
    for name in set(names) - called:
        Rewriter.erase_op(functions[name])
