"""Reads the ops of MLIR's own dialects that stand among those of a model, in their usual syntax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects.builtin import FunctionType, IndexType, i1
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import Parser

from tflower_compiler.ir import variables
from tflower_compiler.ir.attributes import Literal, Symbol
from tflower_compiler.ir.definitions import PREDICATES
from tflower_compiler.ir.operations import Op, op_class
from tflower_compiler.ir.types import ELEMENT_NAMES, Type

_ARITHMETIC = """
    addf addi andi ceildivsi ceildivui cmpf cmpi divf divsi divui floordivsi maximumf maxnumf maxsi
    maxui minimumf minnumf minsi minui mulf muli negf ori remf remsi remui select shli shrsi shrui
    subf subi xori
"""
_CASTS = (
    "bitcast extf extsi extui fptosi fptoui index_cast index_castui sitofp truncf trunci uitofp"
)


def _listed(parser: Parser, parse_item: Callable[[], Any]) -> list[Any]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parse_item)


def _attributes(parser: Parser) -> dict[str, Attribute]:
    """Reads up to the types. The flags before the attributes only allow a compiler to do less."""
    while parser.parse_optional_keyword_in({"exact", "fastmath", "nneg", "overflow"}):
        parser.parse_optional_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_identifier)
    attributes = parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    return attributes


def _element_type(parser: Parser, type_: Any, name: str) -> Any:
    if not isinstance(type_, Type) or type_.dtype not in ELEMENT_NAMES:
        parser.raise_error(f"{name} needs a tensor")
    return type(parser)(parser.ctx, type_.special or ELEMENT_NAMES[type_.dtype]).parse_type()


def _arithmetic(parser: Parser, name: str) -> Op:
    """`%x, %y : type`. A comparison starts with its predicate, and `select` with its condition."""
    attributes: dict[str, Attribute] = {}
    if name in PREDICATES:
        if (predicate := parser.parse_identifier()) not in PREDICATES[name]:
            parser.raise_error(f"{name} has no predicate {predicate}")
        attributes["predicate"] = Literal(PREDICATES[name].index(predicate))
        parser.parse_punctuation(",")
    operands = _listed(parser, parser.parse_unresolved_operand)
    attributes |= _attributes(parser)
    *condition, type_ = _listed(parser, parser.parse_type)
    types = [type_] * len(operands)
    if name == "arith.select":
        types[:1] = condition or [i1]
    if name in PREDICATES:
        type_ = Type(type_.shape_if_ranked, bool) if isinstance(type_, Type) else i1
    return op_class(name)(parser.resolve_operands(operands, types, parser.pos), [type_], attributes)


def _call(parser: Parser, name: str) -> Op:
    """`@name(%x, %y) : (types) -> types`."""
    attributes: dict[str, Attribute] = {"callee": Literal(Symbol(parser.parse_symbol_name().data))}
    operands = parser.parse_op_args_list()
    attributes |= parser.parse_optional_properties_dict() | _attributes(parser)
    signature: FunctionType = parser.parse_function_type()
    values = parser.resolve_operands(operands, signature.inputs.data, parser.pos)
    results: Any = signature.outputs.data
    return op_class(name)(values, results, attributes)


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
    attributes = _attributes(parser)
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
    attributes, type_ = _attributes(parser), parser.parse_type()
    operands = [parser.resolve_operand(operand, type_), *indices]
    return op_class(name)(operands, [_element_type(parser, type_, name)], attributes)


def _from_elements(parser: Parser, name: str) -> Op:
    """`%x, %y : type`."""
    operands = parser.parse_optional_undelimited_comma_separated_list(
        parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
    )
    attributes, type_ = _attributes(parser), parser.parse_type()
    element = _element_type(parser, type_, name)
    values = [parser.resolve_operand(operand, element) for operand in operands or ()]
    return op_class(name)(values, [type_], attributes)


def _dimension(parser: Parser, name: str) -> Op:
    """`%x, %axis : type`."""
    attributes = parser.parse_optional_attr_dict()
    operands = _listed(parser, parser.parse_unresolved_operand)
    parser.parse_punctuation(":")
    index: Any = IndexType()
    values = parser.resolve_operands(operands, [parser.parse_type(), index], parser.pos)
    return op_class(name)(values, [index], attributes)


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
            names = _listed(parser, parser.parse_unresolved_operand)
            parser.parse_punctuation(":")
            types = _listed(parser, parser.parse_type)
            operands += parser.resolve_operands(names, types, parser.pos)
            parser.parse_punctuation(")")
    return op_class(name).create(operands=operands, successors=successors)


PARSERS: dict[str, Callable[[Parser, str], Op]] = {
    **{f"arith.{name}": _arithmetic for name in _ARITHMETIC.split()},
    **{f"arith.{name}": _conversion for name in _CASTS.split()},
    "arith.constant": _constant,
    "builtin.unrealized_conversion_cast": _conversion,
    "cf.br": _jump,
    "cf.cond_br": _jump,
    "func.call": _call,
    "quant.dcast": _conversion,
    "quant.qcast": _conversion,
    "quant.scast": _conversion,
    "shape.shape_of": _conversion,
    "tensor.cast": _conversion,
    "tensor.dim": _dimension,
    "tensor.extract": _extract,
    "tensor.from_elements": _from_elements,
    variables.DECLARE: _global,
    variables.LOAD: _access,
    variables.STORE: _access,
}
"""Each reads what follows the op's name."""
