"""Turns Flex ops back into the `tf` ops that they wrap, without TensorFlow.

The options of such an op are a FlexBuffer of two strings: the op's name and its NodeDef.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from flatbuffers import flexbuffers

from tflower_compiler import ir
from tflower_runtime.errors import InvalidModelError

PREFIX = "Flex"

_MESSAGES = {
    "Dimension": {1: "int64 size"},
    "Shape": {2: "repeated Dimension dim", 3: "bool unknown_rank"},
    "List": {
        2: "repeated bytes s",
        3: "repeated int64 i",
        4: "repeated float f",
        5: "repeated bool b",
        6: "repeated int32 type",
        7: "repeated Shape shape",
    },
    "Value": {
        1: "List list",
        2: "bytes s",
        3: "int64 i",
        4: "float f",
        5: "bool b",
        6: "int32 type",
        7: "Shape shape",
    },
    "Attribute": {1: "bytes key", 2: "Value value"},
    "Node": {1: "bytes name", 5: "repeated Attribute attr"},
}
"""The fields that we read, with the numbers of TensorFlow's node_def.proto and its imports."""

_DATA_TYPES = {
    1: np.float32,
    2: np.float64,
    3: np.int32,
    4: np.uint8,
    5: np.int16,
    6: np.int8,
    7: ir.STRING,
    8: np.complex64,
    9: np.int64,
    10: np.bool_,
    14: ml_dtypes.bfloat16,
    17: np.uint16,
    18: np.complex128,
    19: np.float16,
    22: np.uint32,
    23: np.uint64,
}

_READERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda text: text.decode(errors="surrogateescape"),
    "i": int,
    "f": float,
    "b": bool,
    "type": lambda number: np.dtype(_DATA_TYPES.get(number, ir.STRING)),
    "shape": lambda shape: ir.Type(
        None if shape.unknown_rank else [max(dim.size, ir.UNKNOWN) for dim in shape.dim], np.float32
    ),
}


def decode_flex_ops(module: ir.Module) -> None:
    for op in list(ir.walk(module)):
        if op.name == "tfl.custom" and op["custom_code"].startswith(PREFIX):
            name = f"tf.{op['custom_code'].removeprefix(PREFIX)}"
            decoded = ir.make_op(name, op.operands, op.types, _attributes(op), (), op.node)
            ir.verify_op(decoded)
            ir.replace_op(op, decoded)


@functools.cache
def _node_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="flex.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for number, text in fields.items():
            *repeated, kind, field_name = text.split()
            label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            field = declared.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type_name = kind
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Node"))


def _attributes(op: ir.Op) -> dict[str, Any]:
    from google.protobuf import message

    try:
        node = _node_class().FromString(
            flexbuffers.GetRoot(op["custom_option"]).AsVector[1].AsStringBytes
        )
    except (IndexError, KeyError, TypeError, ValueError, struct.error, message.DecodeError):
        raise InvalidModelError(
            f"the options of {op['custom_code']} at {op.node} do not hold a NodeDef"
        ) from None
    return {
        _READERS["s"](attribute.key): _value(field.name, value)
        for attribute in node.attr
        for field, value in attribute.value.ListFields()
        if not attribute.key.startswith(b"_")
    }


def _value(kind: str, value: Any) -> Any:
    if kind != "list":
        return _READERS[kind](value)
    items = [_READERS[field.name](item) for field, found in value.ListFields() for item in found]
    return tuple(items) if value.i or not items else items
