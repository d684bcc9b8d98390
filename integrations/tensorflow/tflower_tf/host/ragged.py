"""Ragged tensors packed as single elements, which is how `tf.map_fn` puts them in lists."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tflower_compiler import ir
from tflower_runtime.errors import InputError
from tflower_tf.host.registry import runs


@dataclass(frozen=True, eq=False)
class _Packed:
    splits: list[np.ndarray]
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.splits[0]) - 1 if self.splits else len(self.values)

    def row(self, number: int) -> _Packed:
        start, end = self.splits[0][number : number + 2]
        inner = []
        for splits in self.splits[1:]:
            inner.append(splits[start : end + 1] - splits[start])
            start, end = splits[start], splits[end]
        return _Packed(inner, self.values[start:end])


@runs("tf.RaggedTensorToVariant")
def pack(*operands: np.ndarray, batched_input: bool) -> np.ndarray:
    whole = _Packed(list(operands[:-1]), operands[-1])
    if not batched_input:
        return np.fromiter([whole], object).reshape(())
    if not whole.splits:
        return np.fromiter((_Packed([], row) for row in whole.values), object)
    return np.fromiter(map(whole.row, range(len(whole))), object)


@runs("tf.RaggedTensorFromVariant")
def unpack(packed: np.ndarray, *, op: ir.Op) -> list[np.ndarray]:
    *splits_types, values_type = op.types
    rows = list(packed.flat)
    ragged_rank = len(splits_types) - packed.ndim
    if any(not isinstance(row, _Packed) or len(row.splits) != max(ragged_rank, 0) for row in rows):
        raise InputError(f"the elements are not tensors of ragged rank {ragged_rank}")
    if packed.ndim == 0:
        return [*rows[0].splits, rows[0].values]
    if len({row.values.shape[1:] if splits_types else row.values.shape for row in rows}) > 1:
        raise InputError("the elements differ in their dense sizes")
    if not splits_types:
        return [np.stack([row.values for row in rows])]
    shape = packed.shape
    lengths = [np.full(np.prod(shape[:axis]), shape[axis]) for axis in range(1, packed.ndim)]
    lengths.append(np.array(list(map(len, rows))))
    for level in range(ragged_rank):
        lengths.append(np.concatenate([[], *(np.diff(row.splits[level]) for row in rows)]))
    splits = [np.append(0, np.cumsum(n)).astype(t.dtype) for n, t in zip(lengths, splits_types)]
    if not rows:
        inner = np.maximum(values_type.shape[1:] if values_type.is_ranked else (), 0)
        return [*splits, np.empty([0, *map(int, inner)], values_type.dtype)]
    return [*splits, np.concatenate([row.values for row in rows])]
