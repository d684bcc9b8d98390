"""Parsing serialized tf.Example and tf.SequenceExample messages."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_runtime.errors import InputError
from tflower_tf.host.registry import as_bytes, ragged, runs, sparse

_KINDS = {"O": "bytes_list", "f": "float_list", "i": "int64_list"}


@functools.cache
def _message_class(name: str) -> Any:
    """`Example` or `SequenceExample`, with the field numbers of TensorFlow's example.proto."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def add_list(name: str, **item: Any) -> None:
        listed = file.message_type.add(name=name)
        listed.field.add(name="items", number=1, label=field.LABEL_REPEATED, **item)

    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    elements = (field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64)
    for number, (kind, element) in enumerate(zip(_KINDS.values(), elements), start=1):
        add_list(kind.title(), type=element)
        feature.field.add(name=kind, number=number, type_name=kind.title(), oneof_index=0)
    add_list("Steps", type_name="Feature")
    for value in ("Feature", "Steps"):
        entry = file.message_type.add(name=f"{value}Entry")
        entry.field.add(name="key", number=1, type=field.TYPE_BYTES)
        entry.field.add(name="value", number=2, type_name=value)
        add_list(f"{value}Map", type_name=entry.name)
    whole = file.message_type.add(name=name)
    whole.field.add(name="features", number=1, type_name="FeatureMap")
    if name == "SequenceExample":
        whole.field.add(name="sequences", number=2, type_name="StepsMap")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def _values(feature: Any, key: bytes, dtype: np.dtype) -> list[Any] | None:
    """The list that a feature holds, or None if the feature is absent or has no list."""
    kind = feature and feature.WhichOneof("kind")
    if kind not in (None, _KINDS[dtype.kind]):
        raise InputError(f"the feature {key!r} is a {kind}, not a {_KINDS[dtype.kind]}")
    return list(getattr(feature, kind).items) if kind else None


