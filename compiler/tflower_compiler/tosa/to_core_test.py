"""What TOSA ops mean, on every backend and as StableHLO, against Arm's reference model.

The TFLite suites cover the forms that their lowerings emit. These are the other ops and modes.
"""

import math
import os

import numpy as np
import pytest

from tflower.testing.arm_reference import ArmBackend
from tflower_compiler import ir, pipeline
from tflower_compiler.core import Window
from tflower_compiler.stablehlo import export as stablehlo_export
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.canonicalize import FOLDER
from tflower_compiler.tosa.export import export_module
from tflower_runtime.errors import UnsupportedError

RANDOM = np.random.default_rng(0)
NAN_MODES = [ir.Case("tosa.nan_mode", mode) for mode in ("IGNORE", "PROPAGATE")]

needs_arm_tools = pytest.mark.skipif(
    not os.environ.get("TFLOWER_TOSA_TOOLS"), reason="TFLOWER_TOSA_TOOLS is not set"
)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def integers(bound, *shape, dtype=np.int32):
    return RANDOM.integers(-bound, bound, shape).astype(dtype)


def trace(function, arrays, members=()):
    rules = ir.Rules(ir.Patterns(), ["tosa", "stablehlo"], FOLDER)
    with ir.Conversion(rules, ir.make_module([])).active():
        block = ir.build_block(
            [ir.Type.of(array) for array in arrays],
            lambda *arguments: function(*(tosa.Value(argument.ssa) for argument in arguments)),
            "func.return",
        )
    return ir.make_module([*members, ir.make_function("main", block)])


def everywhere(module):
    """Compiled for each backend, and exported as StableHLO."""
    for name, backend in pipeline.BACKENDS.items():
        yield name, backend(1).compile(module)
    text = stablehlo_export.export_module(module)
    assert "f64" not in text
    yield "stablehlo", pipeline.InterpreterBackend().compile(ir.parse_module(text))


def check(function, *arrays):
    module = trace(function, arrays)
    expected = ArmBackend().compile(module).run(arrays, {})
    reread = ir.parse_module(export_module(module))
    for name, executable in everywhere(reread):
        actual = executable.run(arrays, {})
        for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            tolerance = 1e-5 * (theirs.dtype.kind == "f")
            message = f"{name}, result {number}"
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=message)


@needs_arm_tools
def test_rescale_with_short_and_long_shifts():
    ratios = tosa.Multiplier.of([3.3, 1, 0.5, 0.3, 0.25, 2.0**-9, 1e-4, 1e-9])

    def rescales(x):
        return [
            tosa.rescale(x, ratios, dtype, 0, zero_point, double_round=doubles)
            for dtype, zero_point in [(np.int8, -128), (np.int8, 7), (np.int32, 0)]
            for doubles in (False, True)
        ]

    check(rescales, np.concatenate([integers(2**bits, 200, 8) for bits in (4, 12, 27)]))


