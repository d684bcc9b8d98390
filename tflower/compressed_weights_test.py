"""Large layers read their weights as they are stored, on each vector unit.

The reference is LiteRT on the weights' real values. A layer that may round its inputs must be
closer to that than LiteRT's default kernels are, and any other as close as floats allow.
"""

import dataclasses

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tflower
from tflower_compiler import pipeline
from tflower_compiler.cpu.targets import UNITS, host_target
from tflower_compiler.ir import weights
from tflower_tflite import reference
from tflower_tflite.format.writer import ModelWriter, Spec

RANDOM = np.random.default_rng(0)
BITS = {"INT2": 2, "INT4": 4, "INT8": 8}
BY_NAME = {unit.name: unit for unit in UNITS.values()}
# Each of the others differs from one of these only in its width.
KINDS_OF_UNIT = ["avx512-vnni", "avx2", "neon-dot", "neon"]


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def codes(shape, element):
    return RANDOM.integers(-(2 ** (BITS[element] - 1)), 2 ** (BITS[element] - 1), shape, np.int8)


def by_channel(model, shape, element="INT8", count=None, **more):
    scale = RANDOM.uniform(1, 2, count or shape[0]) / 2 ** BITS[element]
    return model.constant(codes(shape, element), element, scale=scale, **more)


