"""Ops of our own for algorithms that take one path on a processor and another in StableHLO.

`cpu` keeps them, and everything else expands them. `core/routines.py` defines those that need loops
of their own, and `to_core/routines.py` the others.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo.hlo.reductions import COMBINERS
from tflower_compiler.stablehlo.hlo.shapes import reshape
from tflower_compiler.stablehlo.hlo.values import Value, broadcast_all

TOP_K = "tflower.top_k"
SCAN = "tflower.scan"
WHERE = "tflower.where"
FIRST_EQUAL = "tflower.first_equal"
SUPPRESS = "tflower.suppress"
SCHUR = "tflower.schur"
SWAPS = "tflower.swaps"
PHILOX = "tflower.philox"
SUM_SEGMENTS = "tflower.sum_segments"
ROUTINES = (TOP_K, SCAN, WHERE, FIRST_EQUAL, SUPPRESS, SCHUR, SWAPS, PHILOX, SUM_SEGMENTS)

PHILOX_ROUNDS = 10
PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
"""These define Philox4x32-10, from Salmon et al., 2011."""


def _emit(
    name: str, operands: Sequence[ir.Value], types: Sequence[ir.Type], **attributes: Any
) -> list[Value]:
    return [Value(result.ssa) for result in ir.emit_many(name, operands, types, attributes)]


def positions_of_largest(keys: Value, count: int) -> Value:
    """Along the last axis of integers, in falling order. Among equals the first comes first."""
    *outer, length = keys.shape
    rows = reshape(keys, [math.prod(outer), length])
    [positions] = _emit(TOP_K, [rows], [ir.Type((rows.shape[0], count), np.int32)])
    return reshape(positions, [*outer, count])


def scan_in_order(combiner: str, x: Value, axis: int, reverse: bool) -> Value:
    """What `cumulative` becomes for `cpu`. It has no expansion."""
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    layers = reshape(x, shape)
    [totals] = _emit(SCAN, [layers], [layers.type], combine=COMBINERS[combiner], reverse=reverse)
    return reshape(totals, x.shape)


def positions_of_true(mask: Value) -> Value:
    """Those of a vector come first, in a vector of its size."""
    return _emit(WHERE, [mask], [ir.Type(mask.shape, np.int32)])[0]


def first_equal(rows: Value) -> Value:
    """For each row of a matrix of integers, the position of the first that equals it."""
    return _emit(FIRST_EQUAL, [rows], [ir.Type(rows.shape[:1], np.int32)])[0]


def after_swaps(partners: Value) -> Value:
    """Where each place's element started, once each place in turn has swapped with its partner.

    A partner is an int32, and is not before its place.
    """
    return _emit(SWAPS, [partners], [partners.type])[0]


def philox(key: Value, counter: Sequence[Value]) -> Value:
    """Philox4x32-10: four uint32 in a new last axis. The key and a counter's halves are uint64."""
    low, high = broadcast_all(*counter)
    operands = [key, *(reshape(half, [half.size]) for half in (low, high))]
    [words] = _emit(PHILOX, operands, [ir.Type((low.size, 4), np.uint32)])
    return reshape(words, [*low.shape, 4])


def sum_segments(rows: Value, ids: Value, count: int) -> Value:
    """Adds up a matrix's rows of floats by their ids, without drift. It drops ids out of range."""
    return _emit(SUM_SEGMENTS, [rows, ids], [ir.Type((count, rows.shape[1]), rows.dtype)])[0]


def schur_of_hessenberg(planes: Value) -> Value:
    """Each matrix has a real and an imaginary plane, and may have two more for a basis."""
    return _emit(SCHUR, [planes], [planes.type])[0]


def suppress(boxes: Value, scores: Value, count: int, *limits: Value) -> list[Value]:
    """Up to `count` positions and scores for each row, padded with zeros, and their number."""
    rows = scores.shape[:2]
    types = [ir.Type((*rows, count), dtype) for dtype in (np.int32, scores.dtype)]
    return _emit(SUPPRESS, [boxes, scores, *limits], [*types, ir.Type(rows, np.int32)])
