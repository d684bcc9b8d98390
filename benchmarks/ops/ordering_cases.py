"""Ops that sort, select, scan, scatter or hash numbers, from both frontends and from XLA."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from flatbuffers import flexbuffers

from benchmarks.ops.cases import Lite, Tf, floats, integers
from tflower_tflite.format.writer import ModelWriter, Spec

_raw = tf.raw_ops
_LONG = 300_000
_SPARSE_SIDE = 20_000


def _vector(function: Callable[..., Any], **options: Any) -> Tf:
    return Tf(_LONG, lambda n: [floats(n)], function, **options)


def _rows(function: Callable[..., Any], width: int = 1000) -> Tf:
    return Tf(max(_LONG // width, 1), lambda n: [floats(n, width)], function)


def _ids(function: Callable[..., Any], high: int = 10_000, dtype: Any = np.int32) -> Tf:
    return Tf(_LONG, lambda n: [integers(n, high=high, dtype=dtype)], function)


def _grouped(function: Callable[..., Any], high: int, *row: int, in_order: bool = False) -> Tf:
    """On rows, and a number below `high` for each."""

    def inputs(n: int) -> list[np.ndarray]:
        ids = integers(n, high=high)
        return [floats(n, *row), np.sort(ids) if in_order else ids]

    return Tf(_LONG // max(row, default=1), inputs, function)


def _boxes(*shape: int) -> np.ndarray:
    corners = floats(*shape, 2, low=0, high=0.8)
    return np.concatenate([corners, corners + floats(*shape, 2, low=0.05, high=0.2)], -1)


def _scored_boxes(function: Callable[..., Any], n: int = 5000) -> Tf:
    return Tf(n, lambda n: [_boxes(n), _distinct_scores(n)], function)


def _distinct_scores(*shape: int) -> np.ndarray:
    """TensorFlow's order of equal scores is left to its sort."""
    size = np.prod(shape)
    return (np.random.default_rng(0).permutation(size) / size).astype(np.float32).reshape(shape)


def _sparse(function: Callable[..., Any], count: int = 1, in_order: bool = True) -> Tf:
    """On so many square sparse matrices."""

    def inputs(n: int) -> list[np.ndarray]:
        cells = [np.unique(integers(n, high=_SPARSE_SIDE**2, dtype=np.int64)) for _ in range(count)]
        cells = cells if in_order else [np.random.default_rng(0).permutation(x) for x in cells]
        indices = [np.stack(np.divmod(x, _SPARSE_SIDE), 1) for x in cells]
        return [array for x in indices for array in (x, floats(len(x)))]

    def on_parts(*parts: Any) -> Any:
        pairs = zip(parts[::2], parts[1::2])
        result = function(*(tf.SparseTensor(*pair, [_SPARSE_SIDE] * 2) for pair in pairs))
        return tf.nest.flatten(result, expand_composites=True)

    return Tf(100_000, inputs, on_parts)


def _sets(function: Callable[..., Any]) -> Tf:
    return Tf(
        1000,
        lambda n: [integers(n, 50, high=200) for _ in range(2)],
        lambda a, b: tf.nest.flatten(function(a, b), expand_composites=True),
    )


def _by_xla(function: Callable[..., Any]) -> Callable[..., Any]:
    return tf.function(function, jit_compile=True, autograph=False)


def _detection(is_regular: bool) -> Lite:
    def write(model: ModelWriter, n: int) -> Any:
        operands = [model.feed(floats(1, n, 4)), model.feed(_distinct_scores(1, n, 91))]
        options = {"num_classes": 90, "max_detections": 100, "max_classes_per_detection": 1}
        options |= {"y_scale": 10, "x_scale": 10, "h_scale": 5, "w_scale": 5}
        thresholds = {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.6}
        content = flexbuffers.Dumps({**options, **thresholds, "use_regular_nms": is_regular})
        operands.append(floats(n, 4, low=0.1))
        name = "CUSTOM:TFLite_Detection_PostProcess"
        return model.op(name, operands, [Spec()] * 4, custom_options=content)

    return Lite(1917, write)


