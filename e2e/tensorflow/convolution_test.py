"""Convolutions, poolings, patches and block moves, with their gradients."""

import functools

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from e2e.tensorflow import op_cases
from e2e.tensorflow.function_case import HALF_TOLERANCES, FunctionTestCase, with_gradients, with_xla
from tflower.testing import ndarange, uniform

ops = tf.raw_ops

EXPLICIT = [[0, 0], [2, 0], [1, 3], [0, 0]]


class ConvolutionTest(FunctionTestCase):
    def compare_layer(self, layer, shapes, xla=False, **attributes):
        function = with_gradients(functools.partial(layer, **attributes))
        self.compare(with_xla(function) if xla else function, *map(uniform, shapes))

    @parameterized.parameters(
        ([3, 3], 1, "SAME"),
        ([3, 2], [2, 3], "SAME"),
        ([2, 3], 2, "VALID"),
        ([1, 1], 2, "SAME"),
        ([7, 8], 1, "VALID"),
        ([9, 9], 4, "SAME"),
        ([3, 3], [1, 2], EXPLICIT),
    )
    def test_two_dimensions(self, size, strides, padding):
        shapes = [[2, 7, 8, 3], [*size, 3, 4]]
        self.compare_layer(tf.nn.conv2d, shapes, strides=strides, padding=padding)

    def test_dilated(self):
        attributes = {"strides": [2, 1], "padding": "SAME", "dilations": [2, 3]}
        self.compare_layer(tf.nn.conv2d, [[2, 7, 8, 3], [3, 2, 3, 2]], xla=True, **attributes)

    def test_grouped(self):
        shapes = [[2, 5, 6, 6], [3, 2, 2, 12]]
        self.compare_layer(tf.nn.conv2d, shapes, xla=True, strides=2, padding="SAME")

    def test_channels_first(self):
        attributes = {"strides": [2, 1], "padding": [[0, 0], [0, 0], [1, 0], [2, 1]]}
        shapes = [[2, 3, 5, 6], [3, 2, 3, 4]]
        self.compare_layer(tf.nn.conv2d, shapes, xla=True, data_format="NCHW", **attributes)

    def test_one_dimension(self):
        self.compare_layer(tf.nn.conv1d, [[2, 9, 3], [4, 3, 2]], stride=2, padding="SAME")

    @parameterized.parameters(
        ("NDHWC", [1, 2, 1, 3, 1], "SAME"), ("NCDHW", [1, 1, 1, 2, 1], "VALID")
    )
    def test_three_dimensions(self, data_format, strides, padding):
        attributes = {"strides": strides, "padding": padding, "data_format": data_format}
        shapes = [[2, 3, 4, 5, 3], [2, 3, 2, 3, 2]]
        self.compare_layer(tf.nn.conv3d, shapes, xla=data_format == "NCDHW", **attributes)

    @parameterized.parameters((1, 1, "SAME"), (2, 2, "SAME"), (3, 2, "VALID"), (1, 2, EXPLICIT))
    def test_depthwise(self, multiplier, stride, padding):
        shapes, strides = [[2, 6, 7, 3], [3, 2, 3, multiplier]], [1, stride, stride, 1]
        self.compare_layer(tf.nn.depthwise_conv2d, shapes, strides=strides, padding=padding)

    def test_depthwise_with_channels_first(self):
        attributes = {"strides": [1, 1, 2, 2], "padding": "SAME", "data_format": "NCHW"}
        shapes = [[2, 3, 6, 7], [3, 2, 3, 2]]
        self.compare_layer(tf.nn.depthwise_conv2d, shapes, xla=True, **attributes)

    @parameterized.parameters("SAME", "VALID")
    def test_dilated_by_way_of_the_batch(self, padding):
        def layers(x, depthwise, kernel):
            x = tf.nn.depthwise_conv2d(x, depthwise, [1] * 4, padding, dilations=[2, 3])
            return tf.nn.atrous_conv2d(x, kernel, 2, padding)

        self.compare_layer(layers, [[2, 9, 10, 2], [3, 2, 2, 2], [2, 3, 4, 3]])

    @parameterized.parameters((3, 2, "SAME", 8), (4, 2, "SAME", 7), (2, 3, "VALID", 13))
    def test_transposed(self, size, stride, padding, extent):
        attributes = {"output_shape": [2, extent, extent, 2], "strides": stride, "padding": padding}
        shapes = [[2, 4, 4, 3], [size, size, 2, 3]]
        self.compare_layer(tf.nn.conv2d_transpose, shapes, **attributes)

    def test_other_transposed_forms(self):
        def layers(x, kernel):
            spatial_only = {"input_sizes": [4, 6], "strides": [1, 2, 2, 1], "padding": "SAME"}
            return [
                tf.nn.conv3d_transpose(x, kernel, [1, 4, 4, 6, 3], 2, "SAME"),
                tf.nn.conv1d_transpose(x[0, 0], kernel[0, 0], [2, 7, 3], 2, "VALID"),
                ops.Conv2DBackpropInput(filter=kernel[0], out_backprop=x[0], **spatial_only),
            ]

        self.compare(layers, uniform([1, 2, 2, 3, 2]), uniform([2, 3, 3, 3, 2]))

    def test_several_batch_axes(self):
        def convolve(x, kernel):
            return ops.Conv(
                input=x, filter=kernel, strides=[1, 1, 2, 1], padding="SAME", batch_dims=2
            )

        self.compare(convolve, uniform([2, 2, 4, 5, 3]), uniform([2, 3, 3, 2]))

    def test_fused_with_padding_and_resizing(self):
        def convolve(x, kernel):
            attributes = {"paddings": EXPLICIT, "strides": [1, 2, 1, 1], "padding": "VALID"}
            operands = {"input": x, "filter": kernel, **attributes}
            return [
                ops.FusedPadConv2D(mode="REFLECT", **operands),
                ops.FusedResizeAndPadConv2D(size=[6, 7], mode="SYMMETRIC", **operands),
            ]

        self.compare(convolve, uniform([1, 4, 5, 2]), uniform([3, 3, 2, 2]))

    def test_empty(self):
        self.compare_layer(tf.nn.conv2d, [[0, 4, 4, 3], [3, 3, 3, 2]], strides=2, padding="SAME")

    def test_depthwise_without_channels(self):
        x, kernel = uniform([2, 4, 4, 0]), uniform([3, 3, 0, 2])
        self.compare(lambda *pair: tf.nn.depthwise_conv2d(*pair, [1, 2, 2, 1], "SAME"), x, kernel)

    @parameterized.named_parameters(
        *HALF_TOLERANCES, ("float64", np.float64, 1e-12), ("int32", np.int32, 0)
    )
    def test_types(self, dtype, tolerance):
        x, kernel = uniform([1, 4, 5, 2], dtype, -3, 3), uniform([2, 2, 2, 3], dtype, -3, 3)
        self.compare(lambda *pair: tf.nn.conv2d(*pair, 1, "SAME"), x, kernel, tolerance=tolerance)


