"""Forms that MLIR allows and LiteRT does not run, against NumPy and Arm's tools."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tflower.testing.arm_reference import ArmBackend
from tflower_compiler import ir
from tflower_compiler.tosa.export import export_module
from tflower_tflite.passes import legalize_tfl

TOOLS = os.getenv("TFLOWER_TOSA_TOOLS", "")
pytestmark = pytest.mark.skipif(not TOOLS, reason="TFLOWER_TOSA_TOOLS is not set")


def legalized(name, operands, result, attributes=""):
    """A function of one op."""
    names = [f"%x{number}" for number in range(len(operands))]
    arguments = ", ".join(f"{x}: {type_}" for x, type_ in zip(names, operands))
    return legalize_tfl(
        ir.parse_module(f"""func.func @main({arguments}) -> {result} {{
          %y = "tfl.{name}"({", ".join(names)}) {{{attributes}}}
            : ({", ".join(operands)}) -> {result}
          return %y : {result}
        }}""")
    )


def run(module, *inputs):
    [result] = ArmBackend().compile(module).run(inputs, {})
    return result


def test_uint16():
    stored, real = "tensor<5x!quant.uniform<u16:f32, 0.25:30000>>", "tensor<5xf32>"
    steps = run(legalized("quantize", [real], stored), np.float32([-9000, -1.1, 0, 800, 9000]))
    assert steps.tolist() == [0, 29996, 30000, 33200, 65535]
    assert run(legalized("dequantize", [stored], real), steps).tolist() == [
        -7500,
        -1,
        0,
        800,
        8883.75,
    ]


def test_a_zero_point_that_the_type_cannot_hold():
    type_ = "tensor<3x!quant.uniform<i8:f32, 0.5:-130>>"
    x, y = np.int8([-128, -100, 100]), np.int8([-127, 0, 100])
    assert run(legalized("add", [type_, type_], type_), x, y).tolist() == [-125, 30, 127]


@pytest.mark.parametrize(("bits", "bias_bits"), [(8, 32), (8, 8), (16, 32), (16, 16)])
def test_quantized_conv_3d(bits, bias_bits):
    def quantized(shape, bits, scale):
        return f"tensor<{shape}x!quant.uniform<i{bits}:f32, {scale}>>"

    random = np.random.default_rng(0)
    x = random.integers(-100, 100, (1, 3, 2, 2, 3)).astype(f"int{bits}")
    weights = random.integers(-100, 100, (2, 2, 2, 3, 4), np.int8)
    bias = np.array([-128, 0, 77, 127], f"int{bias_bits}")
    operands = [quantized("1x3x2x2x3", bits, 0.5), quantized("2x2x2x3x4", 8, 0.5)]
    module = legalized(
        "conv_3d",
        [*operands, quantized("4", bias_bits, 0.25)],
        quantized("1x2x1x1x4", bits, 128.0 if bits == 8 else 0.5),
        'padding = "VALID", stride_d = 1, stride_h = 1, stride_w = 1',
    )
    sums = [np.tensordot(np.int64(x[0, plane : plane + 2]), weights, 4) + bias for plane in (0, 1)]
    expected = np.array(sums) / (512 if bits == 8 else 2)
    np.testing.assert_allclose(run(module, x, weights, bias).reshape(2, 4), expected, 0, 0.51)


@pytest.mark.parametrize(
    "options", ['#tfl<const_bytes : "0x00FF22">', 'opaque<"tfl", "0x00FF22"> : tensor<3xi8>']
)
def test_the_verifier_takes_a_custom_op(options):
    attributes = f'custom_code = "Halve", custom_option = {options}'
    text = export_module(legalized("custom", ["tensor<4xf32>"], "tensor<2xf32>", attributes))
    tool = Path(TOOLS, "tosa-opt")
    verified = subprocess.run([tool], input=text, capture_output=True, text=True, check=True)
    assert r'"\00\FF\22"' in verified.stdout
