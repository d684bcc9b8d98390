"""Weights that are stored small: dynamic-range, float16, int4, blockwise and sparse."""

import numpy as np
from absl.testing import parameterized
from ai_edge_litert import schema_py_generated as schema

from tflower import testing
from tflower.internal import leaves
from tflower_tflite import reference
from tflower_tflite.format.writer import ModelWriter, Spec

# What LiteRT's rounding of one layer's inputs to 8 bits stays below, as a share of the result.
ROUNDING_OF_INPUTS = 2e-2
# One step of float16, as a share of the result.
HALF_STEP = 2**-10
STRIDES = {"stride_h": 1, "stride_w": 2}


def floats(*shape):
    return testing.uniform(shape, np.float32, -1, 1)


def stored(model, shape, element="INT8", axis=None):
    limit = {"INT8": 127, "INT4": 7, "INT2": 1}[element]
    scale = (1.5 + floats(1 if axis is None else shape[axis])) / limit
    return model.constant(np.rint(floats(*shape) * limit), element, scale=scale, axis=axis or 0)


def compressed(segments, indices):
    kind, vector = schema.SparseIndexVector.Uint8Vector, schema.Uint8VectorT
    return schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR, 0, kind, vector(segments), kind, vector(indices)
    )


def dense(size):
    return schema.DimensionMetadataT(denseSize=size)


def sparse(model, values, shape, *parameters, **quantization):
    tensor = model.constant(values, **quantization)
    tensor.table.shape, tensor.table.sparsity = shape, schema.SparsityParametersT(*parameters)
    return tensor


