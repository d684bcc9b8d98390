"""Non-maximum suppression, and the custom op that ends an SSD detector. All sizes are fixed."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.suppression import suppress, suppress_by_class
from tflower_tflite.general.custom import read_numbers
from tflower_tflite.general.registry import StoredTensor, lowered_many, lowers


@dataclass(frozen=True)
class _Options:
    max_detections: int = 0
    max_classes_per_detection: int = 0
    detections_per_class: int = 100
    use_regular_nms: bool = False
    nms_score_threshold: float = 0
    nms_iou_threshold: float = 0
    num_classes: int = 0
    y_scale: float = 0
    x_scale: float = 0
    h_scale: float = 0
    w_scale: float = 0

    @classmethod
    def parse(cls, content: bytes) -> _Options:
        kinds = {"int": int, "bool": bool, "float": float}
        given = read_numbers(content)
        known = [field for field in fields(cls) if field.name in given]
        return cls(**{field.name: kinds[str(field.type)](given[field.name]) for field in known})


def _just_below(threshold: Value) -> Value:
    """Makes `x > threshold` hold for an equal `x` too, without resorting to subnormal numbers."""
    bits = hlo.bitcast_convert(threshold, np.int32)
    below = hlo.bitcast_convert(hlo.select(threshold > 0, bits - 1, bits + 1), np.float32)
    return hlo.select(hlo.equal(threshold, 0), -np.finfo(np.float32).tiny, below)


@lowers("tfl.non_max_suppression_v4", "tfl.non_max_suppression_v5")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Constant[int],
    iou_threshold: Value,
    score_threshold: Value,
    sigma: Value | None,
) -> list[Value]:
    """Unlike TensorFlow, LiteRT also drops a box whose overlap equals the threshold."""
    if limit < 0:
        raise InvalidModelError(f"it cannot select {limit} boxes")
    thresholds = _just_below(iou_threshold), score_threshold
    indices, selected_scores, count = suppress(boxes, scores, limit, *thresholds, sigma)
    return [indices, count] if sigma is None else [indices, selected_scores, count]


def _decode(encodings: Value, anchors: Value, options: _Options) -> Value:
    """Corners, from the offsets of centers and the logarithms of sizes relative to anchors."""
    offsets = hlo.slice_axis(encodings, 1, 0, 2) / np.array([options.y_scale, options.x_scale])
    growth = hlo.slice_axis(encodings, 1, 2, 4) / np.array([options.h_scale, options.w_scale])
    anchor_sizes = hlo.slice_axis(anchors, 1, 2, 4)
    centers = offsets * anchor_sizes + hlo.slice_axis(anchors, 1, 0, 2)
    halves = 0.5 * hlo.exponential(growth) * anchor_sizes
    return hlo.concatenate([centers - halves, centers + halves], 1)


def _suppress(boxes: Value, scores: Value, limit: int, options: _Options) -> list[Value]:
    """The indices and scores of the boxes that are kept, and which of those places are filled.

    Each has a row for each row of `scores`.
    """
    if boxes.shape != (scores.shape[1], 4):
        raise InvalidModelError(f"{boxes.type} are not the boxes for the scores {scores.type}")
    score_threshold = _just_below(hlo.constant(options.nms_score_threshold, np.float32))
    sets, rows = hlo.reshape(boxes, [1, 1, *boxes.shape]), hlo.expand_dims(scores, 0)
    results = suppress_by_class(sets, rows, limit, options.nms_iou_threshold, score_threshold)
    indices, kept, count = (hlo.reshape(x, x.shape[1:]) for x in results)
    return [indices, kept, hlo.iota(indices.shape, -1, np.int32) < hlo.expand_dims(count, -1)]


def _best(scores: Value, count: int) -> list[Value]:
    """The `count` highest scores of each row and their places, padded if there are fewer."""
    missing = [0] * (scores.rank - 1) + [max(count - scores.shape[-1], 0)]
    padded = hlo.pad(scores, -np.inf, [0] * scores.rank, missing)
    return lowered_many("tf.TopKV2", [padded, count], [scores.dtype, np.int32])


def _across_classes(boxes: Value, scores: Value, options: _Options) -> list[Value]:
    """Suppresses once, with each box's best score, and then lists each box's best classes."""
    best = hlo.expand_dims(hlo.reduce_max(scores, [1]), 0)
    found = _suppress(boxes, best, options.max_detections, options)
    anchors, _, is_kept = (hlo.reshape(x, [x.size]) for x in found)
    kept_scores, classes = _best(hlo.take(scores, anchors), options.max_classes_per_detection)
    is_filled = hlo.expand_dims(is_kept, 1) & (classes < options.num_classes)
    anchors = hlo.broadcast_in_dim(anchors, classes.shape, [0])
    flat = [hlo.reshape(x, [x.size]) for x in (anchors, classes, kept_scores, is_filled)]
    return [*flat, is_kept]


def _within_classes(boxes: Value, scores: Value, options: _Options) -> list[Value]:
    """Suppresses within each class, and then takes the best of all."""
    limit = min(options.detections_per_class, options.max_detections)
    anchors, kept, is_kept = _suppress(boxes, hlo.transpose(scores, [1, 0]), limit, options)
    candidates = hlo.reshape(hlo.select(is_kept, kept, -np.inf), [kept.size])
    kept_scores, places = _best(candidates, options.max_detections)
    is_filled = kept_scores > -np.inf
    anchors = hlo.take(hlo.reshape(anchors, [anchors.size]), places)
    return [anchors, places / limit, kept_scores, is_filled, is_filled]


@lowers("custom:TFLite_Detection_PostProcess")
def post_process(
    encodings: StoredTensor,
    class_scores: StoredTensor,
    anchor_boxes: StoredTensor,
    *,
    options: bytes,
) -> list[Value]:
    """Boxes, classes, scores and their number. The places after that number hold zeros."""
    parsed = _Options.parse(options)
    ranks = encodings.rank, class_scores.rank, anchor_boxes.rank
    if ranks != (3, 3, 2) or not 0 < parsed.num_classes <= class_scores.shape[2]:
        raise InvalidModelError(
            f"cannot detect {parsed.num_classes} classes with {encodings.type}, "
            f"{class_scores.type} and {anchor_boxes.type}"
        )
    if encodings.shape[0] != 1:
        raise ir.Declined("LiteRT defines it only for a batch of 1")
    boxes = _decode(hlo.reshape(encodings.real(), encodings.shape[1:]), anchor_boxes.real(), parsed)
    scores = hlo.reshape(class_scores.real(), class_scores.shape[1:])
    scores = hlo.slice_axis(scores, 1, scores.shape[1] - parsed.num_classes, scores.shape[1])
    select = _within_classes if parsed.use_regular_nms else _across_classes
    anchors, classes, scores, is_filled, is_counted = select(boxes, scores, parsed)
    missing = parsed.max_detections * parsed.max_classes_per_detection - anchors.size

    def result(x: Value) -> Value:
        x = hlo.select(hlo.broadcast_in_dim(is_filled, x.shape, [0]), hlo.convert(x, np.float32), 0)
        return hlo.expand_dims(hlo.pad(x, 0, [0] * x.rank, [missing, 0][: x.rank]), 0)

    count = hlo.reduce_sum(hlo.convert(is_counted, np.float32), keep_dims=True)
    return [result(hlo.take(boxes, anchors)), result(classes), result(scores), count]
