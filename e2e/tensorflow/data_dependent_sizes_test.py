"""Ops whose results have a size that the data decides."""

import functools

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from e2e.tensorflow import op_cases
from e2e.tensorflow.function_case import FunctionTestCase
from tflower import testing

ops = tf.raw_ops


def boxes_and_scores(*shape, classes=()):
    generator = np.random.default_rng(0)
    corners = generator.uniform(-0.1, 0.7, [*shape, 2])
    boxes = np.concatenate([corners, corners + generator.uniform(-0.1, 0.7, [*shape, 2])], -1)
    return np.float32(boxes), np.float32(generator.uniform(size=shape[:2] + classes))


class CompactionTest(FunctionTestCase):
    def test_where_and_mask(self):
        def function(x):
            rows = tf.reduce_any(x > 0, 1)
            return tf.where(x), tf.where(x[0] > 0), tf.boolean_mask(x, rows) * 2

        samples = [[[0, 2, np.nan], [-1, 0, 0]], np.zeros([2, 3])]
        self.compare_calls(function, [[np.float32(x)] for x in samples])

    @parameterized.named_parameters(
        ("few", np.int64([3, 1, 3, 2, 1, 3])),
        ("sorted", np.float32([*np.arange(300) * 7 % 23, np.nan, -0.0, np.nan, 5])),
        ("booleans", np.array([True, True, False])),
        ("empty", np.int32([])),
    )
    def test_unique(self, x):
        self.compare(lambda x: tuple(tf.unique_with_counts(x, tf.int64)), x)

    def test_unique_slices(self):
        x = np.int32([[1, 2, 1], [0, 2, 0], [1, 2, 1]])
        self.compare(lambda x: [tuple(ops.UniqueV2(x=x, axis=[axis])) for axis in (0, -1)], x)

    def test_other_forms_of_unique(self):
        def function(x):
            return tuple(tf.unique(x[0])), tuple(ops.UniqueWithCountsV2(x=x, axis=[-2]))

        self.compare(function, np.float32([[1, 2, 1], [0, 2, 0], [1, 2, 1]]))

    def test_list_difference(self):
        calls = [[np.int32([5, 1, 5, 2, 7]), np.int32(y)] for y in ([2, 1, 9], [])]
        self.compare_calls(lambda x, y: tuple(ops.ListDiff(x=x, y=y)), calls)

    def test_many_parts(self):
        parts = [np.arange(count, dtype=np.int32) ** 2 % 11 for count in (300, 0, 7)]
        calls = [[testing.ndarange([len(ids), 2]), ids] for ids in parts]
        self.compare_calls(lambda x, ids: tf.dynamic_partition(x, ids, 11), calls)

    def test_partition(self):
        x = testing.ndarange([2, 2, 3])
        accepted, rejected = [[x, np.int32([[2, 0], [2, 2]])]], [[x, np.int32([[0, 3], [0, 0]])]]
        self.compare_calls(lambda x, parts: tf.dynamic_partition(x, parts, 3), accepted, rejected)


class SuppressionTest(FunctionTestCase):
    def test_hard(self):
        def function(boxes, scores, threshold):
            given = {"boxes": boxes, "scores": scores, "iou_threshold": threshold}
            padded = ops.NonMaxSuppressionV4(
                **given, max_output_size=25, score_threshold=0.3, pad_to_max_output_size=True
            )
            return ops.NonMaxSuppressionV2(**given, max_output_size=100), tuple(padded)

        boxes, scores = boxes_and_scores(20)
        tied, threshold = np.round(scores, 1), np.float32(0.2)
        accepted = [[boxes, tied, threshold], [boxes[:0], scores[:0], threshold]]
        self.compare_calls(function, accepted, [[boxes, scores, np.float32(1.5)]])

    def test_first_and_third_versions(self):
        def function(boxes, scores):
            given = {"boxes": boxes, "scores": scores, "max_output_size": 9, "iou_threshold": 0.2}
            return [
                ops.NonMaxSuppression(**given),
                ops.NonMaxSuppressionV3(**given, score_threshold=0.6),
            ]

        self.compare(function, *boxes_and_scores(20))

    def test_soft(self):
        def function(boxes, scores, sigma):
            return tf.image.non_max_suppression_with_scores(boxes, scores, 12, 0.2, 0.1, sigma)

        self.compare_calls(function, [[*boxes_and_scores(20), np.float32(s)] for s in (0, 0.3)])

    def test_given_overlaps(self):
        def function(overlaps, scores):
            return tf.image.non_max_suppression_overlaps(overlaps, scores, 5, 0.7, 0.1)

        self.compare(function, testing.uniform([9, 9], np.float32, 0, 1), boxes_and_scores(9)[1])

    @parameterized.parameters((1, 8, {}), (3, 40, {"pad_per_class": True, "clip_boxes": False}))
    def test_combined(self, boxes_per_anchor, total, options):
        def function(boxes, scores):
            combined = tf.image.combined_non_max_suppression
            return tuple(combined(boxes, scores, 4, total, 0.2, 0.6, **options))

        self.compare(function, *boxes_and_scores(2, 10, boxes_per_anchor, classes=(3,)))


