"""Winograd's algorithm keeps each pixel to its own windows, and is left out on request."""

import functools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tflower_compiler import ir, pipeline
from tflower_compiler.core.rewriting import kernel_ops
from tflower_compiler.cpu import passes
from tflower_compiler.cpu.targets import host_target

CHANNELS = 32
WEIGHTS = np.random.default_rng(0).uniform(-1, 1, [CHANNELS, 3, 3, CHANNELS]).astype(np.float32)
# The first channel is in other units than the rest, and the last is pruned.
UNITS = np.float32([1e6, *[1] * (CHANNELS - 1)])
WEIGHTS[..., 0] /= 1e6
WEIGHTS[..., -1] = 0

TOSA = """
  %w = "tosa.const"() {values = dense<"0xWEIGHTS"> : FILTER} : () -> FILTER
  %0 = "tosa.const"() {values = dense<0.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %y = "tosa.conv2d"(%x, %w, %0, %0, %0) {local_bound = OPTION, acc_type = f32,
    pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>}
    : (IMAGE, FILTER, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> RESULT"""
STABLEHLO = """
  %w = stablehlo.constant dense<"0xWEIGHTS"> : FILTER
  %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[o, 0, 1, i]->[b, 0, 1, f],
    window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64,
    precision_config = [#stablehlo<precision OPTION>, #stablehlo<precision OPTION>]}
    : (IMAGE, FILTER) -> RESULT"""
PADDED = STABLEHLO.replace("window = {}", "window = {pad = [[1, 1], [1, 1]]}")
# Whole tiles, tiles that overhang, and an image that is lower than one.
SHAPES = [(1, 66, 66), (2, 37, 45), (1, 5, 1100)]


def module_of(shape, body, option="DEFAULT"):
    batch, height, width = shape
    rim = 0 if body is PADDED else 2
    words = {
        "IMAGE": f"tensor<{batch}x{height}x{width}x{CHANNELS}xf32>",
        "FILTER": f"tensor<{CHANNELS}x3x3x{CHANNELS}xf32>",
        "RESULT": f"tensor<{batch}x{height - rim}x{width - rim}x{CHANNELS}xf32>",
        "OPTION": option,
        "WEIGHTS": WEIGHTS.tobytes().hex(),
    }
    text = f"func.func @main(%x: IMAGE) -> RESULT {{ {body}\n return %y : RESULT }}"
    for word, meaning in words.items():
        text = text.replace(word, meaning)
    return ir.parse_module(text)


@functools.cache
def convolution(shape, body=STABLEHLO, option="DEFAULT"):
    executable = pipeline.CpuBackend(2).compile(module_of(shape, body, option))
    return lambda image: executable.run([image], {})[0]


def noise(shape):
    return np.random.default_rng(1).uniform(-1, 1, [*shape, CHANNELS]).astype(np.float32) * UNITS


def in_float64(image, weights=WEIGHTS):
    windows = sliding_window_view(np.float64(image), (3, 3), (1, 2))
    with np.errstate(invalid="ignore"):
        return np.tensordot(windows, np.float64(weights), [(4, 5, 3), (1, 2, 3)])


def assert_each_is_right_for_its_window(result, image):
    expected, size = in_float64(image), in_float64(abs(image), abs(WEIGHTS))
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~is_finite], expected[~is_finite])
    assert np.all(abs(result[is_finite] - expected[is_finite]) <= 1e-5 * size[is_finite])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("outlier", [1e3, 1e5, 1e9, -3e37, np.inf, np.nan])
def test_an_outlier_stays_in_its_windows(shape, outlier):
    image = noise(shape)
    # These steps reach every place of a tile, and each corner of the image.
    image[:, ::9, ::9, 3] = image[:, -1, -1, 5] = image[-1, 2, 4, -1] = outlier
    assert_each_is_right_for_its_window(convolution(shape)(image), image)


def test_padding_counts_as_pixels_but_is_never_stored():
    batch, height, width = shape = SHAPES[1]
    image = noise(shape)
    image[:, ::9, ::11, 3], image[0, 0, 0, 1] = 1e9, np.inf
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    assert_each_is_right_for_its_window(convolution(shape, PADDED)(image), padded)
    module = passes.optimize(pipeline.lower_to_core(module_of(shape, PADDED)), host_target().unit)
    sizes = {op.types[0].size for op in kernel_ops(module)}
    assert batch * height * width * CHANNELS in sizes and padded.size not in sizes


@pytest.mark.parametrize("background", [0, 1e-12])
def test_an_outlier_is_one_that_is_larger_than_its_neighbours(background):
    image = noise(SHAPES[1]) * np.float32(background)
    image[:, ::9, ::9, 3] = 1e-3
    assert_each_is_right_for_its_window(convolution(SHAPES[1])(image), image)


@pytest.mark.parametrize("shape", SHAPES)
def test_an_even_image_needs_no_direct_sums(shape):
    image = noise(shape)
    is_direct = convolution(shape)(image) == convolution(shape, option="HIGHEST")(image)
    assert not is_direct.all(axis=-1).any()


@pytest.mark.parametrize(
    ("body", "usual", "strict"),
    [(TOSA, "false", "true"), (STABLEHLO, "DEFAULT", "HIGHEST")],
    ids=["tosa", "stablehlo"],
)
def test_no_bit_depends_on_another_window_on_request(body, usual, strict):
    image = noise(SHAPES[0])
    changed = image.copy()
    changed[0, 21, 21, 1] += 1

    def reach(option):
        convolve = convolution(SHAPES[0], body, option)
        return (convolve(image) != convolve(changed)).any(axis=-1).sum()

    assert reach(strict) == 9 < reach(usual)