def with_ties(shape):
    return uniform(shape, np.int32, 0, 3).astype(np.float32)


class PoolingTest(FunctionTestCase):
    @parameterized.parameters(
        (2, 2, "VALID"),
        (3, 2, "SAME"),
        ([2, 3], 1, "SAME"),
        (2, 3, "VALID"),
        ([5, 6], 1, "VALID"),
        (5, 1, "SAME"),
    )
    def test_two_dimensions(self, *attributes):
        def pool(x):
            poolings = (tf.nn.max_pool2d, tf.nn.avg_pool2d)
            return [with_gradients(lambda y, f=f: f(y, *attributes))(x) for f in poolings]

        self.compare_calls(pool, [[uniform([2, 5, 6, 3])], [with_ties([2, 5, 6, 3])]])

    @parameterized.parameters(([2, 3, 2], 2, "SAME"), (2, 1, "VALID"))
    def test_three_dimensions(self, *attributes):
        def pool(x):
            poolings = (tf.nn.max_pool3d, tf.nn.avg_pool3d)
            return [with_gradients(lambda y, f=f: f(y, *attributes))(x) for f in poolings]

        self.compare_calls(pool, [[uniform([2, 3, 4, 5, 2])], [with_ties([2, 3, 4, 5, 2])]])

    def test_the_maximum_leaves_nan_out(self):
        def pool(x):
            return [
                with_gradients(lambda y: tf.nn.max_pool2d(y, 2, 1, "SAME"))(x),
                tf.nn.max_pool_with_argmax(x, 3, 2, "SAME"),
                tf.nn.max_pool3d(x[None], 2, 1, "VALID"),
            ]

        x = np.where(uniform([2, 5, 4, 8]) < 0, np.nan, uniform([2, 5, 4, 8]))
        x[:, :2, :2] = np.nan
        self.compare(pool, x)

    def test_channels_first(self):
        def pool(x):
            attributes = ([3, 2], [2, 1], "SAME", "NCHW")
            return tf.nn.max_pool2d(x, *attributes) + tf.nn.avg_pool2d(x, *attributes)

        self.compare(with_xla(with_gradients(pool)), uniform([2, 3, 5, 4]))

    def test_other_forms(self):
        def pool(x):
            operands = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
            return [
                with_gradients(lambda y: ops.MaxPoolV2(input=y, **operands))(x),
                with_gradients(
                    lambda y: tf.nn.max_pool2d(y, 3, 2, [[0, 0], [2, 0], [1, 2], [0, 0]])
                )(x),
                ops.MaxPool(input=x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"),
                tf.nn.avg_pool1d(x[0], 3, 2, "SAME"),
                tf.nn.avg_pool2d(x[:0], 2, 2, "SAME"),
                tf.nn.max_pool2d(tf.cast(x * 100, tf.int8), 2, 1, "SAME"),
            ]

        self.compare(pool, uniform([2, 5, 4, 4]))

    @parameterized.named_parameters(HALF_TOLERANCES)
    def test_half_precision(self, dtype, tolerance):
        def pool(x):
            return [tf.nn.max_pool2d(x, 2, 1, "SAME"), tf.nn.avg_pool2d(x, 2, 1, "SAME")]

        self.compare(pool, uniform([1, 4, 4, 2], dtype), tolerance=tolerance)

    @parameterized.parameters(False, True)
    def test_argmax(self, include_batch):
        def pool(x):
            return tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=include_batch)

        def both(x):
            return [pool(x).argmax, with_gradients(lambda y: pool(y).output)(x)]

        self.compare(both, with_ties([2, 5, 4, 3]))

    def test_argmax_of_nan_and_infinity(self):
        x = np.random.default_rng(0).choice(np.float32([np.nan, -np.inf, 0, 1]), [2, 7, 6, 3])
        self.compare(lambda x: tf.nn.max_pool_with_argmax(x, [3, 2], 1, "SAME").argmax, x)

    def test_maxima_of_masked_windows_are_finite(self):
        def pool(x):
            dilated = tf.nn.dilation2d(x, tf.zeros([2, 2, 1]), [1] * 4, "SAME", "NHWC", [1] * 4)
            return (
                tf.nn.max_pool2d(x, 2, 1, "SAME"),
                tf.nn.max_pool3d(x[None], 2, 1, "SAME"),
                dilated,
            )

        self.compare(pool, np.float32([1, -np.inf, -np.inf, -np.inf]).reshape(1, 2, 2, 1))

    def test_second_gradients(self):
        def pool(x, gradient):
            window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}
            operands = {"orig_input": x, "orig_output": ops.MaxPool(input=x, **window)}
            deep = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 1, 2, 1, 1], "padding": "VALID"}
            pooled = ops.MaxPool3D(input=x[None], **deep)
            return [
                ops.MaxPoolGradGrad(grad=gradient, **operands, **window),
                ops.MaxPoolGradGradV2(grad=gradient, **operands, **window),
                ops.MaxPool3DGradGrad(
                    orig_input=x[None], orig_output=pooled, grad=gradient[None], **deep
                ),
            ]

        self.compare(pool, uniform([2, 5, 4, 2]), uniform([2, 5, 4, 2]))


