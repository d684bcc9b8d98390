"""Parsing serialized tf.Example and tf.SequenceExample messages."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_runtime.errors import InputError
from tflower_tf.host import example_loops as loops
from tflower_tf.host.registry import as_bytes, runs, sparse, splits_of

_KINDS = {
    "O": (loops.BYTES_LIST, "a bytes_list"),
    "f": (loops.FLOAT_LIST, "a float_list"),
    "i": (loops.INT64_LIST, "an int64_list"),
}


def _by_kind(groups: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """The first array of every group, then the second, and so on, as the ops give them."""
    return [array for arrays in zip(*groups) for array in arrays]


def _padded(values: np.ndarray, counts: np.ndarray, filler: Any) -> np.ndarray:
    """A row for each count, as long as the longest. Each value may be a row itself."""
    longest = int(counts.max(initial=0))
    rows = np.full((len(counts), longest, *values.shape[1:]), filler, values.dtype)
    rows[np.arange(longest) < counts[:, np.newaxis]] = values
    return rows


class _Batch:
    """Examples, read by feature. A scalar gives results without a batch axis."""

    _NAME = "tf.Example"

    def __init__(self, serialized: np.ndarray) -> None:
        if serialized.ndim > 1:
            raise InputError(f"examples must be a scalar or a vector, not of {serialized.shape}")
        self._shape, self._texts = serialized.shape, serialized

    @contextlib.contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except IndexError:
            raise InputError(f"a string is not a serialized {self._NAME}") from None

    def _find(self, field: int, groups: Iterable[Iterable[bytes]]) -> dict[bytes, np.ndarray]:
        """For each key, the span of its value in each example."""
        keys = sorted({key for group in groups for key in group}, key=lambda key: (len(key), key))
        spans = np.full((len(keys), self._texts.size, 3), loops.ABSENT, np.int64)
        with self._parsing():
            loops.find_features(self._texts, field, np.array(keys, ir.STRING), spans)
        return dict(zip(keys, spans))

    def _column(self, spans: np.ndarray, key: bytes, dtype: np.dtype) -> list[np.ndarray]:
        """The values of features, and the count of each: -1 if it is absent or has no list."""
        kind, name = _KINDS[dtype.kind]
        try:
            with self._parsing():
                *lists, counts = loops.read_features(spans, self._texts, kind)
        except loops.WrongKind:
            raise InputError(f"the feature {key!r} is not {name}") from None
        values = lists[kind - loops.BYTES_LIST]
        values = values.view(np.float32) if kind == loops.FLOAT_LIST else values
        return [values.astype(dtype, copy=False), counts]

    def _rows(self, spans: np.ndarray, key: bytes, dtype: np.dtype) -> list[np.ndarray]:
        values, counts = self._column(spans, key, dtype)
        return [values, np.maximum(counts, 0)]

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
        sparse_keys, dense_keys, ragged_keys = groups = [*map(list, keys)]
        spans = self._find(loops.FEATURES, groups)
        results = _by_kind(
            self._unbatched(*sparse(*self._rows(spans[key], key, values.dtype)))
            for key, values in zip(sparse_keys, types[len(sparse_keys) :])
        )
        results += [
            self._in_steps(spans[key], key, default, type_.shape[1:])
            if type_.shape[:1] == (ir.UNKNOWN,)
            else self._fixed(spans[key], key, default, type_.shape)
            for key, default, type_ in zip(dense_keys, defaults, shapes)
        ]
        types = types[len(results) :]
        return results + _by_kind(
            self._ragged(spans[key], key, values.dtype, splits.dtype)
            for key, values, splits in zip(ragged_keys, types, types[len(ragged_keys) :])
        )

    def _ragged(
        self, spans: np.ndarray, key: bytes, dtype: np.dtype, splits_dtype: np.dtype
    ) -> list[np.ndarray]:
        values, counts = self._rows(spans, key, dtype)
        return [values, splits_of(counts, splits_dtype)]

    def _fixed(
        self, spans: np.ndarray, key: bytes, default: np.ndarray, shape: ir.Shape
    ) -> np.ndarray:
        (values, counts), size = self._column(spans, key, default.dtype), math.prod(shape)
        if (counts == size).all():
            return values.reshape(self._shape + shape)
        is_given = counts != loops.ABSENT
        if not default.size and not is_given.all():
            raise InputError(f"the feature {key!r} is required, but an example lacks it")
        counts[~is_given] = default.size
        if (wrong := counts[counts != size]).size:
            raise InputError(f"the feature {key!r} has {wrong[0]} values, not {shape}")
        rows = np.tile(default.ravel(), (len(counts), 1))
        rows[is_given] = values.reshape(-1, size)
        return rows.reshape(self._shape + shape)

    def _in_steps(
        self, spans: np.ndarray, key: bytes, filler: np.ndarray, step_shape: ir.Shape
    ) -> np.ndarray:
        (values, counts), step = self._rows(spans, key, filler.dtype), math.prod(step_shape)
        if not step or (counts % step).any():
            raise InputError(f"the feature {key!r} does not divide into steps of {step_shape}")
        rows = _padded(values, counts, filler.reshape(()))
        return rows.reshape(*self._shape, rows.shape[1] // step, *step_shape)


class _Sequences(_Batch):
    """Sequence examples. Their context is read as the features of examples are."""

    _NAME = "tf.SequenceExample"

    def __init__(self, serialized: np.ndarray, keys: Iterable[Iterable[bytes]]) -> None:
        """`keys` are those of the feature lists."""
        super().__init__(serialized)
        self._lists = self._find(loops.FEATURE_LISTS, keys)

    def _steps(self, key: bytes, dtype: np.dtype) -> list[np.ndarray]:
        """The values, the count of each step, and the number of steps of each example."""
        with self._parsing():
            steps, lengths = loops.find_steps(self._lists[key], self._texts)
        return [*self._rows(steps, key, dtype), lengths]

    def sparse_steps(self, key: bytes, dtype: np.dtype) -> list[np.ndarray]:
        values, counts, lengths = self._steps(key, dtype)
        inner, _, (_, widest) = sparse(values, counts)
        outer, _, shape = sparse(counts, lengths)
        indices = np.c_[outer[inner[:, 0]], inner[:, 1]]
        return self._unbatched(indices, values, np.append(shape, widest))

    def dense_steps(
        self, key: bytes, may_lack: bool, shape: ir.Shape, dtype: np.dtype
    ) -> list[np.ndarray]:
        """The steps, padded with zeros, and their numbers."""
        if not may_lack and (self._lists[key] == loops.ABSENT).any():
            raise InputError(f"the feature list {key!r} is required, but an example lacks it")
        values, counts, lengths = self._steps(key, dtype)
        if (counts != math.prod(shape)).any():
            raise InputError(f"a step of the feature list {key!r} does not fill the shape {shape}")
        rows = _padded(
            values.reshape(len(counts), *shape), lengths, b"" if dtype == ir.STRING else 0
        )
        return [rows.reshape(self._shape + rows.shape[1:]), lengths.reshape(self._shape)]

    def ragged_steps(self, key: bytes, dtype: np.dtype, splits_dtype: np.dtype) -> list[np.ndarray]:
        values, counts, lengths = self._steps(key, dtype)
        return [values, splits_of(lengths, splits_dtype), splits_of(counts, splits_dtype)]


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
    sparse_keys, dense_keys, ragged_keys, may_lack = rest[3:7]
    batch = _Sequences(serialized, rest[3:6])
    results = batch.read(rest[:3], rest[7:], context_dense_shapes, op.types)

    def dtypes(skipped: int) -> list[np.dtype]:
        return [type_.dtype for type_ in op.types[len(results) + skipped :]]

    results += _by_kind(map(batch.sparse_steps, sparse_keys, dtypes(len(sparse_keys))))
    shapes = [type_.shape for type_ in feature_list_dense_shapes]
    results += _by_kind(map(batch.dense_steps, dense_keys, may_lack, shapes, dtypes(0)))
    splits_dtypes = dtypes(len(ragged_keys))
    return results + _by_kind(map(batch.ragged_steps, ragged_keys, dtypes(0), splits_dtypes))
