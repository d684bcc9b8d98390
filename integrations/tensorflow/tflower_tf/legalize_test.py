"""What the XLA bridge lowers for us must compute what TensorFlow does."""

import numpy as np
import pytest
import tensorflow as tf

import tflower
import tflower_tf
from tflower_compiler import ir
from tflower_tf.legalize import legalize_tf

ROW = np.float32([[0.5, 2, 7]])


def gamma_gradient(x):
    return tf.raw_ops.IgammaGradA(a=x + 1, x=x * x) * 2


def sample_gradient(x):
    """One operand is a constant, which the bridge gets as such."""
    return tf.raw_ops.RandomGammaGrad(alpha=ROW + 1, sample=tf.transpose(x) * x)


@pytest.mark.parametrize("function", [gamma_gradient, sample_gradient])
def test_the_fallback_gives_tensorflows_values(function, tmp_path):
    source = tf.function(function, [tf.TensorSpec(ROW.shape)], autograph=False)
    module = tflower_tf.load(source).default.graph.module
    with pytest.raises(tflower.UnsupportedError):
        legalize_tf(module.clone())
    lowered = legalize_tf(module, use_tf2xla_fallback=True, device_type="XLA_CPU_JIT")
    path = tmp_path / "lowered.mlir"
    path.write_text(ir.print_module(lowered), "utf-8")
    for backend in ("interpreter", "cpu"):
        actual = tflower.compile(path, backend=backend)(ROW)
        np.testing.assert_allclose(actual, function(ROW).numpy(), 1e-5, 1e-5, strict=True)


def test_a_whole_program_as_the_bridge_prints_it(tmp_path):
    kernel = np.cos(np.arange(18, dtype=np.float32)).reshape(3, 3, 1, 2)

    def function(x):
        pooled = tf.nn.max_pool2d(tf.nn.conv2d(x, kernel, 2, "SAME"), 2, 1, "SAME")
        rows = tf.scan(lambda total, row: tf.math.erf(total) + row, tf.reshape(pooled, [3, 6]))
        return tf.argmax(rows, 1), tf.math.top_k(rows, 2).values

    x = np.sin(np.arange(36, dtype=np.float32)).reshape(1, 6, 6, 1)
    lowering = tf.function(function, autograph=False, jit_compile=True).experimental_get_compiler_ir
    path = tmp_path / "bridged.mlir"
    path.write_text(lowering(x)(stage="stablehlo"), "utf-8")
    for actual, expected in zip(tflower.compile(path)(x), function(x), strict=True):
        np.testing.assert_allclose(actual, expected.numpy(), 1e-5, 1e-5, strict=True)
