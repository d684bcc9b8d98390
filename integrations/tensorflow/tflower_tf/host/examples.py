"""Parsing serialized tf.Example messages."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from tflower_compiler import ir
from tflower_runtime.errors import InputError
from tflower_tf.host.registry import as_bytes, ragged, runs, sparse

_KINDS = {"O": "bytes_list", "f": "float_list", "i": "int64_list"}


@functools.cache
def _example_class() -> Any:
    """The message type, with the field numbers of TensorFlow's example.proto."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    elements = (field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64)
    for number, (kind, element) in enumerate(zip(_KINDS.values(), elements), start=1):
        values = file.message_type.add(name=kind.title())
        values.field.add(name="value", number=1, type=element, label=field.LABEL_REPEATED)
        feature.field.add(name=kind, number=number, type_name=kind.title(), oneof_index=0)
    entry = file.message_type.add(name="Entry")
    entry.field.add(name="key", number=1, type=field.TYPE_BYTES)
    entry.field.add(name="value", number=2, type_name="Feature")
    features = file.message_type.add(name="Features")
    features.field.add(name="feature", number=1, type_name="Entry", label=field.LABEL_REPEATED)
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name="Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


class _Batch:
    """Examples, read by feature. A scalar gives results without a batch axis."""

    def __init__(self, serialized: np.ndarray) -> None:
        if serialized.ndim > 1:
            raise InputError(f"examples must be a scalar or a vector, not of {serialized.shape}")
        self._shape = serialized.shape
        try:
            examples = [_example_class().FromString(text) for text in serialized.flat]
        except message.DecodeError:
            raise InputError("a string is not a serialized tf.Example") from None
        self._features = [
            {entry.key: entry.value for entry in example.features.feature} for example in examples
        ]

    def _column(self, key: bytes, dtype: np.dtype) -> list[list[Any] | None]:
        column: list[list[Any] | None] = []
        for features in self._features:
            kind = features[key].WhichOneof("kind") if key in features else None
            if kind not in (None, _KINDS[dtype.kind]):
                raise InputError(f"the feature {key!r} is a {kind}, not a {_KINDS[dtype.kind]}")
            column.append(list(getattr(features[key], kind).value) if kind else None)
        return column

    def rows(self, key: bytes, dtype: np.dtype) -> list[list[Any]]:
        return [row or [] for row in self._column(key, dtype)]

    def sparse(self, keys: Sequence[bytes], op: ir.Op) -> list[np.ndarray]:
        """The indices of all keys, then their values, then their shapes."""
        types = op.types[len(keys) : 2 * len(keys)]
        parts = [sparse(self.rows(key, t.dtype), t.dtype) for key, t in zip(keys, types)]
        if not self._shape:
            parts = [[indices[:, 1:], values, shape[1:]] for indices, values, shape in parts]
        return [array for arrays in zip(*parts) for array in arrays]

    def dense(
        self, keys: Sequence[bytes], defaults: Sequence[np.ndarray], op: ir.Op
    ) -> list[np.ndarray]:
        return [
            self._padded(key, default, type_.shape[1:])
            if type_.shape[:1] == (ir.UNKNOWN,)
            else self._fixed(key, default, type_.shape)
            for key, default, type_ in zip(keys, defaults, op.get("dense_shapes", ()))
        ]

    def _fixed(self, key: bytes, default: np.ndarray, shape: ir.Shape) -> np.ndarray:
        rows = []
        for row in self._column(key, default.dtype):
            if row is None and not default.size:
                raise InputError(f"the feature {key!r} is required, but an example lacks it")
            rows.append(default.ravel().tolist() if row is None else row)
            if len(rows[-1]) != math.prod(shape):
                raise InputError(f"the feature {key!r} has {len(rows[-1])} values, not {shape}")
        return np.array(rows, default.dtype).reshape(self._shape + shape)

    def _padded(self, key: bytes, filler: np.ndarray, step_shape: ir.Shape) -> np.ndarray:
        rows, step = self.rows(key, filler.dtype), math.prod(step_shape)
        if any(len(row) % step for row in rows):
            raise InputError(f"the feature {key!r} does not divide into steps of {step_shape}")
        longest = max(map(len, rows), default=0)
        padded = [row + [filler.item()] * (longest - len(row)) for row in rows]
        return np.array(padded, filler.dtype).reshape(*self._shape, longest // step, *step_shape)


@runs("tf.ParseExample")
def parse(serialized: np.ndarray, names: np.ndarray, *rest: np.ndarray, op: ir.Op) -> list[Any]:
    batch, dense_count = _Batch(serialized), len(op.get("dense_shapes", ()))
    sparse_count = len(rest) - 2 * dense_count
    keys = [key.item() for key in rest[: sparse_count + dense_count]]
    dense = batch.dense(keys[sparse_count:], rest[len(keys) :], op)
    return batch.sparse(keys[:sparse_count], op) + dense


@runs("tf.ParseExampleV2")
def parse_with_ragged(
    serialized: np.ndarray,
    names: np.ndarray,
    sparse_keys: np.ndarray,
    dense_keys: np.ndarray,
    ragged_keys: np.ndarray,
    *defaults: np.ndarray,
    op: ir.Op,
) -> list[Any]:
    batch = _Batch(serialized)
    results = batch.sparse(list(sparse_keys), op) + batch.dense(list(dense_keys), defaults, op)
    types = op.types[len(results) :]
    pairs = [
        ragged(batch.rows(key, values.dtype), values.dtype, splits.dtype)
        for key, values, splits in zip(ragged_keys, types, types[len(ragged_keys) :])
    ]
    return results + [array for arrays in zip(*pairs) for array in arrays]


@runs("tf.ParseSingleExample")
def parse_one(serialized: np.ndarray, *defaults: np.ndarray, op: ir.Op) -> list[Any]:
    batch = _Batch(serialized)
    sparse_keys, dense_keys = (
        list(map(as_bytes, op.get(name, ()))) for name in ("sparse_keys", "dense_keys")
    )
    return batch.sparse(sparse_keys, op) + batch.dense(dense_keys, defaults, op)