INDICES = np.int64([[0, 1], [0, 3], [2, 0], [4, 1], [4, 2]])
VALUES = np.float32([1, -2, 3, 4, 5])


def parts(x):
    return tf.nest.flatten(x, expand_composites=True)


class SparseTest(FunctionTestCase):
    def test_rearranging(self):
        def function(indices, values):
            x = tf.SparseTensor(indices, values, [6, 4])
            backwards = tf.SparseTensor(indices[::-1], values, [6, 4])
            results = [
                tf.sparse.reshape(x, [2, -1, 3]),
                tf.sparse.reorder(backwards),
                tf.sparse.slice(x, [0, 1], [9, 2]),
                tf.sparse.concat(1, [x, x]),
                tf.sparse.fill_empty_rows(backwards, 9),
            ]
            return parts(results)

        self.compare_calls(function, [[INDICES, VALUES], [INDICES[:0], VALUES[:0]]])

    def test_filling_rows_that_are_in_order(self):
        def function(rows):
            indices = tf.stack([rows, tf.range(4, dtype=tf.int64)], 1)
            return parts([tf.sparse.fill_empty_rows(tf.SparseTensor(indices, rows, [3, 4]), 9)])

        accepted = [0, 1, 1, 2], [0, 0, 2, 2], [1, 1, 2, 2], [0, 0, 1, 1], [0, 2, 1, 2]
        rejected = [[np.int64([0, 1, 2, 3])], [np.int64([0, 2**32 + 1, 2, 2])]]
        self.compare_calls(function, [[np.int64(rows)] for rows in accepted], rejected)

    def test_to_dense(self):
        def function(indices, values):
            return tf.sparse.to_dense(tf.SparseTensor(indices, values, [5, 4]), -1)

        rejected = [[INDICES[::-1], VALUES], [INDICES + 1, VALUES]]
        self.compare_calls(function, [[INDICES, VALUES]], rejected)

    def test_arithmetic(self):
        def function(indices, values, dense):
            x = tf.SparseTensor(indices, values, [5, 4])
            return [
                tf.sparse.sparse_dense_matmul(x, dense, adjoint_a=True),
                tf.sparse.sparse_dense_matmul(x, dense, adjoint_b=True),
                tf.sparse.add(x, dense),
                (x * dense[0]).values,
                ops.SparseDenseCwiseAdd(
                    sp_indices=indices, sp_values=values, sp_shape=x.dense_shape, dense=dense[0]
                ),
                (x / dense[:, :1]).values,
                tf.sparse.reduce_sum(x, 0, keepdims=True),
                tf.sparse.reduce_sum(x),
                tf.math.bincount(x.with_values(tf.cast(abs(values), tf.int32)), axis=-1),
            ]

        self.compare(function, INDICES, VALUES, testing.uniform([5, 4]))

    def test_two_sparse_operands(self):
        def function(indices, values):
            x = tf.SparseTensor(indices, values, [5, 4])
            y = tf.SparseTensor([[0, 0], [0, 3], [4, 2]], [0.1, 2.25, 1.0], [5, 4])
            sums = [tf.sparse.add(x, y), tf.sparse.add(x, y, 0.5)]
            return parts([sums, tf.sparse.maximum(x, y), tf.sparse.minimum(x, y)])

        self.compare_calls(function, [[INDICES, VALUES], [INDICES[:0], VALUES[:0]]])

    def test_rows_and_columns(self):
        def function(indices, values):
            x = tf.SparseTensor(indices, values, [5, 4])
            results = [
                tf.sparse.reduce_max(x, 0),
                tf.sparse.reduce_max(x, -1, keepdims=True, output_is_sparse=True),
                tf.sparse.reduce_sum(x, 0, output_is_sparse=True),
                tf.sparse.softmax(x),
                tf.sparse.split(x, 2, 0),
            ]
            return parts(results)

        self.compare(function, INDICES, VALUES)

    def test_gradients(self):
        def function(x, indices, values):
            segments, rows = tf.unstack(indices, axis=1)
            with tf.GradientTape() as tape:
                tape.watch([x, values])
                filled = [
                    tf.sparse.fill_empty_rows(tf.SparseTensor(indices, values, [6, 4]), values[0]),
                    ops.RaggedFillEmptyRows(
                        value_rowids=segments, values=values, nrows=6, default_value=values[1]
                    ),
                ]
                reduced = [
                    getattr(tf.sparse, f"segment_{kind}")(x, rows, segments, sparse_gradient=form)
                    for kind in ("sum", "mean", "sqrt_n")
                    for form in (False, True)
                ]
                results = [*reduced, filled[0][0].values, filled[1].output_values]
                loss = sum(tf.reduce_sum(tf.sin(result)) for result in results)
            given = {"grad": reduced[0], "indices": rows, "segment_ids": segments, "output_dim0": 6}
            dense = [
                getattr(ops, f"SparseSegment{kind}Grad")(**given)
                for kind in ("Sum", "Mean", "SqrtN")
            ]
            return [dense, *map(tf.convert_to_tensor, tape.gradient(loss, [x, values]))]

        self.compare(function, testing.uniform([6, 3]), INDICES, VALUES)

    def test_sets(self):
        def function(a, b):
            sparse_a, sparse_b = tf.sparse.from_dense(a), tf.sparse.from_dense(b)
            results = [
                tf.sets.intersection(a, b),
                tf.sets.difference(a, sparse_b),
                tf.sets.difference(a, b, aminusb=False),
                tf.sets.union(sparse_a, sparse_b),
                tf.sets.size(sparse_a),
            ]
            return parts(results)

        a, b = np.int32([[[3, 1, 3], [0, 0, 0]], [[-2, 5, 4], [7, 8, 7]]]), [[3, 4], [0, 0]]
        self.compare(function, a, np.int32([b, b]))

    def test_segments(self):
        def function(x, indices, segments):
            return [
                reduce(x, indices, segments, num_segments=count)
                for reduce in (
                    tf.sparse.segment_sum,
                    tf.sparse.segment_mean,
                    tf.sparse.segment_sqrt_n,
                )
                for count in (None, 7)
            ]

        x, (segments, indices) = testing.uniform([4, 3]), INDICES.T
        rejected = [[x, indices + 1, segments], [x, indices, segments[::-1]]]
        self.compare_calls(function, [[x, indices, segments]], rejected)

    def test_embedding_lookup(self):
        def function(table, indices, ids):
            return tf.nn.safe_embedding_lookup_sparse(table, tf.SparseTensor(indices, ids, [6, 4]))

        self.compare(function, testing.uniform([4, 3]), INDICES, np.int64([3, -1, 0, 3, 1]))