def by_block(model, shape, block=32):
    tensor = model.constant(codes(shape, "INT4"), "INT4")
    scales = model.constant(np.float16(RANDOM.uniform(0.05, 0.2, (shape[0], shape[1] // block))))
    tensor.table.quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales.index, -1, block),
    )
    return tensor


def dequantized(model, tensor):
    return model.op("DEQUANTIZE", [tensor], Spec(shape=tensor.spec.shape))


def dense(model, x, matrix):
    bias = floats(matrix.spec.shape[0])
    return model.op("FULLY_CONNECTED", [x, matrix, bias], asymmetric_quantize_inputs=True)


@pytest.fixture
def programs(monkeypatch):
    """Those that have been generated."""
    seen, generate = [], pipeline.native_program
    monkeypatch.setattr(
        pipeline, "native_program", lambda *a: seen.append(generate(*a)) or seen[-1]
    )
    return seen


@pytest.fixture
def largest_floats(monkeypatch):
    """The sizes of the float32 weights that have been computed."""
    seen, contents = [0], weights.Weight.contents

    def spy(weight):
        seen.append(weight.type.size * (weight.type.dtype == np.float32))
        return contents(weight)

    monkeypatch.setattr(weights.Weight, "contents", spy)
    return seen


def compiled(content, unit="host"):
    if unit == "host":
        return tflower.compile(content, threads=2)
    target = dataclasses.replace(host_target(), unit=BY_NAME[unit])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(pipeline.BACKENDS, "unit", lambda _: pipeline.CpuBackend(2, target))
        return tflower.compile(content, backend="unit")


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def assert_accurate(module, content, x, is_coarse):
    want = reference.load(content)(x)
    rounded = error(reference.load(content, "default")(x), want) if is_coarse else 0
    assert error(module(x), want) <= max(0.9 * rounded, 1e-6)


def held_bytes(programs):
    return sum(
        form.nbytes for form in {n: f for p in programs for n, f in p.weights.items()}.values()
    )


LAYERS = {
    # The weights, whether the layer may round its inputs, and the most bits that one may take.
    "int8": (lambda m: by_channel(m, [150, 270]), True, 10),
    "int8-tensor": (lambda m: by_channel(m, [64, 1024], count=1), True, 8.6),
    "int4": (lambda m: by_channel(m, [100, 512], "INT4"), True, 5.7),
    "int2": (lambda m: by_channel(m, [128, 256], "INT2"), True, 2.7),
    "blocks": (lambda m: by_block(m, [320, 256]), True, 5.1),
    "few-columns": (lambda m: by_block(m, [32, 2560]), True, 4.6),
    "long-blocks": (lambda m: by_block(m, [64, 1536], 512), True, 4.5),
    "only-int8": (lambda m: dequantized(m, by_channel(m, [128, 259], zero_point=3)), False, 8.3),
    "only-int4": (lambda m: dequantized(m, by_channel(m, [128, 258], "INT4")), False, 4.3),
    "halves": (lambda m: dequantized(m, m.constant(np.float16(floats(128, 257)))), False, 16.1),
}


@pytest.mark.parametrize("unit", KINDS_OF_UNIT)
@pytest.mark.parametrize("layer", LAYERS)
def test_any_number_of_rows(layer, unit, programs, largest_floats):
    make_weights, is_coarse, bits = LAYERS[layer]
    model = ModelWriter()
    matrix = make_weights(model)
    count, depth = matrix.spec.shape
    content = model.finish(dense(model, model.input([-1, depth]), matrix))
    module = compiled(content, unit)
    for rows in (1, 19):
        # LiteRT's zero point makes the most of inputs that are never negative.
        assert_accurate(module, content, np.maximum(floats(rows, depth), 0), is_coarse)
    assert 8 * held_bytes(programs) <= bits * count * depth
    assert max(largest_floats) <= count * depth / 16


@pytest.mark.parametrize("unit", KINDS_OF_UNIT[:3])
def test_few_rows_keep_16_bits_of_their_inputs(unit):
    model = ModelWriter()
    content = model.finish(dense(model, model.input([3, 512]), by_channel(model, [64, 512])))
    x = floats(3, 512)
    assert error(compiled(content, unit)(x), reference.load(content)(x)) < 2**-14


@pytest.mark.parametrize("unit", KINDS_OF_UNIT[:2])
@pytest.mark.parametrize("is_coarse", [False, True])
def test_convolutions(unit, is_coarse, programs, largest_floats):
    model = ModelWriter()
    image = model.input([2, 7, 6, 60])
    kernels = [by_channel(model, [64, 2, 5, 60]), by_channel(model, [640, 1, 1, 64])]
    for kernel, stride in zip(kernels, (1, 2)):
        operands = [image, kernel if is_coarse else dequantized(model, kernel)]
        bias = floats(kernel.spec.shape[0])
        image = model.op("CONV_2D", [*operands, bias], stride_h=stride, stride_w=stride)
    content = model.finish(image)
    assert_accurate(compiled(content, unit), content, floats(2, 7, 6, 60), is_coarse)
    assert held_bytes(programs) < 1.2 * (64 * 10 * 60 + 640 * 64) and max(largest_floats) < 4096


def test_batches_of_matrices_and_a_transposed_input(programs):
    model = ModelWriter()
    x, matrices = model.input([2, 256, 9]), by_channel(model, [2, 256, 128], count=1)
    content = model.finish(model.op("BATCH_MATMUL", [x, matrices], adj_x=True))
    assert_accurate(compiled(content), content, floats(2, 256, 9), True)
    assert held_bytes(programs) < 1.1 * 2 * 256 * 128


TABLES = {
    "int8": (lambda m: by_channel(m, [600, 64]), 8),
    "int4": (lambda m: by_channel(m, [600, 66], "INT4"), 4),
    "blocks": (lambda m: by_block(m, [600, 128]), 4.5),
    "halves": (lambda m: m.constant(np.float16(floats(600, 64))), 16),
}


@pytest.mark.parametrize(
    ("table", "op"),
    [
        *((table, "EMBEDDING_LOOKUP") for table in TABLES),
        *((table, "GATHER") for table in TABLES if table != "blocks"),
    ],
)
def test_tables(table, op, programs, largest_floats):
    make_table, bits = TABLES[table]
    model = ModelWriter()
    ids, stored = model.feed(np.int32([599, 0, 17, 17, 300])), make_table(model)
    if op == "GATHER":
        rows = model.op(op, [dequantized(model, stored), ids], axis=0)
    else:
        rows = model.op(
            op, [ids, dequantized(model, stored) if table == "halves" else stored], np.float32
        )
    content = model.finish(rows)
    want = reference.load(content)(*model.samples)
    np.testing.assert_allclose(compiled(content)(*model.samples), want, rtol=1e-6)
    assert 8 * held_bytes(programs) <= bits * np.prod(stored.spec.shape)
    assert max(largest_floats) < 4096


@pytest.mark.parametrize("unit", KINDS_OF_UNIT[:2])
@pytest.mark.parametrize("repeats", [1, 3])
def test_each_row_stays_apart_whatever_its_size(unit, repeats):
    model = ModelWriter()
    matrix = by_channel(model, [128, 256])
    content = model.finish(model.op("FULLY_CONNECTED", [model.input([-1, 256]), matrix, None]))
    module = compiled(content, unit)
    for sizes in ([1e-30, 1e34, 0, -1], [1, np.nan, np.inf, 1]):
        x = np.tile(np.abs(floats(4, 256)) * np.float32(sizes)[:, None], [repeats, 1])
        got, want = module(x), reference.load(content)(x)
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
        for ours, real in zip(np.nan_to_num(got), np.nan_to_num(want)):
            np.testing.assert_allclose(ours, real, 0, 0.01 * np.abs(real).max())


@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.parametrize("bits", [2, 4])
def test_bits_unpack_from_the_lowest(bits, is_signed):
    stored = np.arange(256, dtype=np.uint8)
    digits = np.unpackbits(stored, bitorder="little").reshape(-1, bits).astype(int)
    values = 2 ** np.arange(bits) * [*[1] * (bits - 1), -1 if is_signed else 1]
    np.testing.assert_array_equal(weights.unpacked(stored, bits, is_signed), digits @ values)


@pytest.mark.parametrize("make", [by_channel, by_block])
def test_equal_layers_are_optimised_once_and_keep_their_own_weights(make, monkeypatch):
    sizes, optimize = [], pipeline.cpu_passes.optimize
    monkeypatch.setattr(
        pipeline.cpu_passes,
        "optimize",
        lambda module, unit: sizes.append(len(list(module.walk()))) or optimize(module, unit),
    )
    for count in 16, 12:
        model = ModelWriter()
        x = model.input([2, 128])
        for _ in range(count):
            operands = [model.op("TANH", [x], x.spec), make(model, [128, 128]), floats(128)]
            x = model.op("ADD", [x, model.op("FULLY_CONNECTED", operands, x.spec)], x.spec)
        content = model.finish(x)
        module = compiled(content)
    [many, few] = sizes
    assert many == few
    assert_accurate(module, content, floats(2, 128), is_coarse=True)
