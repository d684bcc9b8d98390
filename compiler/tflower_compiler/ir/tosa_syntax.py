"""Reads TOSA ops in their own syntax, which MLIR's tools print unless told otherwise.

Newer tools write `axis(0) nan_mode<IGNORE>`, and older ones `{axis = 0 : i32, nan_mode = IGNORE}`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Region
from xdsl.parser import Parser, UnresolvedOperand

from tflower_compiler.ir.attributes import Case, Dense, Literal
from tflower_compiler.ir.operations import Op, op_class
from tflower_compiler.ir.types import Type

_ENUMERATIONS = {
    "mode": "tosa.resize_mode",
    "nan_mode": "tosa.nan_mode",
    "rounding_mode": "tosa.rounding_mode",
}
_VARIABLE_OPS = ("tosa.variable", "tosa.variable_read", "tosa.variable_write")


def with_enumerations(name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes of the op `name`. The first tools for TOSA 1.0 wrote a case as a string."""
    keys = _ENUMERATIONS.keys() & attributes.keys() if name.startswith("tosa.") else ()
    strings = {key: attributes[key] for key in keys if isinstance(attributes[key], str)}
    return attributes | {key: Case(_ENUMERATIONS[key], text) for key, text in strings.items()}


def parse_op(parser: Parser, name: str) -> Op:
    """Reads what follows the op's name."""
    if name in _VARIABLE_OPS:
        return _variable_op(parser, name)
    if name == "tosa.while_loop":
        return _while_loop(parser)
    if name == "tosa.cond_if":
        return _cond_if(parser)
    operands = _operands(parser)
    attributes = _keyword_attributes(parser) | _dictionary(parser)
    if name == "tosa.yield":
        types = []
        if parser.parse_optional_punctuation(":") and operands:
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return _op(parser, name, operands, types, [], attributes)
    parser.parse_punctuation(":")
    signature = parser.parse_function_type()
    return _op(parser, name, operands, signature.inputs.data, signature.outputs.data, attributes)


def _op(
    parser: Parser,
    name: str,
    operands: Sequence[UnresolvedOperand],
    operand_types: Sequence[Attribute],
    result_types: Sequence[Attribute],
    attributes: dict[str, Attribute],
    regions: Sequence[Region] = (),
) -> Op:
    return op_class(name)(
        operands=parser.resolve_operands(operands, operand_types, parser.pos),
        result_types=result_types,
        attributes=attributes,
        regions=regions,
    )


def _operands(parser: Parser) -> list[UnresolvedOperand]:
    found = parser.parse_optional_undelimited_comma_separated_list(
        parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
    )
    return found or []


def _keyword_attributes(parser: Parser) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {}
    while key := parser.parse_optional_identifier():
        if parser.parse_optional_punctuation("<"):
            attributes[key] = Literal(parser.parse_identifier())
            parser.parse_punctuation(">")
            continue
        parser.parse_punctuation("(")
        sizes = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, parser.parse_integer
        )
        if sizes is not None:
            attributes[key] = Literal(tuple(sizes))
        elif key == "axis":
            attributes[key] = Literal(np.int32(parser.parse_integer()))
        else:
            attributes[key] = parser.parse_attribute()
        parser.parse_punctuation(")")
    return attributes


def _dictionary(parser: Parser) -> dict[str, Attribute]:
    def entry() -> tuple[str, Attribute]:
        key = parser.parse_identifier_or_str_literal()
        if not parser.parse_optional_punctuation("="):
            return key, Literal(None)
        case = parser.parse_optional_identifier() if key in _ENUMERATIONS else None
        return key, Literal(case) if case else parser.parse_attribute()

    return dict(parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry) or ())


def _bindings(parser: Parser) -> tuple[list[Parser.UnresolvedArgument], list[UnresolvedOperand]]:
    """`(%argument = %operand, ...)`, or nothing."""

    def binding() -> tuple[Parser.UnresolvedArgument, UnresolvedOperand]:
        argument = parser.parse_argument(expect_type=False)
        parser.parse_punctuation("=")
        return argument, parser.parse_unresolved_operand()

    pairs = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, binding) or []
    return [argument for argument, _ in pairs], [operand for _, operand in pairs]


def _while_loop(parser: Parser) -> Op:
    arguments, operands = _bindings(parser)
    parser.parse_punctuation(":")
    signature = parser.parse_function_type()
    types, results = signature.inputs.data, signature.outputs.data
    condition = parser.parse_region([name.resolve(type_) for name, type_ in zip(arguments, types)])
    parser.parse_keyword("do")
    regions = [condition, parser.parse_region()]
    return _op(parser, "tosa.while_loop", operands, types, results, {}, regions)


def _cond_if(parser: Parser) -> Op:
    """The branches name their arguments again, so the names in the bindings are not used."""
    operands = [parser.parse_unresolved_operand(), *_bindings(parser)[1]]
    types = [parser.parse_type() if parser.parse_optional_punctuation(":") else Type((), bool)]
    types += (
        parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type) or ()
    )
    parser.parse_punctuation("->")
    listed = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    results = [parser.parse_type()] if listed is None else listed
    if_true = parser.parse_region()
    parser.parse_keyword("else")
    regions = [if_true, parser.parse_region()]
    return _op(parser, "tosa.cond_if", operands, types, results, {}, regions)


def _variable_op(parser: Parser, name: str) -> Op:
    symbol = Literal(parser.parse_symbol_name().data)
    if name == "tosa.variable":
        return _op(parser, name, [], [], [], {"sym_name": symbol, **_declaration(parser)})
    operands = _operands(parser) if parser.parse_optional_punctuation(",") else []
    parser.parse_punctuation(":")
    types = [parser.parse_type()]
    operand_types, results = (types, []) if name == "tosa.variable_write" else ([], types)
    return _op(parser, name, operands, operand_types, results, {"name": symbol})


def _declaration(parser: Parser) -> dict[str, Attribute]:
    """`= dense<...> : type`, or `: type`."""
    attributes: dict[str, Attribute] = {}
    if parser.parse_optional_punctuation("="):
        initial = attributes["initial_value"] = parser.parse_attribute()
        array = getattr(initial, "data", None)
        type_: Any = Type.of(array) if isinstance(array, np.ndarray) else None
    else:
        parser.parse_punctuation(":")
        type_ = parser.parse_type()
    if not isinstance(type_, Type) or not type_.is_static:
        parser.raise_error("a variable needs a tensor type with a static shape")
    sizes = Dense(np.array(type_.shape, np.int64), Type.of_special("index", [len(type_.shape)]))
    return attributes | {"var_shape": Literal(sizes), "type": Literal(type_.dtype)}
