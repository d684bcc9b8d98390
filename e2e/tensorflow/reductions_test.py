"""Reductions, cumulative ops, ranking, searching and segments."""

import itertools

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from e2e.tensorflow import op_cases
from e2e.tensorflow.function_case import BFLOAT16, HALF_TOLERANCES, FunctionTestCase
from tflower.testing import compile_tf_module, uniform

ops = tf.raw_ops

REDUCTIONS = [tf.reduce_sum, tf.reduce_prod, tf.reduce_mean, tf.reduce_max, tf.reduce_min]
KINDS = ["sum", "prod", "max", "min"]
WITH_NAN = np.float32(
    [[1, np.nan, 3, 3], [np.nan] * 4, [np.nan, -np.inf, -np.inf, -np.inf], [np.inf, 0, -0.0, 0]]
)


def reductions(axis, keepdims=False):
    return lambda x: [reduce(x, axis, keepdims) for reduce in REDUCTIONS]


class ReductionsTest(FunctionTestCase):
    @parameterized.parameters(np.int8, np.uint8, np.int16, np.int32, np.int64, np.float64)
    def test_types(self, dtype):
        self.compare(reductions(-1), uniform([3, 5], dtype, -120, 120))

    @parameterized.named_parameters(HALF_TOLERANCES)
    def test_half_precision(self, dtype, tolerance):
        self.compare(reductions(0), uniform([4, 3], dtype), rtol=tolerance, atol=tolerance)

    @parameterized.parameters((None, False), ([], False), ([0, -1], True), (1, False))
    def test_axes(self, axis, keepdims):
        self.compare(reductions(axis, keepdims), uniform([3, 4, 19]))

    def test_nothing_and_nan(self):
        self.compare_calls(reductions(1), [[uniform([2, 0])], [uniform([0, 2])], [WITH_NAN]])

    def test_long_sums_do_not_drift(self):
        """TensorFlow's `reduce_sum` adds in a tree, and each of these ops must come as close."""
        length = 100_003

        def sums(x, rows, ids):
            sparse = tf.SparseTensor(tf.range(length, dtype=tf.int64)[:, None], x, [length])
            return [
                *(tf.reduce_sum(x), tf.cumsum(x)[-1], tf.tensordot(x, tf.sign(x), 1)),
                *(tf.reduce_sum(rows, 0), tf.reduce_sum(tf.transpose(rows), 1)),
                tf.reduce_mean(rows) * length,
                tf.matmul(rows, tf.sign(rows), transpose_a=True),
                tf.nn.avg_pool1d(rows[None], length, length, "VALID") * length,
                *(tf.math.segment_sum(rows, ids), tf.sparse.segment_sum(rows, ids, ids)),
                *(tf.math.bincount(ids, x), tf.sparse.reduce_sum(sparse)),
            ]

        x, rows = np.full(length, 0.1, np.float32), np.full([length, 5], 0.1, np.float32)
        modules = compile_tf_module(lambda: tf.function(sums, autograph=False))
        for module in modules.tar_modules:
            for number, total in enumerate(module(x, rows, np.zeros(length, np.int32))):
                np.testing.assert_allclose(total, float(x[0]) * length, 4e-6, err_msg=f"{number}")

    def test_booleans(self):
        def compute(x):
            return [tf.reduce_all(x, 0), tf.reduce_any(x, -1, True), tf.reduce_all(x[:0])]

        self.compare(compute, uniform([2, 9], bool))

    def test_complex(self):
        def compute(x):
            totals = [tf.reduce_sum(x, 0), tf.reduce_prod(x, 1), tf.reduce_mean(x)]
            return [*totals, tf.math.cumprod(x, 1)]

        self.compare(compute, np.exp(uniform([3, 37], np.complex64) / 4))

    @parameterized.parameters(np.float32, np.int32, np.complex64)
    def test_euclidean_norm(self, dtype):
        self.compare(lambda x: tf.math.reduce_euclidean_norm(x, -1), uniform([3, 5], dtype, -9, 9))

    def test_compositions(self):
        def compute(x):
            return [tf.reduce_logsumexp(x, 1), tf.math.reduce_std(x), tf.math.count_nonzero(x > 0)]

        self.compare(compute, uniform([3, 5]))

    @parameterized.parameters(bool, np.uint8, np.int64, np.float16, np.float32)
    def test_argmax_takes_the_first_tie(self, dtype):
        def compute(x):
            return [tf.argmax(x, -1), tf.argmin(x, 0, tf.int32), tf.argmax(x, 1, tf.int16)]

        self.compare(compute, uniform([4, 3, 21], dtype, 0, 5).round())

    def test_argmax_skips_nan(self):
        self.compare(lambda x: [tf.argmax(x, 1), tf.argmin(x, 1)], WITH_NAN)