class RaggedTest(FunctionTestCase):
    def test_conversions(self):
        def function(values, outer, inner):
            x = tf.RaggedTensor.from_nested_row_splits(values, [outer, inner], validate=False)
            by_rows = tf.RaggedTensor.from_value_rowids(values, x.values.value_rowids(), 5)
            return [
                x.to_tensor([-1, -2]),
                x.to_tensor(shape=[4, 1, None, 2]),
                by_rows.to_tensor(),
                tf.RaggedTensor.from_row_splits(by_rows, [0, 2, 5]).to_tensor(),
                tf.RaggedTensor.from_value_rowids(x.values, [0, 0, 2, 2]).to_tensor(),
                parts(x.to_sparse()),
                parts(tf.gather(x, [[2, 0], [1, 2]])),
            ]

        splits = np.int64([0, 3, 3, 4]), np.int64([0, 1, 1, 4, 6])
        self.compare(function, testing.ndarange([6, 2]), *splits)

    def test_map(self):
        def function(values, outer, inner):
            x = tf.RaggedTensor.from_nested_row_splits(values, [outer, inner], validate=False)
            rows = tf.RaggedTensorSpec([None], values.dtype)
            return parts(
                [
                    tf.map_fn(tf.negative, x),
                    tf.map_fn(lambda row: row.values, x, fn_output_signature=rows),
                ]
            )

        self.compare(
            function, testing.ndarange([6]), np.int64([0, 3, 3, 4]), np.int64([0, 1, 1, 4, 6])
        )

    def test_range_and_counts(self):
        def function(limits, step):
            counted = tf.ragged.range(1, limits, step)
            fractions = tf.ragged.range(tf.cast(limits, tf.float32), 0.0, -1.5)
            return parts([counted, fractions, tf.math.bincount(counted, axis=-1)])

        limits = np.int32([6, 0, 2])
        self.compare_calls(function, [[limits, np.int32(2)]], [[limits, np.int32(0)]])


