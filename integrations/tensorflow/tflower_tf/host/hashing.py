"""Hashes of strings, bit for bit TensorFlow's."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import farmhash
import numpy as np
import siphash24

from tflower_compiler import ir
from tflower_runtime.errors import InputError
from tflower_tf.host.registry import each, runs, scalar, sparse

_MASK = 2**64 - 1
_MURMUR_MULTIPLIER = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE
"""The default seed of TensorFlow's Hash64, which is MurmurHash64A with that multiplier."""


def _shift_mix(word: int) -> int:
    return word ^ word >> 47


def _times(word: int) -> int:
    return word * _MURMUR_MULTIPLIER & _MASK


def _murmur(text: bytes) -> int:
    """MurmurHash64A."""
    state = _MURMUR_SEED ^ _times(len(text))
    whole = len(text) // 8 * 8
    for (word,) in struct.iter_unpack("<Q", text[:whole]):
        state = _times(state ^ _times(_shift_mix(_times(word))))
    if text[whole:]:
        state = _times(state ^ int.from_bytes(text[whole:], "little"))
    return _shift_mix(_times(_shift_mix(state)))


def _chain(first: int, second: int) -> int:
    """TensorFlow's FingerprintCat64."""
    state = _times(first ^ _MURMUR_MULTIPLIER ^ _times(_shift_mix(_times(second))))
    return _shift_mix(_times(_shift_mix(state)))


@runs("tf.StringToHashBucket")
def bucket(x: np.ndarray, *, num_buckets: int) -> np.ndarray:
    return each(lambda text: _murmur(text) % num_buckets, x, dtype=np.int64)


@runs("tf.StringToHashBucketFast")
def fast_bucket(x: np.ndarray, *, num_buckets: int) -> np.ndarray:
    if num_buckets < 1:
        raise InputError(f"there cannot be {num_buckets} buckets")
    hashes = np.fromiter(map(farmhash.fingerprint64, x.ravel().tolist()), np.uint64, x.size)
    return (hashes % np.uint64(num_buckets)).astype(np.int64).reshape(x.shape)


@runs("tf.StringToHashBucketStrong")
def strong_bucket(x: np.ndarray, *, num_buckets: int, key: Sequence[int]) -> np.ndarray:
    secret = struct.pack("<2q", *key)

    def bucket_of(text: bytes) -> int:
        digest = siphash24.siphash24(text, key=secret).digest()
        return int.from_bytes(digest, "little") % num_buckets

    return each(bucket_of, x, dtype=np.int64)


@runs("tf.Fingerprint")
def fingerprint(x: np.ndarray, method: np.ndarray) -> np.ndarray:
    if scalar(method, "the method") != b"farmhash64" or x.ndim == 0:
        raise InputError("a fingerprint takes a batch, and the method 'farmhash64'")
    if x.dtype == ir.STRING:
        hashes = each(farmhash.fingerprint64, x, dtype="<u8")
        if x.size != len(x):
            return fingerprint(hashes, method)
    else:
        hashes = np.array([farmhash.fingerprint64(row.tobytes()) for row in x], "<u8")
    return hashes.reshape(-1, 1).view(np.uint8)


def _crossed(
    operands: Sequence[np.ndarray], combine: Callable[[Sequence[Any]], Any], op: ir.Op
) -> list[np.ndarray]:
    """Every combination of one feature from each column, for each row."""
    count = len(op["sparse_types"])
    indices, values, shapes = (operands[n * count : (n + 1) * count] for n in range(3))
    columns: list[list[list[Any]]] = []
    for positions, features, shape in zip(indices, values, shapes):
        column: list[list[Any]] = [[] for _ in range(shape[0])]
        for row, feature in zip(positions[:, 0].tolist(), features.tolist()):
            if not 0 <= row < len(column):
                raise InputError(f"row {row} is not in [0, {len(column)})")
            column[row].append(feature)
        columns.append(column)
    columns += [dense.tolist() for dense in operands[3 * count :]]
    if len(set(map(len, columns))) > 1:
        raise InputError("the columns to cross must have the same number of rows")

    rows = [list(map(combine, itertools.product(*row))) for row in zip(*columns)]
    return sparse(rows, op.types[1].dtype)


def _joined(separator: bytes, features: Sequence[Any]) -> bytes:
    return separator.join(f if isinstance(f, bytes) else b"%d" % f for f in features)


@runs("tf.SparseCross")
def cross(
    *operands: np.ndarray, hashed_output: bool, num_buckets: int, hash_key: int, op: ir.Op
) -> list[np.ndarray]:
    def hashed(features: Sequence[Any]) -> int:
        hashes = [farmhash.fingerprint64(f) if isinstance(f, bytes) else f for f in features]
        return functools.reduce(_chain, hashes, hash_key & _MASK) % (num_buckets or 2**63 - 1)

    return _crossed(operands, hashed if hashed_output else functools.partial(_joined, b"_X_"), op)


@runs("tf.SparseCrossV2")
def cross_with_separator(*operands: np.ndarray, op: ir.Op) -> list[np.ndarray]:
    separator = scalar(operands[-1], "the separator")
    return _crossed(operands[:-1], functools.partial(_joined, separator), op)
