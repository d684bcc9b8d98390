"""Non-maximum suppression: keeps the best box, drops all that overlap it, and repeats."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import same
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.hlo.routines import SUPPRESS

Overlaps = Callable[[Value], Value]
"""Takes a box's position for each row, as [rows, 1], and gives its overlap with the row's boxes."""


def _box_overlaps(boxes: Value) -> Overlaps:
    """Intersection over union for [rows, boxes, 4], whose corners may come in either order."""
    y1, x1, y2, x2 = (hlo.take(boxes, corner, axis=2) for corner in range(4))
    top, bottom = hlo.minimum(y1, y2), hlo.maximum(y1, y2)
    left, right = hlo.minimum(x1, x2), hlo.maximum(x1, x2)
    areas = (bottom - top) * (right - left)

    def overlaps(chosen: Value) -> Value:
        def own(side: Value) -> Value:
            return hlo.take(side, chosen, axis=1, batch_rank=1)

        def shared(low: Value, high: Value) -> Value:
            return hlo.maximum(hlo.minimum(high, own(high)) - hlo.maximum(low, own(low)), 0)

        common = shared(top, bottom) * shared(left, right)
        ratio = common / (areas + own(areas) - common)
        return hlo.select((areas > 0) & (own(areas) > 0), ratio, 0)

    return overlaps


def _greedy(
    overlaps: Overlaps,
    scores: Value,
    limit: int,
    iou_threshold: Value,
    score_threshold: Value,
    decay: Value | None,
) -> tuple[Value, Value, Value]:
    """For a matrix of scores. A box that is out of the running scores -infinity."""
    rows, size = scores.shape
    indices, kept = hlo.full([rows, limit], 0, np.int32), hlo.full([rows, limit], 0, scores.dtype)
    counts = hlo.full([rows], 0, np.int32)
    if scores.is_empty or same(limit, 0):
        return indices, kept, counts

    def eligible(candidates: Value) -> Value:
        return hlo.select(candidates > score_threshold, candidates, -np.inf)

    def has_more(step: Value, left: Value, *_: Value) -> Value:
        return (step < limit) & hlo.reduce_any(left > -np.inf)

    def keep_best(
        step: Value, left: Value, indices: Value, kept: Value, counts: Value
    ) -> list[Value]:
        place = hlo.iota([rows, size], 1, np.int32)
        best = hlo.reduce_max(left, [1], keep_dims=True)
        chosen = hlo.reduce_min(hlo.select(hlo.equal(left, best), place, size), [1], keep_dims=True)
        overlap, is_found = overlaps(chosen), best > -np.inf
        if decay is not None:
            left = eligible(left * hlo.exponential(decay * overlap * overlap))
        slot = hlo.reshape(step, [1])

        def put(buffer: Value, column: Value) -> Value:
            """Unlike an update of a slice, a scatter also takes a buffer that may be empty."""
            dimensions = hlo.ScatterDimensions([0], [1], (), (), [1], 0)
            found = hlo.reshape(hlo.select(is_found, column, 0), [rows])
            return hlo.scatter(buffer, slot, found, dimensions, "set", unique=True)

        return [
            step + 1,
            hlo.select(hlo.equal(place, chosen) | (overlap > iou_threshold), -np.inf, left),
            put(indices, chosen),
            put(kept, best),
            counts + hlo.convert(hlo.reshape(is_found, [rows]), np.int32),
        ]

    initial = [hlo.constant(0, np.int32), eligible(scores), indices, kept, counts]
    *_, indices, kept, counts = hlo.while_loop(initial, has_more, keep_best)
    return indices, kept, counts


@expands(SUPPRESS)
def suppress(
    boxes: Value, scores: Value, most: Value, least: Value, decay: Value | None, *, op: ir.Op
) -> list[Value]:
    batch, classes, size = scores.shape
    rows, limit = batch * classes, op.types[0].shape[2]

    def columns(chosen: Value) -> Value:
        return hlo.transpose(hlo.take(boxes, hlo.reshape(chosen, [rows]), axis=1), [1, 0])

    overlaps: Overlaps = columns
    if boxes.rank > 2:
        copies = hlo.broadcast_to(boxes, [batch, classes, size, 4])
        overlaps = _box_overlaps(hlo.reshape(copies, [rows, size, 4]))
    results = _greedy(overlaps, hlo.reshape(scores, [rows, size]), limit, most, least, decay)
    return [hlo.reshape(x, type_.shape) for x, type_ in zip(results, op.types, strict=True)]
