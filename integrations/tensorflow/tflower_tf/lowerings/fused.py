"""Products with their biases and activations, as TensorFlow's graph optimizer joins them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings import activations
from tflower_tf.lowerings.convolution import convolve
from tflower_tf.lowerings.normalization import batch_norm, bias_add
from tflower_tf.lowerings.products import matmul
from tflower_tf.lowerings.registry import lowers

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "Elu": activations.elu,
    "Relu": activations.relu,
    "Relu6": activations.relu6,
    "Sigmoid": hlo.logistic,
    "Tanh": hlo.tanh,
}


def _finished(x: Value, arguments: Sequence[Value], op: ir.Op) -> Value:
    """Applies the `fused_ops`, of which the first takes the `arguments`."""
    steps = list(op.get("fused_ops", ()))
    match steps[:1], arguments:
        case ["BiasAdd"], [bias]:
            x = bias_add(x, bias, op=op)
        case ["FusedBatchNorm"], [scale, offset, mean, variance]:
            epsilon = op.get("epsilon", 1e-4)
            [x] = batch_norm(
                x, scale, offset, mean, variance, epsilon=epsilon, is_training=False, op=op
            )
        case _:
            raise ir.Declined(f"it fuses {steps} with {len(arguments)} arguments")
    for step in steps[1:]:
        if step == "LeakyRelu":
            x = activations.leaky_relu(x, alpha=op.get("leakyrelu_alpha", 0.2))
        elif step in _ACTIVATIONS:
            x = _ACTIVATIONS[step](x)
        else:
            raise ir.Declined(f"it fuses {step}")
    return x


@lowers("tf._FusedConv2D")
def fused_convolution(
    x: Value, kernel: Value, *arguments: Value, filter_format: str = "HWIO", op: ir.Op
) -> Value:
    if filter_format != "HWIO" or not ir.is_float(x.dtype):
        raise ir.Declined("it takes floats, with the filter in the format HWIO")
    return _finished(convolve(x, kernel, op=op), arguments, op)


@lowers("tf._FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *arguments: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    op: ir.Op,
) -> Value:
    product = matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b, op=op)
    return _finished(product, arguments, op)
