"""Prepares StableHLO that other tools wrote, and refuses what would get another meaning here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.rewriter import Rewriter

from tflower_compiler import ir
from tflower_compiler.stablehlo import refine
from tflower_compiler.stablehlo.expand.shorthands import ANNOTATIONS
from tflower_runtime.errors import InvalidModelError

__all__ = ["ALWAYS_REFINED", "from_other_tools", "own_attributes"]

ALWAYS_REFINED = ("case", "get_dimension_size", "if", "while")
"""Whatever their types: these fold, drop dead branches or free the constants that they carry."""

_TENSOR_ATTRIBUTES = ("value", "padding")
"""Any other tensor is a list, as versions before 2024 wrote them."""
_NESTED_ATTRIBUTES = ("composite_attributes", "mhlo.attributes", "mhlo.backend_config")
_FIRST_SIZES = {"dynamic_conv": 2, "dynamic_gather": 2, "dynamic_pad": 2, "set_dimension_size": 1}
"""From which operand on these ops take sizes that their types do not tell."""


def from_other_tools(module: ir.Module) -> None:
    """Changes `module` in place. One UnsupportedError lists the ops that are refused.

    Those that depend on the shapes or the sizes of a call, or are quantized, become `xla` ops.
    """
    _widen_storage(module)
    _drop_probes(module)
    refine.random_numbers.give_state(module)
    ops = [op for op in ir.walk(module) if op.name.startswith(("stablehlo.", "chlo."))]
    failures = [ir.Failure(op.name, op.node, reason) for op in ops for reason in _obstacles(op)]
    if failures:
        raise ir.unsupported_error(failures)
    for op in ops:
        for name, value in _with_lists(op.attribute_values).items():
            ir.set_attribute(op, name, value)
    if not any(map(_is_open, ir.walk(module))):
        return
    for op in ops:
        is_wanted = _is_open(op) or op.name.removeprefix("stablehlo.") in ALWAYS_REFINED
        if op.name == "stablehlo.composite":
            _rename(op, "func.call", {"callee": op["decomposition"]})
        elif is_wanted and _refined_name(op) in refine.PATTERNS:
            _rename(op, _refined_name(op), own_attributes(op))


def own_attributes(op: ir.Op) -> dict[str, Any]:
    """Those with a dialect's name before theirs only tell how to place or run the op."""
    values = _with_lists(op.attribute_values)
    for name in _NESTED_ATTRIBUTES:
        values |= values.pop(name, {})
    return {name: value for name, value in values.items() if "." not in name}


def _with_lists(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of an op, with tuples for the tensors that stand for lists."""
    return dict(attributes) | {
        name: tuple(value.ravel().tolist())
        for name, value in attributes.items()
        if isinstance(value, np.ndarray) and name not in _TENSOR_ATTRIBUTES
    }


def _widen_storage(module: ir.Module) -> None:
    """A quantized i4 is an i8 with limits."""
    for op in module.walk():
        for value in [*op.results, *(x for region in op.regions for x in region.block.args)]:
            type_ = ir.type_of(value)
            if type_.special == "i4" and (narrow := type_.quantization):
                wide = replace(narrow, limits=narrow.limits or (-8, 7))
                plain = ir.Type(type_.shape_if_ranked, type_.dtype, wide)
                Rewriter.replace_value_with_new_type(value, plain)


def _drop_probes(module: ir.Module) -> None:
    """StableHLO's interpreter would write each probed value to a file, and pass it on."""
    for op in [op for op in ir.walk(module) if op.name == "interpreter.probe"]:
        if op.result_types != op.operand_types:
            raise InvalidModelError("interpreter.probe must have the type of its operand")
        Rewriter.replace_op(op, [], op.operands)


def _types(op: ir.Op) -> list[ir.Type]:
    return [ir.type_of(value) for value in (*op.operands, *op.results)]


def _refined_name(op: ir.Op) -> str:
    name = op.name.replace("stablehlo.", "xla.")
    return f"{name}.{op.get('call_target_name')}" if name == "xla.custom_call" else name


def _is_open(op: ir.Op) -> bool:
    kind = op.name.removeprefix("stablehlo.")
    if kind == "real_dynamic_slice" or op.name in refine.PATTERNS:
        return True
    if kind == "custom_call" and op.get("call_target_name") not in ANNOTATIONS:
        return True
    sizes = op.operands[_FIRST_SIZES.get(kind, len(op.operands)) :]
    if any(ir.Value(size).constant is None for size in sizes):
        return True
    is_ours = op.name.startswith("stablehlo.")
    return any(not x.is_static or (is_ours and x.quantization) for x in _types(op))


def _rename(op: ir.Op, name: str, attributes: Mapping[str, Any]) -> None:
    blocks = [region.detach_block(0) for region in op.regions]
    ir.replace_op(op, ir.make_op(name, op.operands, op.types, attributes, blocks, op.node))


def _obstacles(op: ir.Op) -> Iterator[str]:
    is_refined = _refined_name(op) in refine.PATTERNS
    passes_values_on = op.name in ("stablehlo.composite", "stablehlo.return")
    if special := next((type_.special for type_ in _types(op) if type_.special), None):
        yield f"the type {special} has no lowering"
    elif op.name == "stablehlo.custom_call" and not is_refined:
        yield f"the target {op.get('call_target_name')!r} has no lowering"
    elif is_refined or passes_values_on:
        if op.name in ("stablehlo.scatter", "stablehlo.select_and_scatter"):
            own = [ir.type_of(x).quantization for x in (op.operands[0], op.blocks[-1].args[0])]
            if own[0] != own[1]:
                yield "its region has another quantized type than its operand"
    elif any(type_.quantization for type_ in _types(op)):
        yield "it has no lowering for quantized types"
    elif op.name.startswith("stablehlo.") and _is_open(op):
        yield ""
