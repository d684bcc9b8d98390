"""Non-maximum suppression: keeps the best box, drops those that overlap it, and repeats."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import minimum, same
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Operand, Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.compaction import held
from tflower_tf.lowerings.registry import lowers


def suppress(
    boxes: Value,
    scores: Value,
    limit: int,
    iou_threshold: Operand,
    score_threshold: Operand,
    sigma: Value | None = None,
) -> list[Value]:
    """The positions and scores of up to `limit` boxes, padded with zeros, and how many there are.

    `boxes` is [n, 4] and `scores` is [n]. A box must score above `score_threshold`, and
    overlap no better one by more than `iou_threshold`. The first of equal scores wins. With a
    positive `sigma`, each box that is kept also lowers the scores of those that it overlaps.
    """
    if boxes.shape != (scores.size, 4) or scores.rank != 1:
        raise InvalidModelError(f"{boxes.type} are not the boxes for the scores {scores.type}")
    decay = [] if sigma is None else [hlo.select(sigma > 0, -0.5 / sigma, 0)]
    rows = hlo.reshape(boxes, [1, 1, *boxes.shape])
    return _in_one_row(rows, scores, limit, iou_threshold, score_threshold, *decay)


def suppress_by_class(boxes: Value, scores: Value, limit: int, *limits: Operand) -> list[Value]:
    """As `hlo.suppress`, with `limits` of any type."""
    scalars = (hlo.convert(hlo.as_value(x, scores.dtype), scores.dtype) for x in limits)
    return hlo.suppress(boxes, scores, limit, *(hlo.reshape(x, ()) for x in scalars))


def _in_one_row(boxes: Value, scores: Value, limit: int, *limits: Operand) -> list[Value]:
    results = suppress_by_class(boxes, hlo.reshape(scores, [1, 1, scores.size]), limit, *limits)
    return [hlo.reshape(x, x.shape[2:]) for x in results]


def _checked(iou_threshold: Value) -> Value:
    hlo.check((iou_threshold >= 0) & (iou_threshold <= 1), "iou_threshold must be in [0, 1]")
    return iou_threshold


def _capacity(limit: int, scores: Value, is_padded: bool = False) -> int:
    if limit < 0 or scores.rank != 1:
        raise InvalidModelError(f"cannot keep {limit} of the scores {scores.type}")
    return limit if is_padded else minimum(limit, scores.size)


def _trimmed(count: Value, *buffers: Value) -> list[Value]:
    """The part of each buffer that is filled, and then its size."""
    kept = list(map(held, buffers))
    size = ir.require_size(count, "the number of boxes that are kept")
    return [*(hlo.first_rows(buffer, size) for buffer in kept), hlo.constant(size, np.int32)]


@lowers("tf.NonMaxSuppression", *(f"tf.NonMaxSuppressionV{version}" for version in range(2, 6)))
def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Constant[int],
    iou_threshold: Value | None,
    score_threshold: Value | None,
    sigma: Value | None,
    *,
    pad_to_max_output_size: bool = False,
    op: ir.Op,
) -> list[Value]:
    if iou_threshold is None:
        iou_threshold = hlo.constant(op.get("iou_threshold", 0.5), scores.dtype)
    overlap = hlo.convert(_checked(iou_threshold), scores.dtype)
    lowest = -np.inf if score_threshold is None else hlo.convert(score_threshold, scores.dtype)
    if sigma is not None:
        hlo.check(sigma >= 0, "soft_nms_sigma must not be negative")
        overlap = hlo.select(sigma > 0, np.inf, overlap)
    capacity = _capacity(limit, scores, pad_to_max_output_size)
    indices, kept, count = suppress(boxes, scores, capacity, overlap, lowest, sigma)
    buffers = [indices] if sigma is None else [indices, kept]
    results = [*buffers, count] if pad_to_max_output_size else _trimmed(count, *buffers)
    return results[: len(op.results)]


@lowers("tf.NonMaxSuppressionWithOverlaps")
def suppression_with_overlaps(
    overlaps: Value, scores: Value, limit: Constant[int], threshold: Value, score_threshold: Value
) -> list[Value]:
    capacity, size = _capacity(limit, scores), scores.size
    if overlaps.shape != (size, size):
        raise InvalidModelError(f"{overlaps.type} are not the overlaps of {size} boxes")
    indices, _, count = _in_one_row(overlaps, scores, capacity, threshold, score_threshold)
    return _trimmed(count, indices)[:1]


@lowers("tf.CombinedNonMaxSuppression")
def combined_suppression(
    boxes: Value,
    scores: Value,
    class_limit: Constant[int],
    total_limit: Constant[int],
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Value]:
    """Suppresses within each class, then keeps the best boxes of all classes."""
    if (boxes.rank, scores.rank) != (4, 3) or min(class_limit, total_limit) <= 0:
        raise InvalidModelError(f"cannot keep {total_limit} of {boxes.type} by {scores.type}")
    batch, size, classes = scores.shape
    total = min(total_limit, class_limit * classes) if pad_per_class else total_limit
    if not scores.size:
        shapes = [(batch, total, 4), (batch, total), (batch, total)]
        empty = [hlo.full(shape, 0, scores.dtype) for shape in shapes]
        return [*empty, hlo.full([batch], 0, np.int32)]
    limit = minimum(class_limit, size)
    sets, by_class = hlo.move_axis(boxes, 2, 1), hlo.move_axis(scores, 2, 1)
    boxes = hlo.broadcast_to(sets, [batch, classes, size, 4])
    sets = hlo.broadcast_to(sets, [batch, 1, size, 4]) if same(sets.shape[1], 1) else boxes
    indices, kept, counts = suppress_by_class(
        sets, by_class, limit, _checked(iou_threshold), score_threshold
    )
    is_kept = hlo.iota(indices.shape, 2, np.int32) < hlo.expand_dims(counts, 2)
    flat = [batch, classes * limit]
    candidates = hlo.reshape(hlo.select(is_kept, kept, -np.inf), flat)
    _, order = hlo.sort([candidates, hlo.iota(flat, 1, np.int32)], lambda x, y, *_: x > y)
    order = hlo.pad(order, 0, [0, 0], [0, total - flat[1]])
    count = hlo.minimum(hlo.reduce_sum(counts, [1]), total)
    is_valid = hlo.iota(order.shape, 1, np.int32) < hlo.expand_dims(count, 1)
    corners = hlo.reshape(hlo.take(boxes, indices, axis=2, batch_rank=2), [*flat, 4])
    corners = hlo.take(corners, order, axis=1, batch_rank=1)
    corners = hlo.clamp(corners, 0, 1) if clip_boxes else corners
    return [
        hlo.select(hlo.expand_dims(is_valid, 2), corners, 0),
        hlo.select(is_valid, hlo.take(candidates, order, axis=1, batch_rank=1), 0),
        hlo.select(is_valid, hlo.convert(hlo.divide(order, limit), scores.dtype), 0),
        count,
    ]
