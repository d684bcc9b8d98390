"""Roots, exponentials, trigonometry and special functions, with their gradients."""

from __future__ import annotations

from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings.arithmetic import lower_formulas, zero_where_zero


def _gradient(incoming: Value, slope: Value) -> Value:
    return incoming * hlo.conjugate(slope)


lower_formulas(
    {
        "Atan2": hlo.atan2,
        "Cos": hlo.cosine,
        "Exp": hlo.exponential,
        "Expm1": hlo.exponential_minus_one,
        "Log": hlo.log,
        "Log1p": hlo.log_plus_one,
        "Rsqrt": hlo.rsqrt,
        "Sigmoid": hlo.logistic,
        "Sin": hlo.sine,
        "Sqrt": hlo.sqrt,
        "Tan": hlo.tan,
        "Tanh": hlo.tanh,
        "Xlog1py": lambda x, y: zero_where_zero(x, x * hlo.log_plus_one(y)),
        "Xlogy": lambda x, y: zero_where_zero(x, x * hlo.log(y)),
    }
)

# Each takes the result `y` of its function, and the gradient with respect to that.
lower_formulas(
    {
        "InvGrad": lambda y, dy: _gradient(dy, -(y * y)),
        "ReciprocalGrad": lambda y, dy: _gradient(dy, -(y * y)),
        "RsqrtGrad": lambda y, dy: _gradient(_gradient(dy, y) * -0.5, y * y),
        "SigmoidGrad": lambda y, dy: _gradient(_gradient(dy, y), 1 - y),
        "SqrtGrad": lambda y, dy: dy * 0.5 / hlo.conjugate(y),
        "TanhGrad": lambda y, dy: _gradient(dy, 1 - y * y),
    }
)
