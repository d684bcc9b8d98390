"""Ops that break an `ERROR_IF` of TOSA 1.0 are refused. Arm's tools judge each case too."""

import os

import numpy as np
import pytest

import tflower
from tflower.testing.arm_reference import ArmBackend
from tflower_compiler import ir


def module_text(name, operands, result, attributes):
    """An operand is a type, a list for a shape, or a pair of a constant's values and its type."""
    arguments, lines, types = [], [], []
    for number, operand in enumerate(operands):
        if isinstance(operand, str):
            types.append(f"tensor<{operand}>")
            arguments.append(f"%v{number}: {types[-1]}")
            continue
        if isinstance(operand, list):
            kind, values = "const_shape", f"dense<{operand}> : tensor<{len(operand)}xindex>"
            types.append(f"!tosa.shape<{len(operand)}>")
        else:
            types.append(f"tensor<{operand[1]}>")
            kind, values = "const", f"dense<{operand[0]}> : {types[-1]}"
        lines.append(f'%v{number} = "tosa.{kind}"() {{values = {values}}} : () -> {types[-1]}')
    names = ", ".join(f"%v{number}" for number in range(len(operands)))
    signature = f"({', '.join(types)}) -> tensor<{result}>"
    return "\n".join(
        [
            f"func.func @main({', '.join(arguments)}) -> tensor<{result}> {{",
            *lines,
            f'%y = "tosa.{name}"({names}) {{{attributes}}} : {signature}',
            f"return %y : tensor<{result}>\n}}",
        ]
    )


ZERO, BYTE, SHIFT = (0.0, "1xf32"), (0, "1xi8"), (30, "1xi8")
POOL = "kernel = array<i64: 2, 2>, stride = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>"
CONVOLUTION = (
    "stride = array<i64: 2, 1>, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, "
    "acc_type = f32"
)
RESCALE = (
    "scale32 = true, rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>, per_channel = false, "
    "input_unsigned = false, output_unsigned = false"
)

VALID = {
    "add": (["1x3xf32", "2x3xf32"], "2x3xf32", ""),
    "argmax": (["2x3xf32"], "2xi32", "axis = 1 : i32"),
    "clamp": (["3xf32"], "3xf32", "min_val = 1.0 : f32, max_val = 2.0 : f32"),
    "conv2d": (["1x5x3x2xf32", "4x3x3x2xf32", "4xf32", ZERO, ZERO], "1x2x1x4xf32", CONVOLUTION),
    "matmul": (["1x2x3xi16", "1x3x4xi16", (0, "1xi16"), (0, "1xi16")], "1x2x4xi48", ""),
    "max_pool2d": (["1x4x4x1xf32"], "1x2x2x1xf32", POOL),
    "mul": (["3xi16", "3xi16", BYTE], "3xi32", ""),
    "pad": (["3xf32", [1, 1], ZERO], "5xf32", ""),
    "reduce_sum": (["2x3xf32"], "2x1xf32", "axis = 1 : i32"),
    "rescale": (["3xi32", (2**30, "1xi32"), SHIFT, (0, "1xi32"), BYTE], "3xi8", RESCALE),
    "resize": (
        ["1x2x2x1xf32", [2, 1, 2, 1], [0, 0], [1, 1]],
        "1x4x4x1xf32",
        "mode = #tosa.resize_mode<BILINEAR>",
    ),
    "table": (["3xi8", (1, "256xi8")], "3xi8", ""),
}

FAULTS = [
    ("add", "1x3xf32", "3xf32", "the inputs have one rank"),
    ("argmax", "2xi32", "2x1xi32", "without the axis"),
    ("clamp", "1.0", "3.0", "min_val is at most max_val"),
    ("conv2d", "1x5x3x2", "1x6x3x2", "the last window ends"),
    ("conv2d", "dense<0.0>", "dense<1.0>", "a zero point is 0"),
    ("matmul", "dense<0>", "dense<5>", "a zero point is 0"),
    ("max_pool2d", "1x4x4x1", "1x5x4x1", "the last window ends"),
    ("max_pool2d", "0, 0, 0, 0", "0, 0, 2, -2", "no padding is negative"),
    ("mul", "dense<0>", "dense<1>", "the shift is 0 unless"),
    ("pad", "[1, 1]", "[3, -1]", "no padding is negative"),
    ("reduce_sum", "1 : i32", "-1 : i32", "the axis is at least 0"),
    ("rescale", "dense<0> : tensor<1xi32>", "dense<1> : tensor<1xi32>", "a zero point of over 8"),
    ("rescale", "per_channel = false", "per_channel = true", "there are 3 multipliers"),
    ("rescale", "input_unsigned = false", "input_unsigned = true", "8 or 16 bits"),
    ("resize", "[1, 1]", "[1, 0]", "give the output's size"),
    ("table", "256x", "255x", "has 256 entries"),
]


def zeros_for(text):
    types = ir.argument_types(ir.functions(ir.parse_module(text))["main"])
    return [np.zeros(type_.shape, type_.dtype) for type_ in types]


def run_here(text, folder):
    (folder / "op.mlir").write_text(text)
    return tflower.compile(folder / "op.mlir", "interpreter")(*zeros_for(text))


@pytest.mark.parametrize(("name", "old", "new", "condition"), FAULTS)
def test_a_broken_condition_is_named(tmp_path, name, old, new, condition):
    text = module_text(name, *VALID[name])
    assert run_here(text, tmp_path).size
    with pytest.raises(tflower.InvalidModelError, match=f"TOSA requires that .*{condition}"):
        run_here(text.replace(old, new), tmp_path)


@pytest.mark.skipif(not os.getenv("TFLOWER_TOSA_TOOLS"), reason="TFLOWER_TOSA_TOOLS is not set")
@pytest.mark.parametrize(("name", "old", "new", "condition"), FAULTS)
def test_arm_refuses_it_too(name, old, new, condition):
    def run(text):
        return ArmBackend().compile(ir.parse_module(text)).run(zeros_for(text), {})

    text = module_text(name, *VALID[name])
    assert run(text)
    with pytest.raises(RuntimeError, match="failed"):
        run(text.replace(old, new))
