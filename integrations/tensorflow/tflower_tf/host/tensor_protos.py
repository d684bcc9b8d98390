"""Tensors to and from serialized TensorProto messages."""

from __future__ import annotations

import functools
import itertools
import math
import re
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_runtime.errors import InputError, UnsupportedError
from tflower_tf.host.registry import runs, scalar

_SMALLEST_SPLAT = 2**16
"""From this size on, one value that stands for all is not repeated in memory. A judgement."""
_VARINT = re.compile(rb"[\x80-\xff]{0,4}[\x00-\x7f]")
_FIELDS: dict[str, tuple[str, type]] = {
    "bfloat16": ("half_val", np.int32),
    "bool": ("bool_val", bool),
    "complex64": ("scomplex_val", np.float32),
    "complex128": ("dcomplex_val", np.float64),
    "float16": ("half_val", np.int32),
    "float32": ("float_val", np.float32),
    "float64": ("double_val", np.float64),
    "int64": ("int64_val", np.int64),
    "object": ("string_val", object),
    "uint32": ("uint32_val", np.uint32),
    "uint64": ("uint64_val", np.uint64),
}
"""The field of a TensorProto that lists values of each type, and its own type. Else `int_val`."""
_TYPE_NUMBERS = {
    "bfloat16": (14,),
    "bool": (10,),
    "complex64": (8,),
    "complex128": (18,),
    "float16": (19,),
    "float32": (1,),
    "float64": (2,),
    "int8": (6, 11),
    "int16": (5, 15),
    "int32": (3, 13),
    "int64": (9,),
    "object": (7,),
    "uint8": (4, 12),
    "uint16": (17, 16),
    "uint32": (22,),
    "uint64": (23,),
}
"""From TensorFlow's types.proto. A second number is that of the quantized type."""


@functools.cache
def _message_class() -> Any:
    """A class that parses a TensorProto, so that none of TensorFlow has to be imported.

    Its fields have the numbers of TensorFlow's tensor.proto and tensor_shape.proto.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tensor.proto", syntax="proto3")
    file.message_type.add(name="Dim").field.add(name="size", number=1, type=field.TYPE_INT64)
    shape = file.message_type.add(name="Shape")
    shape.field.add(name="dim", number=2, type_name="Dim", label=field.LABEL_REPEATED)
    tensor = file.message_type.add(name="Tensor")
    tensor.field.add(name="dtype", number=1, type=field.TYPE_INT32)
    tensor.field.add(name="tensor_shape", number=2, type_name="Shape")
    tensor.field.add(name="tensor_content", number=4, type=field.TYPE_BYTES)
    for name, number, element in [
        ("float", 5, field.TYPE_FLOAT),
        ("double", 6, field.TYPE_DOUBLE),
        ("int", 7, field.TYPE_INT32),
        ("string", 8, field.TYPE_BYTES),
        ("scomplex", 9, field.TYPE_FLOAT),
        ("int64", 10, field.TYPE_INT64),
        ("bool", 11, field.TYPE_BOOL),
        ("dcomplex", 12, field.TYPE_DOUBLE),
        ("half", 13, field.TYPE_INT32),
        ("uint32", 16, field.TYPE_UINT32),
        ("uint64", 17, field.TYPE_UINT64),
    ]:
        tensor.field.add(name=f"{name}_val", number=number, type=element, label="LABEL_REPEATED")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Tensor"))


def array_of(proto: Any, dtype: np.dtype) -> np.ndarray:
    """As TensorFlow's runtime reads it, which accepts more than `tf.make_ndarray` does."""
    shape = tuple(dim.size for dim in proto.tensor_shape.dim)
    size = math.prod(shape)
    if size and (content := proto.tensor_content):
        if dtype == ir.STRING:
            return np.array(_packed_strings(content, size), ir.STRING).reshape(shape)
        return np.frombuffer(content, dtype).reshape(shape).copy()
    values = _listed_values(proto, dtype)[:size]
    # The last value stands for all that are missing, and zero does if there is none.
    zero = np.array([b"" if dtype == ir.STRING else 0], dtype)
    last = values[-1:] if values.size else zero
    if values.size <= 1 and size >= _SMALLEST_SPLAT:
        return np.broadcast_to(last, shape)
    return np.concatenate([values, last.repeat(size - values.size)]).reshape(shape)


def _listed_values(proto: Any, dtype: np.dtype) -> np.ndarray:
    field, stored = _FIELDS.get(dtype.name, ("int_val", np.int32))
    values: np.ndarray = np.fromiter(getattr(proto, field), stored)
    if field == "half_val":
        return values.astype(np.uint16).view(dtype)
    if dtype.kind == "c":
        return values[: values.size // 2 * 2].view(dtype)
    return values.astype(dtype, copy=False)


def _packed_strings(content: bytes, count: int) -> list[bytes]:
    """The lengths come first, as varints, and then the strings end to end."""
    varints = list(itertools.islice(_VARINT.finditer(content), count))
    lengths = (sum((byte & 0x7F) << 7 * n for n, byte in enumerate(found[0])) for found in varints)
    ends = list(itertools.accumulate(lengths, initial=sum(len(found[0]) for found in varints)))
    if len(varints) < count or ends[-1] != len(content):
        raise ValueError(f"its {len(content)} bytes do not hold {count} strings")
    return [content[start:end] for start, end in itertools.pairwise(ends)]


@runs("tf.ParseTensor")
def parse_tensor(serialized: np.ndarray, *, op: ir.Op) -> np.ndarray:
    from google.protobuf import message

    dtype = op.types[0].dtype
    try:
        proto = _message_class().FromString(scalar(serialized, "the serialized tensor"))
        if proto.dtype not in _TYPE_NUMBERS[dtype.name]:
            raise ValueError(f"its type has the number {proto.dtype}")
        shape = [dim.size for dim in proto.tensor_shape.dim]
        if min(shape, default=0) < 0:
            raise ValueError(f"it has the shape {shape}")
        ir.limits.check_shape(shape, "it")
        return array_of(proto, dtype)
    except (message.DecodeError, UnsupportedError, ValueError) as error:
        kind = "strings" if dtype == ir.STRING else dtype
        raise InputError(f"the string is not a serialized tensor of {kind}: {error}") from None


@runs("tf.SerializeTensor")
def serialize_tensor(x: np.ndarray) -> np.ndarray:
    contents = {"string_val": x.flat} if x.dtype == ir.STRING else {"tensor_content": x.tobytes()}
    shape = {"dim": [{"size": size} for size in x.shape]}
    proto = _message_class()(dtype=_TYPE_NUMBERS[x.dtype.name][0], tensor_shape=shape, **contents)
    return np.array(proto.SerializeToString(), ir.STRING)