def _by_kind(groups: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """The first array of every group, then the second, and so on, as the ops give them."""
    return [array for arrays in zip(*groups) for array in arrays]


class _Batch:
    """Examples, read by feature. A scalar gives results without a batch axis."""

    def __init__(self, serialized: np.ndarray, name: str = "Example") -> None:
        from google.protobuf import message

        if serialized.ndim > 1:
            raise InputError(f"examples must be a scalar or a vector, not of {serialized.shape}")
        self._shape = serialized.shape
        try:
            self._messages = list(map(_message_class(name).FromString, serialized.flat))
        except message.DecodeError:
            raise InputError(f"a string is not a serialized tf.{name}") from None
        self._features = [
            {entry.key: entry.value for entry in example.features.items}
            for example in self._messages
        ]

    def _column(self, key: bytes, dtype: np.dtype) -> list[list[Any] | None]:
        return [_values(features.get(key), key, dtype) for features in self._features]

    def rows(self, key: bytes, dtype: np.dtype) -> list[list[Any]]:
        return [row or [] for row in self._column(key, dtype)]

    def _unbatched(self, indices: np.ndarray, values: np.ndarray, shape: np.ndarray) -> list[Any]:
        first = 0 if self._shape else 1
        return [indices[:, first:], values, shape[first:]]

    def read(
        self,
        keys: Sequence[Iterable[bytes]],
        defaults: Sequence[np.ndarray],
        shapes: Sequence[ir.Type],
        types: Sequence[ir.Type],
    ) -> list[np.ndarray]:
        """The sparse, the dense and the ragged features. `types` are those of the results."""
        sparse_keys, dense_keys, ragged_keys = map(list, keys)
        results = _by_kind(
            self._unbatched(*sparse(self.rows(key, values.dtype), values.dtype))
            for key, values in zip(sparse_keys, types[len(sparse_keys) :])
        )
        results += [
            self._padded(key, default, type_.shape[1:])
            if type_.shape[:1] == (ir.UNKNOWN,)
            else self._fixed(key, default, type_.shape)
            for key, default, type_ in zip(dense_keys, defaults, shapes)
        ]
        types = types[len(results) :]
        return results + _by_kind(
            ragged(self.rows(key, values.dtype), values.dtype, splits.dtype)
            for key, values, splits in zip(ragged_keys, types, types[len(ragged_keys) :])
        )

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


class _Sequences(_Batch):
    """Sequence examples. Their context is read as the features of examples are."""

    def __init__(self, serialized: np.ndarray) -> None:
        super().__init__(serialized, "SequenceExample")
        self._sequences = [
            {entry.key: entry.value.items for entry in example.sequences.items}
            for example in self._messages
        ]

    def _steps(self, key: bytes, dtype: np.dtype) -> list[list[list[Any]]]:
        return [
            [_values(step, key, dtype) or [] for step in sequences.get(key, ())]
            for sequences in self._sequences
        ]

    def sparse_steps(self, key: bytes, dtype: np.dtype) -> list[np.ndarray]:
        examples = self._steps(key, dtype)
        places = [(row, step) for row, steps in enumerate(examples) for step in range(len(steps))]
        indices, values, (_, widest) = sparse(list(itertools.chain(*examples)), dtype)
        indices = np.c_[np.array(places, np.int64).reshape(-1, 2)[indices[:, 0]], indices[:, 1]]
        shape = [len(examples), max(map(len, examples), default=0), widest]
        return self._unbatched(indices, values, np.array(shape, np.int64))

    def dense_steps(
        self, key: bytes, may_lack: bool, shape: ir.Shape, dtype: np.dtype
    ) -> list[np.ndarray]:
        """The steps, padded with zeros, and their numbers."""
        if not may_lack and any(key not in sequences for sequences in self._sequences):
            raise InputError(f"the feature list {key!r} is required, but an example lacks it")
        examples, size = self._steps(key, dtype), math.prod(shape)
        if any(len(step) != size for steps in examples for step in steps):
            raise InputError(f"a step of the feature list {key!r} does not fill the shape {shape}")
        lengths = np.array(list(map(len, examples)), np.int64)
        longest, blank = int(lengths.max(initial=0)), [b"" if dtype == ir.STRING else 0] * size
        padded = np.array([steps + [blank] * (longest - len(steps)) for steps in examples], dtype)
        return [padded.reshape(*self._shape, longest, *shape), lengths.reshape(self._shape)]

    def ragged_steps(self, key: bytes, dtype: np.dtype, splits_dtype: np.dtype) -> list[np.ndarray]:
        examples = self._steps(key, dtype)
        values, inner = ragged(list(itertools.chain(*examples)), dtype, splits_dtype)
        return [values, np.cumsum([0, *map(len, examples)], dtype=splits_dtype), inner]


@runs("tf.ParseExample")
def parse(
    serialized: np.ndarray,
    names: np.ndarray,
    *rest: np.ndarray,
    dense_shapes: Sequence[ir.Type] = (),
    op: ir.Op,
) -> list[Any]:
    count = len(rest) - len(dense_shapes)
    keys, sparse_count = [key.item() for key in rest[:count]], count - len(dense_shapes)
    groups = keys[:sparse_count], keys[sparse_count:], ()
    return _Batch(serialized).read(groups, rest[count:], dense_shapes, op.types)


@runs("tf.ParseExampleV2")
def parse_with_ragged(
    serialized: np.ndarray,
    names: np.ndarray,
    *rest: np.ndarray,
    dense_shapes: Sequence[ir.Type] = (),
    op: ir.Op,
) -> list[Any]:
    return _Batch(serialized).read(rest[:3], rest[3:], dense_shapes, op.types)


@runs("tf.ParseSingleExample")
def parse_one(
    serialized: np.ndarray,
    *defaults: np.ndarray,
    sparse_keys: Sequence[str] = (),
    dense_keys: Sequence[str] = (),
    dense_shapes: Sequence[ir.Type] = (),
    op: ir.Op,
) -> list[Any]:
    groups = [map(as_bytes, keys) for keys in (sparse_keys, dense_keys, ())]
    return _Batch(serialized).read(groups, defaults, dense_shapes, op.types)


@runs("tf.ParseSequenceExampleV2")
def parse_sequences(
    serialized: np.ndarray,
    names: np.ndarray,
    *rest: np.ndarray,
    context_dense_shapes: Sequence[ir.Type] = (),
    feature_list_dense_shapes: Sequence[ir.Type] = (),
    op: ir.Op,
) -> list[Any]:
    batch, (sparse_keys, dense_keys, ragged_keys, may_lack) = _Sequences(serialized), rest[3:7]
    results = batch.read(rest[:3], rest[7:], context_dense_shapes, op.types)

    def dtypes(skipped: int) -> list[np.dtype]:
        return [type_.dtype for type_ in op.types[len(results) + skipped :]]

    results += _by_kind(map(batch.sparse_steps, sparse_keys, dtypes(len(sparse_keys))))
    shapes = [type_.shape for type_ in feature_list_dense_shapes]
    results += _by_kind(map(batch.dense_steps, dense_keys, may_lack, shapes, dtypes(0)))
    splits_dtypes = dtypes(len(ragged_keys))
    return results + _by_kind(map(batch.ragged_steps, ragged_keys, dtypes(0), splits_dtypes))