class PatchesTest(FunctionTestCase):
    @parameterized.parameters("SAME", "VALID")
    def test_patches(self, padding):
        def extract(x):
            return [
                tf.image.extract_patches(x[0], [1, 2, 3, 1], [1, 2, 1, 1], [1, 3, 1, 1], padding),
                tf.extract_volume_patches(x, [1, 2, 2, 3, 1], [1, 1, 2, 2, 1], padding),
            ]

        self.compare(extract, ndarange([1, 2, 6, 5, 2], np.int32) + 1)

    @parameterized.parameters("SAME", "VALID")
    def test_dilation(self, padding):
        def dilate(x, kernel):
            return tf.nn.dilation2d(x, kernel, [1, 2, 1, 1], padding, "NHWC", [1, 1, 2, 1])

        shapes = [[2, 5, 6, 3], [3, 2, 3]]
        calls = [list(map(uniform, shapes)), list(map(with_ties, shapes))]
        self.compare_calls(with_gradients(dilate), calls)
        self.compare(dilate, *(uniform(shape, np.int32, -9, 9) for shape in shapes))

    def test_space_and_depth(self):
        def move(x, data_format="NHWC"):
            return [
                tf.nn.space_to_depth(x, 2, data_format),
                tf.nn.depth_to_space(x, 2, data_format),
            ]

        self.compare(move, ndarange([2, 4, 6, 8], np.int32))
        self.compare(with_xla(lambda x: move(x, "NCHW")), ndarange([2, 8, 4, 6]))

    def test_space_and_batch(self):
        def move(x):
            margins = [[1, 0], [2, 1]]
            return [
                tf.space_to_batch(x, [2, 3], margins),
                tf.space_to_batch(x, [3], [[0, 0]]),
                tf.batch_to_space(x, [2, 1, 2], [*margins, [0, 1]]),
                ops.SpaceToBatch(input=x, paddings=margins, block_size=2),
                ops.BatchToSpace(input=x, crops=margins, block_size=2),
            ]

        self.compare(move, ndarange([4, 3, 3, 2]))


OPS = """
    AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad BatchToSpace BatchToSpaceND Conv Conv2D
    Conv2DBackpropFilter Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2
    DepthToSpace DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
    DepthwiseConv2dNativeBackpropInput Dilation2D Dilation2DBackpropFilter Dilation2DBackpropInput
    ExtractImagePatches ExtractVolumePatches FusedPadConv2D FusedResizeAndPadConv2D MaxPool
    MaxPool3D MaxPool3DGrad MaxPool3DGradGrad MaxPoolGrad MaxPoolGradGrad MaxPoolGradGradV2
    MaxPoolGradV2 MaxPoolGradWithArgmax MaxPoolV2 MaxPoolWithArgmax SpaceToBatch SpaceToBatchND
    SpaceToDepth
"""

if __name__ == "__main__":
    op_cases.main(OPS)
