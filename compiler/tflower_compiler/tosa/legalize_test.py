"""StableHLO as TOSA: Arm's reference model must agree with the StableHLO, lowered on its own.

The e2e suites cover what TensorFlow's ops become. These are the forms that other tools write.
"""

import os

import numpy as np
import pytest

from tflower.testing.arm_reference import ArmBackend
from tflower_compiler import ir, pipeline
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Window
from tflower_compiler.stablehlo.tracing import trace_module
from tflower_compiler.tosa.export import export_module
from tflower_runtime.errors import UnsupportedError

RANDOM = np.random.default_rng(0)
EDGES = np.float32([0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3.5, 9, 1e-20, -1e-4, 3e38, np.inf, -np.inf])

needs_arm_tools = pytest.mark.skipif(
    not os.environ.get("TFLOWER_TOSA_TOOLS"), reason="TFLOWER_TOSA_TOOLS is not set"
)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int32):
    return RANDOM.integers(low, high, shape).astype(dtype)


def traced(function, *arrays):
    return trace_module(function, list(map(ir.Type.of, arrays)))


def check(function, *arrays, atol=1e-5):
    module = traced(function, *arrays)
    expected = pipeline.InterpreterBackend().compile(module).run(arrays, {})
    actual = ArmBackend().compile(module).run(arrays, {})
    for number, (ours, wanted) in enumerate(zip(actual, expected, strict=True)):
        tolerances = (1e-5, atol) if ours.dtype.kind in "cf" else (0, 0)
        np.testing.assert_allclose(ours, wanted, *tolerances, err_msg=f"result {number}")


@needs_arm_tools
def test_floats_at_their_edges():
    def functions(x, y):
        unary = [hlo.sqrt, hlo.cbrt, hlo.exponential_minus_one, hlo.log_plus_one, hlo.sign]
        unary += [hlo.round_nearest_even, hlo.round_nearest_afz, hlo.is_finite]
        bits = hlo.bitcast_convert(x, np.int32)
        return [
            *(function(x) for function in unary),
            *(hlo.convert(x, dtype) for dtype in (np.int32, np.uint8, np.int16, bool)),
            hlo.atan2(x, y),
            hlo.power(x, y),
            bits,
            hlo.bitcast_convert(bits ^ 1 << 23, np.float32),
            hlo.bitcast_convert(hlo.convert(x, np.float16), np.uint8),
        ]

    x, y = np.meshgrid(np.append(EDGES, np.float32([np.nan, -0.49999997, 0.3])), EDGES[:-3])
    check(functions, x, y, atol=0)


@needs_arm_tools
def test_integers_of_each_width():
    def operations(*pairs):
        binary = [hlo.multiply, hlo.divide, hlo.remainder, hlo.power, hlo.maximum, hlo.xor]
        binary += [hlo.shift_left, hlo.shift_right_logical, hlo.shift_right_arithmetic]
        return [
            hlo.stack(
                [
                    *(function(x, y) for function in binary),
                    *(function(x) for function in (hlo.popcnt, hlo.count_leading_zeros, hlo.not_)),
                    hlo.select(x < y, x, y),
                    hlo.cumulative("xor", x, 0),
                    hlo.broadcast_to(hlo.reduce_product(x | 1), x.shape),
                ]
            )
            for x, y in zip(pairs[::2], pairs[1::2], strict=True)
        ]

    arrays = []
    for dtype in np.int8, np.uint8, np.uint16, np.int32:
        limits = np.iinfo(dtype)
        x = np.append(integers(limits.min, limits.max, 40), [limits.min, limits.max, 1, -1, 0])
        arrays += [x.astype(dtype), np.append(np.arange(-4, 36), [-1] * 5).astype(dtype)]
    check(operations, *arrays)


@needs_arm_tools
def test_sums_of_products_wrap():
    def sums(x, bias):
        wide = hlo.convert(x, np.int32)
        return [bias - hlo.reduce_sum(wide * wide, [1]) + bias]

    check(sums, integers(-(2**15), 2**15, 9, 40, dtype=np.int16), integers(0, 2**31, 9))


@needs_arm_tools
def test_windows_of_every_kind():
    odd = [Window(3, 2, 2, -1, 4), Window(2, 1, 1, 3, 0, spread=2)]
    spread = [Window(3, before=1, after=2, spread=2), Window(2, before=0, after=3, spread=3)]
    pool = [Window(2), Window(3, 2, 1, 1, 1), Window(2, 2, 2), Window(2, spread=2)]

    def windows(x, kernel, n, m):
        thin = hlo.reshape(hlo.slice_axis(kernel, 2, 0, 1), [3, 2, 1, 4])
        halves = hlo.slice_axis(kernel, 2, 0, 2)
        return [
            *(hlo.convolution(x, kernel, each) for each in (odd, spread)),
            hlo.convolution(x, thin, spread, feature_groups=4),
            hlo.convolution(x, halves, odd, feature_groups=2),
            hlo.convolution(x * 2, kernel, odd) + 3,
            hlo.convolution(n, m, odd, dtype=np.int32),
            hlo.convolution(hlo.convert(n, np.int16), hlo.convert(m, np.int16), spread),
            *(hlo.reduce_window(kind, x, pool) for kind in ("add", "minimum", "multiply")),
            hlo.reduce_window("maximum", n, pool, hlo.constant(90, np.int8)),
            hlo.reduce_window("add", n, pool, hlo.constant(3, np.int8)),
            hlo.pad(x, hlo.reduce_max(x), [1, -2, 0, 0], [0, 1, -3, 2], [0, 1, 2, 0]),
        ]

    shapes = (2, 7, 6, 4), (3, 2, 4, 4)
    check(
        windows, *(floats(*s) for s in shapes), *(integers(-99, 99, *s, dtype="i1") for s in shapes)
    )


