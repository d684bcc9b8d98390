"""Reads StableHLO and CHLO ops in their own syntax, which JAX and TensorFlow's XLA bridge print.

Most ops list their operands, then `keyword = value` for each attribute, then their types. The
operands are defined by then, so only the types of the results are used.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.parser import Parser, UnresolvedOperand

from tflower_compiler.ir.attributes import Case, Dense, Elided, Int32s, Literal
from tflower_compiler.ir.operations import Op, make_op, op_class, type_of
from tflower_compiler.ir.types import Type

_ATTRIBUTE_NAMES = {
    "broadcast": {"sizes": "broadcast_sizes"},
    "broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "concatenate": {"dim": "dimension"},
    "convolution": {
        "stride": "window_strides",
        "pad": "padding",
        "lhs_dilate": "lhs_dilation",
        "rhs_dilate": "rhs_dilation",
        "reverse": "window_reversal",
    },
    "dynamic_broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "dynamic_iota": {"dim": "iota_dimension"},
    "dynamic_slice": {"sizes": "slice_sizes"},
    "einsum": {"config": "einsum_config"},
    "fft": {"type": "fft_type", "length": "fft_length"},
    "get_dimension_size": {"dim": "dimension"},
    "iota": {"dim": "iota_dimension"},
    "pad": {"low": "edge_padding_low", "high": "edge_padding_high", "interior": "interior_padding"},
    "reverse": {"dims": "dimensions"},
    "rng": {"distribution": "rng_distribution"},
    "rng_bit_generator": {"algorithm": "rng_algorithm"},
    "set_dimension_size": {"dim": "dimension"},
    "transpose": {"dims": "permutation"},
    "unary_einsum": {"config": "einsum_config"},
}
"""For each op, the attributes that its keywords stand for, where their names differ."""

_Attributes = dict[str, Any]


def parse_op(parser: Parser, name: str) -> Op:
    """Reads what follows the op's name."""
    kind = name.partition(".")[2]
    if kind == "while":
        return _while(parser)
    if kind == "reduce":
        return _reduce(parser)
    if kind == "scan":
        return _scan(parser)
    if kind == "constant" and parser.parse_optional_punctuation("("):
        # A quantized constant has another type than its value.
        parser.parse_punctuation(")")
        attributes = parser.parse_optional_properties_dict() | parser.parse_optional_attr_dict()
        return _op(name, [], _result_types(parser), attributes)
    if kind == "constant":
        attributes = parser.parse_optional_attr_dict()
        value = parser.parse_attribute()
        tensor = getattr(value, "data", None)
        if not isinstance(tensor, np.ndarray | Dense | Elided):
            parser.raise_error(f"{name} must hold a tensor")
        type_ = Type.of(tensor) if isinstance(tensor, np.ndarray) else tensor.type
        return _op(name, [], [type_], attributes | {"value": value})
    operands, attributes = _arguments(parser, kind)
    attributes |= parser.parse_optional_attr_dict()
    types = _result_types(parser)
    if kind == "return":
        types = []
    elif kind == "select":
        types = types[-1:]
    return _op(name, operands, types, attributes)


def _op(
    name: str, operands: list[SSAValue], types: list[Any], attributes: _Attributes, *regions: Region
) -> Op:
    wrapped = {
        key: value if isinstance(value, Attribute) else Literal(value)
        for key, value in attributes.items()
    }
    return op_class(name)(
        operands=operands, result_types=types, attributes=wrapped, regions=regions
    )


def _defined(parser: Parser, operand: UnresolvedOperand) -> SSAValue:
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error("this value is not defined yet", operand.span)
    return values[operand.index]


def _operand(parser: Parser) -> SSAValue:
    return _defined(parser, parser.parse_unresolved_operand())


def _listed(parser: Parser, parse_item: Callable[[], Any]) -> list[Any]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parse_item)


def _result_types(parser: Parser) -> list[Any]:
    """From `: (operands) -> results`, `: operands -> results`, or `: results`."""
    if not parser.parse_optional_punctuation(":"):
        return []
    types = _listed(parser, parser.parse_type)
    if isinstance(types[0], FunctionType):
        return list(types[0].outputs)
    if not parser.parse_optional_punctuation("->"):
        return types
    results = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return results or [parser.parse_type()]


