"""Ops of our own for algorithms that take one path on a processor and another in StableHLO.

`core/routines.py` defines them. `cpu` keeps them, and everything else expands them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo.hlo.reductions import COMBINERS
from tflower_compiler.stablehlo.hlo.shapes import reshape
from tflower_compiler.stablehlo.hlo.values import Value

TOP_K = "tflower.top_k"
SCAN = "tflower.scan"
WHERE = "tflower.where"
FIRST_EQUAL = "tflower.first_equal"
SUPPRESS = "tflower.suppress"
SCHUR = "tflower.schur"
ROUTINES = (TOP_K, SCAN, WHERE, FIRST_EQUAL, SUPPRESS, SCHUR)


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


def schur_of_hessenberg(planes: Value) -> Value:
    """Each matrix has a real and an imaginary plane, and may have two more for a basis."""
    return _emit(SCHUR, [planes], [planes.type])[0]


def suppress(boxes: Value, scores: Value, count: int, *limits: Value) -> list[Value]:
    """Up to `count` positions and scores for each row, padded with zeros, and their number."""
    rows = scores.shape[:2]
    types = [ir.Type((*rows, count), dtype) for dtype in (np.int32, scores.dtype)]
    return _emit(SUPPRESS, [boxes, scores, *limits], [*types, ir.Type(rows, np.int32)])