@needs_arm_tools
def test_indices_that_repeat_and_fall_outside():
    gathering = hlo.GatherDimensions([0, 3], [], [1], [0], [2], 2)
    scattering = hlo.ScatterDimensions(*vars(gathering).values())

    def indexed(x, indices, tall, start):
        slices = hlo.gather(x, indices, gathering, [2, 1, 3])
        rows = hlo.ScatterDimensions([1], [0], [], [], [0], 1)
        flat, many = hlo.reshape(indices, [-1]), hlo.reshape(slices, [15, 6])
        return [
            slices,
            *(hlo.scatter(x, indices, slices * 2, scattering, kind) for kind in ("set", "add")),
            hlo.scatter(x, indices, abs(slices) + 1, scattering, "divide"),
            hlo.scatter(tall, flat, many, rows, "subtract"),
            hlo.dynamic_update_slice(
                x, hlo.dynamic_slice(x, [start] * 3, [2, 2, 2]), [1, -start, start]
            ),
        ]

    indices = integers(-4, 8, 3, 5, 1)
    indices[0, :2, 0] = 2**31 - 1, -(2**31)
    check(indexed, floats(4, 3, 6), indices, floats(50_000, 6), np.array(2, np.int32))


@needs_arm_tools
def test_more_axes_than_tosa_has():
    def rearranged(x, y):
        high = hlo.reshape(x, [2, 3, 2, 2, 3, 2, 2, 2])
        turned = hlo.transpose(high, [7, 5, 3, 1, 6, 4, 2, 0]) * hlo.reshape(y, [3, 1, 1, 1, 2])
        cut = hlo.slice_(
            hlo.pad_axis(turned, 1, 3, 1, 1), [0] * 8, [2, 2, 1, 5, 2, 3, 2, 2], [1, 1, 1, 2] * 2
        )
        joined = hlo.concatenate([cut, hlo.reverse(cut, [3, 5])], 2)
        return [hlo.reshape(joined, [-1]), hlo.reduce_max(turned, [0, 2, 5])]

    check(rearranged, floats(576), floats(6))


@needs_arm_tools
def test_complex_numbers_at_the_ends_and_in_a_loop():
    def spectra(z):
        [power] = hlo.for_loop(2, [hlo.full(z.shape, 1j, z.dtype)], lambda _, total: [total * z])
        kinds = [("FFT", [4, 8]), ("IFFT", [8]), ("IRFFT", [14])]
        half = hlo.fft(hlo.real(z), "RFFT", [8])
        return [power, half, hlo.fft(half, "IRFFT", [8]), *(hlo.fft(z, *kind) for kind in kinds)]

    check(spectra, floats(3, 4, 8) + 1j * floats(3, 4, 8))


@needs_arm_tools
def test_int64_that_is_proved_to_fit():
    def indexed(x, ids):
        def step(counter, total):
            return [counter + 1, total + hlo.element_at(x, 0, counter * 2)]

        zero = hlo.constant(0, np.int64)
        count, total = hlo.while_loop([zero, hlo.element_at(x, 0, 0)], lambda n, _: n < 3, step)
        positives = hlo.reduce_sum(hlo.convert(x > 0, np.int64))
        taken = hlo.take(x, hlo.select(ids < 0, ids + 7, ids))
        return [taken, hlo.reduce_min(ids), count, total, positives * 1000]

    check(indexed, floats(7), np.int64([6, -2, 2**31 - 1]))


@pytest.mark.parametrize(
    "function",
    [
        lambda n: hlo.convert(n, np.int64) + 1,
        lambda n: hlo.convert(hlo.convert(n, np.uint32) / 3, np.int32),
        lambda n: hlo.reduce_sum(hlo.convert(n & 2**30, np.int64)),
        lambda n: hlo.shift_right_logical(hlo.convert(n, np.int64), 20) > 0,
        lambda n: hlo.for_loop(40, [hlo.convert(n & 1, np.int64)], lambda _, x: [x * 2])[0],
    ],
)
def test_wide_integers_that_may_not_fit_are_refused(function):
    with pytest.raises(UnsupportedError, match="these values may not fit in int32"):
        export_module(traced(function, integers(0, 9, 4)))


@needs_arm_tools
def test_an_int64_input_must_fit():
    ids = np.int64([2**31])
    module = traced(lambda x: x > 0, ids)
    assert export_module(module).startswith("// Input 0 is i32 here")
    with pytest.raises(UnsupportedError, match="does not fit in int32"):
        ArmBackend().compile(module).run([ids], {})