def _arguments(parser: Parser, kind: str) -> tuple[list[SSAValue], _Attributes]:
    """All that stands between the op's name and its dictionary of other attributes."""
    operands: list[SSAValue] = []
    attributes: _Attributes = {}
    if kind == "custom_call":
        attributes["call_target_name"] = parser.parse_symbol_name()
    elif kind == "composite":
        attributes["name"] = parser.parse_str_literal()

    def read_items() -> None:
        while True:
            if (operand := parser.parse_optional_unresolved_operand()) is not None:
                operands.append(_defined(parser, operand))
            elif (word := parser.parse_optional_identifier()) is None:
                return
            elif parser.parse_optional_punctuation("="):
                attributes.update(_keyword(parser, kind, word))
            elif operands:
                attributes["compare_type"] = Case("stablehlo.comparison_type", word, True)
            else:
                attributes["comparison_direction"] = Case(
                    "stablehlo.comparison_direction", word, True
                )
            if not parser.parse_optional_punctuation(","):
                return

    is_enclosed = parser.parse_optional_punctuation("(")
    if is_enclosed:
        read_items()
        parser.parse_punctuation(")")
    if not is_enclosed or kind == "convolution":
        read_items()
    if kind == "slice":
        attributes |= _ranges(parser)
    elif kind == "get_tuple_element":
        [attributes["index"]] = _value(parser)
    elif kind == "dot_general":
        roles = [key for key in attributes if key.endswith("_dimensions")]
        fields = [f"{role} = {list(attributes.pop(role))}" for role in roles]
        attributes["dot_dimension_numbers"] = _generic(
            parser, f"#stablehlo.dot<{', '.join(fields)}>"
        )
    return operands, attributes


def _generic(parser: Parser, text: str) -> Attribute:
    """The attribute that the generic syntax writes as `text`."""
    return type(parser)(parser.ctx, text).parse_attribute()


def _value(parser: Parser) -> Any:
    """A number, a truth value, a word, or a tuple of values."""
    items = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: _value(parser)
    )
    if items is not None:
        return tuple(items)
    number = parser.parse_optional_integer(allow_boolean=False)
    if number is not None:
        return number
    word = parser.parse_identifier()
    return {"true": True, "false": False}.get(word, word)


def _fields(parser: Parser, delimiter: Any, parse_value: Callable[[str], Any]) -> list[Any]:
    def field() -> Any:
        keyword = parser.parse_identifier()
        parser.parse_punctuation("=")
        return parse_value(keyword)

    return parser.parse_comma_separated_list(delimiter, field)


def _keyword(parser: Parser, kind: str, keyword: str) -> _Attributes:
    """The attributes that the value after `keyword =` gives."""
    if keyword == "window":
        fields = _fields(parser, parser.Delimiter.BRACES, lambda key: _keyword(parser, kind, key))
        return {name: value for found in fields for name, value in found.items()}
    if (kind, keyword) == ("dot_general", "algorithm"):
        # It only allows a lower precision than that of the operands.
        _fields(parser, parser.Delimiter.ANGLE, lambda _: parser.parse_attribute())
        return {}
    name = _ATTRIBUTE_NAMES.get(kind, {}).get(keyword, keyword)
    if (text := parser.parse_optional_str_literal()) is not None:
        return {name: text}
    value = _value(parser)
    match name:
        case "batching_dims" | "contracting_dims":
            parser.parse_keyword("x")
            role = name.removesuffix("_dims")
            return {f"lhs_{role}_dimensions": value, f"rhs_{role}_dimensions": _value(parser)}
        case "dim_numbers":
            layouts = [value]
            for separator in ("x", "->"):
                parser.parse_characters(separator)
                layouts.append(_value(parser))
            text = "[{}]x[{}]->[{}]".format(*(", ".join(map(str, axes)) for axes in layouts))
            return {"dimension_numbers": _generic(parser, f"#stablehlo.conv<{text}>")}
        case "precision":
            return {"precision_config": [Case("stablehlo.precision", word, True) for word in value]}
        case "format" if widths := re.fullmatch(r"e(\d+)m(\d+)", str(value)):
            return dict(zip(("exponent_bits", "mantissa_bits"), map(np.int32, widths.groups())))
        case "padding":
            return {name: np.array(value, np.int64).reshape(-1, 2)}
        case "window_reversal":
            return {name: tuple(map(bool, value))}
    return {name: Case(f"stablehlo.{name}", value, True) if isinstance(value, str) else value}


