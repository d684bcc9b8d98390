"""Hashes of strings, bit for bit TensorFlow's."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_runtime.errors import InputError
from tflower_runtime.routines import routine
from tflower_tf.host.hash_functions import chained, fingerprints, murmur_hashes, sip_hashes
from tflower_tf.host.registry import mapped, runs, scalar, sparse, splits_of
from tflower_tf.host.strings import joined


def _buckets(hashes: np.ndarray, count: int, shape: ir.Shape) -> np.ndarray:
    if count < 1:
        raise InputError(f"there cannot be {count} buckets")
    unsigned, divisor = hashes.view(np.uint64), np.uint64(count)
    # NumPy divides by one number through its inverse, but has no such way for `%`.
    unsigned -= unsigned // divisor * divisor
    return hashes.reshape(shape)


@runs("tf.StringToHashBucket")
def bucket(x: np.ndarray, *, num_buckets: int) -> np.ndarray:
    return _buckets(murmur_hashes(x), num_buckets, x.shape)


@runs("tf.StringToHashBucketFast")
def fast_bucket(x: np.ndarray, *, num_buckets: int) -> np.ndarray:
    return _buckets(fingerprints(x), num_buckets, x.shape)


@runs("tf.StringToHashBucketStrong")
def strong_bucket(x: np.ndarray, *, num_buckets: int, key: Sequence[int]) -> np.ndarray:
    if len(key) != 2:
        raise InputError(f"the key must be two numbers, not {len(key)}")
    return _buckets(sip_hashes(x, *key), num_buckets, x.shape)


@runs("tf.Fingerprint")
def fingerprint(x: np.ndarray, method: np.ndarray) -> np.ndarray:
    if scalar(method, "the method") != b"farmhash64" or x.ndim == 0:
        raise InputError("a fingerprint takes a batch, and the method 'farmhash64'")
    if x.dtype != ir.STRING:
        width = math.prod(x.shape[1:]) * x.itemsize
        x = np.frombuffer(x.tobytes(), f"V{width}") if width else np.full(len(x), b"", ir.STRING)
    hashes: np.ndarray = fingerprints(x.astype(ir.STRING, copy=False))
    if x.size != len(x):
        return fingerprint(hashes.reshape(x.shape), method)
    return hashes.reshape(-1, 1).view(np.uint8)


@routine
def _picks(splits: np.ndarray, repeats: np.ndarray, counts: np.ndarray) -> list[int]:
    """Each row's positions, each so many times over, and again until it has its count."""
    picks: list[int] = []
    for row in range(len(counts)):
        end = len(picks) + counts[row]
        while len(picks) < end:
            for position in range(splits[row], splits[row + 1]):
                for _ in range(repeats[row]):
                    picks.append(position)
    return picks


def _combinations(
    operands: Sequence[np.ndarray], op: ir.Op
) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
    """Every combination of one feature from each column, for each row.

    Gives each column's features and which of them each combination takes, and each row's count.
    """
    count, columns = len(op["sparse_types"]), []
    for indices, features, shape in zip(*(operands[n * count : (n + 1) * count] for n in range(3))):
        rows = indices[:, 0]
        if (outside := rows[(rows < 0) | (rows >= shape[0])]).size:
            raise InputError(f"row {outside[0]} is not in [0, {shape[0]})")
        if features.shape != rows.shape:
            raise InputError(f"{len(rows)} indices do not fit features of shape {features.shape}")
        order = np.argsort(rows, kind="stable")
        columns.append((features[order], np.bincount(rows, minlength=shape[0])))
    columns += [(x.ravel(), np.full(len(x), x.shape[1])) for x in operands[3 * count :]]
    if len({len(widths) for _, widths in columns}) != 1:
        raise InputError("the columns to cross must have the same number of rows")
    counts = np.prod([widths for _, widths in columns], axis=0)
    crossed, repeats = [], counts
    for features, widths in columns:
        repeats = repeats // np.maximum(widths, 1)
        crossed.append((features, _picks(splits_of(widths), repeats, counts)))
    return crossed, counts


def _crossed_texts(operands: Sequence[np.ndarray], separator: bytes, op: ir.Op) -> list[np.ndarray]:
    columns, counts = _combinations(operands, op)
    texts = [
        (x if x.dtype == ir.STRING else mapped(b"%d".__mod__, x))[picks] for x, picks in columns
    ]
    return sparse(joined(np.stack(texts, -1), separator), counts)


@runs("tf.SparseCross")
def cross(
    *operands: np.ndarray, hashed_output: bool, num_buckets: int, hash_key: int, op: ir.Op
) -> list[np.ndarray]:
    if not hashed_output:
        return _crossed_texts(operands, b"_X_", op)
    columns, counts = _combinations(operands, op)
    hashes = np.full(counts.sum(), hash_key % 2**64, np.uint64)
    for x, picks in columns:
        hashes = chained(hashes, (fingerprints(x) if x.dtype == ir.STRING else x)[picks])
    return sparse(_buckets(hashes, num_buckets or 2**63 - 1, hashes.shape), counts)


@runs("tf.SparseCrossV2")
def cross_with_separator(*operands: np.ndarray, op: ir.Op) -> list[np.ndarray]:
    return _crossed_texts(operands[:-1], scalar(operands[-1], "the separator"), op)
