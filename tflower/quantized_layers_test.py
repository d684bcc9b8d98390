"""8-bit layers large enough for the fast forms equal LiteRT's, on each kind of processor."""

import dataclasses

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tflower.internal import Source, build_module
from tflower_compiler import ir, pipeline
from tflower_compiler.cpu.targets import UNITS, host_target, unit_for
from tflower_tflite.format.writer import ModelWriter, Spec

RANDOM = np.random.default_rng(0)
BY_NAME = {unit.name: unit for unit in UNITS.values()}


def without(*prefixes):
    host = host_target()
    lost = frozenset(name for name in host.features if name.startswith(prefixes))
    return dataclasses.replace(
        host,
        features=host.features - lost,
        missing_features=host.missing_features | lost,
        unit=unit_for(host.features - lost),
    )


TARGETS = {
    "vnni": dataclasses.replace(host_target(), unit=BY_NAME["avx512-vnni"]),
    "no-vbmi": without("avx512vbmi", "avx512vnni", "avxvnni"),
    "no-avx512": without("avx512", "avxvnni", "avx10", "evex"),
    "neon": dataclasses.replace(host_target(), unit=BY_NAME["neon"]),
    "neon-dot": dataclasses.replace(host_target(), unit=BY_NAME["neon-dot"]),
}
on_each_target = pytest.mark.parametrize("target", TARGETS)


def values(dtype, *shape):
    return RANDOM.integers(
        np.iinfo(dtype).min + (dtype == np.int8), 256 + np.iinfo(dtype).min, shape
    ).astype(dtype)


def layer(model, builtin, x, shape, scale, zero_point, *, bias=None, scales=None, stride=1, **more):
    axis, dtype = 3 * (builtin == "DEPTHWISE_CONV_2D"), x.spec.dtype
    scales = RANDOM.uniform(1e-3, 4e-3, shape[axis]) if scales is None else scales
    own = {"scale": scales, "axis": axis}
    if dtype == np.uint8:
        own = {"scale": (scales := scales[0]), "zero_point": 101}
    bias = RANDOM.integers(-9999, 9999, shape[axis]) if bias is None else bias
    weights = model.constant(values(dtype, *shape), **own)
    bias = model.constant(np.int32(bias), scale=np.float32(scales) * np.float32(x.spec.scale))
    more |= {"stride_h": stride, "stride_w": stride, **({"depth_multiplier": 1} if axis else {})}
    result = Spec(dtype, scale, zero_point + 128 * (dtype == np.uint8))
    return model.op(builtin, [x, weights, bias], result, padding="SAME", **more)