def _ranges(parser: Parser) -> _Attributes:
    """`[start:limit, start:limit:stride]`."""

    def one_range() -> list[int]:
        numbers = [parser.parse_integer()]
        while parser.parse_optional_punctuation(":"):
            numbers.append(parser.parse_integer())
        if len(numbers) not in (2, 3):
            parser.raise_error("a range is start:limit, or start:limit:stride")
        return [*numbers, 1]

    ranges = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, one_range)
    names = "start_indices", "limit_indices", "strides"
    return {name: tuple(numbers[n] for numbers in ranges) for n, name in enumerate(names)}


def _while(parser: Parser) -> Op:
    def binding() -> tuple[Parser.UnresolvedArgument, SSAValue]:
        argument = parser.parse_argument(expect_type=False)
        parser.parse_punctuation("=")
        return argument, _operand(parser)

    pairs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, binding)
    types = _result_types(parser)
    has_attributes = parser.parse_optional_keyword("attributes")
    attributes = parser.parse_optional_attr_dict() if has_attributes else {}
    arguments = [name.resolve(type_) for (name, _), type_ in zip(pairs, types, strict=True)]
    regions = []
    for keyword in ("cond", "do"):
        parser.parse_keyword(keyword)
        regions.append(parser.parse_region(arguments))
    return _op("stablehlo.while", [operand for _, operand in pairs], types, attributes, *regions)


def _scan(parser: Parser) -> Op:
    def operands() -> list[SSAValue]:
        return parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: _operand(parser))

    inputs = operands()
    initial = operands() if parser.parse_optional_keyword("inits") else []
    parser.parse_keyword("dimension")
    parser.parse_punctuation("=")
    attributes = {"dimension": _value(parser)}
    if parser.parse_optional_keyword("attributes"):
        attributes |= parser.parse_optional_attr_dict()
    region, types = parser.parse_region(), _result_types(parser)
    attributes["operandSegmentSizes"] = Int32s([len(inputs), len(initial)])
    attributes["resultSegmentSizes"] = Int32s([len(types) - len(initial), len(initial)])
    return _op("chlo.scan", [*inputs, *initial], types, attributes, region)


def _reduce(parser: Parser) -> Op:
    """The region is one op that it `applies`, or a `reducer` with two arguments for each input."""

    def input_and_initial() -> tuple[SSAValue, SSAValue]:
        with parser.in_parens():
            operand = _operand(parser)
            parser.parse_keyword("init")
            parser.parse_punctuation(":")
            return operand, _operand(parser)

    def argument() -> Parser.Argument:
        parsed = parser.parse_argument()
        parser.parse_optional_location()
        return parsed

    inputs, initial = zip(*_listed(parser, input_and_initial))
    applied = parser.parse_optional_keyword("applies") and parser.parse_identifier()
    for word in ("across", "dimensions", "="):
        parser.parse_characters(word)
    attributes = {"dimensions": _value(parser)} | parser.parse_optional_attr_dict()
    types = _result_types(parser)
    if applied:
        scalar = type_of(initial[0])
        block = Block(arg_types=[scalar, scalar])
        combined = make_op(applied, block.args, [scalar])
        block.add_ops([combined, make_op("stablehlo.return", combined.results)])
        region = Region(block)
    else:
        parser.parse_keyword("reducer")
        pairs = [
            parser.parse_comma_separated_list(parser.Delimiter.PAREN, argument) for _ in inputs
        ]
        region = parser.parse_region([item for side in zip(*pairs) for item in side])
    return _op("stablehlo.reduce", [*inputs, *initial], types, attributes, region)