class WeightsTest(testing.TracedModuleTestCase):
    def check(self, model, results, **options):
        modules = testing.compile_tflite_model(model.finish(*results))
        self.compare_backends(lambda module: module(*model.samples, **options), modules)

    def check_dynamic_range(self, model, results, tolerance=1e-5):
        """The reference has the weights' real values, and LiteRT's own kernels vouch for those."""
        self.check(model, results, tolerance=tolerance)
        content = model.finish(*results)
        real, rounded = (
            reference.load(content, each)(*model.samples) for each in (None, "default")
        )
        for (_, want), (_, got) in zip(leaves(real), leaves(rounded), strict=True):
            np.testing.assert_allclose(got, want, 0, ROUNDING_OF_INPUTS * np.abs(want).max())

    @parameterized.parameters(("INT8", False), ("INT8", True), ("INT4", True))
    def test_dynamic_range(self, element, per_channel):
        model, first = ModelWriter(), 0 if per_channel else None
        rows, image = model.feed(floats(3, 16)), model.feed(floats(1, 5, 6, 4))
        matrix = stored(model, [6, 16], element, first)
        kernel = stored(model, [3, 2, 2, 4], element, first)
        results = [
            model.op("FULLY_CONNECTED", [rows, matrix, floats(6)], asymmetric_quantize_inputs=True),
            model.op("FULLY_CONNECTED", [rows, matrix, None], fused_activation_function="RELU"),
            model.op("FULLY_CONNECTED", [rows, matrix, None], fused_activation_function="TANH"),
            model.op("CONV_2D", [image, kernel, floats(3)], **STRIDES),
        ]
        self.check_dynamic_range(model, results)

    @parameterized.parameters(("INT8", None), ("INT8", 0), ("INT4", 0))
    def test_float16_inputs(self, element, axis):
        model = ModelWriter()
        rows, matrix = (
            model.feed(floats(3, 16).astype(np.float16)),
            stored(model, [6, 16], element, axis),
        )
        result = model.op(
            "FULLY_CONNECTED", [rows, matrix, floats(6)], Spec(np.float16, shape=[3, 6])
        )
        self.check_dynamic_range(model, [result], tolerance=HALF_STEP)

    def test_float16_inputs_that_litert_has_no_kernel_for(self):
        model = ModelWriter()
        image, bias = (
            model.feed(floats(1, 5, 6, 4).astype(np.float16)),
            floats(3).astype(np.float16),
        )
        results = [
            model.op("CONV_2D", [image, stored(model, [3, 2, 2, 4], axis=0), bias], **STRIDES),
            model.op("BATCH_MATMUL", [image, stored(model, [4, 7], axis=1)]),
            model.op("FULLY_CONNECTED", [image, stored(model, [3, 4], axis=0), bias]),
        ]
        self.check(model, results, tolerance=HALF_STEP)

    def test_other_dynamic_range_layers(self):
        model = ModelWriter()
        image = model.feed(floats(1, 5, 6, 4))
        depthwise = [image, stored(model, [1, 3, 3, 4], axis=3), floats(4)]
        spread = [[1, 5, 12, 3], stored(model, [3, 2, 2, 4], axis=0), image, floats(3)]
        results = [
            model.op("DEPTHWISE_CONV_2D", depthwise, depth_multiplier=1, **STRIDES),
            model.op("TRANSPOSE_CONV", spread, np.float32, **STRIDES),
            model.op("BATCH_MATMUL", [image, stored(model, [4, 7])]),
        ]
        self.check_dynamic_range(model, results)

    def test_old_files_call_symmetric_weights_unsigned(self):
        model = ModelWriter()
        weights = model.constant(np.rint(floats(4, 16) * 127).astype(np.int8), np.uint8, scale=0.01)
        result = model.op("FULLY_CONNECTED", [model.feed(floats(2, 16)), weights, None])
        self.check_dynamic_range(model, [result])

    def test_weights_that_are_inputs(self):
        model = ModelWriter()
        x = model.feed(floats(3, 16))
        weights = model.feed((floats(4, 16) * 127).astype(np.int8), scale=0.01)
        self.check_dynamic_range(model, [model.op("FULLY_CONNECTED", [x, weights, None])])

    def test_quantized_embeddings(self):
        model = ModelWriter()
        ids = model.feed(np.int32([4, 0, 2]))
        tables = [("INT8", None), ("INT8", 0), ("INT4", 0), ("INT2", 0)]
        lookups = [[ids, stored(model, [5, 8], *table)] for table in tables]
        self.check(model, [model.op("EMBEDDING_LOOKUP", pair, np.float32) for pair in lookups])

    def test_dequantized_constants(self):
        model = ModelWriter()
        x = model.feed(floats(3, 5))
        constants = [floats(3, 5).astype(np.float16), stored(model, [3, 5], "INT4")]
        weights = [model.op("DEQUANTIZE", [constant], np.float32) for constant in constants]
        self.check(model, [model.op("MUL", [x, factor]) for factor in weights])

    def test_blockwise(self):
        model = ModelWriter()
        x, weights = model.feed(floats(2, 64)), model.constant(np.rint(floats(4, 64) * 7), "INT4")
        scales = model.constant((floats(4, 2) + 2).astype(np.float16))
        weights.table.quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(scales.index, -1, 32),
        )
        result = model.op("FULLY_CONNECTED", [x, weights, None], asymmetric_quantize_inputs=True)
        self.check_dynamic_range(model, [result])

    def test_sparse(self):
        model = ModelWriter()
        levels = [dense(3), compressed([0, 2, 2, 3], [0, 3, 1])]
        by_rows = sparse(model, floats(3), [3, 4], [0, 1], None, levels)
        by_columns = sparse(model, floats(3), [4, 3], [1, 0], None, levels)
        blocks = [dense(2), compressed([0, 1, 3], [1, 0, 1]), dense(2), dense(3)]
        blocked = sparse(model, floats(18), [4, 6], [0, 1, 2, 3], [0, 1], blocks)
        results = [model.op("DENSIFY", [tensor]) for tensor in (by_rows, by_columns, blocked)]
        results.append(model.op("FULLY_CONNECTED", [model.feed(floats(2, 4)), by_rows, None]))
        self.check(model, results)

    def test_sparse_integer_weights_round_twice(self):
        model, levels = ModelWriter(), [dense(4), compressed([0, 1, 1, 2, 3], [0, 1, 1]), dense(16)]
        x = model.feed((floats(1000, 32) * 127).astype(np.int8), scale=0.05, zero_point=3)
        values = (floats(48) * 127).astype(np.int8)
        weights = sparse(model, values, [4, 32], [0, 1, 2], [1], levels, scale=0.004)
        operands = [x, weights, model.constant(np.int32([5, 0, -90, 700]), scale=0.0002)]
        self.check(model, [model.op("FULLY_CONNECTED", operands, Spec(np.int8, 0.021))])


if __name__ == "__main__":
    testing.main()
