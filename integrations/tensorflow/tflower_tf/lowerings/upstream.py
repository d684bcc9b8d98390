"""Brings the `tf` dialect as upstream's tools write it to the form that our readers give.

Upstream leaves out attributes that follow from types, has control flow with regions besides that
which names functions, and passes a SavedModel's variables as arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import ir
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.handles import VARIABLE_HANDLE

_COUNTS: dict[str, tuple[str, Callable[[int], int]]] = {
    "tf.CTCBeamSearchDecoder": ("top_paths", lambda results: results // 3),
    "tf.DynamicPartition": ("num_partitions", lambda results: results),
    "tf.SparseSplit": ("num_split", lambda results: results // 3),
}
"""The attributes that follow from the number of results, as far as lowerings read them."""

_FUNCTION_KEYS = {"tf.If": ("then_branch", "else_branch"), "tf.While": ("cond", "body")}
_WITH_REGIONS = {f"{name}Region": name for name in ("tf.Case", *_FUNCTION_KEYS)}


def from_upstream(module: ir.Module) -> None:
    """Changes `module` in place. Text that we printed ourselves stays as it is."""
    _bind_variables(module)
    for op in reversed(list(ir.walk(module))):
        if op.name in _COUNTS and _COUNTS[op.name][0] not in op.attributes:
            key, count = _COUNTS[op.name]
            ir.set_attribute(op, key, count(len(op.results)))
        elif op.name in _WITH_REGIONS:
            outline(module, op, _WITH_REGIONS[op.name])
        elif op.name == "tf.LegacyCall":
            # A node whose op is the name of a function.
            call = "tf.StatefulPartitionedCall", op.operands, op.types, {"f": op["f"]}
            ir.replace_op(op, ir.make_op(*call, node=op.node))
        elif op.name == "tf.Cast" and any(_is_handle(type_) for type_ in op.types):
            # It only changes what the type tells of the contents.
            ir.replace_op(op, ir.make_op("tf.Identity", op.operands, op.types, node=op.node))


def _is_handle(type_: Any) -> bool:
    return getattr(type_, "special", None) in ("!tf_type.resource", "!tf_type.variant")


def outline(module: ir.Module, op: ir.Op, name: str) -> None:
    """Replaces `op` by the op `name`, which calls a function where `op` has a region.

    What the regions capture becomes further arguments, which a loop passes on unchanged.
    """
    keys: Sequence[str] = _FUNCTION_KEYS.get(name, ["branch"] * len(op.regions))
    if len(keys) != len(op.regions):
        raise InvalidModelError(f"{ir.place_of(op)} needs {len(keys)} regions")
    captured = ir.captured_by(op)
    types = [ir.type_of(value) for value in captured]
    symbols = []
    for key, region in zip(keys, op.regions, strict=True):
        block = region.detach_block(0)
        end = ir.terminator(block)
        if key == "cond" and tuple(end.operands[1:]) == tuple(block.args):
            end.operands = end.operands[:1]
        arguments = [ir.add_argument(block, type_) for type_ in types]
        renamed = dict(zip(captured, arguments))
        for inner in ir.walk(block):
            inner.operands = [renamed.get(operand, operand) for operand in inner.operands]
        returned = [*end.operands, *(arguments if key == "body" else ())]
        ir.replace_op(end, ir.make_op("func.return", returned))
        symbols.append(_unused_name(module, key))
        module.body.block.add_op(ir.make_function(symbols[-1], block, public=False))
    attributes: dict[str, Any] = {"branches": symbols}
    attributes = dict(zip(keys, symbols)) if name in _FUNCTION_KEYS else attributes
    results = [*op.types, *(types if name == "tf.While" else ())]
    ir.replace_op(op, ir.make_op(name, [*op.operands, *captured], results, attributes, (), op.node))


def _unused_name(module: ir.Module, stem: str) -> ir.Symbol:
    taken = ir.functions(module)
    names = (f"{stem}{number}" for number in range(len(taken), 2 * len(taken) + 1))
    return ir.Symbol(next(name for name in names if name not in taken))


def _bind_variables(module: ir.Module) -> None:
    """An argument that is bound to a global tensor becomes the handle of a variable."""
    # Only text has such arguments, and its parser has imported this.
    from xdsl.dialects.builtin import ArrayAttr, SymbolRefAttr

    for op in ir.declarations(module):
        if op.name == "tf_saved_model.global_tensor":
            if not isinstance(op.get("value"), np.ndarray):
                raise InvalidModelError(f"the text does not hold the value of {op['sym_name']!r}")
            ir.replace_op(op, ir.variables.declare(op["sym_name"], op["value"]))
    for function in ir.functions(module).values():
        block, kept = function.body.block, []
        if not isinstance(all_notes := function.properties.get("arg_attrs"), ArrayAttr):
            continue
        for argument, notes in zip(block.args, all_notes):
            variable = notes.data.get("tf_saved_model.bound_input")
            if not isinstance(variable, SymbolRefAttr):
                kept.append(notes)
                continue
            name = {"shared_name": variable.string_value()}
            handle = ir.make_op(VARIABLE_HANDLE, [], [ir.type_of(argument)], name)
            Rewriter.insert_op(handle, InsertPoint.at_start(block))
            argument.replace_all_uses_with(handle.results[0])
            block.erase_arg(argument)
        function.properties["arg_attrs"] = ArrayAttr(kept)