def _lite(builtin: str, *constants: Any, results: Any = None, **options: Any) -> Lite:
    def write(model: ModelWriter, n: int) -> Any:
        return model.op(builtin, [model.feed(floats(n, 1000)), *constants], results, **options)

    return Lite(_LONG // 1000, write)


FAMILIES = {
    "sorting": {
        "sort": _vector(tf.sort),
        "argsort_ids": _ids(lambda x: tf.argsort(x, stable=True), 2**40, np.int64),
        "sort_rows": _rows(tf.sort, 100),
        "sort_columns": _rows(lambda x: tf.sort(x, 0), 30),
        "top_1000": _vector(lambda x: tf.math.top_k(x, 1000)),
        "top_of_rising": Tf(
            _LONG, lambda n: [np.sort(floats(n))], lambda x: tf.math.top_k(x, 9)[0]
        ),
        "top_of_vocabulary": _rows(lambda x: tf.math.top_k(x, 40), 128_000),
        "top_of_classes": _rows(lambda x: tf.math.top_k(x, 5)),
        "top_of_experts": _rows(lambda x: tf.math.top_k(x, 2), 8),
        "top_1": _rows(lambda x: tf.math.top_k(x, 1)),
        "approximate_top": _rows(_by_xla(lambda x: tf.nn.approx_max_k(x, 10)), 10_000),
        "median": _vector(lambda x: _raw.NthElement(input=x, n=x.shape[0] // 2)),
        "median_of_rows": _rows(lambda x: _raw.NthElement(input=x, n=12), 25),
        "in_top_k": _grouped(lambda x, ids: tf.math.in_top_k(ids, x, 5), 1000, 1000),
        "argmax": _vector(tf.argmax),
        "argmax_of_rows": _rows(lambda x: tf.argmax(x, 1), 21),
        "argmax_of_columns": _rows(lambda x: tf.argmax(x, 0)),
        "searchsorted": Tf(30_000, lambda n: [np.sort(floats(n)), floats(n)], tf.searchsorted),
        "bucketize": _vector(
            lambda x: _raw.Bucketize(input=x, boundaries=[*np.arange(-50, 50) / 50])
        ),
        "lite_top_k": _lite("TOPK_V2", 5, results=[Spec(), Spec(np.int32)]),
        "lite_arg_max": _lite("ARG_MAX", 1, results=np.int32, output_type=np.int32),
    },
    "sets": {
        "unique": _ids(tf.unique),
        "unique_of_distinct": _ids(tf.unique_with_counts, 2**60, np.int64),
        "unique_pairs": Tf(
            20_000, lambda n: [integers(n, 2, high=300)], lambda x: _raw.UniqueV2(x=x, axis=[0])
        ),
        "list_difference": _ids(lambda x: _raw.ListDiff(x=x, y=x[:5000])),
        "set_union": _sets(tf.sets.union),
        "set_intersection": _sets(tf.sets.intersection),
    },
    "scans": {
        "cumsum": _vector(tf.cumsum),
        "cumsum_of_rows": _rows(lambda x: tf.cumsum(x, 1, exclusive=True, reverse=True)),
        "cumsum_of_short_rows": _rows(lambda x: tf.cumsum(x, 1), 30),
        "cumprod_of_columns": _rows(lambda x: tf.math.cumprod(x / 99 + 1, 0)),
        "cumulative_logsumexp": _rows(lambda x: tf.math.cumulative_logsumexp(x, 1)),
        "lite_cumsum": _lite("CUMSUM", 1),
        "where": _rows(lambda x: tf.where(x > 0)),
        "where_few": _rows(lambda x: tf.where(x > 0.999)),
        "boolean_mask": _vector(lambda x: tf.boolean_mask(x, x > 0)),
    },
    "scatters": {
        "partition": _grouped(lambda x, ids: tf.dynamic_partition(x, ids, 4), 4),
        "partition_rows": _grouped(lambda x, ids: tf.dynamic_partition(x, ids, 8), 8, 64),
        "stitch": _grouped(lambda x, ids: tf.dynamic_stitch([tf.range(x.shape[0])[::-1]], [x]), 1),
        "bincount": _ids(lambda x: tf.math.bincount(x, minlength=10_000, maxlength=10_000)),
        "weighted_bincount": _grouped(lambda x, ids: tf.math.bincount(ids, x), 1000),
        "histogram": _vector(lambda x: tf.histogram_fixed_width(x, [-1.0, 1.0], 256)),
        "segment_sum": _grouped(tf.math.segment_sum, 1000, 64, in_order=True),
        "segment_max": _grouped(tf.math.segment_max, 1000, in_order=True),
        "unsorted_sum": _grouped(lambda *x: tf.math.unsorted_segment_sum(*x, 1000), 1000, 64),
        "unsorted_max": _grouped(lambda *x: tf.math.unsorted_segment_max(*x, 1000), 1000, 64),
        "scatter_nd": _grouped(lambda x, ids: tf.scatter_nd(ids[:, None], x, [9999]), 9999),
    },
    "suppression": {
        "nms": _scored_boxes(lambda *x: tf.image.non_max_suppression(*x, 100)),
        "nms_of_all": _scored_boxes(lambda *x: tf.image.non_max_suppression(*x, 10**5, 0.3), 2000),
        "soft_nms": _scored_boxes(
            lambda *x: tf.image.non_max_suppression_with_scores(*x, 100, 1.0, 0.1, 0.5)
        ),
        "nms_with_overlaps": Tf(
            200,
            lambda n: [floats(n, n, low=0), _distinct_scores(n)],
            lambda *x: tf.image.non_max_suppression_overlaps(*x, 100, 0.98),
        ),
        "combined_nms": Tf(
            4900,
            lambda n: [_boxes(1, n, 1), _distinct_scores(1, n, 90)],
            lambda *x: tf.image.combined_non_max_suppression(*x, 100, 100, 0.5, 0.9),
        ),
        "lite_detection": _detection(is_regular=False),
        "lite_detection_by_class": _detection(is_regular=True),
    },
    "sparse": {
        "sparse_add": _sparse(tf.sparse.add, 2),
        "sparse_maximum": _sparse(tf.sparse.maximum, 2),
        "sparse_reorder": _sparse(tf.sparse.reorder, in_order=False),
        "sparse_reorder_sorted": _sparse(tf.sparse.reorder),
        "sparse_transpose": _sparse(tf.sparse.transpose),
        "sparse_concat": _sparse(lambda *x: tf.sparse.concat(1, [*x]), 2),
        "sparse_reshape": _sparse(lambda x: tf.sparse.reshape(x, [100, -1, 50])),
        "sparse_slice": _sparse(lambda x: tf.sparse.slice(x, [0, 5000], [15_000, 15_000])),
        "sparse_split": _sparse(lambda x: tf.sparse.split(x, 4, 1)),
        "sparse_sum": _sparse(lambda x: tf.sparse.reduce_sum(x, 0)),
        "sparse_softmax": _sparse(tf.sparse.softmax),
        "sparse_fill_rows": _sparse(lambda x: tf.sparse.fill_empty_rows(x, 0.0)),
        "sparse_matmul": _sparse(
            lambda x: tf.sparse.sparse_dense_matmul(
                x, tf.tile(x.values[:_SPARSE_SIDE, None], [1, 32])
            )
        ),
        "sparse_segment_mean": _grouped(
            lambda x, ids: tf.sparse.segment_mean(x, tf.range(x.shape[0])[::-1], ids),
            1000,
            64,
            in_order=True,
        ),
        "ragged_to_dense": _grouped(
            lambda x, ids: tf.RaggedTensor.from_value_rowids(x, ids, validate=False).to_tensor(),
            10_000,
            in_order=True,
        ),
    },
}