class CumulativeTest(FunctionTestCase):
    @parameterized.parameters(([3, 5], -1), ([45, 2], 0), ([2, 0], 1), ([1], 0))
    def test_every_mode(self, shape, axis):
        def compute(x):
            scans = tf.cumsum, tf.math.cumprod, tf.math.cumulative_logsumexp
            modes = list(itertools.product([False, True], repeat=2))
            return [scan(x, axis, *mode) for scan in scans for mode in modes]

        self.compare(compute, uniform(shape, low=0.5, high=1.5))

    @parameterized.parameters(np.uint8, np.int32, np.int64, np.float64, np.complex128)
    def test_long(self, dtype):
        x = uniform([2, 1100], dtype, 0, 9)
        self.compare(lambda x: [tf.cumsum(x, 1), tf.cumsum(x, -1, reverse=True)], x)

    def test_of_one_repeated_number(self):
        def compute(x):
            twos = tf.fill(x.shape, 2)
            return [x + tf.cumsum(twos, -2, True, True), x + tf.math.cumprod(twos, 2)]

        self.compare(compute, uniform([2, 70, 9], np.int32, 0, 9))

    def test_nan_reaches_only_what_follows(self):
        x = uniform([70])
        x[[0, 1, 40, 60]] = -np.inf, -np.inf, np.inf, np.nan
        self.compare(lambda x: [tf.cumsum(x), tf.math.cumulative_logsumexp(x[:50])], x)


class OrderTest(FunctionTestCase):
    @parameterized.parameters(np.uint8, np.int32, np.int64, BFLOAT16, np.float32, np.float64)
    def test_top_k_keeps_ties_in_order(self, dtype):
        x = uniform([2, 3, 45], np.int32, -9, 9).astype(dtype)
        self.compare(lambda x: [tuple(tf.math.top_k(x, k)) for k in (3, 40)], x)

    def test_top_k_edges(self):
        def compute(x):
            return [
                [tuple(tf.math.top_k(rows, k)) for rows, k in ((x, 0), (x, 4), (x[:0], 2))],
                tuple(tf.math.top_k(x, 1, index_type=tf.int64)),
                [ops.NthElement(input=x, n=1, reverse=reverse) for reverse in (False, True)],
            ]

        self.compare(compute, np.float32([[-0.0, 0, -np.inf, -np.inf], [1, np.inf, -2, 1]]))

    @parameterized.parameters(np.uint8, np.int64, np.float32)
    def test_nth_element(self, dtype):
        def compute(x):
            ranked = [ops.NthElement(input=x, n=n, reverse=n > 30) for n in (1, 25, 40, 68)]
            return [ranked, ops.NthElement(input=x[0], n=35)]

        self.compare(compute, uniform([3, 70], np.int32, -99, 99).astype(dtype))

    @parameterized.parameters(([1], 0), ([7, 3], 0), ([2, 1000], -1))
    def test_sort(self, shape, axis):
        def compute(x):
            return [tf.sort(x, axis), tf.argsort(x, axis, "DESCENDING", stable=True)]

        self.compare(compute, uniform(shape).round(2))

    def test_in_top_k(self):
        def compute(predictions, targets):
            newer = [tf.math.in_top_k(targets, predictions, k) for k in (0, 1, 3)]
            return [*newer, ops.InTopK(predictions=predictions, targets=targets, k=2)]

        predictions = np.float32([[1, 2, 2, 0]] * 5 + [[1, np.nan, 0, 0]])
        self.compare(compute, predictions, np.int64([0, 2, 3, 4, -1, 0]))

    @parameterized.parameters((0, np.float32), (6, np.float32), (77, np.float32), (64, np.int64))
    def test_searchsorted(self, length, dtype):
        def compute(rows, values):
            return [tf.searchsorted(rows, values), tf.searchsorted(rows, values, "right", tf.int64)]

        rows = np.sort(uniform([2, length], np.int32, -9, 9)).astype(dtype)
        self.compare(compute, rows, uniform([2, 30], np.int32, -11, 11).astype(dtype))

    @parameterized.parameters(np.float32, np.int64)
    def test_bucketize(self, dtype):
        x = np.array([[-5, 0, 1], [3, 4, 99]], dtype)
        self.compare(lambda x: ops.Bucketize(input=x, boundaries=[0, 2.5, 4]), x)


