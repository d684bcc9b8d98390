"""Reads what TensorFlow's and LiteRT's tools print in a syntax of its own.

Few `tf` and `tfl` ops have one. Graphs come wrapped in ops that only order others, and those are
taken away: our ops run in the order of their block, which respects every control edge.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.parser import Parser
from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler.ir.attributes import Literal, Symbol
from tflower_compiler.ir.operations import Module, Op, make_op, op_class, terminator, walk
from tflower_compiler.ir.types import ELEMENTS, NONE, UNKNOWN, Type
from tflower_runtime.errors import InvalidModelError

CONTROL_TYPES = ("tf_executor.control", "tf_executor.token", "tfl.control")
"""The types of control edges, which are read as `none`."""

QUANTIZED_ELEMENTS = {
    **{f"!tf_type.qint{bits}": f"i{bits}" for bits in (8, 16, 32)},
    **{f"!tf_type.quint{bits}": f"ui{bits}" for bits in (8, 16)},
}
"""TensorFlow's quantized types have no scale, so they are the integers that they hold."""

_WRAPPERS = {
    "tf_executor.graph": "tf_executor.fetch",
    "tf_executor.island": "tf_executor.yield",
    "tfl.control_node": "tfl.yield",
}
"""Ops that run their one region once, and the op that ends it."""

_TRIGGER = "tf_executor.ControlTrigger"
_TERMINATORS = (*_WRAPPERS.values(), "tf.Yield")


def attribute_value(name: str, body: str) -> Any:
    """The attribute `#name<body>` as our readers of models spell it, or NotImplemented."""
    if name == "tfl.const_bytes":
        return bytes.fromhex(body.strip(': "').removeprefix("0x"))
    if name.startswith("tfl.") and name.endswith("_attr"):
        return body
    if name == "tf_type.shape":
        sizes = filter(None, re.sub(r"\s", "", body).split("x"))
        shape = None if body == "*" else [UNKNOWN if n == "?" else int(n) for n in sizes]
        return Type(shape, np.float32)
    if name == "tf_type.func" and (plain := re.fullmatch(r'@"?([^"\\]+?)"?\s*,\s*\{.*\}', body)):
        return Symbol(plain[1])
    return NotImplemented


def drop_descriptions(op: Operation) -> None:
    """The region of `tfl.lstm` is a note for upstream's quantizer, and most often empty."""
    if op.name == "tfl.lstm" and op.regions:
        op.detach_region(0).drop_all_references()


def note_elements(op: Operation, variant: str) -> None:
    """Upstream leaves `element_dtype` to the type of a new list, as in `variant<tensor<?xf32>>`."""
    found = re.search(r"<tensor<(?:(?:\d+|[?*])x)*(.*)>>$", variant)
    dtype = ELEMENTS.get(found[1]) if found else None
    if dtype is not None and op.name in ("tf.EmptyTensorList", "tf.TensorListReserve"):
        op.attributes.setdefault("element_dtype", Literal(dtype))


def with_stored_values(op: Operation, attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes of `op`. Upstream writes the value of a quantized `u8` constant as `i8`."""
    value, types = attributes.get("value"), op.result_types
    if op.name.startswith("tfl.") and isinstance(value, np.ndarray) and value.dtype.kind == "i":
        unsigned = np.dtype(f"u{value.itemsize}")
        if types and isinstance(types[0], Type) and types[0].dtype == unsigned:
            return attributes | {"value": value.view(unsigned)}
    return attributes


def parse_op(parser: Any, name: str) -> Operation:
    """Reads what follows the op's name."""
    if name in _WRAPPERS:
        return _wrapper(parser, name)
    if name.startswith("tf_executor.") and name not in _TERMINATORS:
        if name != _TRIGGER:
            parser.raise_error(f"{name} is not read from text: compile the GraphDef itself")
        _operands(parser)
        parser.parse_optional_attr_dict()
        return make_op(name, types=[NONE])
    if parser.is_at("("):
        return parser.parse_generic_syntax(name)
    operands = _operands(parser)
    attributes = parser.parse_optional_properties_dict() | parser.parse_optional_attr_dict()
    results: list[Attribute] = []
    if name in _TERMINATORS:
        types = _types(parser) if parser.parse_optional_punctuation(":") else []
    else:
        parser.parse_punctuation(":")
        if signature := parser.parse_optional_function_type():
            types, results = list(signature.inputs), list(signature.outputs)
        else:
            results = [parser.parse_type()]
            types = results * len(operands)
    values = parser.resolve_operands(operands, types, parser.pos)
    return op_class(name)(operands=values, result_types=results, attributes=attributes)


def _operands(parser: Parser) -> list[Any]:
    found = parser.parse_optional_undelimited_comma_separated_list(
        parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
    )
    return found or []


def _types(parser: Parser) -> list[Any]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)


def _wrapper(parser: Any, name: str) -> Op:
    """Its control operands, then a region, or a keyword and the one op that the region holds."""
    parser.parse_optional_comma_separated_list(
        parser.Delimiter.PAREN, parser.parse_unresolved_operand
    )
    if parser.parse_optional_keyword("wraps") or parser.parse_optional_keyword("controls"):
        block = Block([inner := parser.parse_operation()])
        block.add_op(make_op(_WRAPPERS[name], inner.results))
        region = Region(block)
    else:
        region = parser.parse_region()
        if not region.blocks:
            region.add_block(Block())
        if getattr(region.block.last_op, "name", None) != _WRAPPERS[name]:
            region.block.add_op(make_op(_WRAPPERS[name]))
    parser.parse_optional_attr_dict()
    types = list(terminator(region.block).operand_types)
    is_graph = name == "tf_executor.graph"
    types = [type_ for type_ in types if type_ != NONE] if is_graph else [*types, NONE]
    return op_class(name)(operands=[], result_types=types, regions=[region])


def unwrap(module: Module) -> None:
    """Puts the ops of graphs, islands and control nodes in the place of those."""
    ops = [op for op in walk(module) if op.name in _WRAPPERS or op.name == _TRIGGER]
    for op in ops:
        op.operands = []
    # A graph precedes its islands, so its `fetch` is gone when their control edges go.
    for op in ops:
        if op.name == _TRIGGER:
            _erase(op, op.results)
        else:
            _inline(op)


def _inline(op: Op) -> None:
    if len(op.regions) != 1 or op.blocks[0].args:
        raise InvalidModelError(f"{op.name} needs one region without arguments")
    end = terminator(op.blocks[0])
    if end.name != _WRAPPERS[op.name] or end.results or end.regions:
        raise InvalidModelError(f"the region of {op.name} must end with {_WRAPPERS[op.name]}")
    count = min(len(op.results), len(end.operands))
    for result, value in zip(op.results, end.operands, strict=False):
        result.replace_all_uses_with(value)
    Rewriter.erase_op(end)
    Rewriter.inline_block(op.blocks[0], InsertPoint.before(op))
    _erase(op, op.results[count:])


def _erase(op: Op, controls: Sequence[SSAValue]) -> None:
    for use in (use for control in controls for use in control.uses):
        raise InvalidModelError(f"{use.operation.name} cannot take a control edge of {op.name}")
    Rewriter.erase_op(op)
