"""TensorFlow's types, tensors and attributes as those of the IR."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tflower_compiler import ir
from tflower_runtime.errors import InvalidModelError, UnsupportedError
from tflower_tf.lowerings.handles import RESOURCE, VARIANT

_SMALLEST_SPLAT = 2**16
"""From this size on, a value that stands for all is not repeated in memory."""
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


@functools.cache
def _unranked_type(dtype_number: int) -> ir.Type:
    try:
        dtype = tf.as_dtype(dtype_number).base_dtype
    except TypeError:
        raise InvalidModelError(f"{dtype_number} is not the number of a type") from None
    if dtype in (tf.resource, tf.variant):
        return RESOURCE if dtype == tf.resource else VARIANT
    numpy_dtype = np.dtype(dtype.as_numpy_dtype)
    type_ = ir.Type(None, numpy_dtype[0] if dtype.is_quantized else numpy_dtype)
    if type_.dtype not in ir.ELEMENT_NAMES:
        raise UnsupportedError(f"the type {dtype.name} is not supported")
    return type_


def dimensions(shape: Any) -> list[int] | None:
    return None if shape.unknown_rank else [max(dim.size, ir.UNKNOWN) for dim in shape.dim]


def tensor_type(dtype_number: int, shape: Any = None) -> ir.Type:
    """`shape` is a TensorShapeProto."""
    type_ = _unranked_type(dtype_number)
    return type_ if shape is None or type_.special else type_.with_shape(dimensions(shape))


def as_array(value: Any, type_: ir.Type) -> np.ndarray:
    """What TensorFlow gives for a tensor, as an array of the dtype that the IR uses."""
    return np.asarray(value, ir.STRING if type_.dtype == ir.STRING else None).view(type_.dtype)


def as_tensor(value: Any, dtype: Any) -> Any:
    """A caller's value for the reference, converted as a compiled module would convert it."""
    if dtype == tf.string or dtype.is_quantized:
        return tf.convert_to_tensor(value, dtype)
    return tf.convert_to_tensor(np.asarray(value).astype(dtype.as_numpy_dtype, copy=False))


def _tensor(proto: Any) -> np.ndarray | None:
    """As TensorFlow's runtime reads it, which accepts more than `tf.make_ndarray` does."""
    type_ = tensor_type(proto.dtype)
    if type_.special:
        return None
    shape = tuple(dim.size for dim in proto.tensor_shape.dim)
    size = math.prod(shape)
    if size and (content := proto.tensor_content):
        if type_.dtype == ir.STRING:
            return np.array(_packed_strings(content, size), ir.STRING).reshape(shape)
        return np.frombuffer(content, type_.dtype).reshape(shape).copy()
    values = _listed_values(proto, type_.dtype)[:size]
    # The last value stands for all that are missing, and zero does if there is none.
    zero = np.array([b"" if type_.dtype == ir.STRING else 0], type_.dtype)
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


def _element_type(dtype_number: int) -> np.dtype | ir.Type:
    type_ = tensor_type(dtype_number)
    return type_ if type_.special else type_.dtype


_ATTRIBUTE_READERS: dict[str, Callable[[Any], Any]] = {
    "i": int,
    "f": float,
    "b": bool,
    "s": lambda text: text.decode(errors="surrogateescape"),
    "type": _element_type,
    "shape": lambda shape: ir.Type(dimensions(shape), np.float32),
    "tensor": _tensor,
    "func": lambda function: ir.Symbol(function.name),
    "placeholder": str,
}


def attribute_value(proto: Any, declared_type: str) -> Any:
    kind = proto.WhichOneof("value")
    if kind in _ATTRIBUTE_READERS:
        return _ATTRIBUTE_READERS[kind](getattr(proto, kind))
    items = [
        _ATTRIBUTE_READERS[field.name](item)
        for field, values in proto.list.ListFields()
        for item in values
    ]
    return tuple(items) if declared_type == "list(int)" else items