class TranscriptionTest(FunctionTestCase):
    LOGITS, LENGTHS = testing.uniform([9, 3, 4], np.float32, -2, 2), np.int32([9, 6, 3])

    def test_greedy_decoder(self):
        def function(logits, lengths):
            decode = functools.partial(tf.nn.ctc_greedy_decoder, logits, lengths)
            return parts([decode(), decode(merge_repeated=False, blank_index=0)])

        rejected = [[self.LOGITS, self.LENGTHS + 1]]
        self.compare_calls(function, [[self.LOGITS, self.LENGTHS]], rejected)

    @parameterized.parameters((3, True), (40, False))
    def test_beam_search(self, width, merges):
        def function(logits, lengths):
            return parts(tf.compat.v1.nn.ctc_beam_search_decoder(logits, lengths, width, 2, merges))

        self.compare(function, self.LOGITS, self.LENGTHS)

    @parameterized.parameters(
        {},
        {"ctc_merge_repeated": False, "ignore_longer_outputs_than_inputs": True},
        {"preprocess_collapse_repeated": True},
    )
    def test_loss(self, **options):
        def function(logits, labels, lengths):
            indices = tf.where(labels >= 0)
            given = {"labels_indices": indices, "labels_values": tf.gather_nd(labels, indices)}
            return tuple(ops.CTCLoss(inputs=logits, sequence_length=lengths, **given, **options))

        labels = np.int32([[0, 1, 1, 2], [2, -1, -1, -1], [1, 1, 0, -1]])
        too_short = [[self.LOGITS, labels, self.LENGTHS - 1]]
        calls = [[self.LOGITS, labels, self.LENGTHS]]
        if options.get("ignore_longer_outputs_than_inputs"):
            self.compare_calls(function, calls + too_short)
        else:
            self.compare_calls(function, calls, too_short)

    def test_edit_distance(self):
        def function(guesses, truths):
            pair = tf.sparse.from_dense(guesses), tf.sparse.from_dense(truths)
            return tf.edit_distance(*pair), tf.edit_distance(*pair, normalize=False)

        guesses = np.int32([[1, 2, 3, 4], [0, 0, 0, 0], [5, 0, 0, 0], [0, 0, 0, 0], [1, 1, 0, 2]])
        self.compare(function, guesses, np.int32([[2, 4, 4], [1, 2, 0], [0, 0, 0], [0, 0, 0]]))


OPS = """
    CTCBeamSearchDecoder CTCGreedyDecoder CTCLoss CombinedNonMaxSuppression DenseToDenseSetOperation
    DenseToSparseSetOperation DynamicPartition EditDistance ListDiff NonMaxSuppression
    NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5
    NonMaxSuppressionWithOverlaps RaggedBincount RaggedFillEmptyRows RaggedFillEmptyRowsGrad
    RaggedGather RaggedRange RaggedTensorFromVariant RaggedTensorToSparse RaggedTensorToTensor
    RaggedTensorToVariant SetSize SparseAdd SparseBincount SparseConcat SparseDenseCwiseAdd
    SparseDenseCwiseDiv SparseDenseCwiseMul SparseFillEmptyRows SparseFillEmptyRowsGrad
    SparseReduceMax SparseReduceMaxSparse SparseReduceSum SparseReduceSumSparse SparseReorder
    SparseReshape SparseSegmentMean SparseSegmentMeanGrad SparseSegmentMeanGradV2
    SparseSegmentMeanWithNumSegments SparseSegmentSqrtN SparseSegmentSqrtNGrad
    SparseSegmentSqrtNGradV2 SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumGrad
    SparseSegmentSumGradV2 SparseSegmentSumWithNumSegments SparseSlice SparseSoftmax
    SparseSparseMaximum SparseSparseMinimum SparseSplit SparseTensorDenseAdd SparseTensorDenseMatMul
    SparseToDense SparseToSparseSetOperation Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2
    Where
"""

if __name__ == "__main__":
    op_cases.main(OPS)