@pytest.mark.parametrize(
    ("source", "target", "scales", "has_long_words"),
    [
        (
            np.int32,
            np.int8,
            [1e-12, 2.0**-32, np.e / 9e3, 1 / 6, 0.5, np.pi / 4, 1, 2.5, 9e4],
            False,
        ),
        (np.int32, np.int8, [1 / 98, 1 / 206, 0.7, 1e30], True),
        (np.int64, np.int16, [1e-30, 1e-9, 1 / 98e5, 1 / 98, 0.3, 2.0**-20, 7 / 6, 1e30], True),
    ],
)
def test_scale_rounds_as_float64_does_without_it(source, target, scales, has_long_words):
    limits, largest = np.iinfo(target), min(np.iinfo(source).max, 2**47 - 1)
    halves = (np.concatenate([np.arange(300), np.arange(300, 33000, 37)]) + 0.5)[:, None]
    sizes = np.concatenate([np.rint(halves / scales) + step for step in (-1, 0, 1)])
    sizes = np.minimum(np.vstack([sizes, np.full(len(scales), largest)]), largest)
    values = np.concatenate([sizes, -sizes]).astype(source)
    products = values * np.array(scales)
    rounded = np.sign(products) * ((np.floor(2 * abs(products)) + 1) // 2)
    expected = np.clip(rounded - 3, limits.min, limits.max).astype(target)

    def scaled(x):
        attributes = {"scales": np.array(scales), "zero_point": -3}
        return [ir.emit(tosa.SCALE, [x], ir.Type(x.shape, target), **attributes)]

    text = ir.print_module(ir.PASSES["convert-to-core"](trace(scaled, [values])))
    assert "f64" not in text
    assert ("64(" in text) == has_long_words
    for name, executable in everywhere(trace(scaled, [values])):
        [actual] = executable.run([values], {})
        np.testing.assert_array_equal(actual, expected, err_msg=name)


@needs_arm_tools
def test_integer_arithmetic():
    def arithmetic(a, b, amounts, small):
        zero_points = [tosa.constant([value], np.int8) for value in (5, -100)]
        return [
            *(tosa.multiply(a, b, shift) for shift in (17, 31, 32, 45)),
            tosa.emit("arithmetic_right_shift", [a, amounts], a.type, round=True),
            tosa.emit("logical_right_shift", [a, amounts], a.type),
            tosa.emit("negate", [small, *zero_points], small.type),
            ~a | b,
        ]

    amounts = np.arange(64, dtype=np.int32) % 32
    check(
        arithmetic, integers(2**23, 64), integers(2**23, 64), amounts, integers(128, 64, dtype="i1")
    )


@needs_arm_tools
def test_nan_modes():
    def extremes(x, y):
        image, pooled = tosa.reshape(x, [1, 4, 4, 1]), ir.Type([1, 4, 1, 1], np.float32)
        window = {"kernel": (1, 4), "stride": (1, 1), "pad": (0, 0, 0, 0)}
        along_rows = {"axis": np.int32(1)}
        return [
            tosa.emit(name, operands, type_, nan_mode=mode, **attributes)
            for mode in NAN_MODES
            for name, operands, type_, attributes in [
                ("maximum", [x, y], x.type, {}),
                ("minimum", [x, y], x.type, {}),
                ("clamp", [x], x.type, {"min_val": -0.5, "max_val": 0.5}),
                ("reduce_min", [x], x.type.with_shape([4, 1]), along_rows),
                ("argmax", [x], ir.Type([4], np.int32), along_rows),
                ("max_pool2d", [image], pooled, window),
            ]
        ]

    x = floats(4, 4)
    x[0], x[1, 2], x[2, 0], x[3] = np.nan, np.nan, np.nan, [np.nan, -np.inf, np.nan, -np.inf]
    check(extremes, x, x.T.copy())


@needs_arm_tools
def test_erf_conv3d_scatter_and_fourier_transforms():
    def others(x, volume, weights):
        windows = [Window(2, before=1), Window(2, stride=2), Window(2, dilation=2)]
        rows = tosa.constant([[3, 0], [1, 2]], np.int32)
        half = x.type.with_shape([2, 4, 5])
        return [
            tosa.emit("erf", [x], x.type),
            tosa.convolve("conv3d", volume, weights, tosa.constant([1, 2, 3], np.float32), windows),
            tosa.emit("scatter", [x, rows, -tosa.slice_along(x, 1, 0, 2)], x.type),
            *ir.emit_many("tosa.rfft2d", [x], [half, half]),
            *ir.emit_many("tosa.fft2d", [x, abs(x)], [x.type] * 2, {"inverse": True}),
        ]

    check(others, floats(2, 4, 8), floats(1, 3, 4, 5, 2), floats(3, 2, 2, 2, 2))


def run_everywhere(function, x):
    for name, executable in everywhere(trace(function, [x])):
        yield name, *executable.run([x], {})


def test_erf_is_close_in_relative_terms():
    x = np.float32([1e-30, -1e-8, 3e-5, 0.01, -0.5, 1, 2.5, 7])
    for name, actual in run_everywhere(lambda x: [tosa.emit("erf", [x], x.type)], x):
        np.testing.assert_allclose(actual, list(map(math.erf, x)), 5 * 2.0**-23, err_msg=name)


@needs_arm_tools
def test_a_16_bit_multiplier_takes_values_of_any_size():
    def rescaled(x):
        zero, mode = tosa.constant([0], np.int32), ir.Case("tosa.rounding_mode", "SINGLE_ROUND")
        operands = [x, tosa.constant([12345], np.int16), tosa.constant([14], np.int8), zero, zero]
        flags = dict.fromkeys(
            ["scale32", "per_channel", "input_unsigned", "output_unsigned"], False
        )
        return [tosa.emit("rescale", operands, x.type, rounding_mode=mode, **flags)]

    check(rescaled, integers(2**30, 40))


def test_the_average_of_a_large_int16_window():
    x = np.full([1, 160, 160, 2], [32767, -30000], np.int16)
    for name, actual in run_everywhere(lambda x: [tosa.avg_pool2d(x, [Window(160)] * 2)], x):
        assert actual.ravel().tolist() == [32767, -30000], name


@needs_arm_tools
def test_an_export_keeps_its_variables():
    def accumulate(x):
        total = x + ir.variables.load("total", x.type)
        ir.variables.store("total", total)
        return [total]

    x, state = floats(3), {"total": np.ones(3, np.float32)}
    exported = ArmBackend().compile(
        trace(accumulate, [x], [ir.variables.declare("total", state["total"])])
    )
    exported.run([x], state)
    np.testing.assert_array_equal(exported.run([x], state)[0], x + (x + 1))


def test_an_export_names_the_nodes_that_may_differ():
    def quotient(x):
        ir.current_builder().node = "head/\ndiv"
        return [x / x]

    header = export_module(trace(quotient, [floats(3)])).partition('"builtin.module"')[0]
    assert "may be off by 2 units" in header
    assert header.endswith("//   'head/\\ndiv'\n")


def test_an_export_lists_the_source_ops_that_tosa_cannot_express():
    def root(x):
        ir.current_builder().node = "norm"
        double = ir.emit("stablehlo.convert", [x], ir.Type(x.shape, np.float64))
        return [ir.emit("stablehlo.sqrt", [double], double.type)]

    with pytest.raises(UnsupportedError, match=r"tfl.sqrt +1 node +norm +TOSA has no float64"):
        export_module(trace(root, [floats(3)]), {"norm": "tfl.sqrt"})