class SegmentsTest(FunctionTestCase):
    @parameterized.parameters(np.float32, np.float64, np.int32, np.uint8)
    def test_unsorted(self, dtype):
        def compute(data, ids):
            return [getattr(tf.math, f"unsorted_segment_{kind}")(data, ids, 5) for kind in KINDS]

        data, ids = uniform([2, 3, 2], dtype, -9, 9), np.int64([[3, -1, 0], [3, 1, 3]])
        self.compare_calls(compute, [[data, ids]], [[data, ids + 2]])

    def test_unsorted_complex_and_empty(self):
        def compute(data, ids):
            return [
                tf.math.unsorted_segment_sum(data, ids, 3),
                tf.math.unsorted_segment_prod(data, ids, 3),
                tf.math.unsorted_segment_sum(data[:0], ids[:0], 2),
                tf.math.unsorted_segment_mean(tf.abs(data), ids, 4),
            ]

        self.compare(compute, uniform([4, 2], np.complex64), np.int32([2, 0, -1, 2]))

    @parameterized.parameters(np.float32, np.int32)
    def test_sorted(self, dtype):
        def compute(data, ids):
            return [getattr(tf.math, f"segment_{kind}")(data, ids) for kind in [*KINDS, "mean"]]

        data = uniform([4, 3], dtype, -9, 9)
        accepted = [[data, np.int32(ids)] for ids in ([0, 0, 2, 2], [1, 1, 1, 4])]
        rejected = [[data, np.int32(ids)] for ids in ([0, 2, 1, 2], [-1, 0, 0, 0])]
        self.compare_calls(compute, accepted, rejected)

    @parameterized.parameters([()], [(3,)], [(16,)])
    def test_extremes_with_nan(self, row):
        def extremes(data):
            ids = np.int32([0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 5, 5])
            scattered = np.int32([2, 0, 2, 1, -1, 2, 0, 0, 3, 1, 3, 5])
            return [
                [reduce(data, ids) for reduce in (tf.math.segment_max, tf.math.segment_min)],
                tf.math.unsorted_segment_max(data, scattered, 6),
                tf.math.unsorted_segment_min(data, scattered, 6),
            ]

        numbers = uniform([12, *row])
        holed = np.where(uniform([12, *row]) < -0.3, np.nan, numbers)
        holed[[0, 4, 8, 9]] = np.nan
        self.compare_calls(extremes, [[holed], [numbers]])

    def test_bincount(self):
        def compute(bins, weights):
            dense = {"input": bins, "size": 4}
            return [
                ops.Bincount(arr=bins, size=6, weights=weights),
                ops.Bincount(arr=bins, size=2, weights=tf.zeros([0], tf.int64)),
                ops.DenseBincount(**dense, weights=weights),
                ops.DenseBincount(**dense, weights=tf.zeros([0]), binary_output=True),
                tf.math.bincount(bins[0]),
            ]

        bins, weights = np.int32([[1, 1, 4], [0, 3, 1]]), uniform([2, 3])
        self.compare_calls(compute, [[bins, weights]], [[bins - 1, weights]])

    @parameterized.parameters(np.float32, np.int32)
    def test_histogram(self, dtype):
        x = uniform([4, 20], dtype, -15, 15)
        # In float32, its distance from the lower limit would round up to the edge of a bin.
        x[0, 0] = np.nextafter(np.float32(-1), np.float32(-2))
        self.compare_calls(
            lambda x, limits: tf.histogram_fixed_width(x, limits, 7),
            [[x, np.array([-10, 11], dtype)]],
            [[x, np.array([3, 3], dtype)]],
        )


OPS = """
    All Any ArgMax ArgMin Bincount Bucketize Cumprod Cumsum CumulativeLogsumexp DenseBincount
    EuclideanNorm HistogramFixedWidth InTopK InTopKV2 LowerBound Max Mean Min NthElement Prod
    SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum Sum TopKV2 UnsortedSegmentMax
    UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum UpperBound
"""

if __name__ == "__main__":
    op_cases.main(OPS)
