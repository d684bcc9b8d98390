"""Reads the ops of MLIR's own dialects that stand among those of a model, in their usual syntax."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects.builtin import IndexType, i1
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import Parser

from tflower_compiler.ir import variables
from tflower_compiler.ir.attributes import Literal, Symbol
from tflower_compiler.ir.operations import Op, op_class
from tflower_compiler.ir.types import ELEMENT_NAMES, Type


def _constant(parser: Parser, name: str) -> Op:
    attributes = parser.parse_optional_attr_dict()
    value = attributes["value"] = parser.parse_attribute()
    held = getattr(value, "data", value)
    type_: Any = Type.of(held) if isinstance(held, np.ndarray) else getattr(held, "type", None)
    if type_ is None:
        parser.raise_error(f"{name} must hold a tensor or a number")
    return op_class(name)(result_types=[type_], attributes=attributes)


def _conversion(parser: Parser, name: str) -> Op:
    """`%x : type to type`, or with an arrow."""
    operand = parser.parse_unresolved_operand()
    attributes = parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    value = parser.resolve_operand(operand, parser.parse_type())
    if not parser.parse_optional_punctuation("->"):
        parser.parse_keyword("to")
    types = [parser.parse_type()]
    # Of these ops only this one has its attributes last.
    if name == "builtin.unrealized_conversion_cast":
        attributes |= parser.parse_optional_attr_dict()
    return op_class(name)([value], types, attributes)


def _global(parser: Parser, name: str) -> Op:
    """`private mutable @name(value) : type`."""
    attributes: dict[str, Attribute] = {}
    if visibility := parser.parse_optional_visibility_keyword():
        attributes["sym_visibility"] = visibility
    if parser.parse_optional_keyword("mutable"):
        attributes["is_mutable"] = Literal(None)
    attributes["sym_name"] = parser.parse_symbol_name()
    if parser.parse_optional_punctuation("("):
        attributes["value"] = parser.parse_attribute()
        parser.parse_punctuation(")")
    parser.parse_punctuation(":")
    attributes["type"] = parser.parse_type()
    return op_class(name)(attributes=attributes | parser.parse_optional_attr_dict())


def _access(parser: Parser, name: str) -> Op:
    """`@name : type` for a load, and `@name = %value : type` for a store."""
    attributes = {"global": Literal(Symbol(parser.parse_symbol_name().data))}
    stored = None
    if name == variables.STORE:
        parser.parse_punctuation("=")
        stored = parser.parse_unresolved_operand()
    parser.parse_punctuation(":")
    type_ = parser.parse_type()
    if stored is None:
        return op_class(name)([], [type_], attributes)
    return op_class(name)([parser.resolve_operand(stored, type_)], [], attributes)


def _extract(parser: Parser, name: str) -> Op:
    """`%x[%i, %j] : type`."""
    operand = parser.parse_unresolved_operand()
    indices = parser.parse_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: parser.parse_operand(IndexType())
    )
    parser.parse_punctuation(":")
    type_ = parser.parse_type()
    if not isinstance(type_, Type) or type_.dtype not in ELEMENT_NAMES:
        parser.raise_error(f"{name} needs a tensor")
    element: Any = type(parser)(parser.ctx, ELEMENT_NAMES[type_.dtype]).parse_type()
    return op_class(name)([parser.resolve_operand(operand, type_), *indices], [element])


def _jump(parser: Parser, name: str) -> Op:
    """`^block(%x, %y : type, type)`, or a condition and two of those."""
    operands: list[SSAValue] = []
    successors = []
    if name == "cf.cond_br":
        operands.append(parser.parse_operand(i1))
    for _ in range(1 + len(operands)):
        parser.parse_optional_punctuation(",")
        successors.append(parser.parse_successor())
        if parser.parse_optional_punctuation("("):
            listed = functools.partial(parser.parse_comma_separated_list, parser.Delimiter.NONE)
            names = listed(parser.parse_unresolved_operand)
            parser.parse_punctuation(":")
            operands += parser.resolve_operands(names, listed(parser.parse_type), parser.pos)
            parser.parse_punctuation(")")
    return op_class(name).create(operands=operands, successors=successors)


PARSERS: dict[str, Callable[[Parser, str], Op]] = {
    "arith.constant": _constant,
    "arith.index_cast": _conversion,
    "builtin.unrealized_conversion_cast": _conversion,
    "cf.br": _jump,
    "cf.cond_br": _jump,
    "quant.dcast": _conversion,
    "quant.qcast": _conversion,
    "quant.scast": _conversion,
    "shape.shape_of": _conversion,
    "tensor.cast": _conversion,
    "tensor.extract": _extract,
    variables.DECLARE: _global,
    variables.LOAD: _access,
    variables.STORE: _access,
}
"""Each reads what follows the op's name."""
