"""The types and the constant data of a file's tensors."""

from __future__ import annotations

import itertools
import math
from typing import Any

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflower_compiler import ir
from tflower_runtime.errors import InvalidModelError, UnsupportedError
from tflower_tflite.format.flatbuffer import File, integers
from tflower_tflite.format.operators import enumeration, text

ELEMENT_NAMES = enumeration(schema.TensorType)

DTYPES: dict[str, np.dtype] = {
    **{name: np.dtype(name.lower()) for name in ("BOOL", "COMPLEX64", "COMPLEX128")},
    **{f"FLOAT{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "BFLOAT16": np.dtype(ml_dtypes.bfloat16),
    "STRING": ir.STRING,
}

PACKED: dict[str, tuple[int, np.dtype]] = {
    "INT2": (2, np.dtype(np.int8)),
    "INT4": (4, np.dtype(np.int8)),
    "UINT4": (4, np.dtype(np.uint8)),
}
"""Elements that share a byte, lowest bits first: their width, and the type that we widen to."""

FLOAT8 = {"FLOAT8_E4M3FN": ml_dtypes.float8_e4m3fn, "FLOAT8_E5M2": ml_dtypes.float8_e5m2}
_HANDLES = {"RESOURCE": "!tf_type.resource", "VARIANT": "!tf_type.variant"}


def _described(tensor: Any) -> str:
    return f"the tensor {text(tensor.name)!r}"


def stored_shape(tensor: Any) -> ir.Shape:
    """The shape in the file, which has a size even for a dimension that may vary."""
    shape = tuple(integers(tensor.shape))
    if any(size < 0 for size in shape):
        raise InvalidModelError(f"{_described(tensor)} has the shape {list(shape)}")
    ir.limits.check_shape(shape, _described(tensor))
    return shape


def declared_shape(tensor: Any) -> ir.Shape:
    """The shape with its unknown dimensions."""
    shape, signature = integers(tensor.shape), integers(tensor.shapeSignature)
    return tuple(max(size, ir.UNKNOWN) for size in signature or shape)


def tensor_type(tensor: Any, shape: ir.Shape | None) -> ir.Type:
    element = ELEMENT_NAMES.get(tensor.type, f"type {tensor.type}")
    if element in _HANDLES:
        return ir.Type.of_special(_HANDLES[element])
    if element in PACKED:
        dtype = PACKED[element][1]
    elif element in FLOAT8:
        dtype = DTYPES["FLOAT16"]
    elif element in DTYPES:
        dtype = DTYPES[element]
    else:
        raise UnsupportedError(f"{_described(tensor)} has elements of {element}")
    type_ = ir.Type(shape, dtype, _quantization(tensor) if dtype.kind in "iu" else None)
    ir.verify_type(type_, _described(tensor))
    return type_


def _quantization(tensor: Any) -> ir.Quantization | None:
    parameters = tensor.quantization
    if parameters is None or parameters.scale is None or not np.any(parameters.scale):
        return None
    scales = tuple(parameters.scale.tolist())
    zero_points = tuple(integers(parameters.zeroPoint)) or (0,)
    if len(zero_points) == 1:
        zero_points *= len(scales)
    if len(scales) == 1:
        return ir.Quantization(scales, zero_points)
    # Old converters gave a bias the quantized dimension of its weights.
    axis = 0 if len(integers(tensor.shape)) == 1 else parameters.quantizedDimension
    return ir.Quantization(scales, zero_points, axis)


def constant_data(file: File, tensor: Any) -> np.ndarray | None:
    """The value of a constant tensor: a view of the file, unless it is packed or sparse."""
    raw = file.buffer(tensor.buffer)
    if raw.size == 0 and tensor.sparsity is None:
        return None
    shape = stored_shape(tensor)
    if tensor.sparsity is None:
        return _elements(tensor, raw, math.prod(shape)).reshape(shape)
    # Each entry of a dense level leads to a segment or to a value, of 2 bits at least.
    most = min(math.prod(max(size, 1) for size in shape), 4 * len(file.content))
    try:
        positions = _sparse_positions(tensor.sparsity, shape, most)
        values = _elements(tensor, raw, len(positions[0]))
        dense = np.zeros(shape, values.dtype)
        dense[positions] = values
    except (AttributeError, IndexError, TypeError, ValueError):
        raise InvalidModelError(
            f"the sparse tensor {text(tensor.name)!r} has indices that do not fit its shape"
        ) from None
    return dense


def expanded(values: np.ndarray, sparsity: Any, shape: ir.Shape) -> np.ndarray:
    """The dense form of a sparse tensor that comes from elsewhere than a file."""
    dense = np.zeros(shape, values.dtype)
    try:
        dense[_sparse_positions(sparsity, shape, dense.size)] = values
    except (IndexError, KeyError, ValueError):
        raise InvalidModelError("its indices do not fit its shape") from None
    return dense


def packed_weight(file: File, tensor: Any) -> tuple[np.ndarray, int] | None:
    """For a large constant of under 8 bits: its bytes, as a view of the file, and those bits."""
    bits, _ = PACKED.get(ELEMENT_NAMES.get(tensor.type, ""), (0, None))
    if not bits or tensor.sparsity is not None:
        return None
    size, rest = divmod(math.prod(stored_shape(tensor)) * bits, 8)
    raw = file.buffer(tensor.buffer)[:size]
    return (raw, bits) if raw.size == size and not rest and ir.weights.is_weight(raw) else None


def _elements(tensor: Any, raw: np.ndarray, count: int) -> np.ndarray:
    element = ELEMENT_NAMES.get(tensor.type, "")
    dtype = tensor_type(tensor, None).dtype
    if dtype == ir.STRING:
        return _strings(tensor, raw, count)
    bits = PACKED[element][0] if element in PACKED else 8 * dtype.itemsize
    if element in FLOAT8:
        bits = 8
    needed = -(-count * bits // 8)
    if raw.size < needed:
        raise InvalidModelError(
            f"{_described(tensor)} needs {needed} bytes, but its buffer has {raw.size}"
        )
    if element in FLOAT8:
        return raw[:needed].view(FLOAT8[element]).astype(dtype)
    if element not in PACKED:
        return raw[:needed].view(dtype)
    return ir.weights.unpacked(raw[:needed], bits, dtype.kind == "i")[:count]


def _strings(tensor: Any, raw: np.ndarray, count: int) -> np.ndarray:
    """The layout is a count, that many offsets and one more, then the bytes."""
    content = raw.tobytes()
    header = np.frombuffer(content, "<i4", min(count + 2, len(content) // 4)).tolist()
    bounds = [4 * (count + 2), *header[1:], len(content)]
    if len(header) < count + 2 or header[0] != count or bounds != sorted(bounds):
        raise InvalidModelError(f"{_described(tensor)} does not hold {count} strings")
    return np.array([content[a:b] for a, b in itertools.pairwise(header[1:])], ir.STRING)


def string_bytes(strings: np.ndarray) -> bytes:
    """The stored form of a tensor of strings."""
    offsets = 4 * (strings.size + 2) + np.cumsum([0, *map(len, strings.flat)])
    return np.array([strings.size, *offsets], "<i4").tobytes() + b"".join(strings.flat)


def _sparse_positions(sparsity: Any, shape: ir.Shape, most: int) -> tuple[np.ndarray, ...]:
    """The index of each stored value. Each level is dense or compressed; blocks come last.

    No level has more entries than `most`.
    """
    order, blocked = integers(sparsity.traversalOrder), integers(sparsity.blockMap)
    coordinates: dict[int, np.ndarray] = {}
    count = 1
    for dimension, level in zip(order, sparsity.dimMetadata, strict=True):
        if level.format == schema.DimensionType.DENSE:
            if not 0 <= count * level.denseSize <= most:
                raise ValueError("it has more entries than the file could hold")
            children = np.full(count, level.denseSize)
            indices = np.tile(np.arange(level.denseSize), count)
        else:
            children = np.diff(level.arraySegments.values.astype(np.int64))
            indices = np.array(integers(level.arrayIndices.values), np.int64)
            if children.sum() != len(indices) or (indices < 0).any() or (children < 0).any():
                raise ValueError("its segments do not cover its indices")
        coordinates = {outer: np.repeat(found, children) for outer, found in coordinates.items()}
        coordinates[dimension], count = indices, len(indices)
    for inner, outer in enumerate(blocked, len(shape)):
        block_size = sparsity.dimMetadata[order.index(inner)].denseSize
        coordinates[outer] = coordinates[outer] * block_size + coordinates.pop(inner)
    return tuple(coordinates[dimension] for dimension in sorted(coordinates))
