"""Modules as plain data: the IR of a `.tflower` file, and the key of cached code.

Unlike MLIR text, this keeps each attribute's Python type, and leaves arrays where they are.
docs/file_format.md specifies it.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr import size_scopes
from tflower_compiler.frontend import Port
from tflower_compiler.ir.attributes import attribute_text
from tflower_runtime import elements
from tflower_runtime.encoding import Tagged

Record = dict[str, Any]

_PLAIN = int | float | str | bytes | np.ndarray | np.generic | np.dtype | None


def type_record(type_: ir.Type) -> Record:
    shape = list(map(_attribute_record, type_.shape)) if type_.is_ranked else None
    record: Record = {"dtype": elements.name_of(type_.dtype), "shape": shape}
    if quantization := type_.quantization:
        record["quantization"] = {
            "scales": np.array(quantization.scales, np.float64),
            "zero_points": np.array(quantization.zero_points, np.int64),
            "axis": quantization.axis,
            "limits": quantization.limits and list(quantization.limits),
            "expressed": elements.name_of(quantization.expressed),
        }
    if type_.special:
        record["special"] = type_.special
    return record


def type_from(record: Mapping[str, Any]) -> ir.Type:
    quantization = None
    if stored := record.get("quantization"):
        scales, zero_points = stored["scales"].tolist(), stored["zero_points"].tolist()
        quantization = ir.Quantization(
            tuple(scales),
            tuple(zero_points),
            stored["axis"],
            tuple(stored["limits"]) if stored.get("limits") else None,
            elements.BY_NAME[stored.get("expressed", "float32")],
        )
    dtype = elements.BY_NAME[record["dtype"]]
    return ir.Type(record["shape"], dtype, quantization, record.get("special"))


def port_record(port: Port) -> Record:
    recorded = None if port.recorded_shape is None else list(port.recorded_shape)
    record = {"name": port.name, "type": type_record(port.type), "recorded_shape": recorded}
    return record | {"resizable": True} if port.is_resizable else record


def port_from(record: Mapping[str, Any]) -> Port:
    recorded = None if record["recorded_shape"] is None else tuple(record["recorded_shape"])
    return Port(record["name"], type_from(record["type"]), recorded, "resizable" in record)


def module_record(module: ir.Module, names_weights: bool = False) -> Record:
    """With `names_weights` it serves only as a key: large constants give way to their names."""
    writer = _Writer(names_weights)
    members = [writer.member(op) for op in module.ops]
    return {
        "types": list(map(_attribute_record, writer.types)),
        "attributes": _attribute_record(ir.attributes_of(module)),
        "members": members,
    }


def assumptions(function: ir.Function) -> list[str]:
    """For a key: what has been assumed of the symbolic sizes of `function`, but not their hints."""
    scope = ir.scope_of(function) or size_scopes.Scope()
    ranges = (f"{symbol.low} <= {symbol} <= {symbol.high}" for symbol in scope.symbols)
    return [*ranges, *sorted(map(str, scope.guards))]


def module_from(record: Mapping[str, Any]) -> ir.Module:
    reader = _Reader(list(map(_attribute_from, record["types"])))
    module = ir.make_module(map(reader.member, record["members"]))
    for name, value in _attribute_from(record["attributes"]).items():
        ir.set_attribute(module, name, value)
    return module


class _Writer:
    """Numbers types and values in the order in which they appear."""

    def __init__(self, names_weights: bool) -> None:
        self._names_weights = names_weights
        self.types: dict[Any, int] = {}
        self._values: dict[ir.SSAValue, int] = {}

    def member(self, op: Any) -> Record:
        if not isinstance(op, ir.Function):
            return self._op(op)
        return {
            "function": op.sym_name,
            "is_public": ir.is_public(op),
            "attributes": _attribute_record(ir.attributes_of(op)),
            "body": self._block(op.body.block),
        }

    def _op(self, op: Any) -> Record:
        attributes = op.attribute_values
        if self._names_weights:
            attributes = {key: _named(value) for key, value in attributes.items()}
        return {
            "name": op.name,
            "node": op.node,
            "operands": [self._values[operand] for operand in op.operands],
            "attributes": _attribute_record(attributes),
            "regions": list(map(self._block, op.blocks)),
            "results": list(map(self._define, op.results)),
        }

    def _block(self, block: ir.Block) -> Record:
        arguments = list(map(self._define, block.args))
        return {"arguments": arguments, "ops": list(map(self._op, block.ops))}

    def _define(self, value: ir.SSAValue) -> int:
        """Numbers `value`, and returns the number of its type."""
        self._values[value] = len(self._values)
        return self.types.setdefault(value.type, len(self.types))


class _Reader:
    def __init__(self, types: list[ir.Type]) -> None:
        self._types = types
        self._values: list[ir.SSAValue] = []

    def member(self, record: Mapping[str, Any]) -> ir.Op | ir.Function:
        if "function" not in record:
            return self._op(record)
        body, attributes = self._block(record["body"]), _attribute_from(record["attributes"])
        return ir.make_function(record["function"], body, attributes, record["is_public"])

    def _op(self, record: Mapping[str, Any]) -> ir.Op:
        op = ir.make_op(
            record["name"],
            [self._values[number] for number in record["operands"]],
            [self._types[number] for number in record["results"]],
            _attribute_from(record["attributes"]),
            list(map(self._block, record["regions"])),
            record["node"],
        )
        self._values += op.results
        return op

    def _block(self, record: Mapping[str, Any]) -> ir.Block:
        block = ir.make_block([self._types[number] for number in record["arguments"]])
        self._values += block.args
        block.add_ops(map(self._op, record["ops"]))
        return block


def _named(value: Any) -> Any:
    if isinstance(value, np.ndarray) and ir.weights.is_weight(value):
        return {"weight": ir.weights.name_of(value), "type": ir.Type.of(value)}
    return value


def _attribute_record(value: Any) -> Any:
    match value:
        case ir.Symbol():
            return Tagged("symbol", str(value))
        case ir.Type():
            return Tagged("type", type_record(value))
        case ir.Dense():
            return Tagged("dense", [value.array, type_record(value.type)])
        case list():
            return list(map(_attribute_record, value))
        case tuple() if not isinstance(value, ir.Int32s):
            return tuple(map(_attribute_record, value))
        case dict():
            return {name: _attribute_record(item) for name, item in value.items()}
    return value if isinstance(value, _PLAIN) else Tagged("mlir", attribute_text(value))


def _attribute_from(value: Any) -> Any:
    match value:
        case Tagged("symbol", name):
            return ir.Symbol(name)
        case Tagged("type", record):
            return type_from(record)
        case Tagged("dense", [array, record]):
            return ir.Dense(array, type_from(record))
        case Tagged("mlir", text):
            return _parsed(text)
        case Tagged(tag):
            raise ValueError(f"an attribute has the unknown tag {tag!r}")
        case list() | tuple():
            return type(value)(map(_attribute_from, value))
        case dict():
            return {name: _attribute_from(item) for name, item in value.items()}
    return value


@functools.lru_cache
def _parsed(text: str) -> Any:
    holder = ir.parse_module(f'"tflower.attribute"() {{value = {text}}} : () -> ()', "an attribute")
    [op] = ir.declarations(holder)
    return op["value"]