def check(model, results, target):
    """Returns the text of the program."""
    content, levels = model.finish(*results), {}
    module = build_module(
        Source.of(content),
        pipeline.CpuBackend(2, TARGETS[target]),
        observe=lambda level, code: levels.update({level: ir.print_module(code)}),
    )
    litert = Interpreter(
        model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    litert.allocate_tensors()
    for details, sample in zip(litert.get_input_details(), model.samples, strict=True):
        litert.set_tensor(details["index"], sample)
    litert.invoke()
    outputs = module(*model.samples)
    for details, output in zip(litert.get_output_details(), outputs, strict=True):
        expected = litert.get_tensor(details["index"])
        assert len(np.unique(expected)) > 20
        np.testing.assert_array_equal(output, expected, strict=True)
    return levels["loops"]


@on_each_target
def test_depthwise_windows(target):
    model = ModelWriter()
    x = model.feed(values(np.int8, 1, 11, 9, 40), scale=0.05, zero_point=-20)
    windows = [(3, 3, {}), (3, 3, {"stride": 2}), (5, 5, {}), (1, 7, {}), (2, 1, {})]
    windows += [(9, 2, {"dilation_h_factor": 2, "fused_activation_function": "RELU6"})]
    results = [
        layer(model, "DEPTHWISE_CONV_2D", x, (1, height, width, 40), 0.04, 3, **options)
        for height, width, options in windows
    ]
    text = check(model, results, target)
    assert (TARGETS[target].unit.dot in text) == (TARGETS[target].unit.dot != "dot_s16")


@on_each_target
def test_rescales_with_any_zero_point_and_activation(target):
    model = ModelWriter()
    x = model.feed(values(np.int8, 1, 9, 9, 24), scale=0.0625, zero_point=5)
    shape = (48, 1, 1, 24)
    # Powers of two put many sums exactly on a half.
    halves = {"scales": np.full(48, 2.0**-8), "bias": np.arange(48)}
    results = [
        layer(model, "CONV_2D", x, shape, 0.04, -128, fused_activation_function="RELU"),
        layer(model, "CONV_2D", x, shape, 0.04, -90, fused_activation_function="RELU6"),
        layer(model, "CONV_2D", x, shape, 0.08, 11),
        layer(model, "CONV_2D", x, shape, 0.0625, 0, **halves),
    ]
    results += [model.op("ADD", results[2:], Spec(np.int8, 0.1037, -4))]
    results += [
        layer(model, "CONV_2D", layer(model, "CONV_2D", x, shape, 0.1, 7), (32, 1, 1, 48), 0.2, 0)
    ]
    text = check(model, results, target)
    assert "mul_add_high" in text


@pytest.mark.parametrize("bias", [2**31 - 9, -(2**31) + 9, 2**29, 77])
def test_channels_that_training_has_left_dead(bias):
    """They have a tiny scale, and often a bias whose sum wraps around."""
    model = ModelWriter()
    x = model.feed(values(np.int8, 1, 9, 9, 24), scale=0.05)
    dead = np.arange(32) % 5 == 0
    own = {"scales": np.where(dead, 2e-8, 2e-3), "bias": np.where(dead, bias, 99)}
    check(
        model,
        [layer(model, "CONV_2D", x, (32, 1, 1, 24), 0.05, n, **own) for n in (-128, 3)],
        "vnni",
    )


@on_each_target
def test_weights_with_a_zero_point(target):
    model = ModelWriter()
    x = model.feed(values(np.uint8, 2, 7, 6, 46), scale=0.05, zero_point=120)
    results = [
        layer(model, "CONV_2D", x, (50, 1, 1, 46), 0.2, 0),
        layer(model, "CONV_2D", x, (17, 3, 3, 46), 0.6, -9, stride=2),
        layer(model, "DEPTHWISE_CONV_2D", x, (1, 3, 3, 46), 0.1, 4),
    ]
    text = check(model, results, target)
    assert ("dot_s16" in text) == (TARGETS[target].unit.dot == "dot_s16")


@on_each_target
def test_chains_of_ops_on_one_value(target):
    model = ModelWriter()
    x = model.feed(np.resize(np.arange(256), (37, 41)).astype(np.int8), scale=0.04, zero_point=9)
    gate = model.op("LOGISTIC", [x], Spec(np.int8, 1 / 256, -128))
    swish = model.op("MUL", [x, gate], Spec(np.int8, 0.02, -110))
    y = model.feed(values(np.int8, 37, 41), scale=0.03)
    # This sum takes only some of a byte's values.
    part = model.op("ADD", [x, y], Spec(np.int8, 0.07, 2), fused_activation_function="RELU6")
    results = [swish, model.op("HARD_SWISH", [part], Spec(np.int8, 0.03, -100))]
    results += [model.op("TRANSPOSE", [model.op("TANH", [y], Spec(np.int8, 1 / 128, 0)), [1, 0]])]
    assert "mul_high" not in check(model, results, target)


@pytest.mark.parametrize("scale", [0.0625, 0.05173, 0.9], ids=["ties", "usual", "small"])
def test_every_step_of_a_dense_layer(scale):
    """A row's sums are its bias plus each byte, so together they pass every step."""
    model = ModelWriter()
    x = model.feed(np.arange(-128, 128, dtype=np.int8)[:, None], scale=0.5)
    weights = model.constant(np.ones([1024, 1], np.int8), scale=2.0**-9)
    bias = model.constant(np.arange(-512, 512, dtype=np.int32) * 256, scale=2.0**-10)
    results = [
        model.op("FULLY_CONNECTED", [x, weights, bias], Spec(np.int8, scale, zero_point))
        for zero_point in (-128, 17)
    ]
    check(model, results, "vnni")
